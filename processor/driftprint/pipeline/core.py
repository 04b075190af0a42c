"""The complete pipeline, from spans to findings. Every host gets the same findings from the same runs."""

from collections.abc import Iterator

from driftprint.config.root import Settings
from driftprint.model.commands import Command
from driftprint.model.content import RunContent
from driftprint.model.findings import Outcome
from driftprint.model.run import Run
from driftprint.pipeline.assembly.assembly_pipeline import AssemblyPipeline
from driftprint.pipeline.assembly.stage_output import RunBatch, RunContentBuffer, merge_outcomes
from driftprint.pipeline.backfill import BackfillTracker
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.pipeline.stage import StageChain
from driftprint.pipeline.state import StateEntry, StateReader
from driftprint.translator.batch import SpanBatch


class AnalysisPipeline(StageChain[SpanBatch, RunBatch, Outcome]):
    def __init__(self, settings: Settings, contents: RunContentBuffer | None = None) -> None:
        self.assembly = AssemblyPipeline(settings, contents)
        self.profiler = Profiler(settings)
        self.backfill = BackfillTracker(settings, self.profiler)
        super().__init__(self.assembly, self.profiler, merge_outcomes)

    def process(self, batch: SpanBatch, now: int) -> Outcome:
        if batch.backfill_horizon:
            self.backfill.extend_window(batch.backfill_horizon, now)
        return self.backfill.observe_outcome(super().process(batch, now), now)

    def advance(self, now: int) -> Outcome:
        return self.backfill.observe_outcome(super().advance(now), now)

    def snapshot(self) -> Iterator[StateEntry]:
        yield from super().snapshot()
        yield from self.backfill.snapshot()

    def restore(self, read_table: StateReader) -> None:
        super().restore(read_table)
        self.backfill.restore(read_table)

    def apply_command(self, command: Command) -> Outcome:
        return self.profiler.apply_command(command)

    def pop_content(self, run: Run) -> RunContent | None:
        """Return the text of a run from the latest outcome, once, if the translator kept all of it."""
        return self.assembly.pop_content(run)
