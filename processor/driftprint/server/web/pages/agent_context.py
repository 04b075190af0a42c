"""The view and the template context that all pages of an agent share."""

from typing import Any

from driftprint.analysis.agent_status import get_agent_status, list_recent_findings
from driftprint.analysis.source import FleetSource
from driftprint.model.views import AgentTotals, AgentView
from driftprint.receiver.auth import allows_anonymous_changes
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import WebRequest, require_view


def get_agent_view(source: FleetSource, request: WebRequest) -> AgentView:
    """Return a view without profiles for a forgotten agent, whose findings and history remain."""
    if source.get_view(request.agent) or not source.get_findings(request.agent, 1):
        return require_view(source, request.agent)
    return AgentView(request.agent, "", 0, AgentTotals(), (), (), (), (), ())


def create_agent_page(
    template_name: str, title: str, view: AgentView, request: WebRequest, context: dict[str, Any]
) -> Page:
    """Add the context that all pages of an agent share."""
    summary = get_agent_status(view, request.now) if view.profiles else None
    is_changeable = request.now is not None and summary is not None
    needs_token = is_changeable and bool(request.settings.access.change_token)
    shared = {
        "view": view,
        "summary": summary,
        "risks": {tool.name: tool.risk for tool in view.tools},
        "now": request.now or 0,
        "open_findings": list_recent_findings(view),
        "needs_token": needs_token,
        "can_decide": needs_token or (is_changeable and allows_anonymous_changes(request.settings)),
    }
    return Page(template_name, title, shared | context)
