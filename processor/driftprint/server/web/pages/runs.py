"""The list of runs, and the runs that resemble one."""

from collections.abc import Iterable
from typing import Any

from driftprint.analysis.run_search import RunFilter
from driftprint.analysis.source import FleetSource
from driftprint.detection.signature.shingles import compute_signature, describe_shingle
from driftprint.model.action import ACTION_SEPARATOR, Risk
from driftprint.model.findings import ConformanceLabel
from driftprint.model.run import CallPath
from driftprint.model.views import AgentView
from driftprint.server.web.pages.agent_context import create_agent_page, get_agent_view
from driftprint.server.web.queries import DEFAULT_SIMILAR_PATHS, MAX_SIMILAR_PATHS, query_runs, query_similar_paths
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import WebRequest

PAGE_SIZE = 50
MAX_SUGGESTIONS = 1000


def build_runs_page(source: FleetSource, request: WebRequest) -> Page:
    page, views = query_runs(source, request, PAGE_SIZE), source.get_views()
    context = {
        "page": page,
        "risks": collect_risks(views),
        "labels": list(ConformanceLabel),
        "filter_names": RunFilter.__struct_fields__,
        "suggestions": _list_suggestions(views, request.get_text("agent")),
        "warnings": source.history.warnings,
    }
    return Page("runs", "Runs", context)


def build_similar_runs_page(source: FleetSource, request: WebRequest) -> Page:
    view = get_agent_view(source, request)
    verdict, (same, *others) = query_similar_paths(source, request)
    limit = request.get_integer("limit", DEFAULT_SIMILAR_PATHS, MAX_SIMILAR_PATHS)
    context: dict[str, Any] = {
        "run": verdict.run,
        "same": same,
        "others": [
            (other, _list_additions(other.path, same.path), _list_additions(same.path, other.path)) for other in others
        ],
        "next_limit": min(5 * limit, MAX_SIMILAR_PATHS) if limit == 1 + len(others) < MAX_SIMILAR_PATHS else None,
    }
    return create_agent_page("similar_runs", f"Runs like one of {view.agent}", view, request, context)


def collect_risks(views: Iterable[AgentView]) -> dict[str, Risk]:
    """Return the risk of each tool, for the diagrams of a page that mixes agents."""
    return {tool.name: tool.risk for view in views for tool in view.tools}


def _list_suggestions(views: Iterable[AgentView], agent_name: str | None) -> dict[str, list[str]]:
    """Return the values that the browser offers for each filter."""
    selected = [view for view in views if agent_name in (None, view.agent.name)]
    tools = {tool.name for view in selected for tool in view.tools}
    values = {
        "agent": {view.agent.name for view in views},
        "namespace": {view.agent.namespace for view in views},
        "tool": {name for name in tools if ACTION_SEPARATOR not in name},
        "action": {name for name in tools if ACTION_SEPARATOR in name},
        "vendor": {vendor.value for view in selected for vendor in view.vendors if vendor.kind != "server"},
        "mode": {mode.name for view in selected if agent_name for mode in view.profile.modes},
    }
    return {name: sorted(each)[:MAX_SUGGESTIONS] for name, each in values.items()}


def _list_additions(path: CallPath, reference: CallPath) -> list[str]:
    """Describe the shingles that only `path` has, tools first."""
    shingles = compute_signature(path) - compute_signature(reference)
    return [describe_shingle(each) for each in sorted(shingles, key=lambda each: (not each.startswith("tool"), each))]
