"""JSON documents of the API.

Their field names are a public contract, so they are declared apart from the internal types that they are built from.
Class docstrings appear in the OpenAPI description.
"""

from datetime import datetime
from typing import Annotated, Self

from msgspec import Meta, Struct, convert, field

from driftprint.analysis.agent_status import AgentStatus, get_agent_status
from driftprint.analysis.times import to_datetime
from driftprint.model import urls
from driftprint.model.destinations import ArgumentSource, DestinationKind
from driftprint.model.findings import ComponentChange, Difference, Finding, Incident, Verdict
from driftprint.model.run import SECOND, AgentId, CallPath, Run, VendorKind, get_action_risks
from driftprint.model.views import AgentView, BaselineView, ModeView, ProfileView, Scores


class ErrorDocument(Struct):
    error: str


class ReasonRequest(Struct, forbid_unknown_fields=True):
    """`reason` is recorded with the baseline change."""

    reason: Annotated[str, Meta(max_length=1000)] = ""


class PinRequest(ReasonRequest, kw_only=True):
    """`since` and `until` use the syntax of the query parameters of the same names."""

    since: str
    until: str | None = None


class FingerprintDocument(Struct):
    """`sum` covers the `behavior` and `runtime` components. `slots` describes the masked parts."""

    digest: str = field(name="sum")
    behavior: dict[str, str] = {}
    runtime: dict[str, str] = {}
    slots: tuple[str, ...] = ()


class BaselineDocument(Struct):
    id: str
    runs: int
    first_run: datetime | None
    last_run: datetime | None
    frozen: bool

    @classmethod
    def from_view(cls, view: BaselineView) -> Self:
        return cls(view.id, view.run_count, _convert_time(view.start_time), _convert_time(view.end_time), view.frozen)


class ModeDocument(Struct):
    """A cluster of similar runs. `turns` lists the tools that each model response requests."""

    id: str
    name: str
    share: float
    turns: list[list[str]] | None

    @classmethod
    def from_view(cls, view: ModeView) -> Self:
        return cls(view.id, view.name, view.share, list_turns(view.path))


class IncidentDocument(Struct):
    """`runs` counts from `onset`. After a recovery it stops at `ended`, the estimated last affected run."""

    id: str
    onset: datetime
    opened: datetime
    closed: datetime | None
    outcome: str | None
    effect: float
    runs: int
    differences: tuple[Difference, ...]
    nearby_changes: tuple[str, ...]
    example_traces: tuple[str, ...]
    page: str
    segment: str | None = None
    ended: datetime | None = None

    @classmethod
    def from_incident(cls, agent: AgentId, incident: Incident) -> Self:
        return cls(
            id=incident.id,
            onset=to_datetime(incident.onset),
            opened=to_datetime(incident.opened),
            closed=_convert_time(incident.closed),
            outcome=incident.outcome,
            effect=incident.effect,
            runs=incident.run_count,
            differences=incident.differences,
            nearby_changes=incident.nearby_changes,
            example_traces=incident.example_traces,
            page=urls.build_incident_url(agent, incident.id),
            segment=incident.segment,
            ended=_convert_time(incident.ended),
        )


class ProfileDocument(Struct):
    """An agent's behavior under one fingerprint. An incident opens when `evidence` reaches 1."""

    fingerprint: FingerprintDocument
    predecessor: str | None
    health: str
    live: bool
    runs: int
    first_seen: datetime | None
    last_seen: datetime | None
    evidence: float
    baseline: BaselineDocument
    scores: Scores
    modes: list[ModeDocument]

    @classmethod
    def from_view(cls, view: ProfileView) -> Self:
        layers = view.fingerprint
        return cls(
            fingerprint=FingerprintDocument(layers.digest, layers.behavior, layers.runtime, layers.slots),
            predecessor=view.predecessor,
            health=view.health,
            live=view.live,
            runs=view.run_count,
            first_seen=_convert_time(view.first_seen),
            last_seen=_convert_time(view.last_seen),
            evidence=view.evidence,
            baseline=BaselineDocument.from_view(view.baseline),
            scores=view.scores,
            modes=list(map(ModeDocument.from_view, view.modes)),
        )


