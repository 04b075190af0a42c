"""The forensics page of an agent."""

from driftprint.analysis.forensics.investigation import investigate_agent
from driftprint.analysis.forensics.results import VENDOR_KINDS
from driftprint.analysis.source import FleetSource
from driftprint.server.web.pages.agent_context import create_agent_page, get_agent_view
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import WebRequest
from driftprint.server.web.share_chart import build_vendor_chart


def build_forensics_page(source: FleetSource, request: WebRequest) -> Page:
    view = get_agent_view(source, request)
    report, rows = investigate_agent(source, view.agent, request.time_range, segment=request.get_text("segment"))
    cause_values = [cause.value for cause in report.causes]
    charts = {kind: build_vendor_chart(rows, kind, report.timeline, cause_values) for kind in VENDOR_KINDS}
    context = {
        "report": report,
        "charts": charts,
        "cause_values": cause_values,
        "segments": rows["segment"].drop_nulls().unique().sort().to_list(),
    }
    return create_agent_page("forensics", f"Forensics of {view.agent}", view, request, context)
