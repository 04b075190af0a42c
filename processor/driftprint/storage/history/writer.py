"""Appends verdicts to the history, exactly once per run."""

import re
import time
from collections.abc import Callable, Sequence
from itertools import count, groupby
from pathlib import Path
from threading import Lock

import polars as pl

from driftprint.config.history import HistorySettings
from driftprint.model.findings import Verdict
from driftprint.storage.history import compaction
from driftprint.storage.history.frame_builder import BATCH_SIZE, FrameBuilder
from driftprint.storage.history.object_store import TEMPORARY_SUFFIX, open_object_store
from driftprint.storage.history.reader import HistoryReader
from driftprint.storage.history.schema import KEY_COLUMNS
from driftprint.storage.history.segments import (
    HistorySegment,
    list_segments,
    scan_segments,
    select_live_segments,
    write_segment,
)
from driftprint.storage.history.time_range import compute_time_range

MAX_FLUSH_ROWS = 6_000
"""The approximate size of a flushed segment. Building one takes ten times the memory of its buffered rows."""


class HistoryWriter:
    """`add`, `flush` and `run_maintenance` may each be called from a different thread.

    A host flushes before it saves its own progress. After a crash it adds the replayed verdicts again, and the writer
    discards those that are already stored. Writers that share a location need distinct names.
    """

    def __init__(
        self,
        location: Path | str,
        settings: HistorySettings,
        name: str = "main",
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.history = HistoryReader(location)
        self._store = open_object_store(location)
        self._settings = settings
        self._name = self._base_name = re.sub(r"\W", lambda match: f".{ord(match[0]):x}.", name, flags=re.ASCII)
        self._clock = clock
        self._buffers = [FrameBuilder()]
        """Unwritten rows, oldest first. `add` appends to the last buffer."""
        self._buffer_lock, self._flush_lock = Lock(), Lock()
        self._last_flush_time = self.get_last_flush_time(self._name)
        self._dedup_watermark = -1
        """Runs that started at or before this time may already be stored."""
        self.refresh_dedup_watermark()

    @property
    def pending_row_count(self) -> int:
        return sum(buffer.row_count for buffer in self._buffers)

    def get_last_flush_time(self, writer: str | None = None) -> int:
        """Return the latest flush time of `writer`, or of any writer, in Unix milliseconds or 0."""
        segments = list_segments(self._store)
        return max((each.last_flush_time for each in segments if writer in (None, each.writer)), default=0)

    def refresh_dedup_watermark(self) -> None:
        """Deduplicate against every run stored so far. Call this when taking over another writer's partitions."""
        footers = self.history.list_readable_segments().values()
        self._dedup_watermark = max((footer.time_range.until for footer in footers), default=-1)

    def add(self, verdicts: Sequence[Verdict]) -> None:
        with self._buffer_lock:
            for offset in range(0, len(verdicts), BATCH_SIZE):
                self._buffers[-1].add(verdicts[offset : offset + BATCH_SIZE])
                if self._buffers[-1].row_count >= MAX_FLUSH_ROWS:
                    self._buffers.append(FrameBuilder())

    def flush(self) -> None:
        """Make all added verdicts durable. After an `OSError`, the unwritten ones stay buffered for the next call."""
        with self._flush_lock:
            with self._buffer_lock:
                if self._buffers[-1].row_count:
                    self._buffers.append(FrameBuilder())
                sealed_buffers = self._buffers[:-1]
            for buffer in sealed_buffers:
                self._write_frame(buffer.build_frame())
                with self._buffer_lock:
                    del self._buffers[0]

    def run_maintenance(self, retention_time: float | None = None) -> None:
        """Expire all segments as of `retention_time`, by default the clock's time, and compact this writer's own."""
        now = self._get_time_ms() if retention_time is None else round(retention_time * 1000)
        sizes = list_segments(self._store)
        live_sizes = {segment: sizes[segment] for segment in select_live_segments(sizes)}
        expired = compaction.select_expired_segments(live_sizes, self._settings, now)
        # Superseded segments go first, because deleting their replacement would make them live again.
        for segment in [*sizes.keys() - live_sizes.keys(), *expired]:
            self._store.delete(segment.name)
        with self._flush_lock:
            self._correct_flush_time(now)
            for name in self._store.list_sizes():
                if name.endswith(TEMPORARY_SUFFIX) and name.split("-")[1:2] == [self._name]:
                    self._store.delete(name)
        readable = self.history.list_readable_segments()
        own = [segment for segment in select_live_segments(list_segments(self._store)) if segment.writer == self._name]
        # A merge that spanned an unreadable segment would supersede it.
        for is_readable, segments in groupby(own, readable.__contains__):
            for group in compaction.plan_merges(list(segments)) if is_readable else ():
                self._merge_segments(group)

    def _correct_flush_time(self, retention_time: int) -> None:
        """Keep later flush times plausible despite a wrong system clock, because they determine expiry.

        They must increase under one writer name. After a flush that is dated in the future, the writer therefore
        continues under a new name.
        """
        horizon = max(retention_time, self._get_time_ms()) + compaction.MILLISECONDS_PER_DAY
        generations = count(1)
        while self._last_flush_time > horizon:
            self._name = f"{self._base_name}.{next(generations)}"
            self._last_flush_time = self.get_last_flush_time(self._name)
        self._last_flush_time = max(self._last_flush_time, retention_time)

    def _merge_segments(self, group: Sequence[HistorySegment]) -> None:
        if not self.history.verify_segments(group):
            return
        flush_times = group[0].first_flush_time, group[-1].last_flush_time
        merged = HistorySegment(self._name, *flush_times, compaction.count_rows(group))
        try:
            write_segment(self._store, merged, scan_segments(self._store, group))
        except pl.exceptions.PolarsError:
            if self.history.quarantine_corrupt_segments(group):
                return
            raise
        for segment in group:
            self._store.delete(segment.name)

    def _write_frame(self, frame: pl.DataFrame) -> None:
        try:
            if len(rows := self._drop_stored_rows(frame)):
                self._last_flush_time = flush_time = max(self._get_time_ms(), self._last_flush_time + 1)
                write_segment(self._store, HistorySegment(self._name, flush_time, flush_time, len(rows)), rows.lazy())
        except OSError:
            # The write may have succeeded despite the error.
            self._dedup_watermark = max(self._dedup_watermark, compute_time_range(frame).until)
            raise

    def _drop_stored_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        start_times = rows["start"].filter(rows["start"].cast(pl.Int64) <= self._dedup_watermark)
        if start_times.is_empty():
            return rows
        stored = self.history.read_by_start_times(lambda candidates: candidates.select(KEY_COLUMNS), start_times)
        return rows.join(stored, on=KEY_COLUMNS, how="anti", maintain_order="left")

    def _get_time_ms(self) -> int:
        return round(self._clock() * 1000)
