"""Endpoints for agents and their profiles."""

from driftprint.analysis.documents import (
    AgentDocument,
)
from driftprint.analysis.profile_document import AgentProfileDocument, build_profile_document
from driftprint.model.urls import API_PREFIX
from driftprint.server.web.api.endpoint import AGENT_PATH, ApiRouter, WebBackend
from driftprint.server.web.queries import AGENT_PARAMETERS, query_agents
from driftprint.server.web.request import AGENT_ROUTE, WebRequest, require_view

router = ApiRouter()


@router.register("GET", f"{API_PREFIX}/agents", *AGENT_PARAMETERS)
def list_agents(backend: WebBackend, request: WebRequest) -> list[AgentDocument]:
    """List the agents with their profiles, by default most urgent first."""
    return [AgentDocument.from_view(view, request.now) for view in query_agents(backend.get_views(), request)]


@router.register("GET", AGENT_PATH)
def get_agent(backend: WebBackend, request: WebRequest) -> AgentDocument:
    """Return one agent with its profiles."""
    return AgentDocument.from_view(require_view(backend, request.agent), request.now)


@router.register("GET", f"{AGENT_ROUTE}/.well-known/agent-profile.json")
def get_agent_profile(backend: WebBackend, request: WebRequest) -> AgentProfileDocument:
    """Return the agent's main profile as a versioned document."""
    return build_profile_document(require_view(backend, request.agent), request.settings)
