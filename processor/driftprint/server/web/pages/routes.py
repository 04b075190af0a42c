"""Maps URL paths to page builders."""

from collections.abc import Callable
from http import HTTPStatus

from driftprint.analysis.source import FleetSource
from driftprint.model.urls import FINDINGS_PATH, FLEET_PATH, RUNBOOK_PATH, RUNS_PATH, SEARCH_PATH, VENDORS_PATH
from driftprint.server.web.pages.agent import build_agent_page
from driftprint.server.web.pages.decisions import build_acceptance_page, build_decisions_page
from driftprint.server.web.pages.findings import build_findings_page
from driftprint.server.web.pages.fleet import build_fleet_page
from driftprint.server.web.pages.forensics import build_forensics_page
from driftprint.server.web.pages.incident import build_incident_page
from driftprint.server.web.pages.run import build_run_page
from driftprint.server.web.pages.runbook import build_runbook_page
from driftprint.server.web.pages.runs import build_runs_page, build_similar_runs_page
from driftprint.server.web.pages.search import build_search_page
from driftprint.server.web.pages.vendors import build_vendor_page, build_vendors_page
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import AGENT_ROUTE, WebRequest

PageBuilder = Callable[[FleetSource, WebRequest], Page]


ROUTES: dict[str, PageBuilder] = {
    FLEET_PATH: build_fleet_page,
    RUNS_PATH: build_runs_page,
    FINDINGS_PATH: build_findings_page,
    RUNBOOK_PATH: build_runbook_page,
    SEARCH_PATH: build_search_page,
    VENDORS_PATH: build_vendors_page,
    VENDORS_PATH + "/{value}": build_vendor_page,
    AGENT_ROUTE: build_agent_page,
    AGENT_ROUTE + "/decisions": build_decisions_page,
    AGENT_ROUTE + "/decisions/accept": build_acceptance_page,
    AGENT_ROUTE + "/forensics": build_forensics_page,
    AGENT_ROUTE + "/incidents/{incident_id}": build_incident_page,
    AGENT_ROUTE + "/runs/{trace_id}": build_run_page,
    AGENT_ROUTE + "/runs/{trace_id}/{span_id}": build_run_page,
    AGENT_ROUTE + "/runs/{trace_id}/{span_id}/similar": build_similar_runs_page,
}


def build_error_page(status: int, message: str) -> Page:
    return Page("error", "Not found" if status == HTTPStatus.NOT_FOUND else "Request failed", {"message": message})
