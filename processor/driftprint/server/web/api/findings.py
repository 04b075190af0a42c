"""Endpoints for findings and incidents."""

from driftprint.analysis import source
from driftprint.analysis.documents import (
    FindingDocument,
    IncidentDocument,
)
from driftprint.analysis.source import MAX_FINDINGS
from driftprint.model.run import AgentId
from driftprint.model.urls import API_PREFIX
from driftprint.server.web.api.endpoint import AGENT_PATH, DEFAULT_LIMIT, ApiRouter, WebBackend, require_agent
from driftprint.server.web.queries import query_findings
from driftprint.server.web.request import WebRequest

router = ApiRouter()


@router.register("GET", f"{API_PREFIX}/findings", "kind", "since", "until", "limit")
def list_findings(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """List the findings of all agents, newest first."""
    return _list_documents(backend, None, request)


@router.register("GET", f"{AGENT_PATH}/findings", "kind", "since", "until", "limit")
def list_agent_findings(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """List the agent's findings, newest first. Baseline changes have the kind `baseline`."""
    return _list_documents(backend, require_agent(backend, request), request)


@router.register("GET", f"{AGENT_PATH}/incidents")
def list_incidents(backend: WebBackend, request: WebRequest) -> list[IncidentDocument]:
    """List open incidents, then closed ones, newest first."""
    agent = require_agent(backend, request)
    return [IncidentDocument.from_incident(agent, incident) for incident in source.list_incidents(backend, agent)]


def _list_documents(backend: WebBackend, agent: AgentId | None, request: WebRequest) -> list[FindingDocument]:
    limit = request.get_integer("limit", DEFAULT_LIMIT, MAX_FINDINGS)
    return list(map(FindingDocument.from_finding, query_findings(backend, agent, request)[:limit]))
