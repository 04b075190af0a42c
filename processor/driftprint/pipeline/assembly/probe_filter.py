"""Keeps the runs that `driftprint probe` causes out of live analysis.

The id of a probe's call starts with a marker. It is sent as the trace id and, in the form of a UUID, as the
conversation id. Both pass through any Collector, so the service needs no other contact with the probe.
"""

from uuid import UUID

from driftprint.config.root import Settings
from driftprint.pipeline.assembly.path_interner import PathInterner
from driftprint.pipeline.assembly.stage_output import RunBatch, RunContentBuffer
from driftprint.pipeline.assembly.trace_assembler import TraceAssembler
from driftprint.translator.batch import SpanBatch


class LiveTraceAssembler(TraceAssembler):
    """Emits nothing for a probe's trace, so that no later stage and no evaluator sees it."""

    def __init__(self, settings: Settings, path_interner: PathInterner, contents: RunContentBuffer) -> None:
        super().__init__(settings, path_interner, contents)
        self._trace_prefix = settings.telemetry.probe_marker
        self._conversation_prefix = str(UUID(bytes=self._trace_prefix.ljust(16))).rsplit("-", 2)[0]

    def process(self, batch: SpanBatch, now: int) -> RunBatch:
        return self._remove_probes(super().process(batch, now))

    def advance(self, now: int) -> RunBatch:
        return self._remove_probes(super().advance(now))

    def drain(self) -> RunBatch:
        return self._remove_probes(super().drain())

    def _remove_probes(self, output: RunBatch) -> RunBatch:
        trace_prefix, conversation_prefix = self._trace_prefix, self._conversation_prefix
        partial_runs = [partial.run for partial in output.partial_runs]
        steps = [step for fragment in output.fragments for step in fragment.steps]
        probe_ids = {
            item.trace_id
            for items in (output.runs, partial_runs, steps, output.unmatched_evaluations)
            for item in items
            if item.trace_id.startswith(trace_prefix)
            or (item.conversation_id and conversation_prefix in item.conversation_id)
        }
        if probe_ids:
            output.runs = [run for run in output.runs if run.trace_id not in probe_ids]
            output.partial_runs = [item for item in output.partial_runs if item.run.trace_id not in probe_ids]
            output.fragments = [item for item in output.fragments if item.steps[0].trace_id not in probe_ids]
            output.unmatched_evaluations = [s for s in output.unmatched_evaluations if s.trace_id not in probe_ids]
        output.evaluations = [
            evaluation
            for evaluation in output.evaluations
            if not (evaluation.trace_id.startswith(trace_prefix) or evaluation.trace_id in probe_ids)
        ]
        # A session event has its trace id in `parent_id`.
        output.session_events = [span for span in output.session_events if not span.parent_id.startswith(trace_prefix)]
        return output
