"""The chart of an incident's signals around its onset, with one row per signal."""

from collections.abc import Iterable, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from driftprint.analysis.incident_signals import OnsetWindow, SignalColumn
from driftprint.analysis.times import to_datetime
from driftprint.detection.features.binary_features import LENGTH_UNITS
from driftprint.detection.features.output_lengths import FloatArray
from driftprint.server.web.chart_axis import ChartAxis, ChartMarker, build_axis, compute_bar_count


class SignalSeries(NamedTuple):
    name: str
    unit: str | None
    """`None` for a share of runs."""
    bars: list[float]
    """The mean of each bar's runs as a fraction of `maximum`, or 0 if none of them shows the signal."""
    maximum: float
    mean_before: float | None
    mean_after: float | None


class SignalChart(NamedTuple):
    series: list[SignalSeries]
    axis: ChartAxis
    bars_before: int
    runs_before: int
    runs_after: int


def build_signal_chart(
    window: OnsetWindow, columns: Sequence[SignalColumn], markers: Iterable[ChartMarker]
) -> SignalChart:
    """Without `columns`, chart the runs' surprise, which sums up the signals that have no feature of their own."""
    runs_per_bar = ceil(len(window.verdicts) / compute_bar_count(len(window.verdicts))) or 1
    # Dropping the oldest runs puts the onset between two bars.
    bars_before, dropped_count = divmod(window.before_count, runs_per_bar)
    verdicts, runs_before = window.verdicts[dropped_count:], bars_before * runs_per_bar

    def build_series(name: str, unit: str | None, values: FloatArray) -> SignalSeries:
        starts = range(0, len(values), runs_per_bar)
        means = [_compute_mean(values[start : start + runs_per_bar]) or 0.0 for start in starts]
        maximum = max(means) or 1.0
        sides = _compute_mean(values[:runs_before]), _compute_mean(values[runs_before:])
        return SignalSeries(name, unit, [mean / maximum for mean in means], maximum, *sides)

    series = [
        build_series(difference.subject, LENGTH_UNITS.get(difference.feature_id), values[dropped_count:])
        for difference, values, _ in columns
    ]
    if verdicts and not series:
        series.append(build_series("surprise", "points", np.array([verdict.surprise for verdict in verdicts])))
    times = [to_datetime(verdict.run.start) for verdict in verdicts]
    times += times[-1:] * (-len(times) % runs_per_bar)  # The last bar is as wide as the others.
    end = to_datetime(max((verdict.run.end for verdict in verdicts), default=0))
    axis = build_axis(times, (marker for marker in markers if marker.time <= end), runs_per_bar)
    return SignalChart(series, axis, bars_before, runs_before, len(verdicts) - runs_before)


def _compute_mean(values: FloatArray) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None
