"""Builds the findings for rollout transitions and for changes of the observed layer."""

from driftprint.detection.fingerprint.vendors import VendorChange
from driftprint.model.findings import ComponentChange, Finding, FindingKind, FindingLabel, Layer, Severity
from driftprint.model.run import Run, VendorKind
from driftprint.model.text import shorten_digest
from driftprint.pipeline.profile.change_log import ChangeLogEntry
from driftprint.pipeline.profile.profile import Profile
from driftprint.pipeline.profile.rollout import ProfileAssignment, RolloutEvent
from driftprint.pipeline.profile.rollout_test import ANALYSIS_SIZES, PROBE_TOLERANCE

MAX_REPORTED_CHANGES = 6

_NEW_PROFILE = "A new profile starts, and is scored against the baseline of {predecessor}."
_TEMPLATE_BY_LABEL = {
    FindingLabel.INVALIDATED: "{changes}. " + _NEW_PROFILE,
    FindingLabel.PROBING: (
        f"{{changes}}. Nothing behavior-critical changed, so the next {ANALYSIS_SIZES[0]} to {ANALYSIS_SIZES[-1]} runs "
        f"are compared with the baseline, and within a tolerance of {PROBE_TOLERANCE} the profile carries forward."
    ),
    FindingLabel.CARRIED_FORWARD: "The profile carries forward under {digest} ({changes}). {details}",
    FindingLabel.BEHAVIOR_HELD: "Behavior held under {digest} ({changes}). {details}",
    FindingLabel.INCONCLUSIVE: "The comparison under {digest} is inconclusive ({changes}). {details}",
    FindingLabel.BEHAVIOR_CHANGED: "Behavior changed under {digest} ({changes}). {details}",
}
_TEMPLATE_OVERRIDES = {
    (RolloutEvent.FAILED_PROBE, FindingLabel.INVALIDATED): (
        "{changes}, and the probe found different behavior. " + _NEW_PROFILE
    ),
    (RolloutEvent.RUNTIME_VERSION_IN_INCIDENT, FindingLabel.CARRIED_FORWARD): (
        "{changes}. The profile carries forward with its open incident, which closes if behavior recovers."
    ),
    (RolloutEvent.ROLLBACK, FindingLabel.CARRIED_FORWARD): "Rolled back: {changes}. The profile of {digest} resumes.",
}


def build_rollout_finding(
    assignment: ProfileAssignment,
    event: RolloutEvent,
    label: FindingLabel,
    changes: tuple[ComponentChange, ...],
    run: Run,
    score: float | None,
    details: str,
) -> Finding:
    texts = [change.text for change in changes[:MAX_REPORTED_CHANGES]]
    if len(changes) > len(texts):
        texts.append(f"and {len(changes) - len(texts)} more")
    explanation = _TEMPLATE_OVERRIDES.get((event, label), _TEMPLATE_BY_LABEL[label]).format(
        changes="; ".join(texts) or "the configuration changed",
        digest=shorten_digest(assignment.profile.digest),
        predecessor=shorten_digest(assignment.rollout.predecessor_digest or ""),
        details=details,
    )
    return assignment.profile.build_finding(
        FindingKind.FINGERPRINT,
        label,
        run,
        explanation,
        severity=Severity.WARNING if label is FindingLabel.BEHAVIOR_CHANGED else Severity.INFO,
        subject=changes[0].component if changes else "",
        score=score,
        changes=changes,
    )


def build_vendor_finding(change: VendorChange, run: Run, profile: Profile) -> Finding:
    requested, previous = change.requested_model or "the model", ", ".join(change.previous_values[:3])
    if change.attribute is VendorKind.MODEL:
        text = f"{requested} is answered by {change.value}, and was by {previous}"
        explanation = f"The resolved model changed: {text}. Pin a dated model if behavior must not change with it."
        label, severity = FindingLabel.NEW_MODEL, Severity.WARNING
    else:
        text = f"vendor fingerprint {change.value} appeared for {requested}"
        explanation = f"The {text}, after {previous}. Vendors rotate these, so it matters only if behavior changes too."
        label, severity = FindingLabel.NEW_FINGERPRINT, Severity.INFO
    changes = (ComponentChange(Layer.OBSERVED, change.attribute, change.previous_values[0], change.value, text),)
    return profile.build_finding(
        FindingKind.VENDOR, label, run, explanation, severity=severity, subject=change.value, changes=changes
    )


def attribute_drift_to_vendor(
    nearby: list[ChangeLogEntry], drift: Finding, run: Run, profile: Profile
) -> list[Finding]:
    """Return a warning for each new vendor fingerprint near the onset of `drift`, if nothing else changed there."""
    if not all(entry.is_vendor_fingerprint for entry in nearby):
        return []
    run_fingerprints = {vendor.fingerprint for vendor in run.turn_vendors if vendor}
    return [
        profile.build_finding(
            FindingKind.VENDOR,
            FindingLabel.NEW_FINGERPRINT,
            run,
            f"Behavior drifted at about the time when the {entry.text}, and the agent's own fingerprint is unchanged. "
            f"`driftprint forensics {run.agent}` shows whether runs under it differ.",
            severity=Severity.WARNING,
            subject=entry.subject,
            score=drift.score,
        )
        for entry in nearby
        if len(nearby) == 1 or entry.subject in run_fingerprints
    ]
