"""Aggregates the pipeline's outcomes into one summary for each agent."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from driftprint.model.errors import ExitCode
from driftprint.model.findings import ConformanceLabel, Finding, FindingKind, FindingLabel, ModeMatch, Outcome, Severity
from driftprint.model.run import AgentId, CallPath
from driftprint.model.views import AgentView, GateResult, Health

MAX_OUTLIER_GROUPS = 200
"""Per agent. Beyond it, only critical outliers start a new group."""
SEVERITY_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


class FailureStatus(StrEnum):
    """An event in the analyzed files that makes the command exit with 1."""

    DRIFTED = "drifted"
    ESCALATED = "escalated"
    VIOLATED = "violated"
    CHANGED = "changed"
    RECOVERED = "recovered"


class OutlierGroup(Struct):
    """The outliers that share one call path. `match` and `trace_id` are those of the first."""

    path: CallPath
    match: ModeMatch
    trace_id: bytes
    run_count: int = 0


class AgentSummary(Struct):
    view: AgentView
    findings: list[Finding]
    outliers: list[OutlierGroup]
    """Sorted by descending severity, then by descending run count."""

    @property
    def first_seen(self) -> int:
        return min(profile.first_seen for profile in self.view.profiles)

    @property
    def failure(self) -> FailureStatus | None:
        labels = {finding.label for finding in self.findings}
        if self.view.incidents:
            return FailureStatus.DRIFTED
        critical_kinds = {finding.kind for finding in self.findings if finding.severity is Severity.CRITICAL}
        if FindingKind.RISK in critical_kinds:
            return FailureStatus.ESCALATED
        if FindingKind.POLICY in critical_kinds:
            return FailureStatus.VIOLATED
        if FindingLabel.BEHAVIOR_CHANGED in labels and FindingLabel.RECOVERED not in labels:
            return FailureStatus.CHANGED
        return FailureStatus.RECOVERED if FindingLabel.DRIFTED in labels else None

    @property
    def status(self) -> FailureStatus | Health:
        return self.failure or Health(self.view.profile.health)


class SummaryBuilder:
    def __init__(self) -> None:
        self._findings: dict[AgentId, list[Finding]] = defaultdict(list)
        self._outliers: dict[AgentId, dict[CallPath, OutlierGroup]] = defaultdict(dict)

    def add_outcome(self, outcome: Outcome) -> None:
        for finding in outcome.findings:
            self._findings[finding.agent].append(finding)
        for verdict in outcome.verdicts:
            if verdict.match.label == ConformanceLabel.OUTLIER:
                run, match = verdict.run, verdict.match
                groups = self._outliers[run.agent]
                if run.path in groups or len(groups) < MAX_OUTLIER_GROUPS or match.severity is Severity.CRITICAL:
                    groups.setdefault(run.path, OutlierGroup(run.path, match, run.trace_id)).run_count += 1

    def build_summaries(self, views: Iterable[AgentView]) -> list[AgentSummary]:
        """Return the summaries with failed agents first, then by descending run count."""
        summaries = [AgentSummary(view, self._findings[view.agent], self._sort_outliers(view.agent)) for view in views]
        return sorted(
            summaries, key=lambda summary: (not summary.failure, -summary.view.totals.runs, summary.view.agent)
        )

    def _sort_outliers(self, agent: AgentId) -> list[OutlierGroup]:
        groups = self._outliers[agent].values()
        return sorted(groups, key=lambda group: (-SEVERITY_RANKS[group.match.severity], -group.run_count))


def get_exit_code(summaries: list[AgentSummary], *, use_gate: bool) -> ExitCode:
    gate_results = {summary.view.profile.scores.gate for summary in summaries} if use_gate else set()
    if GateResult.FAIL in gate_results or any(summary.failure for summary in summaries):
        return ExitCode.DRIFT
    if GateResult.NO_VERDICT in gate_results or all(summary.status is Health.LEARNING for summary in summaries):
        return ExitCode.INSUFFICIENT_EVIDENCE
    return ExitCode.OK
