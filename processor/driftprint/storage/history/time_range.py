"""Time ranges for history queries."""

from typing import NamedTuple

import polars as pl

from driftprint.storage.history.schema import MAX_TIMESTAMP, TIMESTAMP_TYPE


class TimeRange(NamedTuple):
    """A closed interval in Unix nanoseconds."""

    since: int = 0
    until: int = MAX_TIMESTAMP

    def build_filter(self) -> pl.Expr:
        """Return a predicate for the runs that started in this range."""
        since, until = (pl.lit(min(bound, MAX_TIMESTAMP), pl.Int64).cast(TIMESTAMP_TYPE) for bound in self)
        return pl.col("start").is_between(since, until)

    def overlaps(self, other: TimeRange) -> bool:
        return self.since <= other.until and other.since <= self.until

    def covers(self, other: TimeRange) -> bool:
        return self.since <= other.since and other.until <= self.until


ALL_TIME = TimeRange()


def compute_time_range(rows: pl.DataFrame, since_column: str = "start", until_column: str = "start") -> TimeRange:
    """Return the range from the minimum of `since_column` to the maximum of `until_column`. `rows` is not empty."""
    return TimeRange(*rows.select(pl.min(since_column), until=pl.max(until_column)).cast(pl.Int64).row(0))
