"""Fleet-wide forensics: which agents were exposed to each resolved model or vendor fingerprint, and were affected."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import batched
from typing import NamedTuple
from weakref import WeakKeyDictionary

import polars as pl

from driftprint.analysis.forensics.attribution import BLOCK_RUNS, Attribution
from driftprint.analysis.forensics.feature_matrix import build_feature_matrix
from driftprint.analysis.forensics.formatting import format_affected_agents, format_factor
from driftprint.analysis.forensics.results import (
    VENDOR_KINDS,
    AgentExposure,
    AttributionStatus,
    FactorKind,
    FleetExposure,
    FleetForensicsReport,
)
from driftprint.analysis.forensics.sampling import SamplePlan, plan_sample, read_samples
from driftprint.analysis.forensics.vendor_usage import (
    MAX_VALUES_PER_KIND,
    TOO_FEW_SAMPLED_RUNS,
    aggregate_usage,
    get_attribution_status,
    read_response_ids,
)
from driftprint.analysis.source import MAX_FINDINGS, FleetSource
from driftprint.analysis.times import EPOCH, to_datetime, to_nanoseconds
from driftprint.detection.signature.path_format import format_list
from driftprint.model.findings import FindingLabel
from driftprint.model.run import AgentId
from driftprint.model.text import format_count
from driftprint.storage.history.reader import HistoryReader, build_agent_filter
from driftprint.storage.history.segments import MAX_SEGMENT_ROWS
from driftprint.storage.history.time_range import ALL_TIME, TimeRange

MIN_EXAMINED, MAX_EXAMINED = 8, 100
"""The default number of examined agents is within these bounds, which limits the query time for any fleet size."""
MAX_OTHER_AGENTS = 4
MAX_SEGMENTS_PER_AGENT = 30
SAMPLE_SIZE = 3000
_AGENTS_PER_SCAN = 32

_IncidentTimes = dict[AgentId, list[datetime]]
_Statuses = dict[tuple[FactorKind, str], tuple[AttributionStatus, str]]


class FleetCallCounts(NamedTuple):
    in_range: pl.DataFrame
    all_time: pl.DataFrame


class _Examination(NamedTuple):
    run_count: int
    statuses: _Statuses
    """The status and its explanation, for each value with enough sampled runs."""


_EXAMINATION_CACHES: WeakKeyDictionary[HistoryReader, dict[AgentId, tuple[object, _Examination]]] = WeakKeyDictionary()
"""Each agent's last examination, which holds until the agent has another run or is examined in another window."""


def count_fleet_calls(
    history: HistoryReader, agent: AgentId | None, time_range: TimeRange, segment: str | None = None
) -> FleetCallCounts:
    all_time = history.count_calls(agent, ALL_TIME, segment)
    in_range = all_time if time_range == ALL_TIME else history.count_calls(agent, time_range, segment)
    return FleetCallCounts(in_range, all_time)


