"""What the handlers of all resources share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from driftprint.analysis.source import FleetSource
from driftprint.model.commands import (
    Command,
    ExportedBaseline,
)
from driftprint.model.findings import Finding
from driftprint.model.run import AgentId
from driftprint.model.urls import API_PREFIX
from driftprint.model.views import AcceptancePreview
from driftprint.server.web.request import AGENT_ROUTE, WebRequest, require_view

DEFAULT_LIMIT = 100
AGENT_PATH = API_PREFIX + AGENT_ROUTE


class WebBackend(FleetSource, Protocol):
    """The service behind the web port. Methods are called from worker threads and may block.

    They raise `InputError` for an impossible request, such as exporting a baseline without runs.
    """

    def export_baseline(self, agent: AgentId) -> ExportedBaseline: ...

    def preview_acceptance(self, agent: AgentId) -> AcceptancePreview: ...

    def apply_command(self, command: Command) -> Sequence[Finding]:
        """Return the resulting findings once `command` is durable."""


class ApiEndpoint(NamedTuple):
    method: str
    path: str
    query_params: tuple[str, ...]
    body_type: type | None
    """`Raw`, here and as a handler's return type, denotes a baseline file."""
    handler: Callable[[WebBackend, WebRequest], Any]


class ApiRouter:
    """Collects the endpoints of one resource."""

    def __init__(self) -> None:
        self.endpoints: list[ApiEndpoint] = []

    def register[Handler: Callable[..., Any]](
        self, method: str, path: str, *query_params: str, body_type: type | None = None
    ) -> Callable[[Handler], Handler]:
        def register_handler(handler: Handler) -> Handler:
            self.endpoints.append(ApiEndpoint(method, path, query_params, body_type, handler))
            return handler

        return register_handler


def require_agent(backend: WebBackend, request: WebRequest) -> AgentId:
    """Accept a forgotten agent too, which has findings but no view."""
    if not backend.get_findings(request.agent, 1):
        require_view(backend, request.agent)
    return request.agent
