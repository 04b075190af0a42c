"""Findings that await an operator's decision, and the decisions that are in effect."""

from msgspec import Struct

from driftprint.model.destinations import Destination
from driftprint.model.findings import FindingLabel, Severity

ALERTED_LABELS = (
    FindingLabel.ESCALATION,
    FindingLabel.VIOLATION,
    FindingLabel.BEHAVIOR_CHANGED,
    FindingLabel.NEW_MODEL,
    FindingLabel.COST_REGRESSION,
    FindingLabel.LATENCY_REGRESSION,
)
"""The findings that fire an alert and stay open until a decision resolves them. Drift has incidents instead."""


class OpenFinding(Struct, frozen=True, forbid_unknown_fields=True):
    """An unresolved finding. A repeat with the same `key` within a few hours only updates its `time`."""

    label: FindingLabel
    severity: Severity
    subject: str
    time: int
    trace_id: bytes
    span_id: bytes = b""
    step: int | None = None
    destination: Destination | None = None
    explanation: str = ""
    """Truncated, and without prompt text."""

    @property
    def target(self) -> str:
        """The digest of the destination, or else the subject. An escalation is allowed by its target."""
        return self.destination.digest if self.destination else self.subject

    @property
    def key(self) -> str:
        return f"{self.label}/{self.target}"


class Decision(Struct, frozen=True, forbid_unknown_fields=True):
    """An `accepted`, `allowed` or `snoozed` decision that can still be undone."""

    id: str
    """The id of the finding that recorded it."""
    label: FindingLabel
    time: int
    summary: str
    reason: str
    snooze_end: int = 0
    snoozed_keys: tuple[str, ...] = ()
    """The ids of the incidents and the keys of the findings that were open at `time`."""
