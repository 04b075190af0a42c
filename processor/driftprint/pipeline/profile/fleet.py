"""Groups the incidents of agents that drift together on one provider or model into a fleet incident."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from driftprint.model.findings import Diagnosis, Finding, FindingKind, FindingLabel, Incident, Severity, Verdict
from driftprint.model.run import SECOND, AgentId
from driftprint.model.views import AgentView
from driftprint.pipeline.profile.diagnosis import build_diagnosis
from driftprint.pipeline.state import StateMap, StateTable

MIN_WINDOW, MAX_WINDOW = 3600 * SECOND, 12 * 3600 * SECOND
"""Onsets coincide within a window of the detection delay, which is longer for a quiet agent, clamped to this range."""
MAX_INCIDENTS_PER_AGENT = 8


class _IncidentRecord(Struct, array_like=True, forbid_unknown_fields=True):
    onset: int
    window: int
    vendors: tuple[str, ...]
    """Empty if the incident cannot be part of a fleet incident."""
    diagnosis: Diagnosis
    """That of the fleet incident's lead agent."""
    opened_as_lead: bool

    def coincides_with(self, other: _IncidentRecord) -> bool:
        is_near = abs(self.onset - other.onset) <= max(self.window, other.window)
        return is_near and not set(self.vendors).isdisjoint(other.vendors)


class _VendorChange(Struct, array_like=True, forbid_unknown_fields=True):
    time: int
    vendors: tuple[str, ...]
    text: str


class _AgentRecord(Struct, array_like=True, forbid_unknown_fields=True):
    last_deploy_time: int | None = None
    last_vendor_change: _VendorChange | None = None
    incidents: dict[str, _IncidentRecord] = {}
    """The open incidents, by id."""
    recorded_ids: list[str] = []
    """The ids of the latest incidents, open or closed, by which a replayed broadcast is recognized."""


FLEET_TABLE = StateTable("profile.fleet", AgentId, _AgentRecord)


