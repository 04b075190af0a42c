"""Runs the pipeline on files.

Processing time is derived from the number of spans read, so neither a wrong clock nor the order of a file can time a
run out. A reorder buffer then emits the runs in order of start time.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from driftprint.config.root import Settings
from driftprint.model.content import RunContent
from driftprint.model.errors import InputError
from driftprint.model.findings import Outcome
from driftprint.model.run import SECOND, Run
from driftprint.pipeline.assembly.assembly_pipeline import AssemblyPipeline
from driftprint.pipeline.assembly.stage_output import (
    RUN_SORT_KEY,
    PartialRunKind,
    RunBatch,
    RunContentBuffer,
    merge_outcomes,
)
from driftprint.pipeline.stage import END_OF_TIME
from driftprint.receiver.files.reader import read_requests
from driftprint.translator.input_summary import InputSummary
from driftprint.translator.request_translator import RequestTranslator

if TYPE_CHECKING:
    from driftprint.pipeline.profile.profiler import Profiler

SPANS_PER_SECOND = 25_000
"""The number of spans that count as one second of the timeouts in `telemetry`."""
REORDER_BUFFER_SIZE = 30_000
RUN_BATCH_SIZE = 2_000

WarningCallback = Callable[[str], None]
ProgressCallback = Callable[[int], None] | None
"""Receives the size in bytes of each chunk that is read."""

_EVALUATION_SORT_KEY = attrgetter("time")


def read_runs(
    paths: Sequence[Path], settings: Settings, on_warning: WarningCallback, on_progress: ProgressCallback = None
) -> Iterator[list[Run]]:
    """Yield the runs in `paths`, in batches."""
    batches = _reorder_runs(_assemble_runs(paths, settings, on_warning, on_progress, None))
    return (batch.runs for batch in batches if batch.runs)


def read_runs_with_content(
    paths: Sequence[Path], settings: Settings, on_warning: WarningCallback, on_progress: ProgressCallback = None
) -> Iterator[tuple[Run, RunContent | None]]:
    contents = RunContentBuffer()
    for batch in _reorder_runs(_assemble_runs(paths, settings, on_warning, on_progress, contents)):
        yield from ((run, contents.pop_content(run)) for run in batch.runs)


def analyze_files(
    paths: Sequence[Path],
    settings: Settings,
    profiler: Profiler,
    on_warning: WarningCallback,
    on_progress: ProgressCallback = None,
) -> Iterator[Outcome]:
    """Score the runs in `paths` with `profiler`, and evaluate them with the evaluators in `settings`."""
    from driftprint.evaluators.runner import EvaluatorRunner, needs_content

    contents = RunContentBuffer()
    batches = _assemble_runs(
        paths, settings, on_warning, on_progress, contents if needs_content(settings) else None, keep_probes=False
    )
    with EvaluatorRunner(settings, contents.pop_content) as runner:
        for batch in _reorder_runs(batches):
            batch.evaluations[:0] = runner.evaluate_runs(batch.runs)
            yield merge_outcomes([profiler.process(part, 0) for part in _interleave_evaluations(batch)])
            for run in batch.runs if contents else ():
                contents.pop_content(run)


def _interleave_evaluations(batch: RunBatch) -> Iterator[RunBatch]:
    """Split `batch` so that each evaluation directly follows its run, as it does in the service."""
    evaluations_by_run = defaultdict(list)
    for evaluation in batch.evaluations:
        evaluations_by_run[evaluation.trace_id, evaluation.span_id].append(evaluation)
    runs = []
    for run in batch.runs:
        runs.append(run)
        if evaluations_by_run and (evaluations := evaluations_by_run.pop((run.trace_id, run.span_id), None)):
            yield RunBatch(runs, evaluations)
            runs = []
    unmatched = [evaluation for evaluations in evaluations_by_run.values() for evaluation in evaluations]
    yield RunBatch(runs, unmatched, partial_runs=batch.partial_runs)


def _reorder_runs(batches: Iterator[RunBatch]) -> Iterator[RunBatch]:
    buffer = RunBatch()
    for batch in batches:
        # Nobody waits for a file's open runs, so they are checked when they are complete.
        batch.partial_runs = [run for run in batch.partial_runs if run.kind is PartialRunKind.LATE]
        buffer.extend(batch)
        if len(buffer.runs) > REORDER_BUFFER_SIZE + REORDER_BUFFER_SIZE // 3:
            yield from _pop_oldest_runs(buffer, REORDER_BUFFER_SIZE)
    yield from _pop_oldest_runs(buffer, 0)


def _pop_oldest_runs(buffer: RunBatch, retained_count: int) -> Iterator[RunBatch]:
    runs, evaluations = buffer.runs, buffer.evaluations
    runs.sort(key=RUN_SORT_KEY)
    evaluations.sort(key=_EVALUATION_SORT_KEY)
    while len(runs) > retained_count or (buffer and not retained_count):
        oldest_runs = runs[:RUN_BATCH_SIZE]
        del runs[:RUN_BATCH_SIZE]
        due_count = len(evaluations)
        if runs:
            due_count = bisect_right(evaluations, oldest_runs[-1].end, key=_EVALUATION_SORT_KEY)
        due_time = runs[0].start if runs else END_OF_TIME
        partial_runs = [partial for partial in buffer.partial_runs if partial.run.start <= due_time]
        buffer.partial_runs = [partial for partial in buffer.partial_runs if partial.run.start > due_time]
        yield RunBatch(oldest_runs, evaluations[:due_count], partial_runs=partial_runs)
        del evaluations[:due_count]


def _assemble_runs(
    paths: Sequence[Path],
    settings: Settings,
    on_warning: WarningCallback,
    on_progress: ProgressCallback,
    contents: RunContentBuffer | None,
    keep_probes: bool = True,
) -> Iterator[RunBatch]:
    """Yield the output of the assembly stages. If `contents` is given, add the text of each run to it."""
    translator = RequestTranslator(settings, settings.fingerprint.key.encode(), contents is not None)
    pipeline, span_count = AssemblyPipeline(settings, keep_probes=keep_probes), 0
    summary = InputSummary()

    def retain_contents(batch: RunBatch) -> RunBatch:
        summary.run_count += len(batch.runs)
        if contents is not None:
            for run in batch.runs:
                contents.put_content(run, pipeline.pop_content(run))
        return batch

    for signal, body in read_requests(paths, on_warning, on_progress, settings.limits.request_bytes):
        try:
            spans = translator.translate(signal, body)
        except InputError as error:
            on_warning(f"a request was skipped: {error}")
            continue
        summary.record_request(signal, body, spans)
        yield retain_contents(pipeline.process(spans, span_count * SECOND // SPANS_PER_SECOND))
        # Time advances after the request and by a capped amount, so that a large one does not time out earlier traces.
        span_count += min(len(spans.spans) + len(spans.session_events), SPANS_PER_SECOND // 4)
    yield retain_contents(pipeline.drain())
    if not summary.run_count:
        on_warning(summary.format_message())
    for limit, count in pipeline.limits_reached.items():
        on_warning(f"limits.{limit} was reached {count:,} times, so some runs are truncated or missing")
