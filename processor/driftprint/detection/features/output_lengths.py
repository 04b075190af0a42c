"""Stratified empirical distributions of output lengths. Input lengths depend on fresh data and are never scored.

Each step belongs to a fine stratum (same path prefix) and a coarse one (same tool calls). Its length is compared with
the fine stratum's histogram, and backs off to the coarse one where the fine one is sparse.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftprint.detection.features.path_features import (
    ANSWER_CHARACTERS,
    ANSWER_TOKENS,
    LENGTH_METRICS,
    MAX_STEPS,
    REASONING_TOKENS,
    STRATUM_KEY_SPACING,
    PathFeatures,
)
from driftprint.detection.features.sample import RunSample

BINS_PER_OCTAVE, BIN_COUNT = 12, 256
KERNEL_RADIUS = 4
"""The half-width of the uniform kernel, in bins: lengths within about 25% are neighbors."""
MIN_FINE_STRATUM_SIZE = 8

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]

# The offset of 3 makes a difference of one or two tokens insignificant.
_BIN_EDGES = 2 ** ((np.arange(BIN_COUNT - 1) + 0.5) / BINS_PER_OCTAVE) - 3
_SEARCH_OFFSETS = np.array(
    [
        (-STRATUM_KEY_SPACING // 2, index - KERNEL_RADIUS, index + KERNEL_RADIUS + 1, STRATUM_KEY_SPACING // 2)
        for index in range(BIN_COUNT)
    ]
)
"""For each bin, offsets from a stratum key: start of the stratum, start and end of the kernel, end of the stratum."""
_INDEXES_TO_COUNTS = np.array([[-1.0, 1, 0, 0], [0, -1, 1, 0], [-1, 0, 0, 1]])
"""Maps those four search results to three counts: below the kernel, within it, and in the stratum."""
_SELF_COUNTS = np.array([[0], [1], [1]])
"""The contribution of a baseline step to its own three counts."""


class StepLengths(NamedTuple):
    """The steps of `run_count` runs whose length is known. Each array has one row per step."""

    run_count: int
    run_indexes: IntArray
    strata: IntArray
    """Two columns: the fine and the coarse key."""
    metrics: IntArray
    lengths: FloatArray
    bins: IntArray
    """The length on a logarithmic scale."""

    def compute_means(self, values: FloatArray) -> FloatArray:
        """Return the mean of `values`, which has one entry per step, by run and metric. It is NaN without a step."""
        cells, size = self.run_indexes * len(LENGTH_METRICS) + self.metrics, self.run_count * len(LENGTH_METRICS)
        with np.errstate(invalid="ignore"):
            return (np.bincount(cells, values, size) / np.bincount(cells, None, size)).reshape(-1, len(LENGTH_METRICS))


def extract_step_lengths(samples: Sequence[RunSample], paths: Sequence[PathFeatures]) -> StepLengths:
    steps: list[bytes] = []
    lengths: list[int | None] = []
    end_offsets = []
    for sample, path in zip(samples, paths, strict=True):
        if (tokens := sample.turn_output_tokens) and len(tokens) == path.turn_count:
            steps.append(path.turn_steps)
            lengths += tokens if path.turn_count <= MAX_STEPS else (*tokens[: MAX_STEPS - 1], tokens[-1])
        else:
            steps.append(path.run_steps[ANSWER_TOKENS])
            lengths.append(sample.output_tokens)
        if sample.reasoning_tokens is not None:
            steps.append(path.run_steps[REASONING_TOKENS])
            lengths.append(sample.reasoning_tokens // (sample.model_calls or 1))
        if sample.answer:
            steps.append(path.run_steps[ANSWER_CHARACTERS])
            lengths.append(sample.answer.characters)
        end_offsets.append(len(lengths))
    table, values = np.frombuffer(b"".join(steps), np.int64).reshape(-1, 3), np.array(lengths, float)
    known = (values == values).nonzero()[0]  # NumPy converts `None` to NaN.
    if len(known) < len(lengths):
        table, values = table[known], values[known]
    run_indexes = np.array(end_offsets).searchsorted(known, "right")
    return StepLengths(len(samples), run_indexes, table[:, :2], table[:, 2], values, _BIN_EDGES.searchsorted(values))


class LengthDistribution:
    def __init__(self) -> None:
        self.sorted_keys: IntArray = np.empty(0, np.int64)
        """Stratum key plus length bin, for both strata of every step."""

    def add_steps(self, steps: StepLengths) -> None:
        self.sorted_keys = np.concatenate([self.sorted_keys, (steps.strata + steps.bins[:, None]).ravel()])
        self.sorted_keys.sort()


def score_lengths(
    steps: StepLengths, run_counts: Mapping[LengthDistribution, int], *, leave_one_out: bool = False
) -> tuple[FloatArray, FloatArray]:
    """Return each run's sum of centered ranks per length metric, and its likelihood ratio for anomalous lengths.

    `run_counts` assigns consecutive runs to the distribution that scores them. Set `leave_one_out` for runs that are
    part of their distribution. A score is NaN if the run has no step to base it on.
    """
    offsets = steps.run_indexes.searchsorted([0, *accumulate(run_counts.values())])
    counts = _count_neighbors(run_counts, offsets, steps.strata[:, 0], steps.bins, leave_one_out)
    sparse = ((counts[1] <= 0) & (counts[2] < MIN_FINE_STRATUM_SIZE)).nonzero()[0]
    # A length that is absent from the fine stratum is less likely the larger that stratum is.
    backoff_penalties = np.ones(len(steps.bins))
    backoff_penalties[sparse] += 2 * counts[2, sparse]
    counts[:, sparse] = _count_neighbors(
        run_counts, sparse.searchsorted(offsets), steps.strata[sparse, 1], steps.bins[sparse], leave_one_out
    )
    below, within, total = counts
    # The alternative is a contamination model in which 30% of steps can have any length.
    step_ratios = 0.7 + 0.06 / (0.002 + (within + 0.05) / (total + 0.5) / backoff_penalties)
    centered_ranks = (2 * below + within - total) / (total + 1)

    scored = total.nonzero()[0]
    run_indexes = steps.run_indexes[scored]
    cells = run_indexes * len(LENGTH_METRICS) + steps.metrics[scored]
    rank_sums, run_ratios = np.full(steps.run_count * len(LENGTH_METRICS), np.nan), np.full(steps.run_count, np.nan)
    rank_sums[cells], run_ratios[run_indexes] = 0, 1
    np.add.at(rank_sums, cells, centered_ranks[scored])
    np.multiply.at(run_ratios, run_indexes, step_ratios[scored])
    return rank_sums.reshape(-1, len(LENGTH_METRICS)), run_ratios


def _count_neighbors(
    distributions: Iterable[LengthDistribution],
    offsets: IntArray,
    strata: IntArray,
    bins: IntArray,
    leave_one_out: bool,
) -> FloatArray:
    """Return three rows: the number of lengths below each step's kernel, within it, and in its stratum."""
    keys = strata[:, None] + _SEARCH_OFFSETS.take(bins, 0)
    slices = zip(distributions, pairwise(offsets.tolist()), strict=True)
    indexes = [distribution.sorted_keys.searchsorted(keys[start:stop]) for distribution, (start, stop) in slices]
    counts: FloatArray = _INDEXES_TO_COUNTS @ np.concatenate(indexes).T
    return counts - _SELF_COUNTS if leave_one_out else counts
