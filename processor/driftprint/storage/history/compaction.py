"""Plans which history segments to merge and which to delete."""

from collections.abc import Iterator, Mapping, Sequence

from driftprint.config.history import HistorySettings
from driftprint.storage.history.segments import MAX_SEGMENT_ROWS, HistorySegment

MILLISECONDS_PER_DAY = 86_400_000
MIN_SEGMENTS_TO_MERGE = 16


def plan_merges(segments: Sequence[HistorySegment]) -> Iterator[Sequence[HistorySegment]]:
    """Yield groups of one writer's consecutive segments. None spans midnight, so retention can delete whole files."""
    group: list[HistorySegment] = []
    for segment in segments:
        is_full = segment.row_count >= MAX_SEGMENT_ROWS or count_rows(group) >= MAX_SEGMENT_ROWS
        if group and (is_full or _get_day(segment) != _get_day(group[0])):
            if len(group) > 1:
                yield group
            group = []
        group.append(segment)
    # Size-tiered: a segment waits until the later ones are as large, which limits write amplification.
    while group and group[0].row_count > max(1000, count_rows(group[1:])):
        del group[0]
    if len(group) >= MIN_SEGMENTS_TO_MERGE:
        yield group


def select_expired_segments(
    sizes: Mapping[HistorySegment, int], settings: HistorySettings, now: int
) -> list[HistorySegment]:
    """Return the segments beyond the age or size limit. The size limit never selects the newest segment."""
    expired, total_bytes = [], 0
    for segment in sorted(sizes, key=lambda segment: segment.last_flush_time, reverse=True):
        exceeds_size = total_bytes and total_bytes + sizes[segment] > settings.max_bytes
        if exceeds_size or segment.last_flush_time < now - settings.retention_days * MILLISECONDS_PER_DAY:
            expired.append(segment)
        total_bytes += sizes[segment]
    return expired


def count_rows(segments: Sequence[HistorySegment]) -> int:
    return sum(segment.row_count for segment in segments)


def _get_day(segment: HistorySegment) -> int:
    return segment.first_flush_time // MILLISECONDS_PER_DAY
