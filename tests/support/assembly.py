"""A translator and an assembly pipeline, driven by a simulated clock."""

import msgspec

from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from driftprint.pipeline.assembly.assembly_pipeline import AssemblyPipeline
from driftprint.pipeline.assembly.stage_output import RUN_SORT_KEY
from driftprint.translator.batch import SpanBatch, decode_spans, encode_spans
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.support.spans import make_logs_request, make_trace_request
from tests.support.state import InMemoryCheckpoint

MAX_TICKS = 40


class AssemblyHarness:
    """Collects the output of the pipeline. `sections` are sections of the settings."""

    def __init__(self, keep_content=False, **sections):
        self.settings, self.keep_content = msgspec.convert(sections, Settings), keep_content
        self.now, self.runs, self.evaluations, self.contents, self.journal = 0, [], [], [], []
        self.stored = InMemoryCheckpoint()
        self._start()

    def receive(self, signal, body):
        return self.add(self.reader.translate(signal, body))

    def add(self, batch):
        self.batch = batch
        self.journal.append(encode_spans(batch))
        replayed = batch if self.keep_content else decode_spans(self.journal[-1], SpanBatch)
        return self._collect_output(self.pipeline.process(replayed, self.now))

    def send(self, spans, **options):
        return self.receive(Signal.TRACES, make_trace_request(spans, **options))

    def send_logs(self, records, **options):
        return self.receive(Signal.LOGS, make_logs_request(records, **options))

    def advance_clock(self, seconds):
        tick_count = min(max(round(seconds), 1), MAX_TICKS)
        for _ in range(tick_count):
            self.now += round(seconds * SECOND / tick_count)
            self._collect_output(self.pipeline.advance(self.now))
        return self

    def finish(self):
        """Drain the pipeline and return every run so far, in order of start time."""
        self._collect_output(self.pipeline.drain())
        return sorted(self.runs, key=RUN_SORT_KEY)

    def checkpoint(self):
        self.stored.save_state(self.pipeline)

    def restart(self):
        self.checkpoint()
        self._start()
        self.stored.restore_state(self.pipeline)
        return self

    def _start(self):
        self.reader = RequestTranslator(self.settings, self.settings.fingerprint.key.encode(), self.keep_content)
        self.pipeline = AssemblyPipeline(self.settings)

    def _collect_output(self, output):
        self.runs += output.runs
        self.evaluations += output.evaluations
        self.contents += map(self.pipeline.pop_content, output.runs)
        return self


def assemble_single_run(spans, **options):
    (run,) = AssemblyHarness().send(spans, **options).finish()
    return run


def format_script(run):
    """Return the tool calls of `run` in the syntax of `make_agent_spans`, or `None` if they are unknown."""
    if run.path.turns is None:
        return None
    return " ".join("+".join(call.name + "!" * bool(call.failed) for call in turn) for turn in run.path.turns if turn)
