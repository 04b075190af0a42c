"""Endpoints for forensics reports."""

from driftprint.analysis.forensics.investigation import investigate_agent
from driftprint.analysis.forensics.results import AgentForensicsReport, FleetForensicsReport
from driftprint.model.urls import API_PREFIX
from driftprint.server.web.api.endpoint import AGENT_PATH, ApiRouter, WebBackend, require_agent
from driftprint.server.web.queries import query_fleet_forensics
from driftprint.server.web.request import WebRequest

router = ApiRouter()


@router.register("GET", f"{AGENT_PATH}/forensics", "since", "until", "segment")
def get_forensics(backend: WebBackend, request: WebRequest) -> AgentForensicsReport:
    """Report the change points in the agent's behavior and their likely causes."""
    agent = require_agent(backend, request)
    return investigate_agent(backend, agent, request.time_range, segment=request.get_text("segment")).report


@router.register("GET", f"{API_PREFIX}/forensics", "vendor", "since", "until", "examine")
def get_fleet_forensics(backend: WebBackend, request: WebRequest) -> FleetForensicsReport:
    """Report the agents exposed to, and affected by, each resolved model and vendor fingerprint."""
    return query_fleet_forensics(backend, request, request.get_text("vendor"))
