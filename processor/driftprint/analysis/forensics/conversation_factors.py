"""Compares behavior by a run's position in its conversation, and by the idle time before the run."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import expm1, inf, sqrt

import numpy as np

from driftprint.analysis.forensics.attribution import Attribution
from driftprint.analysis.forensics.change_points import find_change_points
from driftprint.analysis.forensics.feature_matrix import (
    CORE_COLUMNS,
    HARM_COLUMNS,
    BoolArray,
    FeatureMatrix,
    FloatArray,
    IntArray,
)
from driftprint.analysis.forensics.formatting import format_difference, format_factor
from driftprint.analysis.forensics.results import (
    ConversationBucket,
    EvidenceKind,
    FactorKind,
    IntervalEstimate,
    LikelyCause,
    MeasureUnit,
)
from driftprint.analysis.forensics.stratified_regression import Z_95, RegressionResult, fit_stratified_regression

BUCKET_LABELS: dict[FactorKind, dict[float, str]] = {
    FactorKind.POSITION: {1: "first run", 2: "runs 2 and 3", 4: "runs 4 to 9", 10: "run 10 and later"},
    FactorKind.IDLE_TIME: {0: "under 5 min", 300: "5 to 60 min", 3600: "1 to 6 h", 21_600: "6 h or more"},
}
"""Keyed by each bucket's lower bound. Idle times are in seconds."""
CUTOFF_LABELS: dict[FactorKind, dict[float, str]] = {
    FactorKind.POSITION: {2: "after the first run", 4: "from run 4 on", 10: "from run 10 on"},
    FactorKind.IDLE_TIME: {300: "of 5 min or more", 3600: "of 1 h or more", 21_600: "of 6 h or more"},
}
CUTOFF_COUNT = sum(map(len, CUTOFF_LABELS.values()))
_BLOCK_RUNS = 400
"""Larger than the time blocks for other factors, because few runs follow a long idle time."""


def compute_buckets(features: FeatureMatrix) -> Iterator[ConversationBucket]:
    for kind, labels in BUCKET_LABELS.items():
        values = _get_values(features, kind)
        for low, high in pairwise([*labels, inf]):
            if (mask := (values >= low) & (values < high)).any():
                estimates = (_estimate_mean(features, mask, column) for column in CORE_COLUMNS)
                yield ConversationBucket(kind, labels[low], int(mask.sum()), *estimates)


def find_conversation_causes(attribution: Attribution) -> Iterator[LikelyCause]:
    """Test idle time, stratified by position, then position among the runs that idle time does not explain."""
    features = attribution.features
    positions, idle_times = _get_values(features, FactorKind.POSITION), _get_values(features, FactorKind.IDLE_TIME)
    strata = attribution.stratify_by_configuration(np.arange(len(features)) // _BLOCK_RUNS + attribution.segment_ids)
    position_bounds = list(BUCKET_LABELS[FactorKind.POSITION])
    position_strata = strata * (len(position_bounds) + 1) + np.digitize(np.nan_to_num(positions), position_bounds)
    if result := _find_best_cutoff(attribution, FactorKind.IDLE_TIME, idle_times, position_strata):
        cause, is_exposed = result
        positions = np.where(is_exposed, np.nan, positions)
        yield cause
    if result := _find_best_cutoff(attribution, FactorKind.POSITION, positions, strata):
        yield result[0]


def _find_best_cutoff(
    attribution: Attribution, kind: FactorKind, values: FloatArray, strata: IntArray
) -> tuple[LikelyCause, BoolArray] | None:
    """Return the most significant cutoff of `values` and the runs at or above it, or `None` if none is significant."""
    features, weights = attribution.features, np.isfinite(values).astype(float)
    regressions = {
        cutoff: fit_stratified_regression(features, (values >= cutoff).astype(float), weights, strata)
        for cutoff in CUTOFF_LABELS[kind]
    }
    if kind is FactorKind.POSITION:
        regressions = {cutoff: _restrict_to_harm(regression) for cutoff, regression in regressions.items()}
    cutoff, regression = max(regressions.items(), key=lambda item: item[1].max_z_score)
    if regression.max_z_score < attribution.z_threshold:
        return None
    is_exposed, column = values >= cutoff, regression.top_column
    exposed, direction = features.filter_runs(is_exposed), regression.z_scores[column]
    onsets = [point for point in find_change_points(exposed) if point.regression.z_scores[column] * direction > 0]
    differences, label = regression.list_differences(attribution.z_threshold), CUTOFF_LABELS[kind][cutoff]
    top_difference = format_difference(differences[0], EvidenceKind.CONCURRENT)
    cause = LikelyCause(
        kind=kind,
        value=label,
        evidence=EvidenceKind.CONCURRENT,
        since=exposed.get_start_time(onsets[0].index) if onsets else None,
        p_value=regression.compute_p_value(attribution.comparison_count),
        summary=f"{format_factor(kind, label).capitalize()} goes with different behavior ({top_difference}).",
        differences=differences,
        coincides_with=(),
        examples=features.select_examples(is_exposed.astype(float), column, direction),
    )
    return cause, is_exposed


def _restrict_to_harm(regression: RegressionResult) -> RegressionResult:
    """Keep only increases in `HARM_COLUMNS`. Other measures normally vary with the position in a conversation."""
    z_scores = np.zeros_like(regression.z_scores)
    z_scores[HARM_COLUMNS] = regression.z_scores[HARM_COLUMNS].clip(0)
    return replace(regression, z_scores=z_scores)


def _get_values(features: FeatureMatrix, kind: FactorKind) -> FloatArray:
    return features.rows[kind].cast(float).to_numpy()


def _estimate_mean(features: FeatureMatrix, mask: BoolArray, column: int) -> IntervalEstimate | None:
    """Use a normal interval on the log scale for a count, and the Wilson score interval for a share."""
    values = features.values[mask & features.is_known[:, column], column]
    if (count := len(values)) < 2:
        return None
    mean = float(values.mean())
    if features.measures[column].unit is MeasureUnit.COUNT:
        margin = Z_95 * float(values.std(ddof=1)) / sqrt(count)
        return IntervalEstimate(*(round(expm1(max(value, 0)), 1) for value in (mean, mean - margin, mean + margin)))
    shrinkage = Z_95**2 / count
    center, margin = mean + shrinkage / 2, sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4)
    low, high = (center - margin) / (1 + shrinkage), (center + margin) / (1 + shrinkage)
    return IntervalEstimate(*(abs(round(value, 4)) for value in (mean, low, high)))
