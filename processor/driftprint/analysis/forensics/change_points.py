"""Offline change-point detection by binary segmentation, independent of any factor.

In each segment, a multiscale scan compares adjacent windows by log-likelihood ratio: binomial for shares, Gaussian for
log counts. The best window is split at its maximum-likelihood index, and both resulting segments are searched again.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import log
from typing import NamedTuple

import numpy as np

from driftprint.analysis.forensics.feature_matrix import OUTLIER_COLUMN, FeatureMatrix, FloatArray, IntArray
from driftprint.analysis.forensics.stratified_regression import (
    FAMILY_WISE_ERROR_RATE,
    RegressionResult,
    compute_effect_sizes,
    fit_stratified_regression,
)

MIN_SEGMENT_RUNS = 10
MAX_CHANGE_POINTS = 12
MIN_CHANGE_EFFECT_SIZE = 0.35
"""Larger than for concurrent comparisons, because an agent's task mix varies over time."""
MIN_CHANGE_Z_SCORE = 3.0
"""The cluster-robust z-score that confirms a change point."""
_CONFIDENCE_SET_MARGIN = 5.3
"""Splits within this margin of the maximum log-likelihood form a 99% confidence set (Siegmund, 1988)."""


@dataclass(frozen=True, eq=False)
class ChangePoint:
    index: int
    """The first run after the change. `earliest_index` and `latest_index` bound its confidence set."""
    earliest_index: int
    latest_index: int
    before: slice
    after: slice
    column: int
    """The measure in which the change was detected."""
    regression: RegressionResult

    @property
    def magnitude(self) -> float:
        """The signed change in the mean of `column`."""
        return float(self.regression.slopes[self.column])


class _Split(NamedTuple):
    log_likelihood_ratio: float
    run_index: int
    column: int


def find_change_points(features: FeatureMatrix) -> list[ChangePoint]:
    """Return the confirmed change points in chronological order."""
    run_count = len(features)
    if run_count < 3 * MIN_SEGMENT_RUNS:
        return []
    scan = _LikelihoodRatioScan(features)
    threshold = log(run_count * len(features.measures) / FAMILY_WISE_ERROR_RATE)
    columns_by_index: dict[int, int] = {}
    splits = {(0, run_count): scan.find_best_split(0, run_count)}
    while len(columns_by_index) < MAX_CHANGE_POINTS:
        (start, stop), split = max(splits.items(), key=lambda item: item[1])
        if split.log_likelihood_ratio < threshold:
            break
        del splits[start, stop]
        splits |= {segment: scan.find_best_split(*segment) for segment in pairwise((start, split.run_index, stop))}
        columns_by_index[split.run_index] = split.column
    points = (
        scan.refine_split(start, index, stop, columns_by_index[index])
        for (start, index), (_, stop) in pairwise(sorted(splits))
    )
    return [point for point in points if abs(point.regression.z_scores[point.column]) >= MIN_CHANGE_Z_SCORE]


