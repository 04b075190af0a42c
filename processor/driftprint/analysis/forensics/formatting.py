"""Display text for forensics results, shared by the summaries, the pages and the terminal."""

from enum import StrEnum

from driftprint.analysis.agent_status import SILENT_LABEL, AgentStatus
from driftprint.analysis.forensics.results import (
    MIN_RATIO_DENOMINATOR,
    AgentExposure,
    AttributionStatus,
    EvidenceKind,
    FactorKind,
    FleetExposure,
    IntervalEstimate,
    MeasureDifference,
    MeasureUnit,
)
from driftprint.detection.signature.path_format import format_list
from driftprint.model.findings import ConformanceLabel, FindingLabel, Severity
from driftprint.model.text import format_count, shorten_digest
from driftprint.model.views import GateResult


class Tone(StrEnum):
    """The visual style of a status or label. Each value is also a CSS class."""

    BAD = "bad"
    WARN = "warn"
    GOOD = "good"
    PLAIN = "plain"


class TimelineLabel(StrEnum):
    """Labels that timelines use in addition to `FindingLabel`."""

    FIRST_SEEN = "first_seen"
    SHIFTED = "shifted"
    REVERTED = "returned"
    OPEN = "open"


FACTOR_NAMES = {
    FactorKind.CONFIGURATION: "configuration",
    FactorKind.RESOLVED_MODEL: "resolved model",
    FactorKind.VENDOR_FINGERPRINT: "vendor fingerprint",
    FactorKind.IDLE_TIME: "idle time",
    FactorKind.POSITION: "position in the conversation",
}
FACTOR_CONCLUSIONS = {
    FactorKind.CONFIGURATION: "It points to a deploy.",
    FactorKind.RESOLVED_MODEL: "It points to the vendor.",
    FactorKind.VENDOR_FINGERPRINT: "It points to the vendor.",
    FactorKind.IDLE_TIME: "It points to conversations that were idle.",
    FactorKind.POSITION: "It points to long conversations.",
}
EVIDENCE_DESCRIPTIONS = {
    EvidenceKind.CONCURRENT: "Compared with other runs of the same period",
    EvidenceKind.TIMING: "Only the timing links them",
}
NO_VENDOR_TELEMETRY = "The telemetry names no resolved model or vendor fingerprint, so the vendor cannot be ruled out."
CORE_MEASURES = ("outliers", "runs with a failure", "output tokens per call")
"""The measures that every report shows."""
_LABEL_TEXTS: dict[str, str] = {
    AttributionStatus.RESTORES_BEHAVIOR: "back to normal",
    AttributionStatus.NO_CONTROL: "nothing to compare",
}
_LABELS_BY_TONE: dict[Tone, set[str]] = {
    Tone.BAD: {
        *(AgentStatus.VIOLATED, FindingLabel.VIOLATION),
        *(AgentStatus.DRIFTED, AgentStatus.ESCALATED, AgentStatus.CHANGED, GateResult.FAIL, Severity.CRITICAL),
        *(FindingLabel.ESCALATION, FindingLabel.BEHAVIOR_CHANGED, AttributionStatus.LIKELY_CAUSE, TimelineLabel.OPEN),
    },
    Tone.WARN: {
        *(FindingLabel.INVALIDATED, FindingLabel.NEW_MODEL, FindingLabel.SHOWS_LESS, ConformanceLabel.OUTLIER),
        *(Severity.WARNING, SILENT_LABEL),
        *(GateResult.WARN, AttributionStatus.COINCIDENT, AttributionStatus.NESTED_IN_CAUSE, TimelineLabel.SHIFTED),
    },
    Tone.GOOD: {
        *(AgentStatus.HEALTHY, GateResult.PASS, ConformanceLabel.TYPICAL, TimelineLabel.REVERTED),
        *(FindingLabel.RECOVERED, FindingLabel.BEHAVIOR_HELD, FindingLabel.CARRIED_FORWARD),
        *(AttributionStatus.NO_DIFFERENCE, AttributionStatus.RESTORES_BEHAVIOR),
    },
}


def format_label(label: str) -> str:
    return _LABEL_TEXTS.get(label) or label.replace("_", " ")


def get_tone(label: str) -> Tone:
    return next((tone for tone, labels in _LABELS_BY_TONE.items() if label in labels), Tone.PLAIN)


def format_percent(share: float) -> str:
    """Format `share` as a whole percentage, with one decimal near 0% and 100%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.0095 or 0.995 <= share < 0.9995 else f"{share:.0%}"


def format_measure(value: float, unit: MeasureUnit) -> str:
    if unit == MeasureUnit.SHARE:
        return format_percent(value)
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def format_factor(kind: FactorKind, value: str) -> str:
    return f"{FACTOR_NAMES[kind]} {shorten_digest(value) if kind == FactorKind.CONFIGURATION else value}"


def format_interval(estimate: IntervalEstimate | None, unit: MeasureUnit) -> str:
    if estimate is None:
        return "unknown"
    value, low, high = (format_measure(number, unit) for number in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def format_change(difference: MeasureDifference) -> str:
    """Return `+41 points (+33 to +49)` for a share, or `×0.52 (0.48 to 0.56)` for a count."""
    estimate = difference.change
    if difference.unit == MeasureUnit.COUNT and difference.reference_value < MIN_RATIO_DENOMINATOR:
        return "up from zero" if difference.value >= MIN_RATIO_DENOMINATOR else "none"
    if difference.unit == MeasureUnit.COUNT:
        return f"×{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})"
    value, low, high = (
        f"{round(share * 100):+}".replace("-", "−").replace("+0", "0")
        for share in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} {'point' if value[1:] == '1' else 'points'} ({low} to {high})"


def format_difference(difference: MeasureDifference, evidence: EvidenceKind) -> str:
    value = format_measure(difference.value, difference.unit)
    reference = format_measure(difference.reference_value, difference.unit)
    if evidence is EvidenceKind.CONCURRENT:
        return f"{difference.subject}: {value} against {reference}"
    return f"{difference.subject}: {reference} before, {value} after"


def format_exposure_note(exposure: AgentExposure) -> str:
    return exposure.note or ("An incident opened while it served." if exposure.has_incident else "")


def format_affected_agents(exposure: FleetExposure) -> str:
    return format_list(str(agent.agent_id) for agent in exposure.agents if agent.is_affected)


def format_other_agents(exposure: FleetExposure | None) -> str:
    if exposure is None:
        return "No other agent met it."
    sentences = [f"{format_count(len(exposure.agents), 'other agent')} met it."]
    if exposure.affected_count:
        sentences.append(f"{format_affected_agents(exposure)} moved with it too.")
    elif any(agent.status is not AttributionStatus.NOT_EXAMINED for agent in exposure.agents):
        sentences.append("None that was examined moved with it.")
    else:
        sentences.append("None had an incident while it served them.")
    unexamined = (agent for agent in exposure.agents if agent.status is AttributionStatus.NOT_EXAMINED)
    if incident_count := sum(agent.has_incident for agent in unexamined):
        sentences.append(f"{incident_count:,} more had an incident while it served them.")
    return " ".join(sentences)
