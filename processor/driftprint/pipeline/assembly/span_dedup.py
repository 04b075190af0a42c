"""Merges the spans and log records of one invocation that report the same call."""

from collections.abc import Sequence

from msgspec.structs import replace

from driftprint.pipeline.assembly.duplicates import is_duplicate_span
from driftprint.pipeline.assembly.invocation import SPAN_SORT_KEY, get_service
from driftprint.translator.batch import Span, SpanRole, intern_metadata
from driftprint.translator.merge import merge_spans

_MAX_OVERLAP_CANDIDATES = 16
_MAX_NESTING_DEPTH = 16


class NestedSpanDeduplicator:
    """Merges nested reports of a call. A model call keeps its innermost span, and a tool call its outermost."""

    def __init__(self) -> None:
        self._nested_spans: dict[bytes, list[Span]] = {}
        self._wrapper_spans: dict[bytes, Span] = {}

    def add_nested_span(self, outer: Span, inner: Span) -> None:
        self._nested_spans.setdefault(outer.span_id, []).append(inner)

    def add_wrapper_span(self, call: Span, wrapper: Span) -> None:
        """Register a plain parent span that supplies the request attributes of `call`."""
        self._wrapper_spans[call.span_id] = wrapper

    def merge_nested_spans(self, steps: list[Span]) -> list[Span]:
        calls = []
        for step in steps:
            if wrapper := self._wrapper_spans.get(step.span_id):
                step = merge_spans(step, wrapper, same_outcome=False)
            if step.span_id not in self._nested_spans:
                calls.append(step)
            elif step.interned.role is SpanRole.MODEL:
                calls += self._find_innermost_calls(step, _MAX_NESTING_DEPTH)
            else:
                for inner in sorted(self._nested_spans[step.span_id], key=SPAN_SORT_KEY):
                    step = merge_spans(step, inner)
                calls.append(step)
        return calls

    def _find_innermost_calls(self, outer: Span, max_depth: int) -> list[Span]:
        calls = []
        nested_spans = self._nested_spans.get(outer.span_id, ()) if max_depth else ()
        # The latest log record takes precedence, because it has the end of the message list.
        for inner in sorted(nested_spans, key=SPAN_SORT_KEY, reverse=True):
            if inner.interned.role is SpanRole.LOG_RECORD:
                outer = merge_spans(outer, inner)
            else:
                calls += self._find_innermost_calls(inner, max_depth - 1)
        calls = merge_duplicate_spans(calls)
        if not calls:
            return [outer]
        if len(calls) == 1 and get_service(calls[0]) != get_service(outer):
            return [merge_spans(outer, calls[0])]  # The inner span comes from a gateway.
        # Several nested calls are retries, or the iterations of a loop whose span has their totals.
        successes = [call for call in calls if not call.interned.metadata.failed] or calls[-1:]
        return [merge_spans(call, outer, len(successes) == 1 and call is successes[0]) for call in calls]


def merge_duplicate_spans(steps: list[Span]) -> list[Span]:
    """Return `steps` ordered by start time, with the sibling spans that report the same call merged."""
    latest_end_time = -1
    for step in steps:
        if step.start_time <= latest_end_time:
            return _merge_overlapping_spans(sorted(steps, key=SPAN_SORT_KEY))
        latest_end_time = step.end_time
    return steps


def merge_log_records(steps: list[Span], records: Sequence[Span]) -> list[Span]:
    """Merge `records` into the steps with their ids. Without model spans, add those of model calls as steps."""
    has_model_spans = any(step.interned.role is SpanRole.MODEL for step in steps)
    steps, index_by_id = steps[:], {step.correlation_id: index for index, step in enumerate(steps)}
    for record in sorted(records, key=SPAN_SORT_KEY):
        if not (has_model_spans or record.tool_call):
            metadata = replace(record.interned.metadata, role=SpanRole.MODEL)
            steps.append(replace(record, interned=intern_metadata(metadata)))
        elif record.correlation_id and (index := index_by_id.get(record.correlation_id)) is not None:
            steps[index] = merge_spans(steps[index], record)
    return steps


def _merge_overlapping_spans(sorted_steps: list[Span]) -> list[Span]:
    calls: list[Span] = []
    latest_end_time = -1
    for step in sorted_steps:
        if step.start_time < latest_end_time and (index := _find_duplicate(step, calls)) is not None:
            calls[index] = merge_spans(calls[index], step)
        else:
            calls.append(step)
        if step.end_time > latest_end_time:
            latest_end_time = step.end_time
    return calls


def _find_duplicate(step: Span, earlier_calls: list[Span]) -> int | None:
    for index in reversed(range(max(len(earlier_calls) - _MAX_OVERLAP_CANDIDATES, 0), len(earlier_calls))):
        if earlier_calls[index].end_time > step.start_time and is_duplicate_span(earlier_calls[index], step):
            return index
    return None
