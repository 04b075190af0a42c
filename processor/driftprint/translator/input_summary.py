"""A description of input that yields no runs, so that the user can tell what is missing."""

from collections import Counter

from driftprint.model.text import format_count
from driftprint.translator.batch import SpanBatch
from driftprint.translator.otlp.decoder import decode_log_scopes, decode_span_scopes
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.otlp.values import decode_string
from driftprint.translator.scalars import parse_name

_MAX_SAMPLED_REQUESTS = 20
_MAX_LISTED_SCOPES = 5
_RECORD_NOUNS = {Signal.TRACES: "span", Signal.LOGS: "log record", Signal.METRICS: "metrics request"}


class InputSummary:
    def __init__(self) -> None:
        self.run_count = 0
        self._record_counts: Counter[Signal] = Counter()
        self._scope_counts: Counter[str] = Counter()
        self._analyzed_count = self._request_count = 0

    def record_request(self, signal: Signal, body: bytes, batch: SpanBatch) -> None:
        """Count a valid request, given `batch` as its translation. Scopes are sampled from the first requests."""
        if self.run_count:
            return
        self._record_counts[signal] += 1 if signal is Signal.METRICS else batch.analyzed_count + batch.ignored_count
        self._analyzed_count += batch.analyzed_count
        if signal is not Signal.METRICS and self._request_count < _MAX_SAMPLED_REQUESTS:
            self._request_count += 1
            scopes = decode_span_scopes(body) if signal is Signal.TRACES else decode_log_scopes(body)
            for (_, scope_name, _), records in scopes:
                if name := parse_name(decode_string(scope_name)):
                    self._scope_counts[name] += len(records)

    def format_message(self) -> str:
        counts = [format_count(count, _RECORD_NOUNS[signal]) for signal, count in self._record_counts.items() if count]
        if not counts:
            return "no runs: the input has no spans or log records"
        contents = " and ".join(counts)
        if scopes := [name for name, _ in self._scope_counts.most_common(_MAX_LISTED_SCOPES)]:
            contents += f" from {', '.join(scopes)}"
        if not self._analyzed_count:
            cause = "none describes an agent, a model call or a tool call (see telemetry.attributes)"
        elif self._record_counts[Signal.TRACES]:
            cause = f"the {self._analyzed_count:,} recognized have no agent span or model span to belong to"
        else:
            cause = f"the {self._analyzed_count:,} recognized refer to spans that are missing (add the traces)"
        return f"no runs in {contents}: {cause}"
