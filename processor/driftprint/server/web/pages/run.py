"""The page of one run."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import polars as pl

from driftprint.analysis.agent_status import list_recent_findings
from driftprint.analysis.diff.alignment import AlignedStep, align_paths
from driftprint.analysis.forensics.feature_matrix import IS_MODE_MEMBER
from driftprint.analysis.incident_signals import read_run_differences
from driftprint.analysis.source import MAX_FINDINGS, FleetSource, list_incidents
from driftprint.model.findings import Finding, FindingKind, Incident, Verdict
from driftprint.model.run import CallPath, get_tool_names
from driftprint.model.views import AgentView
from driftprint.server.web.pages.agent_context import create_agent_page, get_agent_view
from driftprint.server.web.queries import require_run
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import NotFoundError, WebRequest
from driftprint.storage.history.reader import build_agent_filter
from driftprint.storage.history.schema import decode_path

MAX_MODE_MEMBERS = 1000


class StepRow(NamedTuple):
    """One call of the run or of its nearest mode."""

    aligned: AlignedStep
    step: int | None
    """The 1-based index of the run's turn, on the first row of that turn."""
    escalations: list[Finding]


def build_run_page(source: FleetSource, request: WebRequest) -> Page:
    view, trace_id = get_agent_view(source, request), request.path_params["trace_id"].lower()
    span_id = request.path_params.get("span_id", "").lower()
    findings = [
        finding
        for finding in reversed(source.get_findings(view.agent, MAX_FINDINGS))
        if finding.kind in (FindingKind.RISK, FindingKind.POLICY) and finding.trace_id.hex() == trace_id
    ]
    open_findings = sorted(list_recent_findings(view), key=lambda finding: finding.trace_id.hex() != trace_id)
    try:
        verdict = require_run(source, request)
    except NotFoundError:
        if not findings:
            raise
        # An escalation is reported while its run is still open.
        context: dict[str, Any] = {"findings": findings, "open_findings": open_findings}
        return create_agent_page("open_run", f"Run of {view.agent}", view, request, context)
    run, mode_path = verdict.run, _find_mode_path(source, view, verdict.match.mode_id)
    findings = [finding for finding in findings if not span_id or finding.span_id == run.span_id]
    incident = next((each for each in list_incidents(source, view.agent) if _is_during(verdict, each)), None)
    turn_columns = run.turn_vendors, run.turn_response_ids, run.turn_input_tokens, run.turn_output_tokens
    context = {
        "verdict": verdict,
        "findings": findings,
        "open_findings": open_findings,
        "incident": incident,
        "differences": read_run_differences(source.history, incident, verdict) if incident else [],
        "has_mode": mode_path is not None and mode_path.turns is not None,
        "rows": list(_build_rows(run.path, mode_path, findings)),
        "model_calls": list(zip_longest(*turn_columns)) if any(map(any, turn_columns)) else [],
    }
    return create_agent_page("run", f"Run of {view.agent}", view, request, context)


def _is_during(verdict: Verdict, incident: Incident) -> bool:
    """The runs between the onset and the opening have no incident id."""
    is_in_segment = incident.segment in (None, verdict.run.segment)
    is_before_opening = is_in_segment and incident.onset <= verdict.run.start <= incident.opened
    return verdict.incident_id == incident.id or is_before_opening


def _build_rows(path: CallPath, mode_path: CallPath | None, findings: Sequence[Finding]) -> Iterator[StepRow]:
    """Without a comparable `mode_path`, align `path` with itself."""
    steps = [step for step, turn in enumerate(path.turns or (), 1) for _ in turn]
    previous_step = None
    for aligned in align_paths(mode_path if mode_path and mode_path.turns is not None else path, path):
        if aligned.after is None or aligned.after_index is None:
            yield StepRow(aligned, None, [])
            continue
        step, names = steps[aligned.after_index], get_tool_names(CallPath(((aligned.after,),)))
        escalations = [
            finding
            for finding in findings
            if finding.step == step and (finding.destination.tool if finding.destination else finding.subject) in names
        ]
        yield StepRow(aligned, None if step == previous_step else step, escalations)
        previous_step = step


def _find_mode_path(source: FleetSource, view: AgentView, mode_id: str | None) -> CallPath | None:
    """Return the mode's most frequent path, from the history if the mode has been retired."""
    if mode_id is None:
        return None
    if paths := [mode.path for profile in view.profiles for mode in profile.modes if mode.id == mode_id]:
        return paths[0]
    is_member = build_agent_filter(view.agent) & (pl.col("mode_id") == pl.lit(mode_id)) & IS_MODE_MEMBER
    members = source.history.read(lambda rows: rows.filter(is_member).select("path").head(MAX_MODE_MEMBERS))
    return decode_path(members["path"].mode().sort()[0]) if len(members) else None
