"""The processing-time clock of one partition's trace assembler."""

from collections.abc import Iterator
from types import NoneType

from driftprint.config.telemetry import TelemetrySettings
from driftprint.model.run import SECOND
from driftprint.pipeline.state import StateEntry, StateReader, StateTable
from driftprint.server.worker.watermark_buffer import SLOT_NANOSECONDS

CLOCK_TABLE = StateTable("worker.clock", NoneType, tuple[int, int])


class PartitionClock:
    """Follows the record timestamps, so that a backlog yields the same runs as live traffic.

    A gap without ticks is an outage, and the rest of a trace may follow right after it. So a gap advances `now` by at
    most `telemetry.settle_seconds`, which completes only the traces that already look complete.
    """

    def __init__(self, settings: TelemetrySettings) -> None:
        self._max_gap_slots = round(max(settings.settle_seconds, 1) * SECOND / SLOT_NANOSECONDS)
        self.slot = 0
        self.now = 0

    def advance_to(self, slot: int) -> Iterator[None]:
        """Move to `slot`, and yield after each increment of `now`."""
        for _ in range(min(slot - self.slot, self._max_gap_slots)):
            self.slot += 1
            self.now += SLOT_NANOSECONDS
            yield
        self.slot = max(self.slot, slot)

    def snapshot(self) -> Iterator[StateEntry]:
        yield StateEntry(CLOCK_TABLE, None, (self.slot, self.now))

    def restore(self, read_table: StateReader) -> None:
        for _, state in read_table(CLOCK_TABLE):
            self.slot, self.now = state
