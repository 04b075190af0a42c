"""Finds runs in the history by their attributes, across agents, one page at a time."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

import polars as pl
from msgspec import Struct

from driftprint.analysis.forensics.feature_matrix import IS_MODE_MEMBER
from driftprint.model.action import ACTION_SEPARATOR
from driftprint.model.errors import InputError
from driftprint.model.findings import Verdict
from driftprint.model.run import AgentId
from driftprint.storage.history.reader import HistoryReader, materialize_rows
from driftprint.storage.history.summaries import HOUR, Summary, build_trace_key
from driftprint.storage.history.time_range import ALL_TIME, TimeRange

MAX_RUNS_PER_TRACE = 10_000
_TRACE_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
_SHORT_TRACE_ID = re.compile(r"(?:0x)?([0-9a-f]{16,31})")
_CURSOR = re.compile(r"(\d{1,19})-(\d{1,6})", re.ASCII)


class RunFilter(Struct, frozen=True):
    """A run matches if it meets every field that is set. The field names are the query parameters."""

    trace_id: str | None = None
    span_id: str | None = None
    conversation_id: str | None = None
    namespace: str | None = None
    agent: str | None = None
    label: str | None = None
    mode: str | None = None
    tool: str | None = None
    action: str | None = None
    segment: str | None = None
    vendor: str | None = None
    incident: str | None = None
    flow: str | None = None
    path_id: str | None = None
    not_mode: tuple[str, ...] = ()
    not_flow: tuple[str, ...] = ()


class RunPage(NamedTuple):
    verdicts: list[Verdict]
    next_cursor: str | None
    """The start time of the last run, and the number of runs with that start time that have been returned."""


def search_runs(
    history: HistoryReader,
    run_filter: RunFilter,
    limit: int,
    time_range: TimeRange = ALL_TIME,
    cursor: str | None = None,
) -> RunPage:
    """Return up to `limit` runs, newest first. `cursor` is the `next_cursor` of the previous page."""
    offset = 0
    if cursor:
        if not (match := _CURSOR.fullmatch(cursor)):
            raise InputError(f"cursor must be the next_cursor of a previous response, got {cursor[:100]!r}.")
        time_range, offset = time_range._replace(until=min(int(match[1]), time_range.until)), int(match[2])
    verdicts = _read_latest(history, run_filter, offset + limit + 1, time_range)
    page = verdicts[offset : offset + limit]
    if len(verdicts) <= offset + limit:
        return RunPage(page, None)
    start = page[-1].run.start
    return RunPage(page, f"{start}-{sum(verdict.run.start == start for verdict in verdicts[: offset + limit])}")


def find_run(history: HistoryReader, agent: AgentId, trace_id: str, span_id: str | None) -> Verdict | None:
    """Without `span_id`, return the agent's most anomalous run in the trace."""
    if not extract_trace_id(trace_id):
        return None
    run_filter = RunFilter(trace_id, namespace=agent.namespace, agent=agent.name, span_id=span_id and span_id.lower())
    verdicts = _read_latest(history, run_filter, 1 if span_id else MAX_RUNS_PER_TRACE, ALL_TIME)
    return max(verdicts, key=lambda verdict: verdict.surprise, default=None)


def extract_trace_id(text: str) -> str | None:
    """Accept a trace id in either case, as a UUID, without its leading zeros, or inside a URL or `traceparent`."""
    text = text.strip().lower()
    if match := _TRACE_ID.search(text) or _TRACE_ID.fullmatch(text.replace("-", "")):
        return match[0]
    return match[1].zfill(32) if (match := _SHORT_TRACE_ID.fullmatch(text)) else None


def format_path_id(path_id: int) -> str:
    return f"{path_id:012x}"


