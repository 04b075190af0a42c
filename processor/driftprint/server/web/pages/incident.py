"""The page of one incident."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from driftprint.analysis.forensics.investigation import investigate_agent
from driftprint.analysis.forensics.results import VENDOR_KINDS, LikelyCause, TimelineEntry
from driftprint.analysis.forensics.timeline import (
    find_incident_cause,
    find_incident_shift,
)
from driftprint.analysis.incident_signals import (
    OnsetWindow,
    RunDifference,
    SignalColumn,
    find_run_differences,
    measure_signals,
    read_onset_window,
)
from driftprint.analysis.source import FleetSource, list_incidents
from driftprint.analysis.times import to_datetime
from driftprint.model.findings import Finding, FindingKind, FindingLabel, Incident, Verdict
from driftprint.server.web.chart_axis import ONSET_TITLE, ChartMarker, list_markers
from driftprint.server.web.decisions import list_fleet_members
from driftprint.server.web.pages.agent import build_agent_page
from driftprint.server.web.pages.agent_context import create_agent_page, get_agent_view
from driftprint.server.web.path_diagram import FlowShare, group_by_flow
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import NotFoundError, WebRequest
from driftprint.server.web.share_chart import build_flow_chart
from driftprint.server.web.signal_chart import build_signal_chart
from driftprint.storage.history.schema import decode_path
from driftprint.storage.history.time_range import ALL_TIME, TimeRange

MAX_REFERENCE_RUNS = 1000


class PathSummary(NamedTuple):
    """Summarizes the runs before or after an incident's onset."""

    run_count: int
    flows: list[FlowShare]
    median_output_tokens: float | None
    failure_rate: float | None
    filters: dict[str, object]
    """The parameters of the runs page that select these runs."""


class ExampleRun(NamedTuple):
    trace_id: str
    verdict: Verdict | None
    """`None` if the run is not among those that were read."""
    differences: list[RunDifference]


def build_incident_page(source: FleetSource, request: WebRequest) -> Page:
    view, incident_id = get_agent_view(source, request), request.path_params["incident_id"]
    incidents = list_incidents(source, view.agent)
    incident = next((incident for incident in incidents if incident_id in (incident.id, "latest")), None)
    if incident is None and incident_id == "latest":
        return build_agent_page(source, request)
    if incident is None:
        raise NotFoundError(f"Agent {view.agent} has no incident with id {incident_id}.")
    time_range = _get_incident_time_range(incident, incidents)
    report, rows = investigate_agent(source, view.agent, time_range, segment=incident.segment)
    window = read_onset_window(source.history, view.agent, incident, time_range, rows["start"])
    columns = measure_signals(incident, window)
    cause = find_incident_cause(incident, report.shifts, report.causes, rows["start"])
    markers = _list_markers(incident, report.timeline, cause, window, source.get_findings(view.agent))
    is_after_onset = TimeRange(incident.onset).build_filter()
    end = (incident.ended or incident.opened) if incident.outcome == FindingLabel.RECOVERED else ALL_TIME.until
    context = {
        "incident": incident,
        "report": report,
        "cause": cause,
        "shift": find_incident_shift(incident, report.shifts, rows["start"]),
        "before": _summarize_paths(rows.filter(~is_after_onset).tail(MAX_REFERENCE_RUNS), incident),
        "after": _summarize_paths(rows.filter(TimeRange(incident.onset, end).build_filter()), incident),
        "end": end,
        "members": list_fleet_members(source, view) if incident is incidents[0] else [],
        "chart": build_flow_chart(rows, markers),
        "signal_chart": build_signal_chart(window, columns, markers),
        "examples": _list_examples(incident, window, columns),
    }
    return create_agent_page("incident", f"Incident of {view.agent}", view, request, context)


def _get_incident_time_range(incident: Incident, incidents: list[Incident]) -> TimeRange:
    """Return the range from the end of the previous incident to the end of `incident`."""
    earlier_ends = [other.closed for other in incidents if other.closed and other.closed < incident.onset]
    return TimeRange(max(earlier_ends, default=ALL_TIME.since), max(incident.closed or ALL_TIME.until, incident.opened))


def _list_markers(
    incident: Incident,
    timeline: Sequence[TimelineEntry],
    cause: LikelyCause | None,
    window: OnsetWindow,
    findings: Sequence[Finding],
) -> list[ChartMarker]:
    """Mark a deploy at its first run. Its finding comes some runs later, when the new fingerprint has recurred."""
    first_starts = {verdict.fingerprint: verdict.run.start for verdict in reversed(window.verdicts)}
    deploy_times = {
        to_datetime(finding.time): to_datetime(min(first_starts.get(finding.fingerprint, finding.time), finding.time))
        for finding in findings
        if finding.kind is FindingKind.FINGERPRINT and window.verdicts and finding.time >= window.verdicts[0].run.start
    }
    entries = (
        replace(entry, time=deploy_times.get(entry.time, entry.time))
        if entry.kind == FindingKind.FINGERPRINT
        else entry
        for entry in timeline
    )
    markers = [ChartMarker(to_datetime(incident.onset), ONSET_TITLE), *list_markers(entries)]
    if cause and cause.kind in VENDOR_KINDS and cause.since:
        markers.append(ChartMarker(cause.since, "Vendor change"))
    return markers


def _list_examples(incident: Incident, window: OnsetWindow, columns: Sequence[SignalColumn]) -> list[ExampleRun]:
    """Return the incident's examples, after a run that shows its main difference if none of them does."""
    candidates = [
        ExampleRun(verdict.run.trace_id.hex(), verdict, find_run_differences(columns, index, verdict.run))
        for index, verdict in enumerate(window.verdicts[window.before_count :], window.before_count)
    ]
    by_trace = {example.trace_id: example for example in sorted(candidates, key=lambda each: len(each.differences))}
    examples = [by_trace.get(trace_id, ExampleRun(trace_id, None, [])) for trace_id in incident.example_traces]

    def shows_main_difference(example: ExampleRun) -> bool:
        return any(item.difference is columns[0].difference for item in example.differences)

    if not any(map(shows_main_difference, examples)):
        examples[:0] = list(filter(shows_main_difference, candidates))[:1]
    return sorted(examples, key=shows_main_difference, reverse=True)


def _summarize_paths(rows: pl.DataFrame, incident: Incident) -> PathSummary:
    counts = rows["path"].value_counts().sort("path").iter_rows()
    flows = group_by_flow(Counter({decode_path(path): run_count for path, run_count in counts}))
    starts = pl.col("start").cast(pl.Int64)
    tokens, failure_rate, since, until = rows.select(
        pl.col("output_tokens").median(), pl.col("failed").mean(), since=starts.min(), until=starts.max()
    ).row(0)
    filters = {"since": since, "until": until, "segment": incident.segment}
    return PathSummary(len(rows), flows, tokens, failure_rate, filters)
