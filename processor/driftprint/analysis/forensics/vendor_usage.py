"""Computes the usage and the attribution status of each resolved model and vendor fingerprint of one agent."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from driftprint.analysis.forensics.attribution import WINDOW_RUNS, Attribution
from driftprint.analysis.forensics.factors import Factor
from driftprint.analysis.forensics.formatting import format_difference, format_factor
from driftprint.analysis.forensics.results import (
    VENDOR_KINDS,
    AttributionStatus,
    FactorKind,
    MeasureDifference,
    VendorUsage,
)
from driftprint.analysis.forensics.stratified_regression import RegressionResult
from driftprint.storage.history.reader import HistoryReader

MIN_EFFECTIVE_RUNS = 15
"""With fewer runs in the smaller group, even a change from 0% to 100% is not significant."""
MAX_VALUES_PER_KIND = 200
MAX_RESPONSE_IDS = 3
TOO_FEW_SAMPLED_RUNS = AttributionStatus.INSUFFICIENT_EVIDENCE, "It served too few of the examined runs to compare."

_FactorKey = tuple[FactorKind, str, str | None]
"""The kind, the value and the requested model."""


def compute_vendor_usage(
    history: HistoryReader,
    predicate: pl.Expr,
    call_counts: pl.DataFrame,
    all_counts: pl.DataFrame,
    attribution: Attribution,
) -> Iterator[VendorUsage]:
    """Describe the values in `call_counts`, with their first and last use according to `all_counts`.

    `predicate` selects the runs that were counted.
    """
    factors = {(factor.kind, factor.value, factor.requested_model): factor for factor in attribution.factors}
    usage = pl.concat(
        aggregate_usage(call_counts.drop_nulls(kind), all_counts, kind, "requested_model")
        .select(pl.lit(kind).alias("kind"), pl.col(kind).alias("value"), pl.exclude(kind))
        .sort("first_seen", "value", "requested_model")
        .tail(MAX_VALUES_PER_KIND)
        for kind in VENDOR_KINDS
    )
    calls, total_call_count = read_response_ids(history, usage, predicate), call_counts["calls"].sum()
    response_ids: dict[_FactorKey, list[str]] = defaultdict(list)
    for kind in VENDOR_KINDS:
        for value, requested_model, response_id in calls.select(kind, "requested_model", "response_id").iter_rows():
            response_ids[kind, value, requested_model].append(response_id)
    for kind, value, requested_model, first_seen, last_seen, call_count in usage.iter_rows():
        key = FactorKind(kind), value, requested_model
        factor, ids = factors.get(key), response_ids[key]
        del ids[1 : 1 - MAX_RESPONSE_IDS]  # Keep the first id and the latest ones.
        share = round(call_count / total_call_count, 4)
        status, note = get_attribution_status(factor, attribution)
        differences = _list_differences(factor, attribution) if factor else ()
        yield VendorUsage(*key, first_seen, last_seen, call_count, share, tuple(ids), status, note, differences)


def aggregate_usage(call_counts: pl.DataFrame, all_counts: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Return `keys`, `first_seen` and `last_seen` from `all_counts`, and `calls` from `call_counts`."""
    times = all_counts.group_by(keys).agg(pl.col("first_seen").min(), pl.col("last_seen").max())
    return times.join(call_counts.group_by(keys).agg(pl.col("calls").sum()), on=keys, nulls_equal=True)


def read_response_ids(history: HistoryReader, usage: pl.DataFrame, predicate: pl.Expr) -> pl.DataFrame:
    """Return the model calls of the runs at the `first_seen` and `last_seen` times of `usage`, oldest first."""
    columns = "namespace", "agent", "start", "turn_vendors", "turn_response_ids"
    start_times = pl.concat([usage["first_seen"], usage["last_seen"]]).unique()
    # The limit matters only if many runs have the same start time.
    limit = 10 * (len(usage) + MAX_VALUES_PER_KIND)
    runs = history.read_by_start_times(lambda rows: rows.filter(predicate).select(columns).head(limit), start_times)
    calls = runs.sort("start").with_columns(index=pl.int_ranges(pl.col("turn_vendors").list.len()))
    return (
        calls.explode("turn_vendors", "index", empty_as_null=False)
        .with_columns(response_id=pl.col("turn_response_ids").list.get(pl.col("index"), null_on_oob=True))
        .drop_nulls("response_id")
        .unnest("turn_vendors")
        .rename({"fingerprint": FactorKind.VENDOR_FINGERPRINT})
    )


