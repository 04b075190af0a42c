"""The pipeline's output. Events, metrics, pages and reports render these values."""

from enum import StrEnum
from hashlib import blake2b

from msgspec import Struct

from driftprint.model.destinations import Destination
from driftprint.model.run import AgentId, Evaluation, Run


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"


class FindingKind(StrEnum):
    """The suffix of the evaluation name `driftprint.<kind>`."""

    DRIFT = "drift"
    RISK = "risk"
    POLICY = "policy"
    FINGERPRINT = "fingerprint"
    VENDOR = "vendor"
    TELEMETRY = "telemetry"
    BASELINE = "baseline"
    USAGE = "usage"


class FindingLabel(StrEnum):
    """The values of `gen_ai.evaluation.score.label` for findings. They are inputs to `Finding.id`."""

    DRIFTED = "drifted"
    RECOVERED = "recovered"
    ACCEPTED = "accepted"
    TRAFFIC_SHIFT = "traffic_shift"
    NEW_TASK = "new_task"
    ESCALATION = "escalation"
    VIOLATION = "violation"
    INVALIDATED = "invalidated"
    PROBING = "probing"
    CARRIED_FORWARD = "carried_forward"
    BEHAVIOR_HELD = "behavior_held"
    BEHAVIOR_CHANGED = "behavior_changed"
    INCONCLUSIVE = "inconclusive"
    NEW_MODEL = "new_model"
    NEW_FINGERPRINT = "new_fingerprint"
    SHOWS_MORE = "shows_more"
    SHOWS_LESS = "shows_less"
    RESET = "reset"
    PINNED = "pinned"
    IMPORTED = "imported"
    FORGOTTEN = "forgotten"
    ALLOWED = "allowed"
    SNOOZED = "snoozed"
    UNDONE = "undone"
    COST_REGRESSION = "cost_regression"
    LATENCY_REGRESSION = "latency_regression"


class ConformanceLabel(StrEnum):
    LEARNING = "learning"
    TYPICAL = "typical"
    OUTLIER = "outlier"
    TRUNCATED = "truncated"
    LATE = "late"


class CauseKind(StrEnum):
    UNSEEN_TOOL = "unseen_tool"
    EXTRA_STEP = "extra_step"
    MISSING_STEP = "missing_step"
    CHANGED_ORDER = "changed_order"
    LOOP = "loop"
    FAILURE = "failure"
    ARGUMENTS = "arguments"
    RESULT_SHAPE = "result_shape"
    ENDING = "ending"
    TOKENS = "tokens"
    DURATION = "duration"


class Layer(StrEnum):
    """A layer of the fingerprint."""

    BEHAVIOR = "behavior"
    RUNTIME = "runtime"
    OBSERVED = "observed"


class OutlierCause(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """One way in which an outlier differs from its nearest mode."""

    kind: CauseKind
    text: str


class ModeMatch(Struct, frozen=True, cache_hash=True, array_like=True):
    """A run's classification against its profile's modes. Runs with equal signatures usually share one instance."""

    label: ConformanceLabel
    similarity: float
    mode_id: str | None
    """The nearest established mode, also for an outlier."""
    mode_name: str | None
    explanation: str
    severity: Severity = Severity.INFO
    causes: tuple[OutlierCause, ...] = ()


class Verdict(Struct, array_like=True, gc=False):
    """The conformance of one run."""

    run: Run
    fingerprint: str
    """The digest of the run's own fingerprint."""
    profile: str
    """The digest of the profile that scored the run. It differs from `fingerprint` while that is only a candidate."""
    baseline_id: str
    match: ModeMatch
    surprise: float
    incident_id: str | None = None


class Difference(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One measured difference between two sets of runs."""

    subject: str
    before: float
    after: float
    text: str
    """For display: `create_backup: 96% of runs before, 4% now`."""
    feature_id: str = ""
    """The column of the feature table that was compared, if any."""


class ComponentChange(Struct, frozen=True, forbid_unknown_fields=True):
    """One component that differs between two fingerprints."""

    layer: Layer
    component: str
    before: str | None
    after: str | None
    text: str


class Incident(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    onset: int
    """The estimated change point."""
    opened: int
    effect: float
    """The estimated share of runs that differ, from 0 to 1."""
    differences: tuple[Difference, ...]
    example_traces: tuple[str, ...]
    run_count: int
    """The number of runs since the onset."""
    nearby_changes: tuple[str, ...] = ()
    """Fingerprint and vendor changes near the onset."""
    closed: int | None = None
    outcome: FindingLabel | None = None
    """`recovered` or `accepted`."""
    segment: str | None = None
    """The segment that the incident is confined to."""
    ended: int | None = None
    """After a recovery, the estimated start of the last affected run. `run_count` then ends with that run."""


class Diagnosis(Struct, frozen=True, forbid_unknown_fields=True):
    """What a notification says about an incident. It is fixed when the incident opens, and has no prompt text."""

    agent: AgentId
    incident_id: str
    opened: int
    headline: str
    """The strongest difference."""
    text: str
    """The onset, the differences and the likely cause."""
    example_trace: str


class Finding(Struct, frozen=True, forbid_unknown_fields=True):
    """A change in an agent's state, with the ids of the run that triggered it."""

    kind: FindingKind
    label: FindingLabel
    agent: AgentId
    time: int
    trace_id: bytes
    span_id: bytes
    fingerprint: str
    baseline_id: str
    explanation: str
    severity: Severity = Severity.INFO
    subject: str = ""
    """The tool, model or vendor fingerprint that the finding refers to."""
    score: float | None = None
    incident: Incident | None = None
    changes: tuple[ComponentChange, ...] = ()
    vendors: tuple[str, ...] = ()
    """The providers and models of the triggering run, if a vendor may be the cause."""
    diagnosis: Diagnosis | None = None
    """That of `incident`, or of the lead agent's incident if `incident` is part of a fleet incident."""
    step: int | None = None
    """For an escalation, the 1-based index of the turn that has the call."""
    destination: Destination | None = None

    @property
    def fleet_incident_id(self) -> str | None:
        return self.diagnosis.incident_id if self.diagnosis else None

    @property
    def id(self) -> str:
        """A deterministic id: processing the same runs again gives the same value."""
        parts = (self.kind, self.label, self.agent, self.subject, self.trace_id.hex(), self.span_id.hex(), self.time)
        return blake2b("\0".join(map(str, parts)).encode(), digest_size=16).hexdigest()


class EvaluationRecord(Struct, array_like=True, gc=False):
    """An evaluator's result, with the profile that recorded it."""

    evaluation: Evaluation
    fingerprint: str
    baseline_id: str


class Outcome(Struct):
    """The output of one pipeline step."""

    verdicts: list[Verdict] = []
    findings: list[Finding] = []
    evaluations: list[EvaluationRecord] = []