def investigate_fleet(
    source: FleetSource,
    time_range: TimeRange = ALL_TIME,
    values: Collection[str] = (),
    max_examined: int | None = None,
    *,
    is_exhaustive: bool = False,
    omitted_agent: AgentId | None = None,
) -> FleetForensicsReport:
    """Report on the resolved models and vendor fingerprints in `values`, or on all if it is empty.

    `time_range` selects the values and agents to report, and the comparisons also use runs outside it. By default every
    agent with an incident is examined. `is_exhaustive` examines the whole history of every agent.
    `omitted_agent` asks for the brief report on the other agents that is part of that agent's own.
    """
    history = source.history
    call_counts, all_counts = count_fleet_calls(history, None, time_range)
    is_reported = ~build_agent_filter(omitted_agent) if omitted_agent else pl.lit(True)
    filters = {
        kind: pl.col(kind).is_in(list(values)) if values else pl.col(kind).is_not_null() for kind in VENDOR_KINDS
    }
    is_reported &= pl.any_horizontal(filters.values())
    all_matching = _merge_segments(all_counts.filter(is_reported))
    matching = all_matching if time_range == ALL_TIME else _merge_segments(call_counts.filter(is_reported))
    by_agent = aggregate_usage(matching, all_matching, "agent", "namespace").sort("calls", "agent", descending=True)
    first_exposures = {AgentId(name, namespace): first for name, namespace, first, _, _ in by_agent.iter_rows()}
    incident_times = _collect_incident_times(source, time_range.until)
    last_incidents = {
        agent: last
        for agent, first in first_exposures.items()
        if (last := max(incident_times.get(agent, ()), default=None)) and last >= first
    }
    agents = sorted(first_exposures, key=lambda agent: last_incidents.get(agent, EPOCH), reverse=True)

    segment_starts = [] if is_exhaustive else _list_segment_starts(history)
    is_large = len(segment_starts) > MAX_SEGMENTS_PER_AGENT
    if omitted_agent:
        max_examined = min(len(last_incidents) if is_large else len(agents), MAX_OTHER_AGENTS)
    elif max_examined is None and not is_exhaustive:
        min_examined = MIN_EXAMINED // 2 if is_large else MAX_EXAMINED if values else MIN_EXAMINED
        max_examined = min(max(len(last_incidents), min_examined), MAX_EXAMINED)
    centers = first_exposures if values else last_incidents
    windows = {
        agent: _select_window(segment_starts, centers.get(agent) or to_datetime(time_range.until))
        for agent in agents[:max_examined]
    }
    examinations = dict(_examine_agents(history, windows, all_counts))

    exposures: list[FleetExposure] = []
    for kind in VENDOR_KINDS:
        usage = aggregate_usage(matching.filter(filters[kind]), all_matching, kind, "agent", "namespace")
        calls = read_response_ids(history, usage, pl.lit(True)) if values and not omitted_agent else None
        totals = aggregate_usage(matching.filter(filters[kind]), all_matching, kind)
        exposures += _compute_exposures(kind, usage, totals, calls, examinations, incident_times)
    exposures.sort(key=lambda exposure: (exposure.affected_count, exposure.first_seen), reverse=True)
    return FleetForensicsReport(
        agent_count=len(agents),
        examined_count=len(examinations),
        run_count=round(call_counts["runs"].sum()),
        has_sufficient_evidence=any(each.run_count >= BLOCK_RUNS for each in examinations.values()),
        summary=_format_summary(exposures, values, len(examinations), len(agents)),
        vendors=tuple(exposures),
        warnings=history.warnings,
    )


def _merge_segments(call_counts: pl.DataFrame) -> pl.DataFrame:
    groups = call_counts.group_by("namespace", "agent", *VENDOR_KINDS)
    return groups.agg(pl.sum("calls"), pl.min("first_seen"), pl.max("last_seen"))


def _collect_incident_times(source: FleetSource, until: int) -> _IncidentTimes:
    """Return when each agent's incidents opened, counting a behavior change after a deploy as an incident."""
    times: _IncidentTimes = {}
    for finding in source.get_findings(None, MAX_FINDINGS):
        time = finding.incident.opened if finding.incident else finding.time
        if time <= until and (finding.incident or finding.label == FindingLabel.BEHAVIOR_CHANGED):
            times.setdefault(finding.agent, []).append(to_datetime(time))
    return times


def _list_segment_starts(history: HistoryReader) -> list[int]:
    footers = history.list_readable_segments()
    return sorted(each.time_range.since for segment, each in footers.items() if segment.row_count >= MAX_SEGMENT_ROWS)


