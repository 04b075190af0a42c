"""Derives an agent's overall status from its view."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from driftprint.analysis.times import format_duration
from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS
from driftprint.model.decisions import OpenFinding
from driftprint.model.findings import FindingLabel, Severity
from driftprint.model.run import SECOND
from driftprint.model.views import AgentView, Health

ATTENTION_WINDOW = 86_400 * SECOND
"""How long an unresolved escalation, violation or behavior change sets the status, before the agent's last run."""
MIN_SILENCE = 3600 * SECOND
SILENT_LABEL, WARNING_LABEL = "silent", "warning"


class AgentStatus(StrEnum):
    """An agent's status. Members are in order of decreasing urgency."""

    DRIFTED = "drifted"
    ESCALATED = "escalated"
    VIOLATED = "violated"
    CHANGED = "changed"
    COMPARING = "comparing"
    PROBING = "probing"
    LEARNING = "learning"
    HEALTHY = "healthy"


class StatusSummary(NamedTuple):
    status: AgentStatus
    detail: str
    is_silent: bool = False
    is_warning: bool = False
    """Whether the status is `ESCALATED` only by warnings, which are routine for an agent with varied tasks."""

    @property
    def label(self) -> str:
        return SILENT_LABEL if self.is_silent else WARNING_LABEL if self.is_warning else self.status

    @property
    def needs_attention(self) -> bool:
        return self.label in (AgentStatus.DRIFTED, AgentStatus.ESCALATED, AgentStatus.VIOLATED, AgentStatus.CHANGED)


def get_agent_status(view: AgentView, now: int | None = None) -> StatusSummary:
    """With `now`, a healthy agent that has stopped running is marked as silent."""
    if view.incidents:
        differences = max(view.incidents, key=lambda incident: incident.opened).differences
        detail = differences[0].text if differences else "Behavior has moved away from the baseline."
        return StatusSummary(AgentStatus.DRIFTED, detail)
    escalation = _find_unresolved(view, FindingLabel.ESCALATION)
    if escalation and escalation.severity is Severity.CRITICAL:
        return StatusSummary(AgentStatus.ESCALATED, _describe_escalation(view, escalation))
    if violation := _find_unresolved(view, FindingLabel.VIOLATION):
        return StatusSummary(AgentStatus.VIOLATED, f"A run failed the evaluator {violation.subject}.")
    if _find_unresolved(view, FindingLabel.BEHAVIOR_CHANGED):
        return StatusSummary(AgentStatus.CHANGED, "Behavior changed after a deploy.")
    if escalation:
        return StatusSummary(AgentStatus.ESCALATED, _describe_escalation(view, escalation), is_warning=True)
    match view.profile.health:
        case Health.COMPARING:
            detail = "Its configuration changed. New runs are being compared with the old baseline."
        case Health.PROBING:
            detail = "Its runtime changed. The first runs since then are being checked."
        case Health.LEARNING:
            detail = f"{view.profile.baseline.run_count} of the {MIN_BASELINE_RUNS} runs that verdicts need."
        case _ if now and _is_overdue(view, now):
            detail = f"No run for {format_duration((now - view.last_seen) / SECOND)}. It was healthy until then."
            return StatusSummary(AgentStatus.HEALTHY, detail, is_silent=True)
        case _:
            detail = "Behaves like its baseline." if view.totals.runs else "Has a baseline, and no runs yet."
            return StatusSummary(AgentStatus.HEALTHY, detail)
    return StatusSummary(AgentStatus(view.profile.health), detail)


def _describe_escalation(view: AgentView, escalation: OpenFinding) -> str:
    if any(tool.name == escalation.subject for tool in view.tools):
        return f"Called {escalation.subject}, which the baseline does not use."
    return f"A run escalated: {escalation.subject}."


def _is_overdue(view: AgentView, now: int) -> bool:
    """Return whether the last run is overdue by the rule of the shipped alert."""
    return view.totals.runs > 0 and now - view.last_seen > max(MIN_SILENCE, 2 * view.totals.max_idle_time)


def sort_by_urgency(views: Iterable[AgentView]) -> list[AgentView]:
    def rank_view(view: AgentView) -> tuple[bool, int, float, float]:
        effect = max((incident.effect for incident in view.incidents), default=0)
        summary = get_agent_status(view)
        status_rank = list(AgentStatus).index(summary.status)
        return not summary.needs_attention, status_rank, -effect, -round(view.profile.evidence, 1)

    return sorted(views, key=lambda view: (rank_view(view), view.agent))


def list_recent_findings(view: AgentView) -> list[OpenFinding]:
    """Return the open findings within `ATTENTION_WINDOW`, critical ones first and then newest first."""
    recent = [item for item in view.totals.open_findings if item.time > view.last_seen - ATTENTION_WINDOW]
    return sorted(recent, key=lambda item: (item.severity is not Severity.CRITICAL, -item.time))


def _find_unresolved(view: AgentView, label: FindingLabel) -> OpenFinding | None:
    return next((item for item in list_recent_findings(view) if item.label is label), None)