class AgentDocument(Struct):
    """`silent` marks a healthy agent whose next run is overdue. `profiles` starts with the main profile."""

    name: str
    namespace: str
    service: str
    status: AgentStatus
    silent: bool
    detail: str
    runs: int
    last_seen: datetime | None
    profiles: list[ProfileDocument]
    incidents: list[IncidentDocument]
    telemetry_gaps: tuple[str, ...]
    page: str

    @classmethod
    def from_view(cls, view: AgentView, now: int | None = None) -> Self:
        status, detail, is_silent, _ = get_agent_status(view, now)
        return cls(
            name=view.agent.name,
            namespace=view.agent.namespace,
            service=view.service,
            status=status,
            silent=is_silent,
            detail=detail,
            runs=view.totals.runs,
            last_seen=_convert_time(view.last_seen),
            profiles=list(map(ProfileDocument.from_view, view.profiles)),
            incidents=[IncidentDocument.from_incident(view.agent, incident) for incident in view.incidents],
            telemetry_gaps=view.coverage_gaps,
            page=urls.build_agent_url(view.agent),
        )


class FindingDocument(Struct):
    """`id` equals the id of the event that reported the finding."""

    id: str
    time: datetime
    agent: str
    namespace: str
    kind: str
    label: str
    severity: str
    explanation: str
    fingerprint: str
    baseline_id: str
    trace_id: str | None
    changes: tuple[ComponentChange, ...]
    page: str

    @classmethod
    def from_finding(cls, finding: Finding) -> Self:
        return cls(
            id=finding.id,
            time=to_datetime(finding.time),
            agent=finding.agent.name,
            namespace=finding.agent.namespace,
            kind=finding.kind,
            label=finding.label,
            severity=finding.severity,
            explanation=finding.explanation,
            fingerprint=finding.fingerprint,
            baseline_id=finding.baseline_id,
            trace_id=finding.trace_id.hex() or None,
            changes=finding.changes,
            page=urls.build_finding_url(finding),
        )


class DestinationDocument(Struct):
    """`digest` is a keyed hash. `value` is null unless `telemetry.keep_destinations` is set."""

    kind: DestinationKind
    digest: str
    value: str | None
    tool: str
    argument: str
    step: int
    source: ArgumentSource
    source_tool: str | None


class RunDocument(Struct):
    """A field is null if the telemetry does not report it."""

    agent: str
    namespace: str
    trace_id: str
    span_id: str
    conversation_id: str | None
    segment: str | None
    start: datetime
    seconds: float
    turns: list[list[str]] | None
    actions: list[str]
    destinations: list[DestinationDocument]
    model_calls: int | None
    input_tokens: int | None
    output_tokens: int | None
    resolved_models: list[str] | None
    vendor_fingerprints: list[str] | None
    fingerprint: str
    label: str
    similarity: float
    surprise: float
    mode_id: str | None
    explanation: str
    incident_id: str | None
    page: str

    @classmethod
    def from_verdict(cls, verdict: Verdict) -> Self:
        run, match = verdict.run, verdict.match
        return cls(
            agent=run.agent.name,
            namespace=run.agent.namespace,
            trace_id=run.trace_id.hex(),
            span_id=run.span_id.hex(),
            conversation_id=run.conversation_id,
            segment=run.segment,
            start=to_datetime(run.start),
            seconds=(run.end - run.start) / SECOND,
            turns=list_turns(run.path),
            actions=list(get_action_risks(run.path)),
            destinations=[convert(item, DestinationDocument, from_attributes=True) for item in run.destinations],
            model_calls=run.model_calls,
            input_tokens=run.input_tokens,
            output_tokens=run.output_tokens,
            resolved_models=_list_vendor_values(run, VendorKind.MODEL),
            vendor_fingerprints=_list_vendor_values(run, VendorKind.FINGERPRINT),
            fingerprint=verdict.fingerprint,
            label=match.label,
            similarity=match.similarity,
            surprise=verdict.surprise,
            mode_id=match.mode_id,
            explanation=match.explanation,
            incident_id=verdict.incident_id,
            page=urls.build_run_url(run.agent, run.trace_id.hex(), run.span_id.hex()),
        )


def _convert_time(nanoseconds: int | None) -> datetime | None:
    return to_datetime(nanoseconds) if nanoseconds else None


def _list_vendor_values(run: Run, kind: VendorKind) -> list[str] | None:
    values = (kind.get_value(vendor) for vendor in run.turn_vendors if vendor)
    return list(dict.fromkeys(filter(None, values))) or None


def list_turns(path: CallPath) -> list[list[str]] | None:
    return None if path.turns is None else [[call.name for call in turn] for turn in path.turns if turn]
