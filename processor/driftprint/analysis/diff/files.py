"""Compares the runs under two paths."""

from pathlib import Path

from driftprint.analysis.diff.agent_comparison import compare_agents
from driftprint.analysis.diff.inputs import read_diff_input
from driftprint.analysis.diff.results import DiffReport, DiffResult, get_worst_result
from driftprint.analysis.offline import ProgressCallback, WarningCallback
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.receiver.files.reader import STDIN

MAX_READ_ERRORS = 100


def diff_files(
    baseline: Path,
    candidate: Path,
    settings: Settings,
    *,
    strict: bool = False,
    agent_name: str | None = None,
    on_warning: WarningCallback | None = None,
    on_progress: ProgressCallback = None,
) -> DiffReport:
    if baseline == candidate == STDIN:
        raise InputError("BASELINE and CANDIDATE cannot both be stdin.")
    read_errors: list[str] = []

    def record_read_error(message: str) -> None:
        if len(read_errors) < MAX_READ_ERRORS:
            read_errors.append(message)
        if on_warning:
            on_warning(message)

    before, after = (read_diff_input(path, settings, record_read_error, on_progress) for path in (baseline, candidate))
    agents = compare_agents(before, after, settings, strict=strict, agent_name=agent_name)
    results = [agent.result for agent in agents]
    if read_errors:
        # An unreadable record may contain the only difference.
        results.append(DiffResult.INCONCLUSIVE if strict else DiffResult.WARN)
    return DiffReport(
        result=get_worst_result(results),
        strict=strict,
        baseline=str(baseline),
        candidate=str(candidate),
        agents=agents,
        read_errors=read_errors,
    )