class _LikelihoodRatioScan:
    """Computes two-sample log-likelihood ratios from prefix sums."""

    def __init__(self, features: FeatureMatrix) -> None:
        self._features = features
        self._is_share = features.is_share
        self._counts, self._sums, self._squares = (
            np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
            for values in (features.is_known.astype(float), features.values, features.values**2)
        )

    def find_best_split(self, start: int, stop: int) -> _Split:
        best_ratio, best_window, best_column = 0.0, (start, stop), 0
        width = 3 * MIN_SEGMENT_RUNS
        while stop - start >= 2 * MIN_SEGMENT_RUNS and width < 3 * (stop - start):
            stride = max(1, min(width, stop - start) // 4)
            indexes = np.arange(stop - MIN_SEGMENT_RUNS, start + MIN_SEGMENT_RUNS - 1, -stride)
            starts, stops = np.maximum(indexes - width, start), np.minimum(indexes + width, stop)
            ratios = self._compute_ratios(starts, indexes, stops, slice(None), MIN_CHANGE_EFFECT_SIZE)
            row, column = np.unravel_index(ratios.argmax(), ratios.shape)
            if ratios[row, column] > best_ratio:
                best_ratio, best_column = ratios[row, column], int(column)
                best_window = int(starts[row]), int(stops[row])
            width *= 3
        if not best_ratio:
            return _Split(0.0, start, 0)
        indexes, ratios = self._compute_likelihood_profile(*best_window, best_column)
        return _Split(float(ratios.max()), int(indexes[ratios.argmax()]), best_column)

    def refine_split(self, start: int, index: int, stop: int, column: int) -> ChangePoint:
        """Re-estimate the split at `index` between its neighbors `start` and `stop`."""
        indexes, ratios = self._compute_likelihood_profile(start, stop, column)
        confidence_set = np.append(indexes[ratios >= ratios.max() - _CONFIDENCE_SET_MARGIN], index)
        index = int(indexes[ratios.argmax()])
        runs = np.arange(len(self._features))
        exposure, weights = (runs >= index).astype(float), ((runs >= start) & (runs < stop)).astype(float)
        regression = fit_stratified_regression(
            self._features, exposure, weights, np.zeros_like(runs), MIN_CHANGE_EFFECT_SIZE
        )
        earliest, latest = int(confidence_set.min()), int(confidence_set.max())
        return ChangePoint(index, earliest, latest, slice(start, index), slice(index, stop), column, regression)

    def _compute_likelihood_profile(self, start: int, stop: int, column: int) -> tuple[IntArray, FloatArray]:
        """Return every admissible split index of a segment, and its log-likelihood ratio."""
        indexes = np.arange(start + MIN_SEGMENT_RUNS, stop - MIN_SEGMENT_RUNS + 1)
        ratios = self._compute_ratios(np.array([start]), indexes, np.array([stop]), slice(column, column + 1), 0)
        return indexes, ratios[:, 0]

    def _compute_ratios(
        self, starts: IntArray, indexes: IntArray, stops: IntArray, columns: slice, min_effect_size: float
    ) -> FloatArray:
        """Return a split-by-measure matrix of log-likelihood ratios, with zero for an inadmissible split."""
        is_share = self._is_share[columns]
        counts, sums, squares = self._counts[:, columns], self._sums[:, columns], self._squares[:, columns]
        n1, n2 = counts[indexes] - counts[starts], counts[stops] - counts[indexes]
        sum1, sum2 = sums[indexes] - sums[starts], sums[stops] - sums[indexes]
        with np.errstate(divide="ignore", invalid="ignore"):
            mean1, mean2, pooled_mean = sum1 / n1, sum2 / n2, (sum1 + sum2) / (n1 + n2)
            binomial = (
                (n1 + n2) * _compute_entropy(pooled_mean) - n1 * _compute_entropy(mean1) - n2 * _compute_entropy(mean2)
            )
            total_squares = squares[stops] - squares[starts] - (n1 + n2) * pooled_mean**2
            explained_squares = n1 * n2 / (n1 + n2) * (mean2 - mean1) ** 2
            gaussian = -(n1 + n2) / 2 * np.log1p(-(explained_squares / total_squares).clip(0, 0.999))
            is_admissible = compute_effect_sizes(mean1, mean2, is_share) >= min_effect_size
        is_admissible &= np.minimum(n1, n2) >= MIN_SEGMENT_RUNS
        # The outlier rate also falls while modes are being learned, so only an increase counts.
        is_admissible &= (np.arange(len(self._is_share))[columns] != OUTLIER_COLUMN) | (mean2 > mean1)
        ratios: FloatArray = np.where(is_admissible, np.nan_to_num(np.where(is_share, binomial, gaussian)), 0)
        return ratios


def _compute_entropy(probability: FloatArray) -> FloatArray:
    probability = probability.clip(1e-12, 1 - 1e-12)
    entropy: FloatArray = -probability * np.log(probability) - (1 - probability) * np.log1p(-probability)
    return entropy
