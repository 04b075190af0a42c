"""The receiving side of a shuffle: merges the output of all partitions in time order.

Partitions are consumed at different speeds, especially in a backlog. In arrival order, an agent would see one change
start, end and start again.
"""

from collections import defaultdict
from collections.abc import Iterator
from types import NoneType

from driftprint.pipeline.assembly.stage_output import RUN_SORT_KEY, RunBatch
from driftprint.pipeline.state import StateEntry, StateMap, StateReader, StateTable
from driftprint.server.worker.messages import ShuffleBatch

SLOT_NANOSECONDS = 100_000_000
"""Processing time is quantized to slots, so that all partitions complete their runs at the same instants."""
MAX_BUFFERED_ITEMS = 50_000
"""Above this count, the oldest slots are released without waiting for the slowest partition."""


class WatermarkBuffer:
    def __init__(self, name: str, partition_count: int) -> None:
        self.watermark = 0
        """All slots before this one have been released."""
        self._source_watermarks = [0] * partition_count
        self._watermark_table = StateTable(f"{name}.watermarks", NoneType, tuple[int, list[int]])
        self._messages_by_offset = StateMap[int, ShuffleBatch](StateTable(f"{name}.batches", int, ShuffleBatch))
        self._slots: dict[int, RunBatch] = defaultdict(RunBatch)

    def add_message(self, offset: int, message: ShuffleBatch) -> None:
        for partition, slot in message.watermarks.items():
            self._source_watermarks[partition] = max(self._source_watermarks[partition], slot)
        if message.slots:
            self._messages_by_offset[offset] = message
            self._buffer_slots(message, first_slot=0)

    def release_slots(self) -> list[tuple[int, RunBatch]]:
        """Return the complete slots in order, with their runs sorted. Late data goes to the first unreleased slot."""
        first_slot, self.watermark = self.watermark, max(self.watermark, min(self._source_watermarks))
        item_count, released = sum(map(len, self._slots.values())), []
        for slot in sorted(self._slots):
            if slot >= self.watermark and item_count <= MAX_BUFFERED_ITEMS:
                break
            batch = self._slots.pop(slot)
            batch.runs.sort(key=RUN_SORT_KEY)
            released.append((max(slot, first_slot), batch))
            item_count, self.watermark = item_count - len(batch), max(self.watermark, slot + 1)
        for offset, message in list(self._messages_by_offset.items()):
            if all(item.slot < self.watermark for item in message.slots):
                del self._messages_by_offset[offset]
        return released

    def snapshot(self) -> Iterator[StateEntry]:
        """Call this after `release_slots`, since `restore` discards the slots before the watermark."""
        yield from self._messages_by_offset.snapshot()
        yield StateEntry(self._watermark_table, None, (self.watermark, self._source_watermarks))

    def restore(self, read_table: StateReader) -> None:
        for _, watermarks in read_table(self._watermark_table):
            self.watermark, self._source_watermarks = watermarks
        self._messages_by_offset.restore(read_table)
        for message in self._messages_by_offset.values():
            self._buffer_slots(message, first_slot=self.watermark)

    def _buffer_slots(self, message: ShuffleBatch, first_slot: int) -> None:
        for item in message.unpack_slots():
            if item.slot >= first_slot:
                self._slots[item.slot].extend(item.batch)
