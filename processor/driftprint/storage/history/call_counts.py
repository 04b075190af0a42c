"""Exact counts of runs and model calls by vendor."""

import polars as pl

GROUP_COLUMNS = ("namespace", "agent", "profile", "requested_model", "resolved_model", "vendor_fingerprint")


def explode_model_calls(rows: pl.LazyFrame, *columns: str) -> pl.LazyFrame:
    """Return one row per model call, with `columns` retained, and a row of nulls for a run without calls.

    The `runs` column is a weight that sums to 1 over the rows of each run.
    """
    vendor = pl.col("turn_vendors").struct
    return (
        rows.select(*columns, "turn_vendors", runs=1 / pl.col("turn_vendors").list.len().clip(lower_bound=1))
        .explode("turn_vendors", empty_as_null=True)
        .select(
            *columns,
            "runs",
            vendor["requested_model"],
            vendor["resolved_model"],
            vendor["fingerprint"].alias("vendor_fingerprint"),
            calls=pl.col("turn_vendors").is_not_null().cast(pl.Int64),
        )
    )


def aggregate_call_counts(rows: pl.LazyFrame, *extra_keys: str) -> pl.LazyFrame:
    calls = explode_model_calls(rows, "namespace", "agent", "profile", "start", *extra_keys)
    groups = calls.group_by(*GROUP_COLUMNS, *extra_keys)
    return groups.agg(pl.col("runs", "calls").sum(), first_seen=pl.col("start").min(), last_seen=pl.col("start").max())
