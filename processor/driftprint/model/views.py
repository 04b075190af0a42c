"""Read-only views of the profile stage's state, for metrics, pages and reports."""

from enum import StrEnum

from msgspec import Struct

from driftprint.model.action import Risk
from driftprint.model.decisions import Decision, OpenFinding
from driftprint.model.findings import Diagnosis, FindingKind, FindingLabel, Incident, Severity
from driftprint.model.run import AgentId, CallPath, VendorKind


class Health(StrEnum):
    LEARNING = "learning"
    HEALTHY = "healthy"
    PROBING = "probing"
    COMPARING = "comparing"
    DRIFTED = "drifted"


class GateResult(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    NO_VERDICT = "no_verdict"


class OutlierGrade(StrEnum):
    EXCELLENT = "excellent"
    GOOD = "good"
    ACCEPTABLE = "acceptable"
    POOR = "poor"


class Confidence(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class ModeView(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    name: str
    run_count: int
    share: float
    path: CallPath
    """The mode's most frequent path."""


class GateCheck(Struct, frozen=True, forbid_unknown_fields=True):
    """One check of the readiness gate."""

    name: str
    result: GateResult
    detail: str
    advice: str = ""


class Scores(Struct, frozen=True, forbid_unknown_fields=True):
    runs: int
    """The number of recent runs that the scores describe."""
    modes: int
    stability: float
    outlier_rate: float
    outlier_grade: OutlierGrade
    predictability: float
    uncertainty: float
    confidence: Confidence
    gate: GateResult
    checks: tuple[GateCheck, ...]


class BaselineView(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    run_count: int
    start_time: int | None
    end_time: int | None
    frozen: bool


class FingerprintView(Struct, frozen=True, forbid_unknown_fields=True):
    digest: str
    behavior: dict[str, str] = {}
    """Each component of the layer, and its value or hash."""
    runtime: dict[str, str] = {}
    slots: tuple[str, ...] = ()
    """Descriptions of the parts that vary between runs and are masked."""


class SegmentView(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    share: float
    """Of the profile's recent runs."""
    evidence: float
    is_drifted: bool


class ProfileView(Struct, frozen=True, forbid_unknown_fields=True):
    fingerprint: FingerprintView
    health: Health
    live: bool
    """Whether the profile still receives runs."""
    run_count: int
    first_seen: int
    last_seen: int
    baseline: BaselineView
    scores: Scores
    modes: tuple[ModeView, ...]
    """The largest modes, in descending order. Their shares exclude smaller modes and outliers."""
    evidence: float
    """The drift statistic, as a fraction of the threshold that opens an incident."""
    incident: Incident | None
    predecessor: str | None = None
    segments: tuple[SegmentView, ...] = ()
    """The segments that have their own baselines."""


class ToolView(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    risk: Risk
    calls: int
    failures: int


class VendorView(Struct, frozen=True, forbid_unknown_fields=True):
    kind: VendorKind
    value: str
    first_seen: int
    last_seen: int
    calls: int
    recent_share: float
    response_ids: tuple[str, ...]


class FindingKey(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    kind: FindingKind
    label: FindingLabel
    severity: Severity


class LastFinding(Struct, frozen=True, forbid_unknown_fields=True):
    """The last finding of its kind."""

    time: int
    trace_id: bytes
    subject: str


class AgentTotals(Struct, forbid_unknown_fields=True):
    """An agent's cumulative counters. They persist across restarts."""

    runs: int = 0
    outliers: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    duration: float = 0.0
    """In seconds."""
    findings: dict[FindingKey, int] = {}
    last_findings: dict[FindingKey, LastFinding] = {}
    evaluations: dict[str, dict[str, int]] = {}
    """By evaluator, then by `pass`, `fail`, `not_evaluated` or `error`."""
    last_trace: bytes | None = None
    last_outlier_trace: bytes | None = None
    max_idle_time: int = 0
    """The longest interval between two runs, decaying with a half-life of two weeks."""
    late_runs: int = 0
    open_findings: tuple[OpenFinding, ...] = ()
    """Oldest first."""


class AgentView(Struct, frozen=True, forbid_unknown_fields=True):
    agent: AgentId
    service: str
    last_seen: int
    totals: AgentTotals
    profiles: tuple[ProfileView, ...]
    """The primary profile comes first."""
    tools: tuple[ToolView, ...]
    vendors: tuple[VendorView, ...]
    coverage: tuple[str, ...]
    """The kinds of data that the agent's telemetry contains."""
    coverage_gaps: tuple[str, ...]
    """For each missing kind of data, the consequence and how to enable it."""
    fleet_lead: AgentId | None = None
    """The other agent whose fleet incident this agent's open incident has joined."""
    decisions: tuple[Decision, ...] = ()
    """Oldest first."""
    diagnoses: dict[str, Diagnosis] = {}
    """By the id of an open incident. A member of a fleet incident has that of the lead agent."""

    @property
    def profile(self) -> ProfileView:
        return self.profiles[0]

    @property
    def incidents(self) -> list[Incident]:
        return [profile.incident for profile in self.profiles if profile.incident]

    def get_snooze_end(self, key: str) -> int:
        """Return the wall-clock time until which an incident id or an `OpenFinding.key` is snoozed, or 0."""
        return next((decision.snooze_end for decision in self.decisions if key in decision.snoozed_keys), 0)


class BaselinePreview(Struct, frozen=True, forbid_unknown_fields=True):
    """An open incident, and the baseline that accepting it would produce."""

    incident: Incident
    run_count: int
    path_counts: tuple[tuple[CallPath, int], ...]


class AcceptancePreview(Struct, frozen=True, forbid_unknown_fields=True):
    """The result of a dry run of `AcceptBaseline`."""

    id: str
    baselines: tuple[BaselinePreview, ...]
    tools: dict[str, Risk]
    """The tools and actions that would become known."""
    destinations: tuple[str, ...]
    """The digests of the destinations that would become known."""
    findings: tuple[OpenFinding, ...]
