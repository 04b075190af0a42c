"""Merges the incidents that one fault opens in several profiles of an agent, as in a rollout or a rollback."""

from collections.abc import Iterable

from driftprint.detection.drift.differences import is_increase
from driftprint.model.findings import Finding, Incident
from driftprint.pipeline.profile.profile import Profile


def deduplicate_incident_findings(findings: list[Finding], profiles: list[Profile]) -> list[Finding]:
    """Drop openings that duplicate an open incident, and closings of an incident that another profile still has.

    A profile whose opening is dropped joins the incident that it duplicates.
    """
    reported: list[Finding] = []
    closed_ids: set[str] = set()
    for finding in findings:
        if incident := finding.incident:
            open_incidents = {profile: current for profile in profiles if (current := profile.incident)}
            owners = [profile for profile, current in open_incidents.items() if current.id == incident.id]
            originals = (other for other in open_incidents.values() if _is_duplicate(incident, other))
            if incident.closed:
                if owners or incident.id in closed_ids:
                    continue
                closed_ids.add(incident.id)
            elif owners and (original := next(originals, None)):
                for profile in owners:
                    profile.join_incident(original)
                continue
        reported.append(finding)
    return reported


def get_distinct_incidents[Owner](pairs: Iterable[tuple[Owner, Incident | None]]) -> list[tuple[Owner, Incident]]:
    """Return the first of `pairs` for each incident id."""
    first_pairs: dict[str, tuple[Owner, Incident]] = {}
    for owner, incident in pairs:
        if incident:
            first_pairs.setdefault(incident.id, (owner, incident))
    return list(first_pairs.values())


def _is_duplicate(incident: Incident, other: Incident) -> bool:
    """Return whether the strongest difference of `incident` occurs in `other`, in the same direction."""
    return incident.id != other.id and any(
        strongest.subject == difference.subject and is_increase(strongest) == is_increase(difference)
        for strongest in incident.differences[:1]
        for difference in other.differences
    )
