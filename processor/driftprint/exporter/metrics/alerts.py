"""The series on which alerts fire. Their labels carry the diagnosis, and do not change while the cause is open."""

from collections.abc import Iterator

from driftprint.config.pages import PageSettings
from driftprint.exporter.metrics import catalog
from driftprint.exporter.metrics.catalog import MetricSample
from driftprint.model import urls
from driftprint.model.decisions import OpenFinding
from driftprint.model.findings import Diagnosis, FindingLabel, Incident
from driftprint.model.run import SECOND, AgentId
from driftprint.model.text import format_timestamp
from driftprint.model.views import AgentView


def collect_alert_samples(view: AgentView, pages: PageSettings, now: int) -> Iterator[MetricSample]:
    """`now` is the wall-clock time, against which snoozes expire."""

    def format_snoozed(key: str) -> str:
        return "true" if view.get_snooze_end(key) > now else "false"

    # Several incidents of one agent can be part of the same fleet incident.
    for diagnosis, snoozed in dict.fromkeys(
        (view.diagnoses.get(incident.id) or _build_minimal_diagnosis(view.agent, incident), format_snoozed(incident.id))
        for incident in view.incidents
    ):
        lead = diagnosis.agent
        identity = "lead" if lead == view.agent else "member", lead.name, lead.namespace, diagnosis.incident_id
        labels = *identity, diagnosis.headline, snoozed, *_describe_incident(diagnosis, pages)
        yield catalog.OPEN_INCIDENT, labels, 1, None
    for finding in view.totals.open_findings:
        identity = finding.label, finding.severity, finding.subject, finding.target if finding.destination else ""
        labels = *identity, format_snoozed(finding.key), *_describe_finding(view.agent, finding, pages)
        yield catalog.OPEN_FINDING, labels, finding.time / SECOND, None
    yield catalog.OPEN_FINDING_COUNT, (), len(view.totals.open_findings), None


def _build_minimal_diagnosis(agent: AgentId, incident: Incident) -> Diagnosis:
    """Use only the fields that stay constant, for an incident that was opened in storage format 1."""
    text = f"Behavior changed from {format_timestamp(incident.onset)} on."
    return Diagnosis(agent, incident.id, incident.opened, "", text, next(iter(incident.example_traces), ""))


def _describe_incident(diagnosis: Diagnosis, pages: PageSettings) -> tuple[str, ...]:
    """Return the values of `catalog.DIAGNOSIS_LABELS`."""
    page_path, trace_id = urls.build_incident_url(diagnosis.agent, diagnosis.incident_id), diagnosis.example_trace
    run_path = urls.build_run_url(diagnosis.agent, trace_id) if trace_id else page_path
    return diagnosis.text, pages.base_url, page_path, run_path, trace_id and pages.build_trace_url(trace_id)


def _describe_finding(agent: AgentId, finding: OpenFinding, pages: PageSettings) -> tuple[str, ...]:
    """Return the values of `catalog.DIAGNOSIS_LABELS`."""
    page_path = run_path = urls.build_step_url(agent, finding)
    if finding.label == FindingLabel.NEW_MODEL:
        page_path = urls.build_forensics_url(agent)
    elif finding.label not in (FindingLabel.ESCALATION, FindingLabel.VIOLATION):
        page_path = urls.build_agent_url(agent)
    # An evaluator's explanation can quote the run's content.
    text = "" if finding.label == FindingLabel.VIOLATION else finding.explanation
    trace_url = pages.build_trace_url(finding.trace_id.hex(), finding.span_id.hex())
    return text, pages.base_url, page_path, run_path, trace_url
