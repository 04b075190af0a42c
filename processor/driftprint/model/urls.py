"""URLs of the web pages, relative to the service's base URL."""

import re
from functools import lru_cache
from urllib.parse import quote, unquote, urlencode

from driftprint.model.decisions import OpenFinding
from driftprint.model.findings import Finding, FindingKind
from driftprint.model.run import AgentId

FLEET_PATH = "/"
VENDORS_PATH = "/vendors"
RUNS_PATH = "/runs"
FINDINGS_PATH = "/findings"
SEARCH_PATH = "/search"
RUNBOOK_PATH = "/runbook"
API_PREFIX = "/api/v1"

# Browsers resolve `.` and `..` however they are encoded, so such names are escaped with a trailing tilde.
_DOTS = re.compile(r"\.*~*")


def encode_path_segment(name: str) -> str:
    if name.isalnum() and name.isascii():
        return name
    return quote(name + "~" if _DOTS.fullmatch(name) else name, safe="")


def decode_path_segment(path_segment: str) -> str:
    name = unquote(path_segment)
    return name.removesuffix("~") if _DOTS.fullmatch(name) else name


@lru_cache(maxsize=4096)
def build_agent_url(agent: AgentId) -> str:
    return f"/agents/{encode_path_segment(agent.namespace)}/{encode_path_segment(agent.name)}"


def build_forensics_url(agent: AgentId) -> str:
    return f"{build_agent_url(agent)}/forensics"


def build_incident_url(agent: AgentId, incident_id: str) -> str:
    return f"{build_agent_url(agent)}/incidents/{encode_path_segment(incident_id)}"


def build_run_url(agent: AgentId, trace_id: str, span_id: str | None = None) -> str:
    """Ids are hexadecimal. Without `span_id`, the page shows the agent's most anomalous run in the trace."""
    page = f"{build_agent_url(agent)}/runs/{encode_path_segment(trace_id)}"
    return f"{page}/{encode_path_segment(span_id)}" if span_id else page


def build_similar_runs_url(agent: AgentId, trace_id: str, span_id: str) -> str:
    return f"{build_run_url(agent, trace_id, span_id)}/similar"


def build_runs_url(agent: AgentId | None = None, **filters: object) -> str:
    """`filters` are parameters of the runs page. A list repeats its parameter, and `None` omits it."""
    return _build_list_url(RUNS_PATH, agent, filters)


def build_findings_url(agent: AgentId | None = None, **filters: object) -> str:
    return _build_list_url(FINDINGS_PATH, agent, filters)


def build_vendor_url(value: str) -> str:
    """`value` is a resolved model or a vendor fingerprint."""
    return f"{VENDORS_PATH}/{encode_path_segment(value)}"


def build_step_url(agent: AgentId, finding: Finding | OpenFinding) -> str:
    """Return the URL of the run that triggered `finding`, with the step as its fragment if there is one."""
    page = build_run_url(agent, finding.trace_id.hex(), finding.span_id.hex())
    return f"{page}#step-{finding.step}" if finding.step else page


def build_decisions_url(agent: AgentId) -> str:
    return f"{build_agent_url(agent)}/decisions"


def build_profile_document_url(agent: AgentId) -> str:
    return f"{build_agent_url(agent)}/.well-known/agent-profile.json"


def build_finding_url(finding: Finding) -> str:
    """Return the URL of the page that explains `finding`."""
    if finding.incident:
        return build_incident_url(finding.agent, finding.incident.id)
    if finding.kind in (FindingKind.RISK, FindingKind.POLICY):
        return build_step_url(finding.agent, finding)
    return build_forensics_url(finding.agent) if finding.kind == FindingKind.VENDOR else build_agent_url(finding.agent)


def _build_list_url(path: str, agent: AgentId | None, filters: dict[str, object]) -> str:
    parameters = ({"namespace": agent.namespace, "agent": agent.name} if agent else {}) | filters
    query = urlencode({name: value for name, value in parameters.items() if value is not None}, doseq=True)
    return f"{path}?{query}" if query else path
