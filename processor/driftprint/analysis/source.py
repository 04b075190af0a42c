"""The read interface to a fleet's state, and queries on it."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from driftprint.analysis.times import format_time
from driftprint.detection.drift.baseline import MAX_BASELINE_RUNS
from driftprint.model.errors import InputError
from driftprint.model.findings import ConformanceLabel, Finding, Incident
from driftprint.model.run import AgentId, Run
from driftprint.model.views import AgentView
from driftprint.storage.history.reader import HistoryReader, build_agent_filter
from driftprint.storage.history.schema import decode_verdicts
from driftprint.storage.history.time_range import TimeRange

MAX_FINDINGS = 10_000
"""Queries consider only this many of the latest findings."""
IS_COMPLETE = pl.col("label") != ConformanceLabel.TRUNCATED
"""A truncated run lacks its later steps, so it enters no baseline and no comparison."""


class FleetSource(Protocol):
    """Implemented by a running service, a data directory and an offline analysis."""

    @property
    def history(self) -> HistoryReader: ...

    def get_views(self) -> Sequence[AgentView]: ...

    def get_view(self, agent: AgentId) -> AgentView | None: ...

    def get_findings(self, agent: AgentId | None = None, limit: int = 1000) -> Sequence[Finding]:
        """Return the findings of `agent`, or of all agents if it is `None`, newest first."""


def list_incidents(source: FleetSource, agent: AgentId) -> list[Incident]:
    """Return the latest state of each incident: open incidents first, then newest first."""
    view = source.get_view(agent)
    states = [finding.incident for finding in reversed(source.get_findings(agent, MAX_FINDINGS)) if finding.incident]
    # A closed state wins regardless of time, because commands use the local clock and runs use the sender's.
    states.sort(key=lambda incident: incident.closed is not None)
    incidents = {incident.id: incident for incident in (*states, *(view.incidents if view else ()))}
    return sorted(incidents.values(), key=lambda incident: (incident.closed is None, incident.opened), reverse=True)


def select_runs_to_pin(history: HistoryReader, agent: AgentId, time_range: TimeRange) -> list[Run]:
    """Return the agent's runs in `time_range`, or a systematic sample of `MAX_BASELINE_RUNS` of them."""
    is_sampled = pl.int_range(pl.len(), dtype=pl.Int64) * MAX_BASELINE_RUNS % pl.len() < MAX_BASELINE_RUNS

    def sample_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.filter(build_agent_filter(agent), IS_COMPLETE).sort("start").filter(is_sampled)

    start_times = history.read(lambda rows: sample_rows(rows).select("start"), time_range)["start"]
    if start_times.is_empty():
        since, until = map(format_time, time_range)
        raise InputError(f"The history has no run of agent {agent} between since={since} and until={until}.")
    return [verdict.run for verdict in decode_verdicts(history.read_by_start_times(sample_rows, start_times))]
