"""Finds the runs of all agents whose paths resemble a given one.

The history stores a b-bit MinHash of each path. As in `SimilarityIndex`, matching bands propose the candidates, and the
exact Jaccard index decides.
"""

from collections.abc import Iterator
from datetime import datetime

import polars as pl
from msgspec import Struct

from driftprint.analysis.run_search import format_path_id
from driftprint.detection.signature.shingles import MATCH_THRESHOLD, compute_jaccard, compute_signature
from driftprint.detection.similarity_index import BAND_COUNT, COMPACT_BAND_BITS
from driftprint.model.run import AgentId, CallPath
from driftprint.storage.history.path_keys import compute_path_keys
from driftprint.storage.history.reader import HistoryReader
from driftprint.storage.history.schema import decode_path
from driftprint.storage.history.summaries import Summary

MIN_MATCHING_BANDS = 4
"""A path is a candidate with probability 82% at a similarity of 0.4, 95% at 0.5 and 99% at 0.6."""
CANDIDATES_PER_RESULT = 5


class PathUsage(Struct, frozen=True):
    agent: AgentId
    run_count: int
    first_seen: datetime
    last_seen: datetime


class SimilarPath(Struct, frozen=True):
    path_id: str
    path: CallPath
    similarity: float
    usages: list[PathUsage]
    """In order of first use."""
    first_run: tuple[str, str]
    """The trace id and span id of the first run, which is one of `usages[0].agent`."""

    @property
    def run_count(self) -> int:
        return sum(usage.run_count for usage in self.usages)


def find_similar_paths(history: HistoryReader, path: CallPath, limit: int) -> list[SimilarPath]:
    """Return `path` itself, then the most similar paths that would share a mode with it. The total is up to `limit`."""
    keys = compute_path_keys(path)
    band_count, is_same = _count_matching_bands(keys["path_sketch"]), pl.col("path_id") == keys["path_id"]
    counts = history.read_summary(Summary.PATH_COUNTS, band_count >= MIN_MATCHING_BANDS)
    candidates = (
        counts.group_by("path_id", "path_sketch")
        .agg(pl.sum("runs"), pl.min("first_seen"))
        .top_k(CANDIDATES_PER_RESULT * limit, by=[is_same, band_count, "runs", "path_id"])
    )
    first_runs = history.read_by_start_times(
        lambda rows: rows.select("path_id", "start", "namespace", "agent", "trace_id", "span_id", "path"),
        candidates["first_seen"],
    )
    first_runs = (
        first_runs.join(candidates, left_on=["path_id", "start"], right_on=["path_id", "first_seen"])
        .sort("namespace", "agent", "trace_id", "span_id")
        .unique("path_id", keep="first")
    )
    signature = compute_signature(path)
    similarities = [compute_jaccard(signature, compute_signature(decode_path(text))) for text in first_runs["path"]]
    selected = (
        first_runs.with_columns(similarity=pl.Series(similarities, dtype=pl.Float64))
        .filter(pl.col("similarity") >= MATCH_THRESHOLD)
        .sort(is_same, "similarity", "runs", "path_id", descending=True)
        .head(limit)
    )
    return list(_build_results(selected, counts))


def _count_matching_bands(sketch: int) -> pl.Expr:
    """Compare all bands at once: adding to the low bits of a band carries into its high bit unless they are zero."""
    high_bits = sum(1 << (COMPACT_BAND_BITS * band - 1) for band in range(1, BAND_COUNT + 1))
    low_bits = (1 << COMPACT_BAND_BITS * BAND_COUNT) - 1 - high_bits
    difference = pl.col("path_sketch") ^ sketch
    return BAND_COUNT - (((difference & low_bits) + low_bits | difference) & high_bits).bitwise_count_ones()


def _build_results(selected: pl.DataFrame, counts: pl.DataFrame) -> Iterator[SimilarPath]:
    usages = (
        counts.join(selected, on="path_id", how="semi")
        .group_by("path_id", "agent", "namespace")
        .agg(pl.sum("runs"), pl.min("first_seen"), pl.max("last_seen"))
        .sort("first_seen", "namespace", "agent")
        .partition_by("path_id", as_dict=True, include_key=False)
    )
    for row in selected.iter_rows(named=True):
        yield SimilarPath(
            format_path_id(row["path_id"]),
            decode_path(row["path"]),
            row["similarity"],
            [PathUsage(AgentId(name, namespace), *rest) for name, namespace, *rest in usages[row["path_id"],].rows()],
            (row["trace_id"], row["span_id"]),
        )
