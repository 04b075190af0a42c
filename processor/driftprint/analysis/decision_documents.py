"""JSON documents of the API for decisions. Class docstrings appear in the OpenAPI description."""

from datetime import datetime
from typing import Self

from msgspec import Struct

from driftprint.analysis.agent_status import list_recent_findings
from driftprint.analysis.documents import IncidentDocument, ReasonRequest
from driftprint.analysis.times import to_datetime
from driftprint.detection.signature.path_format import format_path
from driftprint.model import urls
from driftprint.model.action import Risk
from driftprint.model.decisions import OpenFinding
from driftprint.model.views import AcceptancePreview, AgentView, BaselinePreview


class AcceptRequest(ReasonRequest):
    """With `preview_id`, the request fails if that preview is outdated.

    `fleet` also accepts the incidents, and nothing else, of the other agents in the same fleet incident.
    """

    preview_id: str | None = None
    fleet: bool = False


class AllowRequest(ReasonRequest, kw_only=True):
    """`subject` is a tool, an action such as `bash: git push`, or the digest or kept value of a destination."""

    subject: str


class SnoozeRequest(ReasonRequest, kw_only=True):
    """`duration` is a value such as `4h`. `fleet` also snoozes the other agents in the same fleet incident."""

    duration: str
    fleet: bool = False


class UndoRequest(ReasonRequest):
    """`decision` is an id or its first characters. The default is the latest decision that can be undone."""

    decision: str = ""


class OpenFindingDocument(Struct):
    """An escalation is allowed by its `subject`, which is the digest for a destination."""

    label: str
    severity: str
    subject: str
    time: datetime
    explanation: str
    snoozed_until: datetime | None
    page: str

    @classmethod
    def from_finding(cls, view: AgentView, finding: OpenFinding, now: int) -> Self:
        snooze_end = view.get_snooze_end(finding.key)
        return cls(
            label=finding.label,
            severity=finding.severity,
            subject=finding.target,
            time=to_datetime(finding.time),
            explanation=finding.explanation,
            snoozed_until=to_datetime(snooze_end) if snooze_end > now else None,
            page=urls.build_step_url(view.agent, finding),
        )


class DecisionDocument(Struct):
    """`id` is that of the finding that recorded the decision. `until` is set for a snooze."""

    id: str
    label: str
    time: datetime
    summary: str
    reason: str
    until: datetime | None


class DecisionsDocument(Struct):
    """The findings that await a decision, and the decisions that can be undone, newest first."""

    open_findings: list[OpenFindingDocument]
    decisions: list[DecisionDocument]

    @classmethod
    def from_view(cls, view: AgentView, now: int) -> Self:
        decisions = [
            DecisionDocument(
                id=decision.id,
                label=decision.label,
                time=to_datetime(decision.time),
                summary=decision.summary,
                reason=decision.reason,
                until=to_datetime(decision.snooze_end) if decision.snooze_end else None,
            )
            for decision in reversed(view.decisions)
        ]
        return cls(
            [OpenFindingDocument.from_finding(view, item, now) for item in list_recent_findings(view)], decisions
        )


class BaselinePreviewDocument(Struct):
    """The incident that would close, and the runs that would replace the baseline, counted by tool flow."""

    incident: IncidentDocument
    runs: int
    flows: dict[str, int]

    @classmethod
    def from_preview(cls, view: AgentView, preview: BaselinePreview) -> Self:
        flows: dict[str, int] = {}
        for path, run_count in preview.path_counts:
            flows[format_path(path)] = flows.get(format_path(path), 0) + run_count
        return cls(IncidentDocument.from_incident(view.agent, preview.incident), preview.run_count, flows)


class PreviewDocument(Struct):
    """What accepting would make normal. `destinations` are digests, and `findings` would be resolved."""

    id: str
    baselines: list[BaselinePreviewDocument]
    tools: dict[str, Risk]
    destinations: tuple[str, ...]
    findings: list[OpenFindingDocument]

    @classmethod
    def from_preview(cls, view: AgentView, preview: AcceptancePreview, now: int) -> Self:
        baselines = [BaselinePreviewDocument.from_preview(view, baseline) for baseline in preview.baselines]
        findings = [OpenFindingDocument.from_finding(view, finding, now) for finding in preview.findings]
        return cls(preview.id, baselines, preview.tools, preview.destinations, findings)
