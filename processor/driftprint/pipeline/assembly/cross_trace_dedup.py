"""Detects model calls that a second instrumentation library or a gateway reports again, each in a trace of its own."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from driftprint.model.run import Run
from driftprint.pipeline.assembly.duplicates import CallReport, is_same_call
from driftprint.pipeline.state import StateEntry, StateMap, StateReader, StateTable
from driftprint.translator.batch import Span
from driftprint.translator.cache import SizedCache

MAX_RECENT_RUNS = 2_048
MAX_INDEXED_KEYS = 50_000
MAX_SERVICES = 20_000
MIRROR_INDEX_MEBIBYTES = 16
MAX_RESPONSES_PER_KEY = 8
"""Token counts repeat and some servers reuse response ids, so one key may match several responses."""

DedupKey = str
"""A response id, or a pair of input and output token counts."""


class _IndexedResponse(NamedTuple):
    run_start_time: int
    run_end_time: int
    response_id: str | None


class _ResponseGroup(NamedTuple):
    sequence: int
    responses: tuple[_IndexedResponse, ...]


INDEXED_SERVICE_TABLE = StateTable("link.indexed_services", str, bool)
DUPLICATE_SOURCE_TABLE = StateTable("link.duplicate_sources", tuple[str, str], bool)
RESPONSE_TABLE = StateTable("link.responses", tuple[str, DedupKey], _ResponseGroup)


class CrossTraceDeduplicator:
    """Indexes the model responses of complete runs, but only for services that have sent standalone calls."""

    def __init__(self) -> None:
        self.recent_runs: deque[Run] = deque(maxlen=MAX_RECENT_RUNS)
        self._indexed_services: StateMap[str, bool] = StateMap(INDEXED_SERVICE_TABLE)
        self._duplicate_sources: StateMap[tuple[str, str], bool] = StateMap(DUPLICATE_SOURCE_TABLE)
        self._responses: StateMap[tuple[str, DedupKey], _ResponseGroup] = StateMap(RESPONSE_TABLE)
        self._sequence = 0
        # A gateway mirrors calls under its own service. These two indexes are not checkpointed.
        self._reports_by_response_id: SizedCache[str, CallReport] = SizedCache(MIRROR_INDEX_MEBIBYTES)
        self._services_by_unmatched_id: SizedCache[str, str] = SizedCache(MIRROR_INDEX_MEBIBYTES)

    def record_runs(self, runs: list[Run]) -> list[tuple[str, DedupKey]]:
        """Record complete runs, and return the services and keys under which their responses were indexed."""
        self.recent_runs += runs
        if not self._indexed_services:
            return []
        keys = [key for run in runs if run.service in self._indexed_services for key in self._index_run(run)]
        return keys + self._index_response_ids(runs)

    def index_service(self, service: str) -> None:
        if service not in self._indexed_services and len(self._indexed_services) < MAX_SERVICES:
            if not self._indexed_services:
                self._index_response_ids(self.recent_runs)
            self._indexed_services[service] = True
            for run in self.recent_runs:
                if run.service == service:
                    self._index_run(run)

    def is_known_duplicate_source(self, call: Span) -> bool:
        """Return whether the service and library of `call` have reported a duplicate before."""
        return bool(self._duplicate_sources) and _get_source(call) in self._duplicate_sources

    def detect_duplicate(self, service: str, call: Span) -> bool:
        """Return whether a recorded run includes `call`, and if so, remember the source of the duplicate."""
        keys = get_dedup_keys(call.correlation_id, call.input_tokens, call.output_tokens) if self._responses else ()
        # The key matches, so the token counts are equal wherever they decide.
        reports = [
            CallReport(start_time, end_time, service, response_id, call.output_tokens)
            for key in keys
            for start_time, end_time, response_id in self._get_responses((service, key))
        ]
        # Services may reuse each other's response ids, so a mirror must also have the same token count.
        mirrored = self._reports_by_response_id.get(call.correlation_id or "")
        if mirrored and mirrored.output_tokens == call.output_tokens:
            reports.append(mirrored)
        if not (reports and any(is_same_call(report, CallReport.from_span(call)) for report in reports)):
            if call.correlation_id:
                self._services_by_unmatched_id.put(call.correlation_id, service)
            return False
        if not self.is_known_duplicate_source(call) and len(self._duplicate_sources) < MAX_SERVICES:
            self._duplicate_sources[_get_source(call)] = True
        return True

    def snapshot(self) -> Iterator[StateEntry]:
        yield from self._indexed_services.snapshot()
        yield from self._duplicate_sources.snapshot()
        yield from self._responses.snapshot()

    def restore(self, read_table: StateReader) -> None:
        self._indexed_services.restore(read_table)
        self._duplicate_sources.restore(read_table)
        self._responses.restore(read_table, sort_key=lambda group: group.sequence)
        self._sequence = max((group.sequence for group in self._responses.values()), default=0)

    def _get_responses(self, key: tuple[str, DedupKey]) -> tuple[_IndexedResponse, ...]:
        group = self._responses.get(key)
        return group.responses if group else ()

    def _index_response_ids(self, runs: Iterable[Run]) -> list[tuple[str, DedupKey]]:
        """Index `runs` across services, and return the service and id of each standalone call that they may include."""
        keys = []
        for run in runs:
            for response_id, output_tokens in zip(run.turn_response_ids, run.turn_output_tokens, strict=True):
                if response_id:
                    report = CallReport(run.start, run.end, run.service, response_id, output_tokens)
                    self._reports_by_response_id.put(response_id, report)
                    if service := self._services_by_unmatched_id.pop(response_id, None):
                        keys.append((service, response_id))
        return keys

    def _index_run(self, run: Run) -> list[tuple[str, DedupKey]]:
        keys = []
        turns = zip(run.turn_response_ids, run.turn_input_tokens, run.turn_output_tokens, strict=True)
        for response_id, input_tokens, output_tokens in turns:
            for dedup_key in get_dedup_keys(response_id, input_tokens, output_tokens):
                keys.append(key := (run.service, dedup_key))
                responses = *self._get_responses(key), _IndexedResponse(run.start, run.end, response_id)
                self._sequence += 1
                self._responses[key] = _ResponseGroup(self._sequence, responses[-MAX_RESPONSES_PER_KEY:])
                self._responses.move_to_end(key)
        while len(self._responses) > MAX_INDEXED_KEYS:
            self._responses.pop_oldest()
        return keys


def get_dedup_keys(response_id: str | None, input_tokens: int | None, output_tokens: int | None) -> list[DedupKey]:
    keys = [response_id] if response_id else []
    return [*keys, f"{input_tokens}/{output_tokens}"] if input_tokens else keys


def _get_source(call: Span) -> tuple[str, str]:
    origin = call.interned.metadata.origin
    return origin.service, origin.library or ""
