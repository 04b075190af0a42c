"""The results of the search box: runs by trace or conversation id, agents, and vendor values."""

from driftprint.analysis.agent_search import get_evidence, search_agents
from driftprint.analysis.agent_status import get_agent_status
from driftprint.analysis.run_search import RunFilter, extract_trace_id, search_runs
from driftprint.analysis.source import FleetSource
from driftprint.model.run import VendorKind
from driftprint.model.urls import build_runs_url
from driftprint.server.web.pages.runs import PAGE_SIZE, collect_risks
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import WebRequest


def build_search_page(source: FleetSource, request: WebRequest) -> Page:
    text, views = (request.get_text("q") or "").strip(), source.get_views()
    ids = {"trace_id": extract_trace_id(text), "conversation_id": text}
    run_lists = [
        (name, value, page, build_runs_url(None, **{name: value}, cursor=page.next_cursor))
        for name, value in ids.items()
        if value and (page := search_runs(source.history, RunFilter(**{name: value}), PAGE_SIZE)).verdicts  # type: ignore[arg-type]
    ]
    agents = search_agents(views, request.now, text) if text else []
    vendors = {vendor.value for view in agents for vendor in view.vendors if vendor.kind is not VendorKind.SERVER}
    context = {
        "text": text,
        "trace_id": ids["trace_id"],
        "run_lists": run_lists,
        "agents": [(view, get_agent_status(view, request.now), get_evidence(view)) for view in agents],
        "vendors": sorted(value for value in vendors if text.casefold() in value.casefold()),
        "risks": collect_risks(views),
    }
    return Page("search", "Search", context)
