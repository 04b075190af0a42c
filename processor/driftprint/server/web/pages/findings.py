"""The list of findings."""

from driftprint.analysis.forensics.timeline import create_finding_entry, is_redundant_finding
from driftprint.analysis.source import MAX_FINDINGS, FleetSource
from driftprint.model.findings import FindingKind
from driftprint.model.run import DEFAULT_NAMESPACE, AgentId
from driftprint.server.web.queries import query_findings
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import WebRequest

PAGE_SIZE = 100


def build_findings_page(source: FleetSource, request: WebRequest) -> Page:
    name = request.get_text("agent")
    agent = AgentId(name, request.get_text("namespace") or DEFAULT_NAMESPACE) if name else None
    findings = [finding for finding in query_findings(source, agent, request) if not is_redundant_finding(finding)]
    page_number = request.get_integer("page", 1, MAX_FINDINGS)
    page_size = PAGE_SIZE if request.now else MAX_FINDINGS
    shown = findings[(page_number - 1) * page_size : page_number * page_size]
    context = {
        "agent": agent,
        "kinds": list(FindingKind),
        "findings": [(finding, create_finding_entry(finding)) for finding in shown],
        "finding_count": len(findings),
        "next_page": page_number + 1 if len(findings) > page_number * page_size else None,
    }
    return Page("findings", "Findings", context)