def get_attribution_status(factor: Factor | None, attribution: Attribution) -> tuple[AttributionStatus, str]:
    """Return a status and its explanation. `factor` is `None` for a value with too few sampled runs."""
    if factor is None:
        return TOO_FEW_SAMPLED_RUNS
    if attributed := attribution.get_attributed(factor):
        top_difference = attributed.regression.list_differences(0)[0]
        return AttributionStatus.LIKELY_CAUSE, format_difference(top_difference, attributed.evidence)
    if factor in attribution.restoring_factors:
        return AttributionStatus.RESTORES_BEHAVIOR, "It behaves as the agent used to, and those beside it do not."
    for cause in (attributed.factor for attributed in attribution.attributed):
        if factor.is_nested_in(cause) and factor.earliest_index <= cause.first_index:
            name = format_factor(cause.kind, cause.value)
            return AttributionStatus.NESTED_IN_CAUSE, f"It came with {name}, the likely cause."
    if not factor.has_controls:
        return AttributionStatus.NO_CONTROL, "Nothing else served this model's calls."
    if _get_concurrent_regression(factor, attribution):
        return AttributionStatus.NO_DIFFERENCE, "It behaves like the others that served at the same time."
    return _get_timing_status(factor, attribution)


def _get_timing_status(factor: Factor, attribution: Attribution) -> tuple[AttributionStatus, str]:
    if factor.earliest_index <= 0:
        return AttributionStatus.REFERENCE, "It served from the start, so later ones are compared with it."
    tolerance = WINDOW_RUNS // 4
    for point in attribution.change_points:
        if point.earliest_index - tolerance <= factor.first_index <= point.latest_index + tolerance:
            if point in attribution.reversions:
                return AttributionStatus.RESTORES_BEHAVIOR, "Behavior went back to what it had been when it came."
            return AttributionStatus.COINCIDENT, "Behavior shifted about when it came, but nothing else points to it."
    if np.count_nonzero(factor.shares) < 2 * WINDOW_RUNS:
        return AttributionStatus.INSUFFICIENT_EVIDENCE, "It has served too few runs to compare."
    return AttributionStatus.NO_DIFFERENCE, "Behavior did not shift when it came."


def _get_concurrent_regression(factor: Factor, attribution: Attribution) -> RegressionResult | None:
    """Return the comparison with concurrent controls, if it has `MIN_EFFECTIVE_RUNS`."""
    regression = attribution.concurrent_regressions[factor]
    return regression if regression.effective_run_count >= MIN_EFFECTIVE_RUNS else None


def _list_differences(factor: Factor, attribution: Attribution) -> tuple[MeasureDifference, ...]:
    """Use the most finely stratified comparison that has enough runs: by time block, by segment, or unstratified."""
    if attributed := attribution.get_attributed(factor):
        return attribution.list_differences(attributed)
    if regression := _get_concurrent_regression(factor, attribution):
        return regression.list_differences(np.inf)
    controls, single_stratum = attribution.select_control_cells(factor), np.zeros_like(attribution.segment_ids)
    for cells, strata in (
        (controls, attribution.stratify_by_configuration(attribution.segment_ids)),
        (controls, single_stratum),
        (factor.peer_cells, single_stratum),
    ):
        regression = attribution.fit_factor(factor, cells, strata)
        if regression.effective_run_count >= MIN_EFFECTIVE_RUNS / 3:
            return regression.list_differences(np.inf)
    return ()