class FleetCorrelator:
    """Its only input is findings, so a worker can also pass it those of the agents in other partitions."""

    def __init__(self) -> None:
        self.records: StateMap[AgentId, _AgentRecord] = StateMap(FLEET_TABLE)

    def correlate_findings(self, findings: list[Finding], verdicts: list[Verdict]) -> list[Finding]:
        """Return `findings` with their fleet incidents. They are applied in the order of the runs that caused them."""
        if not findings:
            return findings
        triggers = {(each.run.trace_id, each.run.span_id): (index, each) for index, each in enumerate(verdicts)}
        located = [triggers.get((each.trace_id, each.span_id), (len(verdicts), None)) for each in findings]
        findings = findings.copy()
        for index in sorted(range(len(findings)), key=lambda index: located[index][0]):
            finding, verdict = findings[index], located[index][1]
            if verdict and _may_concern_vendor(finding, verdict):
                finding = replace(finding, vendors=tuple(sorted(set(_list_vendors(verdict)))))
            if (incident := finding.incident) and not incident.closed:
                finding = self._diagnose_opening(finding, incident, verdict)
            elif incident and (own := self._get_record(finding.agent).incidents.get(incident.id)):
                finding = replace(finding, diagnosis=own.diagnosis)
            findings[index] = finding
            self._record_finding(finding)
        return findings

    def record_remote_finding(self, finding: Finding) -> list[AgentId]:
        """Record a finding of another partition. Return the agents whose fleet incident was merged into another."""
        if not (opened := self._record_finding(finding)):
            return []
        # Partitions that have not yet seen each other's findings elect a lead each. All converge on the earliest.
        lead_id, lead = opened.diagnosis.incident_id, self._get_record(opened.diagnosis.agent)
        linked = [opened, lead.incidents.get(lead_id, opened)]
        if opened.opened_as_lead:
            linked += [
                peer for _, peer in self._list_incidents() if peer.opened_as_lead and peer.coincides_with(opened)
            ]
        diagnoses = {each.diagnosis for each in linked}
        earliest = min(diagnoses, key=lambda diagnosis: (diagnosis.opened, diagnosis.agent))
        merged = [(agent, each) for agent, each in self._list_incidents() if each.diagnosis in diagnoses - {earliest}]
        for agent, record in merged:
            record.diagnosis = earliest
            self.records.mark_dirty(agent)
        return [agent for agent, _ in merged]

    def annotate_view(self, view: AgentView) -> AgentView:
        """Add the diagnosis of each open incident, and the other agent that leads all of them, if there is one."""
        if not (incidents := view.incidents):
            return view
        records = self._get_record(view.agent).incidents
        diagnoses = {each.id: records[each.id].diagnosis for each in incidents if each.id in records}
        leads = {diagnoses[each.id].agent if each.id in diagnoses else view.agent for each in incidents}
        lead = leads.pop() if len(leads) == 1 and view.agent not in leads else None
        return replace(view, diagnoses=diagnoses, fleet_lead=lead)

    def _get_record(self, agent: AgentId) -> _AgentRecord:
        return self.records.get(agent) or _AgentRecord()

    def _list_incidents(self) -> Iterator[tuple[AgentId, _IncidentRecord]]:
        return ((agent, each) for agent, record in self.records.items() for each in record.incidents.values())

    def _record_finding(self, finding: Finding) -> _IncidentRecord | None:
        """Return the record of the incident that `finding` opens, if it does."""
        record, incident, opened = self._get_record(finding.agent), finding.incident, None
        if finding.label == FindingLabel.FORGOTTEN:
            if finding.agent in self.records:
                del self.records[finding.agent]
            return None
        if finding.label in (FindingLabel.INVALIDATED, FindingLabel.PROBING):
            record.last_deploy_time = finding.time
        elif finding.kind == FindingKind.VENDOR and finding.changes:
            record.last_vendor_change = _VendorChange(finding.time, finding.vendors, finding.changes[0].text)
        elif incident and incident.closed:
            record.incidents.pop(incident.id, None)
        elif incident and finding.diagnosis and incident.id not in record.recorded_ids:
            record.recorded_ids = [*record.recorded_ids, incident.id][-MAX_INCIDENTS_PER_AGENT:]
            record.incidents = {key: each for key, each in record.incidents.items() if key in record.recorded_ids}
            opened = record.incidents[incident.id] = _build_record(finding.vendors, incident, finding.diagnosis)
        else:
            return None
        self.records[finding.agent] = record
        return opened

    def _diagnose_opening(self, finding: Finding, incident: Incident, verdict: Verdict | None) -> Finding:
        window_start, vendors = incident.onset - _compute_window(incident), set(finding.vendors)
        deploy_time = self._get_record(finding.agent).last_deploy_time
        if deploy_time is not None and deploy_time > window_start:
            finding, vendors = replace(finding, vendors=()), set()  # The agent's own deploy is the likelier cause.
        vendor_changes = [
            (change.time, f"On {agent}, {change.text}.")
            for agent, other in self.records.items()
            if (change := other.last_vendor_change) and vendors.intersection(change.vendors)
            if change.time >= window_start
        ]
        vendor_change = min(vendor_changes)[1] if vendor_changes else ""
        is_new_fingerprint = verdict is not None and verdict.fingerprint != verdict.profile
        diagnosis = build_diagnosis(finding.agent, incident, vendor_change, is_new_fingerprint)
        own = _build_record(finding.vendors, incident, diagnosis)
        peers = [peer for agent, peer in self._list_incidents() if agent != finding.agent and peer.coincides_with(own)]
        if not peers:
            return replace(finding, diagnosis=diagnosis)
        first = min(peers, key=lambda peer: (peer.onset, peer.diagnosis.incident_id))
        explanation = (
            f"{finding.explanation} This is part of fleet incident {first.diagnosis.incident_id}: "
            f"{first.diagnosis.agent} drifted at about the same time, and both use "
            f"{', '.join(sorted(vendors.intersection(first.vendors)))}. {vendor_change}"
        )
        # With an observed common cause, the lead agent's page is enough.
        severity = Severity.WARNING if vendor_change else finding.severity
        return replace(finding, diagnosis=first.diagnosis, explanation=explanation.rstrip(), severity=severity)


def _build_record(vendors: tuple[str, ...], incident: Incident, diagnosis: Diagnosis) -> _IncidentRecord:
    return _IncidentRecord(
        incident.onset, _compute_window(incident), vendors, diagnosis, diagnosis.incident_id == incident.id
    )


def _may_concern_vendor(finding: Finding, verdict: Verdict) -> bool:
    """Exclude an incident that is confined to a segment, or that a run with a new fingerprint has opened."""
    if finding.label == FindingLabel.DRIFTED and finding.incident:
        return not finding.incident.segment and verdict.fingerprint == verdict.profile
    return finding.kind == FindingKind.VENDOR


def _list_vendors(verdict: Verdict) -> Iterator[str]:
    for config in verdict.run.configuration.request_configs:
        if config.provider:
            yield f"provider {config.provider}"
        if config.model:
            yield f"model {config.model}"


def _compute_window(incident: Incident) -> int:
    return min(max(incident.opened - incident.onset, MIN_WINDOW), MAX_WINDOW)