def _read_latest(history: HistoryReader, run_filter: RunFilter, limit: int, time_range: TimeRange) -> list[Verdict]:
    fast_predicates, slow_predicates = [*_build_fast_predicates(run_filter)], [*_build_slow_predicates(run_filter)]

    def filter_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
        return materialize_rows(rows.filter(True, *fast_predicates)).filter(True, *slow_predicates)

    if (key := _compute_id_key(run_filter)) is not None:
        hours = history.read_summary(Summary.ID_KEYS, pl.col("key") == key)["hour"].sort()
        if hours.is_empty():
            return []
        time_range = TimeRange(max(time_range.since, hours[0] * HOUR), min(time_range.until, (hours[-1] + 1) * HOUR))
    return history.search_verdicts(filter_rows, time_range, limit, _list_name_groups(run_filter))


def _compute_id_key(run_filter: RunFilter) -> int | None:
    if run_filter.trace_id:
        return int(pl.select(build_trace_key(pl.lit(_parse_trace_id(run_filter.trace_id)))).item())
    return crc32(run_filter.conversation_id.encode()) if run_filter.conversation_id else None


def _build_fast_predicates(run_filter: RunFilter) -> Iterator[pl.Expr]:
    """Yield the predicates on integers and on strings that repeat."""
    for name in "namespace", "agent", "label", "segment", "flow":
        if value := getattr(run_filter, name):
            yield pl.col(name) == value
    if run_filter.incident:
        yield pl.col("incident_id") == run_filter.incident
    if run_filter.path_id:
        if not re.fullmatch("[0-9a-f]{12}", run_filter.path_id):
            raise InputError(f"path_id must be 12 hexadecimal digits, got {run_filter.path_id[:100]!r}.")
        yield pl.col("path_id") == int(run_filter.path_id, 16)
    if run_filter.mode:
        yield _build_mode_predicate([run_filter.mode])


def _build_slow_predicates(run_filter: RunFilter) -> Iterator[pl.Expr]:
    """Yield the predicates on lists and on unique strings."""
    if run_filter.trace_id:
        yield pl.col("trace_id") == _parse_trace_id(run_filter.trace_id)
    for name in "span_id", "conversation_id":
        if value := getattr(run_filter, name):
            yield pl.col(name) == value
    if run_filter.tool:
        yield pl.col("tools").list.contains(pl.lit(run_filter.tool)) | _build_action_predicate(run_filter.tool)
    if run_filter.action:
        yield pl.col("actions").list.contains(pl.lit(run_filter.action)) | _build_action_predicate(run_filter.action)
    if run_filter.vendor:
        served = pl.element().struct
        is_served = (served["resolved_model"] == run_filter.vendor) | (served["fingerprint"] == run_filter.vendor)
        yield pl.col("turn_vendors").list.eval(is_served).list.any()
    if run_filter.not_mode:
        yield ~(_build_mode_predicate(run_filter.not_mode) & IS_MODE_MEMBER).fill_null(False)
    if run_filter.not_flow:
        yield ~pl.col("flow").is_in(run_filter.not_flow)


def _build_mode_predicate(modes: Sequence[str]) -> pl.Expr:
    """Match the runs whose nearest mode has an id or a name in `modes`."""
    return pl.col("mode_id").is_in(modes) | pl.col("mode_name").is_in(modes)


def _build_action_predicate(qualified_name: str) -> pl.Expr:
    has_action = (pl.col("actions").list.contains(pl.lit(name)) for name in _list_action_names(qualified_name))
    tool = qualified_name.partition(ACTION_SEPARATOR)[0]
    return pl.col("tools").list.contains(pl.lit(tool)) & pl.any_horizontal(False, *has_action)


def _list_action_names(qualified_name: str) -> list[str]:
    """Return the actions for which `qualify_action` gives `qualified_name`, such as `bash: git push`."""
    tool, separator, action = qualified_name.partition(ACTION_SEPARATOR)
    return [action, f"{tool} {action}"] if separator else []


def _list_name_groups(run_filter: RunFilter) -> list[list[str]]:
    names = filter(None, (run_filter.tool, run_filter.action, run_filter.vendor))
    return [[name, *_list_action_names(name)] for name in names]


def _parse_trace_id(text: str) -> str:
    if trace_id := extract_trace_id(text):
        return trace_id
    raise InputError(f"trace_id must be 32 hexadecimal digits, got {text[:100]!r}.")
