"""Builds the forensics report of one agent."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from driftprint.analysis.forensics.attribution import BLOCK_RUNS, AttributedFactor, Attribution
from driftprint.analysis.forensics.change_points import MIN_CHANGE_Z_SCORE
from driftprint.analysis.forensics.conversation_factors import (
    CUTOFF_COUNT,
    CUTOFF_LABELS,
    compute_buckets,
    find_conversation_causes,
)
from driftprint.analysis.forensics.feature_matrix import build_feature_matrix
from driftprint.analysis.forensics.fleet import count_fleet_calls, investigate_fleet
from driftprint.analysis.forensics.formatting import (
    FACTOR_CONCLUSIONS,
    NO_VENDOR_TELEMETRY,
    format_difference,
    format_factor,
)
from driftprint.analysis.forensics.results import (
    VENDOR_KINDS,
    AgentForensicsReport,
    BehaviorShift,
    EvidenceKind,
    FleetExposure,
    LikelyCause,
)
from driftprint.analysis.forensics.sampling import add_conversation_columns, plan_sample, read_samples
from driftprint.analysis.forensics.timeline import build_timeline, find_incident_cause, find_incident_shift
from driftprint.analysis.forensics.vendor_usage import compute_vendor_usage
from driftprint.analysis.source import MAX_FINDINGS, FleetSource
from driftprint.analysis.times import to_datetime
from driftprint.detection.signature.path_format import format_list
from driftprint.model.findings import Finding, FindingKind, Incident
from driftprint.model.run import AgentId
from driftprint.model.text import format_count
from driftprint.storage.history.reader import build_agent_filter
from driftprint.storage.history.time_range import ALL_TIME, TimeRange

SAMPLE_SIZE = 12_000


class Investigation(NamedTuple):
    report: AgentForensicsReport
    rows: pl.DataFrame
    """The examined runs in the time range."""


def investigate_agent(
    source: FleetSource,
    agent: AgentId,
    time_range: TimeRange = ALL_TIME,
    *,
    segment: str | None = None,
    include_other_agents: bool = True,
) -> Investigation:
    """Analyze the agent's whole history, and report the results that concern `time_range`.

    `segment` restricts the analysis to that part of the agent's traffic.
    """
    history = source.history
    call_counts, all_counts = count_fleet_calls(history, agent, time_range, segment)
    plan = plan_sample(all_counts, SAMPLE_SIZE)
    if time_range != ALL_TIME and all_counts["runs"].sum() > SAMPLE_SIZE:
        plan = plan.add_time_range(time_range, plan_sample(call_counts, SAMPLE_SIZE // 2))
    ((_, sample),) = read_samples(history, {agent: plan}, ALL_TIME, segment)
    features = build_feature_matrix(add_conversation_columns(sample))
    attribution = Attribution(features, CUTOFF_COUNT if features.rows["position"].count() else 0)
    is_in_range = sample.select(time_range.build_filter()).to_series().to_numpy()
    rows = features.rows.filter(is_in_range)
    shifts = _select_shifts(list(_build_shifts(attribution)), time_range) if len(rows) else ()
    findings = [each for each in source.get_findings(agent, MAX_FINDINGS) if _concerns_segment(each.incident, segment)]
    shift_causes = {value for shift in shifts for value in shift.causes}
    causes = [
        _build_cause(attributed, attribution, all_counts, findings)
        for attributed in sorted(attribution.attributed, key=_rank_cause, reverse=True)
        if attributed.factor.value in shift_causes or attributed.factor.shares[is_in_range].any()
    ]
    causes += find_conversation_causes(attribution) if len(rows) else ()
    vendors = tuple(
        compute_vendor_usage(history, build_agent_filter(agent, segment), call_counts, all_counts, attribution)
    )

    other_agents: tuple[FleetExposure, ...] = ()
    if include_other_agents and (values := [cause.value for cause in causes if cause.kind in VENDOR_KINDS]):
        other_agents = investigate_fleet(source, time_range, values, omitted_agent=agent).vendors

    # An incident can open within a few runs, long before there are enough runs for a comparison.
    view = source.get_view(agent)
    unexplained = [
        incident
        for incident in (view.incidents if view else ())
        if time_range.since <= incident.opened <= time_range.until
        and _concerns_segment(incident, segment)
        and not find_incident_shift(incident, shifts, rows["start"])
        and not find_incident_cause(incident, shifts, causes, rows["start"])
    ]
    first_run, last_run = call_counts.select(pl.col("first_seen").min(), pl.col("last_seen").max()).row(0)
    report = AgentForensicsReport(
        agent=agent.name,
        namespace=agent.namespace,
        segment=segment,
        first_run=first_run,
        last_run=last_run,
        run_count=round(call_counts["runs"].sum()),
        examined_count=len(rows),
        has_sufficient_evidence=bool(causes) or (len(rows) > 0 and len(features) >= BLOCK_RUNS),
        summary=_format_summary(attribution, causes, shifts, unexplained, bool(vendors))
        if len(rows)
        else _format_no_runs_summary(segment),
        causes=tuple(causes),
        shifts=shifts,
        timeline=build_timeline(findings, vendors, shifts, time_range),
        vendors=vendors,
        buckets=tuple(compute_buckets(features.filter_runs(is_in_range))),
        other_agents=other_agents,
        warnings=history.warnings,
    )
    return Investigation(report, rows)


def _concerns_segment(incident: Incident | None, segment: str | None) -> bool:
    """Return `False` only for an incident of a segment other than `segment`."""
    return not (segment and incident) or incident.segment in (None, segment)


def _format_no_runs_summary(segment: str | None) -> str:
    runs = f"run of segment {segment}" if segment else "run"
    return f"There is too little evidence: the history has no {runs} in this period."


def _select_shifts(shifts: list[BehaviorShift], time_range: TimeRange) -> tuple[BehaviorShift, ...]:
    """Return the shifts in `time_range`, after the one that is still in effect at its start."""
    since, until = map(to_datetime, time_range)
    in_effect = [shift for shift in shifts if shift.latest < since][-1:]
    in_range = [shift for shift in shifts if shift.latest >= since and shift.earliest <= until]
    return (*(shift for shift in in_effect if not shift.is_reversion), *in_range)


def _rank_cause(attributed: AttributedFactor) -> tuple[int, float]:
    """Rank by the latest explained change point, which is the most relevant during an incident, then by z-score."""
    return max((point.index for point in attributed.change_points), default=0), attributed.regression.max_z_score


def _build_cause(
    attributed: AttributedFactor, attribution: Attribution, call_counts: pl.DataFrame, findings: Sequence[Finding]
) -> LikelyCause:
    factor, regression, features = attributed.factor, attributed.regression, attribution.features
    differences = attribution.list_differences(attributed)
    name = format_factor(factor.kind, factor.value)
    top_difference = format_difference(differences[0], attributed.evidence)
    exposure, _ = factor.compute_exposure(factor.peer_cells)
    if attributed.evidence is EvidenceKind.CONCURRENT:
        summary = f"Runs under {name} differ from other runs of the same period ({top_difference})."
        since = features.get_start_time(factor.first_index)
        if factor.kind in VENDOR_KINDS:  # The call counts also cover the runs outside the sample.
            since = min(call_counts.filter(pl.col(factor.kind) == factor.value)["first_seen"], default=since)
    else:
        summary = f"Behavior shifted when {name} took over ({top_difference})."
        earliest_index = attributed.change_points[0].earliest_index
        since = features.get_start_time(earliest_index + int((exposure[earliest_index:] > 0).argmax()))
    for finding in findings:
        if finding.kind is FindingKind.FINGERPRINT and finding.fingerprint == factor.value and finding.changes:
            summary += f" What changed: {format_list((change.text for change in finding.changes), 2)}."
            break
    coincident_names = (format_factor(other.kind, other.value) for other in attributed.coincident_factors)
    return LikelyCause(
        kind=factor.kind,
        value=factor.value,
        evidence=attributed.evidence,
        since=since,
        p_value=regression.compute_p_value(attribution.comparison_count),
        summary=summary,
        differences=differences,
        coincides_with=tuple(dict.fromkeys(coincident_names)),
        examples=features.select_examples(exposure, regression.top_column, regression.z_scores[regression.top_column]),
    )


def _build_shifts(attribution: Attribution) -> Iterator[BehaviorShift]:
    features = attribution.features
    for point in attribution.change_points:
        exposure = np.zeros(len(features))
        exposure[point.after] = 1
        yield BehaviorShift(
            time=features.get_start_time(point.index),
            earliest=features.get_start_time(point.earliest_index),
            latest=features.get_start_time(point.latest_index),
            is_reversion=point in attribution.reversions,
            causes=tuple(cause.factor.value for cause in attribution.attributed if point in cause.change_points),
            differences=point.regression.list_differences(MIN_CHANGE_Z_SCORE),
            examples=features.select_examples(exposure, point.column, point.magnitude),
        )


def _format_summary(
    attribution: Attribution,
    causes: Sequence[LikelyCause],
    shifts: Sequence[BehaviorShift],
    unexplained_incidents: Sequence[Incident],
    shows_vendor: bool,
) -> str:
    no_change = "no deploy or vendor change" if shows_vendor else "no deploy"
    caveat = "" if shows_vendor else f" {NO_VENDOR_TELEMETRY}"
    if unexplained_incidents:
        changes = format_list(unexplained_incidents[0].nearby_changes or [no_change])
        summary = "An incident is open, and there is too little evidence to name its cause."
        return f"{summary} Near its onset: {changes}.{caveat}"
    latest = next((shift for shift in reversed(shifts) if not shift.is_reversion), None)
    if latest and not latest.causes:
        prefix = f"Behavior shifted ({format_difference(latest.differences[0], EvidenceKind.TIMING)})"
        if causes and causes[0].kind in CUTOFF_LABELS:
            return f"{prefix}. {causes[0].summary}"
        if coincident := [factor for factor in attribution.factors if factor in attribution.coincident_factors]:
            names = format_list(format_factor(factor.kind, factor.value) for factor in coincident)
            return f"{prefix}. There is too little evidence to tie that to {names}, which came about then."
        return f"{prefix}, and {no_change} goes with that. Look at the agent's tools and inputs.{caveat}"
    if causes:
        return f"{FACTOR_CONCLUSIONS[causes[0].kind]} {causes[0].summary}"
    if (run_count := len(attribution.features)) < BLOCK_RUNS:
        return f"There is too little evidence: {format_count(run_count, 'run')}, and it takes {BLOCK_RUNS}."
    factors = "deploy, resolved model, vendor fingerprint or idle time" if shows_vendor else "deploy or idle time"
    return f"Behavior shows no shift, and differs with no {factors}."
