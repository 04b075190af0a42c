"""Turns query parameters into searches. A page and its API endpoint share these, so they give the same results."""

from collections.abc import Iterable

from driftprint.analysis.agent_search import SORT_ORDERS, STATUS_FILTERS, search_agents
from driftprint.analysis.forensics.fleet import investigate_fleet
from driftprint.analysis.forensics.results import FleetForensicsReport
from driftprint.analysis.run_search import RunFilter, RunPage, find_run, search_runs
from driftprint.analysis.similar_runs import SimilarPath, find_similar_paths
from driftprint.analysis.source import MAX_FINDINGS, FleetSource
from driftprint.model.findings import ConformanceLabel, Finding, FindingKind, Verdict
from driftprint.model.run import AgentId
from driftprint.model.views import AgentView
from driftprint.server.web.request import NotFoundError, WebRequest

MAX_RUNS = 1000
DEFAULT_SIMILAR_PATHS, MAX_SIMILAR_PATHS = 10, 1000
MAX_EXAMINED = 10_000
AGENT_PARAMETERS = "q", "namespace", "status", "sort"
RUN_PARAMETERS = (*RunFilter.__struct_fields__, "since", "until", "limit", "cursor")


def query_agents(views: Iterable[AgentView], request: WebRequest) -> list[AgentView]:
    status, sort = request.get_choice("status", STATUS_FILTERS), request.get_choice("sort", SORT_ORDERS)
    return search_agents(views, request.now, request.get_text("q"), request.get_text("namespace"), status, sort)


def query_runs(source: FleetSource, request: WebRequest, default_limit: int, **fixed_filters: str) -> RunPage:
    request.get_choice("label", ConformanceLabel)
    filters = {
        name: tuple(request.query.getlist(name)) if default == () else request.get_text(name)
        for name, default in zip(RunFilter.__struct_fields__, RunFilter.__struct_defaults__, strict=True)
    }
    limit, run_filter = request.get_integer("limit", default_limit, MAX_RUNS), RunFilter(**filters | fixed_filters)  # type: ignore[arg-type]
    return search_runs(source.history, run_filter, limit, request.time_range, request.get_text("cursor"))


def require_run(source: FleetSource, request: WebRequest) -> Verdict:
    """Return the run that the path parameters identify."""
    trace_id = request.path_params["trace_id"]
    if verdict := find_run(source.history, request.agent, trace_id, request.path_params.get("span_id")):
        return verdict
    raise NotFoundError(
        f"The run with trace id {trace_id} is not in the history. "
        "A run is stored a few seconds after it ends, and deleted after the retention period."
    )


def query_similar_paths(source: FleetSource, request: WebRequest) -> tuple[Verdict, list[SimilarPath]]:
    limit = request.get_integer("limit", DEFAULT_SIMILAR_PATHS, MAX_SIMILAR_PATHS)
    verdict = require_run(source, request)
    return verdict, find_similar_paths(source.history, verdict.run.path, limit)


def query_findings(source: FleetSource, agent: AgentId | None, request: WebRequest) -> list[Finding]:
    """Return the matches among the latest `MAX_FINDINGS`, newest first."""
    (since, until), kind = request.time_range, request.get_choice("kind", FindingKind)
    findings = source.get_findings(agent, MAX_FINDINGS)
    return [finding for finding in findings if since <= finding.time <= until and kind in (None, finding.kind)]


def query_fleet_forensics(source: FleetSource, request: WebRequest, vendor: str | None) -> FleetForensicsReport:
    max_examined = request.get_integer("examine", 1, MAX_EXAMINED) if request.get_text("examine") else None
    return investigate_fleet(source, request.time_range, [vendor] if vendor else [], max_examined)
