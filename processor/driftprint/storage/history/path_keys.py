"""Columns that are derived from a run's path, so that a query need not decode it."""

from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import msgspec
import polars as pl

from driftprint.detection.signature.path_format import format_path
from driftprint.detection.signature.shingles import compute_signature
from driftprint.model.run import CallPath
from driftprint.storage.history.schema import SCHEMA, decode_path

PATH_KEY_COLUMNS = ("flow", "path_id", "path_sketch")


def compute_path_keys(path: CallPath) -> dict[str, Any]:
    """Return the values of `PATH_KEY_COLUMNS`."""
    # datasketch imports SciPy, which would double the start-up time of the commands that only read the history.
    from driftprint.detection.similarity_index import compute_compact_sketch

    return {
        "flow": format_path(path),
        "path_id": int.from_bytes(blake2b(msgspec.json.encode(path), digest_size=6).digest()),
        "path_sketch": compute_compact_sketch(compute_signature(path)),
    }


def add_path_keys(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Derive the columns for rows that do not store them. Only those that a query uses are computed."""
    path_keys = (
        pl.col("path").map_batches(_create_path_mapper(name), SCHEMA[name], is_elementwise=True).alias(name)
        for name in PATH_KEY_COLUMNS
    )
    return rows.with_columns(path_keys)


def _create_path_mapper(column: str) -> Callable[[pl.Series], pl.Series]:
    def map_paths(paths: pl.Series) -> pl.Series:
        distinct = paths.unique()
        values = pl.Series([_compute_stored_path_keys(text)[column] for text in distinct], dtype=SCHEMA[column])
        return paths.replace_strict(distinct, values, return_dtype=SCHEMA[column])

    return map_paths


@lru_cache(maxsize=4096)
def _compute_stored_path_keys(encoded_path: str) -> dict[str, Any]:
    return compute_path_keys(decode_path(encoded_path))
