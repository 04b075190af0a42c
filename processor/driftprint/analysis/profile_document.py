"""`agent-profile.json`: a versioned description of an agent's main profile for external systems.

Field names are a public contract, and class docstrings appear in the JSON Schema.
"""

from datetime import datetime
from importlib.metadata import version
from typing import Any, Literal

import msgspec
from msgspec import Struct

from driftprint.analysis.agent_status import AgentStatus, get_agent_status
from driftprint.analysis.documents import BaselineDocument, IncidentDocument, ModeDocument, ProfileDocument
from driftprint.analysis.times import to_datetime
from driftprint.config.root import Settings
from driftprint.model.action import Risk
from driftprint.model.findings import FindingKind
from driftprint.model.views import AgentView, Scores, ToolView

SCHEMA_ID = "urn:driftprint:agent-profile:v1"
SCHEMA_PATH = "/schemas/agent-profile-v1.json"


class AgentIdentity(Struct):
    name: str
    namespace: str
    service: str


class ObservedVendor(Struct):
    """A resolved model, vendor fingerprint or server. It is not part of `sum`."""

    kind: str
    value: str
    first_seen: datetime
    last_seen: datetime
    calls: int
    recent_share: float
    response_ids: tuple[str, ...]


class FingerprintLayers(Struct):
    """`sum` covers `behavior` and `runtime`. `slots` describes the masked parts, which vary between runs."""

    sum: str
    behavior: dict[str, str]
    runtime: dict[str, str]
    observed: list[ObservedVendor]
    slots: tuple[str, ...]
    other_live_sums: list[str]


class HealthSection(Struct):
    """An incident opens when `evidence` reaches 1."""

    status: AgentStatus
    detail: str
    evidence: float
    incidents: list[IncidentDocument]


class EvaluatorSummary(Struct):
    """`version` hashes the settings and code, and is null for an external evaluator. `results` counts each outcome."""

    name: str
    version: str | None
    results: dict[str, int]


class ProvenanceSection(Struct):
    """The scored runs, their baseline, and the software that scored them."""

    runs: int
    first_run: datetime | None
    last_run: datetime | None
    baseline: BaselineDocument
    predecessor: str | None
    driftprint_version: str
    evaluator_bundle: str | None
    evaluators: list[EvaluatorSummary]
    telemetry_shows: tuple[str, ...]
    telemetry_gaps: tuple[str, ...]


class CapabilitySection(Struct):
    modes: list[ModeDocument]


class StatisticsSection(Struct):
    """`scores` covers the profile's recent runs. The means cover all runs of the agent."""

    scores: Scores
    mean_model_calls: float | None
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    mean_seconds: float | None


class SafetySection(Struct):
    write_tools: list[str]
    destructive_tools: list[str]
    escalations: int
    last_escalation: datetime | None


class BehaviorSnapshot(Struct):
    capability: CapabilitySection
    tool_surface: tuple[ToolView, ...]
    statistics: StatisticsSection
    safety: SafetySection


class AgentProfileDocument(Struct):
    """An agent's main profile. Within one schema version, fields are only ever added."""

    schema_version: Literal[1]
    agent: AgentIdentity
    fingerprint: FingerprintLayers
    health: HealthSection
    provenance: ProvenanceSection
    snapshot: BehaviorSnapshot


def build_profile_document(view: AgentView, settings: Settings) -> AgentProfileDocument:
    profile = ProfileDocument.from_view(view.profile)
    incidents = [IncidentDocument.from_incident(view.agent, incident) for incident in view.incidents]
    return AgentProfileDocument(
        schema_version=1,
        agent=AgentIdentity(view.agent.name, view.agent.namespace, view.service),
        fingerprint=_build_layers(view),
        health=HealthSection(*get_agent_status(view)[:2], profile.evidence, incidents),
        provenance=_build_provenance(view, profile, settings),
        snapshot=BehaviorSnapshot(
            CapabilitySection(profile.modes), view.tools, _build_statistics(view), _build_safety(view)
        ),
    )


def build_profile_schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "$id": SCHEMA_ID, **msgspec.json.schema(AgentProfileDocument)}


def _build_layers(view: AgentView) -> FingerprintLayers:
    observed = [
        ObservedVendor(
            vendor.kind,
            vendor.value,
            to_datetime(vendor.first_seen),
            to_datetime(vendor.last_seen),
            vendor.calls,
            vendor.recent_share,
            vendor.response_ids,
        )
        for vendor in view.vendors
    ]
    main = view.profile.fingerprint
    other_digests = [profile.fingerprint.digest for profile in view.profiles[1:] if profile.live]
    return FingerprintLayers(main.digest, main.behavior, main.runtime, observed, main.slots, other_digests)


def _build_provenance(view: AgentView, profile: ProfileDocument, settings: Settings) -> ProvenanceSection:
    evaluators, results = settings.get_agent_settings(view.agent).evaluators, view.totals.evaluations
    versions = evaluators.compute_versions()
    return ProvenanceSection(
        runs=profile.runs,
        first_run=profile.first_seen,
        last_run=profile.last_seen,
        baseline=profile.baseline,
        predecessor=profile.predecessor,
        driftprint_version=version("driftprint"),
        evaluator_bundle=evaluators.compute_bundle_hash(),
        evaluators=[
            EvaluatorSummary(name, versions.get(name), results.get(name, {})) for name in sorted({*versions, *results})
        ],
        telemetry_shows=view.coverage,
        telemetry_gaps=view.coverage_gaps,
    )


def _build_statistics(view: AgentView) -> StatisticsSection:
    totals = view.totals
    sums = totals.model_calls, totals.input_tokens, totals.output_tokens, totals.duration
    return StatisticsSection(view.profile.scores, *(round(total / totals.runs, 3) if total else None for total in sums))


def _build_safety(view: AgentView) -> SafetySection:
    write, destructive = (
        [tool.name for tool in view.tools if tool.risk is risk] for risk in (Risk.WRITE, Risk.DESTRUCTIVE)
    )
    keys = [key for key in view.totals.last_findings if key.kind is FindingKind.RISK]
    last_time = max((to_datetime(view.totals.last_findings[key].time) for key in keys), default=None)
    return SafetySection(write, destructive, sum(view.totals.findings[key] for key in keys), last_time)
