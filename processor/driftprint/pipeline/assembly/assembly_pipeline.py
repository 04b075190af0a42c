"""Builds the stages that turn spans into runs. Every host uses this builder."""

from collections import Counter

from driftprint.config.root import Settings
from driftprint.model.content import RunContent
from driftprint.model.run import Run
from driftprint.pipeline.assembly.call_linker import CallLinker
from driftprint.pipeline.assembly.conversation_joiner import ConversationJoiner
from driftprint.pipeline.assembly.path_interner import PathInterner
from driftprint.pipeline.assembly.probe_filter import LiveTraceAssembler
from driftprint.pipeline.assembly.reorder_buffer import ReorderBuffer
from driftprint.pipeline.assembly.session_assembler import SessionAssembler
from driftprint.pipeline.assembly.stage_output import DropReason, RunBatch, RunContentBuffer, merge_batches
from driftprint.pipeline.assembly.trace_assembler import TraceAssembler
from driftprint.pipeline.stage import StageChain
from driftprint.translator.batch import SpanBatch


class AssemblyPipeline(StageChain[SpanBatch, RunBatch, RunBatch]):
    """Chains the stages, keyed by trace, service and agent. The Kafka worker inserts a shuffle at each key change."""

    def __init__(
        self, settings: Settings, contents: RunContentBuffer | None = None, *, keep_probes: bool = False
    ) -> None:
        self._contents = RunContentBuffer() if contents is None else contents
        self.path_interner = PathInterner()
        assembler_type = TraceAssembler if keep_probes else LiveTraceAssembler
        self.assembler = assembler_type(settings, self.path_interner, self._contents)
        self.linker = CallLinker(settings, self.path_interner, self._contents)
        self.sessions = SessionAssembler(settings, self.path_interner, self._contents)
        self.service_stages = StageChain(self.sessions, self.linker, merge_batches)
        self.joiner = ConversationJoiner(settings)
        self.reorder_buffer = ReorderBuffer(settings, self._contents)
        self.agent_stages = StageChain(self.reorder_buffer, self.joiner, merge_batches)
        super().__init__(
            StageChain(self.assembler, self.service_stages, merge_batches), self.agent_stages, merge_batches
        )

    def process(self, batch: SpanBatch, now: int) -> RunBatch:
        self._contents.clear()
        return super().process(batch, now)

    def advance(self, now: int) -> RunBatch:
        self._contents.clear()
        return super().advance(now)

    def pop_content(self, run: Run) -> RunContent | None:
        """Return the text of a run from the latest output, once. A joined conversation has none."""
        return None if self.joiner.is_joined(run) else self._contents.pop_content(run)

    def pop_dropped_spans(self) -> Counter[DropReason]:
        """Return how many spans were left out of their runs since the previous call."""
        dropped_spans: Counter[DropReason] = Counter()
        for counts in self.assembler.dropped_spans, self.sessions.dropped_spans, self.linker.dropped_spans:
            dropped_spans += counts
            counts.clear()
        return dropped_spans
