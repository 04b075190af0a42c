"""The profile stage of one partition, persisted as periodic snapshots and a log of the input since the last one.

An agent's state is much larger than the runs of one commit, so most commits store only those runs.
"""

import time
from collections import deque
from collections.abc import Iterator

from driftprint.config.root import Settings
from driftprint.exporter.metrics.labels import ErrorStage
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.commands import Command
from driftprint.model.findings import Outcome
from driftprint.pipeline.assembly.stage_output import RunBatch
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.pipeline.state import StateEntry, StateReader, StateTable
from driftprint.server.checkpoint import CheckpointSchedule
from driftprint.server.error_isolation import isolate_errors
from driftprint.server.worker.messages import ShuffleBatch, TimeSlotBatch
from driftprint.server.worker.watermark_buffer import SLOT_NANOSECONDS

LOG_TABLE = StateTable("profile.log", int, ShuffleBatch)
SNAPSHOT_COST_MULTIPLIER = 500
"""This is higher than in `serve`, because each of a worker's partitions has its own schedule."""


class LoggedProfiler:
    def __init__(self, settings: Settings, metrics: SelfMetrics) -> None:
        self.profiler = Profiler(settings)
        self._metrics = metrics
        self._log_length = 0
        self._unlogged_batches: deque[ShuffleBatch] = deque()
        self._schedule = CheckpointSchedule(SNAPSHOT_COST_MULTIPLIER)
        self._schedule.mark_due()

    def process_batch(self, slot: int, batch: RunBatch) -> Outcome:
        self._unlogged_batches.append(ShuffleBatch.from_slots([TimeSlotBatch(slot, batch)], {}, {}))
        self._schedule.mark_dirty()
        return self.profiler.process(batch, slot * SLOT_NANOSECONDS)

    def apply_command(self, command: Command) -> Outcome:
        self._schedule.mark_due()  # Commands are not logged.
        return self.profiler.apply_command(command)

    def snapshot(self) -> Iterator[StateEntry]:
        if time.monotonic() < self._schedule.get_deadline():
            while self._unlogged_batches:
                self._log_length += 1
                yield StateEntry(LOG_TABLE, self._log_length - 1, self._unlogged_batches.popleft())
            return
        with self._schedule.record_checkpoint():
            yield from self.profiler.snapshot()
            yield from (StateEntry(LOG_TABLE, index, None) for index in range(self._log_length))
            self._unlogged_batches.clear()
            self._log_length = 0

    def restore(self, read_table: StateReader) -> None:
        self.profiler.restore(read_table)
        for index, message in sorted(read_table(LOG_TABLE), key=lambda entry: entry[0]):
            self._log_length = index + 1
            [item] = message.unpack_slots()
            with isolate_errors(self._metrics, ErrorStage.ANALYSIS, "pipeline step"):
                self.profiler.process(item.batch, item.slot * SLOT_NANOSECONDS)
