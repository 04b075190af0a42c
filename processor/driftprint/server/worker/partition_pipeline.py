"""One partition of every stage: the shared assembly pipeline and the profiler, with a shuffle at each key change."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from driftprint.config.root import Settings
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.errors import InputError
from driftprint.model.findings import Outcome
from driftprint.model.run import Run
from driftprint.pipeline.assembly.assembly_pipeline import AssemblyPipeline
from driftprint.pipeline.assembly.stage_output import RunBatch, RunContentBuffer
from driftprint.pipeline.state import StateEntry, Stateful, StateReader
from driftprint.server.worker.clock import PartitionClock
from driftprint.server.worker.messages import CommandReply, CommandRequest
from driftprint.server.worker.partitioner import Partitioner
from driftprint.server.worker.profile_log import LoggedProfiler
from driftprint.server.worker.watermark_buffer import SLOT_NANOSECONDS, WatermarkBuffer
from driftprint.translator.batch import SpanBatch
from driftprint.translator.otlp.signal import Signal


class ShuffleOutputs:
    """The outputs that all partitions of one worker share."""

    def __init__(
        self, partition_count: int, contents: RunContentBuffer, evaluate_runs: Callable[[Iterable[Run]], None]
    ) -> None:
        self.partition_count = partition_count
        self.contents = contents
        self.evaluate_runs = evaluate_runs
        self.by_service = Partitioner(partition_count, attrgetter("service"))
        self.by_agent = Partitioner(partition_count, attrgetter("agent"))


class PartitionPipeline:
    def __init__(self, settings: Settings, outputs: ShuffleOutputs, metrics: SelfMetrics) -> None:
        self._outputs = outputs
        self.clock = PartitionClock(settings.telemetry)
        self.assembly = AssemblyPipeline(settings, outputs.contents)
        self.link_buffer = WatermarkBuffer("link_buffer", outputs.partition_count)
        self.profile_buffer = WatermarkBuffer("profile_buffer", outputs.partition_count)
        self._logged_profiler = LoggedProfiler(settings, metrics)
        self.profiler = self._logged_profiler.profiler
        self.pending_requests: list[tuple[Signal, bytes]] = []
        """The OTLP requests of the current time slot. They are assembled before the next slot or commit."""
        self.pending_bytes = 0
        self.command_requests: list[CommandRequest] = []
        self._components: list[Stateful] = [
            self.clock,
            self.assembly,
            self.link_buffer,
            self.profile_buffer,
            self._logged_profiler,
        ]

    @property
    def limits_reached(self) -> Counter[str]:
        return self.assembly.limits_reached + self.profiler.limits_reached

    def advance_clock(self, slot: int) -> None:
        for _ in self.clock.advance_to(slot):
            self._emit_assembled(self.assembly.assembler.advance(self.clock.now))

    def assemble_spans(self, batch: SpanBatch) -> None:
        self._emit_assembled(self.assembly.assembler.process(batch, self.clock.now))

    def link_runs(self) -> None:
        for slot, batch in [*self.link_buffer.release_slots(), (self.link_buffer.watermark, RunBatch())]:
            output = self.assembly.service_stages.process(batch, slot * SLOT_NANOSECONDS)
            self._evaluate_unjoined_runs(output.runs[len(batch.runs) :])
            self._outputs.by_agent.add_batch(slot, output)

    def profile_runs(self) -> Outcome:
        ready = RunBatch()
        for slot, batch in [*self.profile_buffer.release_slots(), (self.profile_buffer.watermark, RunBatch())]:
            output = self.assembly.agent_stages.process(batch, slot * SLOT_NANOSECONDS)
            self._outputs.evaluate_runs(filter(self.assembly.joiner.is_joined, output.runs))
            ready.extend(output)
        return self._logged_profiler.process_batch(self.profile_buffer.watermark, ready) if ready else Outcome()

    def execute_command(self, request: CommandRequest) -> CommandReply:
        try:
            if request.command:
                return CommandReply(request.id, self._logged_profiler.apply_command(request.command).findings)
            if request.is_preview:
                return CommandReply(request.id, preview=self.profiler.preview_acceptance(request.agent))
            return CommandReply(request.id, baseline=self.profiler.export_baseline(request.agent))
        except InputError as error:
            return CommandReply(request.id, error=str(error))

    def snapshot(self) -> Iterator[StateEntry]:
        for component in self._components:
            yield from component.snapshot()

    def restore(self, read_table: StateReader) -> None:
        for component in self._components:
            component.restore(read_table)

    def _emit_assembled(self, batch: RunBatch) -> None:
        """Start the evaluators before the first shuffle, because a run's text is never sent to Kafka."""
        if batch:
            self._evaluate_unjoined_runs(batch.runs)
            self._outputs.contents.clear()
            self._outputs.by_service.add_batch(self.clock.slot, batch)

    def _evaluate_unjoined_runs(self, runs: list[Run]) -> None:
        self._outputs.evaluate_runs(run for run in runs if not self.assembly.joiner.is_joined(run))
