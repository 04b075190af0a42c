"""Reads one input of a comparison, trace files or exported baselines, into a sample of runs for each agent."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path

from driftprint.analysis import offline
from driftprint.analysis.diff.results import EvaluatorCounts
from driftprint.config.root import Settings
from driftprint.evaluators.runner import EvaluatorRunner, needs_content
from driftprint.model.commands import ExportedBaseline
from driftprint.model.content import RunContent
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId, Evaluation, Run, get_tool_names
from driftprint.receiver.files.reader import list_files
from driftprint.storage.baseline_file import is_baseline_file, read_baseline

_CONTENT_BATCH_SIZE = 200
"""The maximum number of runs whose captured content is in memory at once."""


@dataclass(eq=False)
class AgentSample:
    agent: AgentId
    runs: list[Run] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    exported: ExportedBaseline | None = None
    is_sub_agent: bool = False
    """Whether another agent in the same input calls this one."""

    @property
    def tool_names(self) -> set[str]:
        return {name for run in self.runs for name in get_tool_names(run.path)}

    def select_run(self, run: Run) -> AgentSample:
        run_id = run.trace_id, run.span_id
        evaluations = [entry for entry in self.evaluations if (entry.trace_id, entry.span_id) == run_id]
        return replace(self, runs=[run], evaluations=evaluations)

    def count_evaluations(self) -> dict[str, EvaluatorCounts]:
        counts_by_name: dict[str, EvaluatorCounts] = defaultdict(EvaluatorCounts)
        for evaluation in self.evaluations:
            counts = counts_by_name[evaluation.name]
            counts.passed += evaluation.passed is True
            counts.failed += evaluation.passed is False
            counts.errors += evaluation.error_type is not None
            counts.not_evaluated += evaluation.passed is None and evaluation.error_type is None
        return dict(counts_by_name)


type DiffInput = dict[AgentId, AgentSample]


def read_diff_input(
    path: Path, settings: Settings, on_warning: offline.WarningCallback, on_progress: offline.ProgressCallback
) -> DiffInput:
    """Read the file or directory at `path`, and run the configured evaluators on its runs."""
    files = list_files([path])
    baseline_files = [file for file in files if is_baseline_file(file)]
    if baseline_files and len(baseline_files) < len(files):
        raise InputError(f"{path} contains both trace files and an exported baseline ({baseline_files[0].name}).")
    contents: dict[tuple[bytes, bytes], RunContent | None] = {}

    def read_batches() -> Iterator[list[Run]]:
        if not needs_content(settings):
            yield from offline.read_runs([path], settings, on_warning, on_progress)
            return
        runs_with_content = offline.read_runs_with_content([path], settings, on_warning, on_progress)
        for batch in batched(runs_with_content, _CONTENT_BATCH_SIZE, strict=False):
            contents.clear()
            contents.update({(run.trace_id, run.span_id): content for run, content in batch})
            yield [run for run, _ in batch]

    samples = _read_baselines(baseline_files)
    with EvaluatorRunner(settings, lambda run: contents.get((run.trace_id, run.span_id))) as runner:
        for sample in samples.values():
            # An exported baseline has no content, so only tool checks apply.
            sample.evaluations = runner.evaluate_runs(sample.runs)
        for runs in () if baseline_files else read_batches():
            _add_runs(samples, runs, runner.evaluate_runs(runs))
    if not samples:
        raise InputError(f"{path}: no agent runs found. `driftprint runs` lists the contents of a file.")
    _mark_sub_agents(samples)
    return samples


def _read_baselines(files: list[Path]) -> DiffInput:
    samples: DiffInput = {}
    for file in files:
        baseline = read_baseline(file)
        if baseline.agent in samples:
            raise InputError(f"{file}: its directory contains another baseline of {baseline.agent}. Pass one file.")
        samples[baseline.agent] = AgentSample(baseline.agent, baseline.runs, exported=baseline)
    return samples


def _add_runs(samples: DiffInput, runs: list[Run], evaluations: list[Evaluation]) -> None:
    for run in runs:
        if run.agent not in samples:
            samples[run.agent] = AgentSample(run.agent)
        samples[run.agent].runs.append(run)
    for evaluation in evaluations:
        samples[evaluation.agent].evaluations.append(evaluation)


def _mark_sub_agents(samples: DiffInput) -> None:
    runs = (run for sample in samples.values() for run in sample.runs)
    callees = {callee for run in runs for callee, _ in run.sub_runs if callee != run.agent}
    for agent in callees & samples.keys():
        samples[agent].is_sub_agent = True
