"""Charts of shares over time, as small multiples with one row per mode or vendor value, so that none needs a color."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from driftprint.analysis.forensics.feature_matrix import IS_OUTLIER, add_mode_columns
from driftprint.analysis.forensics.results import FactorKind, TimelineEntry
from driftprint.model.run import CallPath
from driftprint.server.web.chart_axis import ChartAxis, ChartMarker, build_axis, compute_bar_count, list_markers
from driftprint.storage.history.call_counts import explode_model_calls
from driftprint.storage.history.schema import decode_path

MAX_FLOW_SERIES, MAX_VENDOR_SERIES = 7, 10
MIN_VARIANT_SHARE = 0.08
"""A flow with this share of all runs, or twice this share of the recent runs, is charted apart from its mode."""
MIN_RECENT_RUNS = 30


class SeriesRole(StrEnum):
    """Why a flow is charted apart from the modes."""

    OUTLIER = "outlier"
    VARIANT = "variant"


class ShareSeries(NamedTuple):
    name: str
    """Empty for the series that aggregates all remaining values."""
    bars: list[float]
    share: float
    recent_share: float
    path: CallPath | None = None
    role: SeriesRole | None = None


class NamedShare(NamedTuple):
    name: str
    share: float


class ShareChart(NamedTuple):
    series: list[ShareSeries]
    remainder: list[NamedShare]
    """The values in the aggregate series, by descending share."""
    axis: ChartAxis


def build_flow_chart(rows: pl.DataFrame, markers: Iterable[ChartMarker]) -> ShareChart:
    """Chart the modes, the outlier flows, and the frequent variants that a mode's series would hide."""
    is_main_flow, is_recent = pl.col("mode").str.ends_with(pl.col("flow")), _build_recent_filter(len(rows))
    is_frequent = pl.len().over("flow") >= MIN_VARIANT_SHARE * len(rows)
    is_frequent |= is_recent.sum().over("flow") >= 2 * MIN_VARIANT_SHARE * is_recent.sum()
    role = (
        pl.when(pl.col("mode").is_null() & IS_OUTLIER.any().over("flow"))
        .then(pl.lit(SeriesRole.OUTLIER))
        .when(is_frequent & ~is_main_flow)
        .then(pl.lit(SeriesRole.VARIANT))
    )
    entries = add_mode_columns(rows).with_row_index("run").with_columns(runs=1.0, role=role)
    entries = entries.with_columns(name=pl.coalesce(pl.when(pl.col("role").is_null()).then("mode"), "flow"))
    typical_path = pl.coalesce(pl.col("path").filter(is_main_flow).first(), pl.col("path").mode().min())
    groups = entries.group_by("name").agg(typical_path, pl.col("role").first())
    details = {name: (decode_path(path), role and SeriesRole(role)) for name, path, role in groups.iter_rows()}
    chart = _build_chart(entries, rows, markers, MAX_FLOW_SERIES)
    return chart._replace(series=[ShareSeries(*series[:4], *details.get(series.name, ())) for series in chart.series])


def build_vendor_chart(
    rows: pl.DataFrame, kind: FactorKind, timeline: Sequence[TimelineEntry], required_values: Iterable[str]
) -> ShareChart:
    """Chart the values of `kind` in order of first use. `required_values` get a series regardless of their share."""
    model_calls = explode_model_calls(rows.lazy().with_row_index("run"), "run")
    entries = model_calls.select("run", "runs", name=kind).drop_nulls().collect()
    order = [*entries["name"].unique(maintain_order=True), ""]
    chart = _build_chart(entries, rows, list_markers(timeline), MAX_VENDOR_SERIES, required_values)
    return chart._replace(series=sorted(chart.series, key=lambda series: order.index(series.name)))


def _build_recent_filter(run_count: int) -> pl.Expr:
    return pl.col("run").cast(pl.Int64) >= run_count - max(MIN_RECENT_RUNS, run_count // 20)


def _build_chart(
    entries: pl.DataFrame,
    rows: pl.DataFrame,
    markers: Iterable[ChartMarker],
    limit: int,
    required_names: Iterable[str] = (),
) -> ShareChart:
    """`entries` has the run index in `run`, the series name in `name`, and the weight in `runs`."""
    run_count, bar_count = len(rows), compute_bar_count(len(rows))
    bar_index = pl.col("run").cast(pl.Int64) * bar_count // run_count
    entries = entries.select("name", "runs", bar=bar_index, recent=pl.col("runs") * _build_recent_filter(run_count))
    weights = pl.col("runs", "recent")
    shares = entries.group_by("name").agg(weights.sum()).with_columns(weights / weights.sum()).fill_nan(0)
    is_required = pl.col("name").is_in(list(required_names))
    ranked = shares.sort(is_required, pl.col("runs") + pl.col("recent"), "name", descending=True)
    # A single remaining value takes the row of the aggregate series.
    selected = ranked.head(limit if len(ranked) > limit + 1 else limit + 1).sort("runs", "name", descending=True)
    bar_totals = np.bincount(entries["bar"], entries["runs"], bar_count).clip(1e-9)

    def aggregate_entries(name: str, predicate: pl.Expr) -> ShareSeries:
        matching = entries.filter(predicate)
        bars = np.bincount(matching["bar"], matching["runs"], bar_count) / bar_totals
        return ShareSeries(name, bars.tolist(), *shares.filter(predicate).select(weights.sum()).row(0))

    series = [aggregate_entries(name, pl.col("name") == name) for name in selected["name"]]
    remainder = ranked.slice(len(selected)).sort("runs", "name", descending=True).select("name", "runs")
    if len(remainder):
        series.append(aggregate_entries("", ~pl.col("name").is_in(selected["name"].implode())))
    axis = build_axis(rows["start"].to_list(), markers, round(run_count / bar_count))
    return ShareChart(series, [NamedShare(*row) for row in remainder.iter_rows()], axis)
