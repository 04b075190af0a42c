"""Measures the differences of an incident in the runs around its onset, and in single runs."""

from collections.abc import Sequence
from math import isnan
from statistics import median
from typing import NamedTuple

import numpy as np
import polars as pl

from driftprint.analysis.source import IS_COMPLETE
from driftprint.detection.drift.differences import MIN_LENGTH_RATIO, is_increase
from driftprint.detection.features.binary_features import LENGTH_UNITS, FeatureKind, get_feature_kind
from driftprint.detection.features.output_lengths import FloatArray
from driftprint.detection.features.table import FeatureTable
from driftprint.detection.signature.shingles import SEPARATOR
from driftprint.model.findings import Difference, Incident, Verdict
from driftprint.model.run import AgentId, Run, find_first_step
from driftprint.storage.history.reader import HistoryReader, build_agent_filter
from driftprint.storage.history.time_range import TimeRange

MAX_RUNS_BEFORE, MAX_RUNS_AFTER = 300, 600
RUNS_BEFORE_PER_RUN_AFTER, MIN_RUNS_BEFORE = 3, 60
"""A young incident gets fewer runs before its onset, so that it is wide enough to see in a chart."""


class OnsetWindow(NamedTuple):
    """Consecutive runs in chronological order, of which the first `before_count` precede the onset."""

    verdicts: list[Verdict]
    before_count: int


class SignalColumn(NamedTuple):
    difference: Difference
    values: FloatArray
    """One for each run: 0 or 1 for a rate, or a length. NaN where the run does not show the feature."""
    median_before: float
    """Of the runs before the onset. The lengths in `difference` are per step, so a run's mean is not comparable."""


class RunDifference(NamedTuple):
    """A difference of an incident, as one run shows it."""

    difference: Difference
    text: str
    step: int | None


def read_onset_window(
    history: HistoryReader, agent: AgentId, incident: Incident, time_range: TimeRange, sampled_starts: pl.Series
) -> OnsetWindow:
    """Read the runs nearest to the onset. The sorted `sampled_starts` of `time_range` bound the scan."""
    predicate = build_agent_filter(agent, incident.segment) & IS_COMPLETE
    later_starts = sampled_starts.cast(pl.Int64).filter(sampled_starts.cast(pl.Int64) >= incident.onset)
    until = later_starts[MAX_RUNS_AFTER] if len(later_starts) > MAX_RUNS_AFTER else time_range.until
    first_starts = history.read(
        lambda rows: rows.filter(predicate).select(pl.col("start").bottom_k(MAX_RUNS_AFTER)),
        TimeRange(incident.onset, until),
    )["start"]
    until = first_starts.cast(pl.Int64).sort()[-1] if len(first_starts) else incident.onset
    before_count = min(max(RUNS_BEFORE_PER_RUN_AFTER * len(first_starts), MIN_RUNS_BEFORE), MAX_RUNS_BEFORE)
    limit = before_count + len(first_starts)
    verdicts = history.read_latest_verdicts(agent, TimeRange(time_range.since, until), predicate, limit)[::-1]
    return OnsetWindow(verdicts, sum(verdict.run.start < incident.onset for verdict in verdicts))


def read_run_differences(history: HistoryReader, incident: Incident, verdict: Verdict) -> list[RunDifference]:
    """Compare one run of `incident` with the last runs before the onset."""
    agent, time_range = verdict.run.agent, TimeRange(until=incident.onset - 1)
    predicate = build_agent_filter(agent, incident.segment) & IS_COMPLETE
    before = history.read_latest_verdicts(agent, time_range, predicate, MIN_RUNS_BEFORE)
    columns = measure_signals(incident, OnsetWindow([*before[::-1], verdict], len(before)))
    return find_run_differences(columns, len(before), verdict.run)


def measure_signals(incident: Incident, window: OnsetWindow) -> list[SignalColumn]:
    """Return a column for each difference that the history can show. It has no evaluator results."""
    runs = [verdict.run for verdict in window.verdicts]
    table = FeatureTable.from_runs(runs)
    differences = {
        difference.feature_id: difference
        for difference in incident.differences
        if runs and get_feature_kind(difference.feature_id) not in ("", FeatureKind.EVALUATOR_FAILURE)
    }
    columns = []
    for feature_id, difference in differences.items():
        if not np.isnan(values := table.get_column(feature_id)).all():
            known_before = [value for value in values[: window.before_count].tolist() if not isnan(value)]
            columns.append(SignalColumn(difference, values, median(known_before or [difference.before])))
    return columns


def find_run_differences(columns: Sequence[SignalColumn], index: int, run: Run) -> list[RunDifference]:
    """Return the differences that `run`, which is at `index` in `columns`, shows."""
    found = []
    for difference, values, median_before in columns:
        value, unit = float(values[index]), LENGTH_UNITS.get(difference.feature_id)
        margin = MIN_LENGTH_RATIO if is_increase(difference) else 1 / MIN_LENGTH_RATIO
        if isnan(value) or (value > (margin * median_before if unit else 0.5)) != is_increase(difference):
            continue
        if unit:
            text, step = f"{value:,.0f} {unit} in this run, typically {median_before:,.0f} before", None
        else:
            text = f"{'in' if value else 'not in'} this run, {difference.before:.0%} of runs before"
            tools = reversed(difference.feature_id.split(SEPARATOR)[1:])
            step = next(filter(None, (find_first_step(run.path, tool) for tool in tools)), None)
        found.append(RunDifference(difference, f"{difference.subject}: {text}", step))
    return found
