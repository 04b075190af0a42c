"""Bounds the memory of a stage's buffered spans or runs."""

from collections.abc import Callable, Collection, Iterable

from driftprint.model.run import Run
from driftprint.translator.batch import InternedMetadata, Span

# Upper estimates of the memory of restored objects, which share no strings.
_SPAN_BYTES = 600
_MESSAGE_PART_BYTES = 400
_RUN_BYTES = 2_000
_TURN_BYTES = 500
_DECODED_SIZE_FACTOR = 8
"""The size of Python objects relative to their serialized form."""
_LOW_WATERMARK = 0.8


class MemoryBudget:
    """Tracks an upper bound of a buffer's size, and measures the buffer only when that bound exceeds the limit."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._upper_bound = 0

    def add_bytes(self, byte_count: int) -> None:
        self._upper_bound += byte_count

    @property
    def may_be_exceeded(self) -> bool:
        return self._upper_bound > self._limit_bytes

    def select_evictions[Entry](
        self, newest_first: Iterable[Entry], measure_entry: Callable[[Entry], int]
    ) -> list[Entry]:
        """Return the entries that the caller must evict to get under the low watermark, oldest first."""
        self._upper_bound, evictions = 0, list[Entry]()
        for entry in newest_first:
            if evictions or self._upper_bound + (size := measure_entry(entry)) > _LOW_WATERMARK * self._limit_bytes:
                evictions.append(entry)
            else:
                self._upper_bound += size
        return evictions[::-1]


class SpanSizeEstimator:
    """Estimates the bytes of spans. Metadata that spans share counts once per instance of the estimator."""

    def __init__(self) -> None:
        self._counted_metadata: set[InternedMetadata] = set()

    def measure_spans(self, spans: Collection[Span]) -> int:
        new_metadata = {span.interned for span in spans} - self._counted_metadata
        self._counted_metadata |= new_metadata
        serialized_size = sum(len(interned.encoded) for interned in new_metadata)
        part_count = 0
        for span in spans:
            if span.tool_requests:
                part_count += len(span.tool_requests)
            if span.tool_responses:
                part_count += len(span.tool_responses)
            if span.destinations or span.mentions:
                part_count += len(span.destinations) + len(span.mentions or ()) // 4
            if content := span.content:
                serialized_size += (
                    len(repr((content.question, content.answer, content.arguments, content.results))) // 2
                )
        return len(spans) * _SPAN_BYTES + part_count * _MESSAGE_PART_BYTES + serialized_size * _DECODED_SIZE_FACTOR


def measure_run(run: Run) -> int:
    return _RUN_BYTES + _TURN_BYTES * (len(run.turn_vendors) + len(run.path.calls) + len(run.destinations))
