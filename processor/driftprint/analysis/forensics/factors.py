"""Finds the candidate factors of a sample (configurations, resolved models, vendor fingerprints) and their exposure.

A run's exposure to a factor is the fraction of its calls, among those for the same requested model, that the factor
served. A binary exposure would be length-biased: long runs encounter more rare factors, and also fail more often.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from driftprint.analysis.forensics.feature_matrix import BoolArray, FloatArray, IntArray
from driftprint.analysis.forensics.results import VENDOR_KINDS, FactorKind
from driftprint.storage.history.call_counts import explode_model_calls

MIN_FACTOR_RUNS = 10
MAX_FACTORS_PER_KIND = 40
"""Half are the most recent factors, and half the most frequent."""
_MAX_UNOBSERVED_INTERVALS = 6
"""A factor may be live but unobserved for this many of its mean inter-arrival intervals."""


@dataclass(frozen=True, eq=False)
class ExposureMatrix:
    """A sparse run-by-cell matrix in coordinate format. A cell is one combination of factor values."""

    cells: pl.DataFrame
    run_indexes: IntArray
    cell_indexes: IntArray
    weights: FloatArray
    run_count: int

    @classmethod
    def from_entries(cls, entries: pl.DataFrame, run_count: int) -> Self:
        """`entries` has the run index in `run`, the weight in `runs`, and the factor values in its other columns."""
        keys = [key for key in entries.columns if key not in ("run", "runs")]
        cells = entries.select(keys).unique(maintain_order=True).with_row_index("cell")
        joined = entries.join(cells, on=keys, nulls_equal=True)
        return cls(cells, joined["run"].to_numpy(), joined["cell"].to_numpy(), joined["runs"].to_numpy(), run_count)

    def sum_weights(self, cells: BoolArray) -> FloatArray:
        """Return each run's total weight in `cells`."""
        return np.bincount(self.run_indexes, self.weights * cells[self.cell_indexes], self.run_count).astype(float)


@dataclass(frozen=True, eq=False)
class Factor:
    kind: FactorKind
    value: str
    requested_model: str | None
    matrix: ExposureMatrix
    cells: BoolArray
    peer_cells: BoolArray
    """The cells of all factors of this kind and requested model, including this one."""

    def compute_exposure(self, control_cells: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return each run's exposure and regression weight in a comparison with `control_cells`."""
        weights = self.matrix.sum_weights(self.cells | control_cells)
        return np.divide(self.shares, weights, out=np.zeros_like(weights), where=weights > 0), weights

    def is_nested_in(self, other: Factor) -> bool:
        """Return whether this factor occurs only with `other`, as a vendor fingerprint does with its model."""
        return other.matrix is self.matrix and not (self.cells & ~other.cells).any()

    def is_peer(self, other: Factor) -> bool:
        return (self.kind, self.requested_model) == (other.kind, other.requested_model)

    @property
    def has_controls(self) -> bool:
        return bool((self.peer_cells & ~self.cells).any())

    @cached_property
    def shares(self) -> FloatArray:
        """The fraction of each run's calls that this factor served."""
        return self.matrix.sum_weights(self.cells)

    @cached_property
    def first_index(self) -> int:
        return int((self.shares > 0).argmax())

    @cached_property
    def earliest_index(self) -> float:
        """A lower bound for the run index at which this factor went live, from its rate after `first_index`."""
        indexes = np.flatnonzero(self.shares)[:MIN_FACTOR_RUNS]
        return self.first_index - _MAX_UNOBSERVED_INTERVALS * float(indexes[-1] - indexes[0] + 1) / len(indexes)


def find_factors(rows: pl.DataFrame) -> list[Factor]:
    """Return configurations, then resolved models, then vendor fingerprints: a change of one can change the next."""
    indexed = rows.with_row_index("run")
    # A rare digest comes from a variable part of the prompt that was not yet masked, so use the profile's digest.
    is_recurring = pl.len().over("fingerprint") >= MIN_FACTOR_RUNS
    configurations = indexed.select(
        "run",
        runs=1.0,
        requested_model=pl.lit(None, pl.String),
        configuration=pl.when(is_recurring).then("fingerprint").otherwise("profile"),
    )
    factors = _build_factors(
        FactorKind.CONFIGURATION, configurations, ExposureMatrix.from_entries(configurations, len(rows))
    )
    model_calls = explode_model_calls(indexed.lazy(), "run").drop("calls").collect()
    vendor_matrix = ExposureMatrix.from_entries(model_calls, len(rows))
    return factors + [factor for kind in VENDOR_KINDS for factor in _build_factors(kind, model_calls, vendor_matrix)]


def _build_factors(kind: FactorKind, entries: pl.DataFrame, matrix: ExposureMatrix) -> list[Factor]:
    best_rank = pl.min_horizontal(pl.col("first_index", "run_count").rank("ordinal", descending=True))
    values = (
        entries.lazy()
        .drop_nulls(kind)
        .group_by(kind, "requested_model")
        .agg(first_index=pl.col("run").min(), run_count=pl.col("run").n_unique())
        .sort("first_index", kind, "requested_model")
        .filter(pl.col("run_count") >= MIN_FACTOR_RUNS)
        .filter(best_rank <= MAX_FACTORS_PER_KIND // 2)
        .collect(engine="in-memory")
    )
    cell_values, cell_models = (np.array(matrix.cells[name].to_list(), object) for name in (kind, "requested_model"))
    has_value, factors = matrix.cells[kind].is_not_null().to_numpy(), []
    for value, model in zip(values[kind], values["requested_model"], strict=True):
        peers = has_value & (cell_models == model)
        factors.append(Factor(kind, value, model, matrix, peers & (cell_values == value), peers))
    return factors
