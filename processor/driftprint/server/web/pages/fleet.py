"""The fleet page."""

from collections import Counter

from driftprint.analysis.agent_search import NEEDS_ATTENTION, STATUS_FILTERS, get_evidence
from driftprint.analysis.agent_status import get_agent_status
from driftprint.analysis.forensics.timeline import create_finding_entry, is_redundant_finding
from driftprint.analysis.source import FleetSource
from driftprint.model.findings import Finding, FindingLabel
from driftprint.server.web.queries import query_agents
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import WebRequest

MAX_SHOWN_FINDINGS = 10


def build_fleet_page(source: FleetSource, request: WebRequest) -> Page:
    views = source.get_views()
    summaries = {view.agent: get_agent_status(view, request.now) for view in views}
    counts = Counter(summary.label for summary in summaries.values())
    counts[NEEDS_ATTENTION] = sum(summary.needs_attention for summary in summaries.values())
    findings = [finding for finding in source.get_findings(None, 200) if _is_notable(finding)]
    context = {
        "agents": [(view, summaries[view.agent], get_evidence(view)) for view in query_agents(views, request)],
        "agent_count": len(views),
        "attention_count": counts[NEEDS_ATTENTION],
        "status_counts": {status: counts[status] for status in STATUS_FILTERS},
        "namespaces": sorted({view.agent.namespace for view in views}),
        "findings": [(finding, create_finding_entry(finding)) for finding in findings[:MAX_SHOWN_FINDINGS]],
    }
    return Page("fleet", "Fleet", context)


def _is_notable(finding: Finding) -> bool:
    return finding.label != FindingLabel.NEW_FINGERPRINT and not is_redundant_finding(finding)