def _select_window(segment_starts: list[int], center: datetime) -> TimeRange:
    """Return the time range of `MAX_SEGMENTS_PER_AGENT` full segments around `center`."""
    center_index, segment_count = bisect(segment_starts, to_nanoseconds(center)), len(segment_starts)
    first_index = max(0, min(center_index - MAX_SEGMENTS_PER_AGENT // 2, segment_count - MAX_SEGMENTS_PER_AGENT))
    stop_index = first_index + MAX_SEGMENTS_PER_AGENT
    since = segment_starts[first_index] if first_index else ALL_TIME.since
    return TimeRange(since, segment_starts[stop_index] if stop_index < segment_count else ALL_TIME.until)


def _examine_agents(
    history: HistoryReader, windows: dict[AgentId, TimeRange], all_counts: pl.DataFrame
) -> Iterator[tuple[AgentId, _Examination]]:
    """Agents with the same window share a scan. One without a run in its window is examined over all time."""
    cache, cache_keys = _EXAMINATION_CACHES.setdefault(history, {}), {}
    examined_counts = all_counts.filter(pl.col("agent").is_in([agent.name for agent in windows]))
    counts_by_agent = examined_counts.partition_by("agent", "namespace", as_dict=True)
    plans: dict[TimeRange, dict[AgentId, SamplePlan]] = defaultdict(dict)
    for agent, window in windows.items():
        counts, (since, until) = counts_by_agent[agent.name, agent.namespace], map(to_datetime, window)
        cache_keys[agent] = window, round(counts["runs"].sum()), counts["first_seen"].min(), counts["last_seen"].max()
        if (cached := cache.get(agent)) and cached[0] == cache_keys[agent]:
            yield agent, cached[1]
            continue
        in_window = counts.filter(pl.col("last_seen") >= since, pl.col("first_seen") <= until)
        plans[window if len(in_window) else ALL_TIME][agent] = plan_sample(
            in_window if len(in_window) else counts, SAMPLE_SIZE
        )
    for window, agent_plans in plans.items():
        for batch in batched(agent_plans.items(), _AGENTS_PER_SCAN, strict=False):
            for agent, sample in read_samples(history, dict(batch), window):
                examination = _Examination(len(sample), _list_statuses(Attribution(build_feature_matrix(sample))))
                cache[agent] = cache_keys[agent], examination
                yield agent, examination


def _list_statuses(attribution: Attribution) -> _Statuses:
    """If a value served several requested models, an attributed one has priority."""
    factors = sorted(attribution.factors, key=lambda factor: not attribution.get_attributed(factor))
    return {(each.kind, each.value): get_attribution_status(each, attribution) for each in reversed(factors)}


def _compute_exposures(
    kind: FactorKind,
    usage: pl.DataFrame,
    totals: pl.DataFrame,
    calls: pl.DataFrame | None,
    examinations: dict[AgentId, _Examination],
    incident_times: _IncidentTimes,
) -> Iterator[FleetExposure]:
    """`usage` has a row for each value and agent, and `totals` for each value. `calls` has the response ids."""
    response_ids = defaultdict(list)
    for *key, response_id in () if calls is None else calls.select(kind, "agent", "namespace", "response_id").rows():
        response_ids[*key].append(response_id)
    by_agent = usage.sort("calls", "agent", descending=[True, False])
    groups = by_agent.partition_by(kind, as_dict=True, include_key=False)
    for value, first_seen, last_seen, total_call_count in (
        totals.sort("first_seen", kind).tail(MAX_VALUES_PER_KIND).iter_rows()
    ):
        agents = []
        for name, namespace, first, last, call_count in groups[value,].iter_rows():
            agent, ids = AgentId(name, namespace), response_ids.get((value, name, namespace), [])
            has_incident = any(first <= time <= last for time in incident_times.get(agent, ()))
            status = AttributionStatus.NOT_EXAMINED, ""
            if agent in examinations:
                status = examinations[agent].statuses.get((kind, value), TOO_FEW_SAMPLED_RUNS)
            quoted_ids = (*ids[:1], *ids[1:][-1:])
            agents.append(AgentExposure(name, namespace, first, last, call_count, *status, has_incident, quoted_ids))
        agents.sort(key=_rank_exposure)
        affected_count = sum(exposure.is_affected for exposure in agents)
        yield FleetExposure(kind, value, first_seen, last_seen, total_call_count, affected_count, tuple(agents))


def _rank_exposure(exposure: AgentExposure) -> tuple[bool, bool, bool]:
    return not exposure.is_affected, not exposure.has_incident, exposure.status is AttributionStatus.NOT_EXAMINED


def _format_summary(
    exposures: list[FleetExposure], values: Collection[str], examined_count: int, agent_count: int
) -> str:
    if not exposures and values:
        return f"No agent met {format_list(values)} in this period."
    if not exposures:
        return "No run in this period shows a resolved model or a vendor fingerprint."
    sentences = [
        f"{format_affected_agents(exposure)} moved with {format_factor(exposure.kind, exposure.value)}, "
        f"which {format_count(len(exposure.agents), 'agent')} met."
        for exposure in exposures[:3]
        if exposure.affected_count
    ] or ["No examined agent moved with a resolved model or a vendor fingerprint."]
    if examined_count < agent_count:
        sentences.append(
            f"Of {agent_count:,} agents, the {examined_count} with the latest incidents or most calls were examined."
        )
    return " ".join(sentences)
