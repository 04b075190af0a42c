"""Describes an incident for a notification."""

from driftprint.detection.fingerprint.prompt_diff import remove_word_diff
from driftprint.model.findings import Diagnosis, Incident
from driftprint.model.run import AgentId
from driftprint.model.text import format_timestamp, truncate_text

MAX_ITEMS, MAX_ITEM_LENGTH = 3, 250


def build_diagnosis(agent: AgentId, incident: Incident, vendor_change: str, is_new_fingerprint: bool) -> Diagnosis:
    """`vendor_change` is one that any agent has seen on the same provider or model, or empty.

    `is_new_fingerprint` tells whether the run that opened `incident` has a fingerprint that is still a candidate.
    """
    differences = [truncate_text(each.text, MAX_ITEM_LENGTH) for each in incident.differences[:MAX_ITEMS]]
    changes = [truncate_text(remove_word_diff(each), MAX_ITEM_LENGTH) for each in incident.nearby_changes[-MAX_ITEMS:]]
    if changes:
        cause = f"Likely cause: {'; '.join(changes)}."
    elif is_new_fingerprint:
        cause = "Likely cause: a deploy. The run that opened the incident has a new configuration."
    elif vendor_change:
        cause = f"Likely cause: the vendor. {truncate_text(vendor_change, MAX_ITEM_LENGTH)}"
    else:
        cause = "The telemetry shows no deploy or vendor change near the onset. Check tool results and requests."
    segment = f" in segment {truncate_text(incident.segment, MAX_ITEM_LENGTH)}" if incident.segment else ""
    text = f"Behavior changed{segment} from {format_timestamp(incident.onset)} on. {'; '.join(differences)}. {cause}"
    example_trace = next(iter(incident.example_traces), "")
    return Diagnosis(agent, incident.id, incident.opened, next(iter(differences), ""), text, example_trace)
