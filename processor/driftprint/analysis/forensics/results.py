"""Forensics reports. Their JSON encoding is the output of `driftprint forensics --json` and of the API."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from driftprint.model.run import AgentId

MIN_RATIO_DENOMINATOR = 0.05
"""A smaller mean count is displayed as 0.0."""


class MeasureUnit(StrEnum):
    SHARE = "share"
    COUNT = "count"


class FactorKind(StrEnum):
    """A categorical variable that behavior may be associated with. Each value is also a data frame column name."""

    CONFIGURATION = "configuration"
    RESOLVED_MODEL = "resolved_model"
    VENDOR_FINGERPRINT = "vendor_fingerprint"
    IDLE_TIME = "idle"
    POSITION = "position"


VENDOR_KINDS = (FactorKind.RESOLVED_MODEL, FactorKind.VENDOR_FINGERPRINT)


class EvidenceKind(StrEnum):
    """Whether runs were compared with concurrent controls, or only before and after a change point."""

    CONCURRENT = "side_by_side"
    TIMING = "timing"


class AttributionStatus(StrEnum):
    LIKELY_CAUSE = "likely_cause"
    NESTED_IN_CAUSE = "came_with_cause"
    COINCIDENT = "coincides"
    RESTORES_BEHAVIOR = "restores"
    NO_DIFFERENCE = "no_difference"
    REFERENCE = "reference"
    INSUFFICIENT_EVIDENCE = "too_little_evidence"
    NO_CONTROL = "only_one"
    NOT_EXAMINED = "not_examined"


_JSON_NAMES = {
    "affected_count": "moved",
    "agent_count": "agents",
    "buckets": "splits",
    "call_count": "calls",
    "differences": "gaps",
    "examined_count": "examined",
    "has_incident": "incident",
    "has_sufficient_evidence": "enough_evidence",
    "is_reversion": "returns",
    "reference_value": "others",
    "run_count": "runs",
    "status": "standing",
}


class _Result(Struct, frozen=True, rename=_JSON_NAMES):
    """Class docstrings appear in the OpenAPI description, so they use the JSON field names."""


class IntervalEstimate(_Result, frozen=True):
    """A point estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float


class MeasureDifference(_Result, frozen=True):
    """The mean of one measure in the exposed runs and in their controls."""

    subject: str
    unit: MeasureUnit
    value: float
    reference_value: float
    change: IntervalEstimate
    """The difference for a share, the ratio for a count, whose denominator is at least `MIN_RATIO_DENOMINATOR`."""
    significant: bool
    """It reaches the minimum effect size, and is significant after the multiple-comparison correction."""


class ExampleRun(_Result, frozen=True):
    """Identifies a run that shows a difference."""

    trace_id: str
    span_id: str


class LikelyCause(_Result, frozen=True):
    """A factor that is associated with a difference in behavior. This does not prove causation."""

    kind: FactorKind
    value: str
    evidence: EvidenceKind
    since: datetime | None
    p_value: float
    summary: str
    differences: tuple[MeasureDifference, ...]
    coincides_with: tuple[str, ...]
    examples: tuple[ExampleRun, ...]


class BehaviorShift(_Result, frozen=True):
    """A change point. `earliest` and `latest` bound its 99% confidence set."""

    time: datetime
    earliest: datetime
    latest: datetime
    is_reversion: bool
    """Behavior returned to an earlier level."""
    causes: tuple[str, ...]
    differences: tuple[MeasureDifference, ...]
    examples: tuple[ExampleRun, ...]


class VendorUsage(_Result, frozen=True):
    """One resolved model or vendor fingerprint under one requested model. Its times cover the whole history."""

    kind: FactorKind
    value: str
    requested_model: str | None
    first_seen: datetime
    last_seen: datetime
    call_count: int
    share: float
    """The fraction of the agent's model calls in the time range."""
    response_ids: tuple[str, ...]
    status: AttributionStatus
    note: str
    differences: tuple[MeasureDifference, ...]


class ConversationBucket(_Result, frozen=True):
    """The runs in one range of conversation position or of preceding idle time."""

    kind: FactorKind
    value: str
    run_count: int
    outliers: IntervalEstimate | None
    failures: IntervalEstimate | None
    output_tokens: IntervalEstimate | None


class TimelineEntry(_Result, frozen=True):
    """A finding, a change point, or the first call served by a resolved model or vendor fingerprint."""

    time: datetime
    kind: str
    label: str
    text: str
    page: str | None = None


class AgentExposure(_Result, frozen=True):
    """One agent's exposure to a resolved model or vendor fingerprint."""

    agent: str
    namespace: str
    first_seen: datetime
    last_seen: datetime
    call_count: int
    status: AttributionStatus
    note: str
    has_incident: bool
    """An incident opened between `first_seen` and `last_seen`."""
    response_ids: tuple[str, ...] = ()
    """The first and the last response that it served. Only a report on given values has them."""

    @property
    def agent_id(self) -> AgentId:
        return AgentId(self.agent, self.namespace)

    @property
    def is_affected(self) -> bool:
        return self.status in (AttributionStatus.LIKELY_CAUSE, AttributionStatus.NESTED_IN_CAUSE)


class FleetExposure(_Result, frozen=True):
    """The agents exposed to a resolved model or vendor fingerprint, affected agents first."""

    kind: FactorKind
    value: str
    first_seen: datetime
    last_seen: datetime
    call_count: int
    affected_count: int
    agents: tuple[AgentExposure, ...]


class AgentForensicsReport(_Result, frozen=True):
    """The change points in one agent's behavior, and the factors associated with them."""

    agent: str
    namespace: str
    segment: str | None
    first_run: datetime | None
    last_run: datetime | None
    run_count: int
    examined_count: int
    """The sampled runs in the time range. Times, call counts and shares cover all runs."""
    has_sufficient_evidence: bool
    summary: str
    causes: tuple[LikelyCause, ...]
    """The most likely cause comes first."""
    shifts: tuple[BehaviorShift, ...]
    timeline: tuple[TimelineEntry, ...]
    vendors: tuple[VendorUsage, ...]
    buckets: tuple[ConversationBucket, ...]
    other_agents: tuple[FleetExposure, ...]
    """The other agents' exposure to the resolved models and vendor fingerprints in `causes`."""
    warnings: tuple[str, ...]


class FleetForensicsReport(_Result, frozen=True):
    """The exposure of all agents to each resolved model and vendor fingerprint."""

    agent_count: int
    examined_count: int
    """The number of agents whose behavior was compared. Agents with an incident have priority."""
    run_count: int
    has_sufficient_evidence: bool
    summary: str
    vendors: tuple[FleetExposure, ...]
    warnings: tuple[str, ...]
