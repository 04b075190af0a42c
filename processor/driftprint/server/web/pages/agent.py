"""The overview page of an agent."""

from collections import defaultdict

import polars as pl

from driftprint.analysis.forensics.feature_matrix import IS_MODE_MEMBER, IS_OUTLIER, IS_SCORED
from driftprint.analysis.forensics.investigation import investigate_agent
from driftprint.analysis.forensics.timeline import (
    create_finding_entry,
    find_incident_cause,
)
from driftprint.analysis.source import FleetSource, list_incidents
from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS
from driftprint.detection.modes.scores import compute_scores
from driftprint.model.action import Risk
from driftprint.model.findings import FindingKind, Severity, Verdict
from driftprint.model.run import CallPath
from driftprint.model.views import Scores
from driftprint.server.web.chart_axis import list_markers
from driftprint.server.web.pages.agent_context import create_agent_page, get_agent_view
from driftprint.server.web.pages.forensics import build_forensics_page
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import WebRequest
from driftprint.server.web.share_chart import build_flow_chart
from driftprint.storage.history.time_range import ALL_TIME

MAX_SHOWN_OUTLIERS = 6
MAX_OUTLIER_RUNS = 300


def build_agent_page(source: FleetSource, request: WebRequest) -> Page:
    view, time_range = get_agent_view(source, request), request.time_range
    if not view.profiles:
        return build_forensics_page(source, request)
    report, rows = investigate_agent(source, view.agent, time_range, include_other_agents=False)
    outliers_by_path: dict[CallPath, list[Verdict]] = defaultdict(list)
    for verdict in source.history.read_latest_verdicts(view.agent, time_range, IS_OUTLIER, MAX_OUTLIER_RUNS):
        outliers_by_path[verdict.run.path].append(verdict)
    outlier_groups = sorted(
        outliers_by_path.values(), key=lambda group: (group[0].match.severity != Severity.CRITICAL, -len(group))
    )
    incidents, findings = list_incidents(source, view.agent), source.get_findings(view.agent)
    changes = {finding.time: finding for finding in findings if finding.kind is FindingKind.BASELINE}
    closing_times = {incident.closed for incident in incidents}
    tools = sorted(view.tools, key=lambda tool: (tool.risk is not Risk.DESTRUCTIVE, -tool.calls))
    context = {
        "report": report,
        "chart": build_flow_chart(rows, list_markers(report.timeline)),
        "outlier_groups": outlier_groups[:MAX_SHOWN_OUTLIERS],
        "outlier_count": sum(map(len, outlier_groups)),
        "incidents": incidents,
        "cause": find_incident_cause(incidents[0], report.shifts, report.causes, rows["start"]) if incidents else None,
        "changes": [create_finding_entry(change) for time, change in changes.items() if time not in closing_times],
        "closing_changes": changes,
        "range_scores": None if time_range == ALL_TIME else _compute_range_scores(rows),
        "tools": tools,
        "min_baseline_runs": MIN_BASELINE_RUNS,
    }
    return create_agent_page("agent", str(view.agent), view, request, context)


def _compute_range_scores(rows: pl.DataFrame) -> Scores:
    rows = rows.filter(pl.col("tools").is_not_null(), IS_SCORED)
    return compute_scores(len(rows), rows.filter(IS_MODE_MEMBER)["mode_id"].value_counts()["count"].to_list(), {})
