"""Attributes differences in behavior to factors.

The stronger evidence is a comparison with concurrent controls, stratified by time block, with forward selection of
factors. Failing that, a factor is attributed by timing if it took over the traffic at a change point, as in an
interrupted time series, and no factor of an earlier kind in `find_factors` did so too.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from driftprint.analysis.forensics.change_points import MIN_CHANGE_Z_SCORE, ChangePoint, find_change_points
from driftprint.analysis.forensics.factors import Factor, find_factors
from driftprint.analysis.forensics.feature_matrix import HARM_COLUMNS, BoolArray, FeatureMatrix, IntArray
from driftprint.analysis.forensics.results import VENDOR_KINDS, EvidenceKind, FactorKind, MeasureDifference
from driftprint.analysis.forensics.stratified_regression import (
    RegressionResult,
    compute_bonferroni_threshold,
    fit_stratified_regression,
)

BLOCK_RUNS = 40
"""The size of a time block. Runs within one block count as concurrent."""
WINDOW_RUNS = 20
"""The number of runs on each side of a change point that determine which factors took over."""
MAX_COINCIDENCE_PROBABILITY = 1 / 3
"""Timing attributes nothing if an unrelated factor would align with the change point with a higher probability."""
MAX_ATTRIBUTED_FACTORS = 4
"""The limit for concurrent evidence, per factor kind."""
_MAX_REFERENCE_RUNS = 500
_MIN_EXPLAINED_FRACTION = 0.4


@dataclass(eq=False)
class AttributedFactor:
    factor: Factor
    regression: RegressionResult
    evidence: EvidenceKind
    change_points: list[ChangePoint] = field(default_factory=list)
    """The change points that the factor explains."""
    coincident_factors: list[Factor] = field(default_factory=list)


class Attribution:
    """Runs the analysis on construction. `extra_comparison_count` adds the caller's tests to the Bonferroni family."""

    def __init__(self, features: FeatureMatrix, extra_comparison_count: int = 0) -> None:
        self.features = features
        self.factors = find_factors(features.rows)
        self.change_points = find_change_points(features)
        self.reversions = self._find_reversions()
        self.comparison_count = extra_comparison_count + sum(factor.has_controls for factor in self.factors)
        self.z_threshold = compute_bonferroni_threshold(self.comparison_count * len(features.measures))
        self.attributed: list[AttributedFactor] = []
        self.concurrent_regressions: dict[Factor, RegressionResult] = {}
        self.restoring_factors: set[Factor] = set()
        self.coincident_factors: set[Factor] = set()
        """Factors that took over at a change point but are not attributed."""

        run_indexes = np.arange(len(features))
        change_indexes = [point.index for point in self.change_points]
        self.segment_ids: IntArray = np.searchsorted(change_indexes, run_indexes, side="right")
        self._block_ids: IntArray = run_indexes // BLOCK_RUNS + self.segment_ids
        self._configuration_ids: IntArray = np.zeros_like(run_indexes)
        for configuration_id, factor in enumerate(self._list_factors(FactorKind.CONFIGURATION), 1):
            self._configuration_ids[factor.shares > 0] = configuration_id
        for kind in (FactorKind.CONFIGURATION, *VENDOR_KINDS):
            self._attribute_by_concurrent_controls(self._list_factors(kind))
        self._attribute_by_timing()

    def get_attributed(self, factor: Factor) -> AttributedFactor | None:
        return next((attributed for attributed in self.attributed if attributed.factor is factor), None)

    def list_differences(self, attributed: AttributedFactor) -> tuple[MeasureDifference, ...]:
        is_concurrent = attributed.evidence is EvidenceKind.CONCURRENT
        return attributed.regression.list_differences(self.z_threshold if is_concurrent else MIN_CHANGE_Z_SCORE)

    def select_control_cells(self, factor: Factor) -> BoolArray:
        """Return the peer cells that match `factor` on every attributed factor."""
        cells = factor.peer_cells.copy()
        for cause in (attributed.factor for attributed in self.attributed):
            if cause.matrix is factor.matrix:
                cells &= cause.cells if factor.is_nested_in(cause) else ~cause.cells
        return cells

    def stratify_by_configuration(self, strata: IntArray) -> IntArray:
        """Subdivide `strata` by configuration, so that a deploy cannot confound another factor."""
        return strata * (int(self._configuration_ids.max(initial=0)) + 1) + self._configuration_ids

    def fit_factor(self, factor: Factor, control_cells: BoolArray, strata: IntArray) -> RegressionResult:
        return fit_stratified_regression(self.features, *factor.compute_exposure(control_cells), strata)

    def _list_factors(self, kind: FactorKind) -> list[Factor]:
        return [factor for factor in self.factors if factor.kind is kind]

    def _attribute_by_concurrent_controls(self, factors: list[Factor]) -> None:
        """Select one factor at a time, because a true cause contaminates the controls of all the others."""
        for _ in range(MAX_ATTRIBUTED_FACTORS):
            candidates = {}
            for factor in factors:
                if self.get_attributed(factor):
                    continue
                regression = self.concurrent_regressions[factor] = self._compare_with_peers(factor, factors)
                self.restoring_factors.discard(factor)
                if regression.max_z_score < self.z_threshold:
                    continue
                if self._restores_behavior(factor, regression):
                    self.restoring_factors.add(factor)
                else:
                    candidates[factor] = regression
            if not candidates:
                return
            # Two factors that have always shared the traffic tie. Prefer the more harmful one, then the rarer one.
            max_z_score = max(regression.max_z_score for regression in candidates.values())
            tied = [factor for factor, regression in candidates.items() if regression.max_z_score >= 0.9 * max_z_score]
            cause = max(tied, key=lambda factor: (self._score_harm(candidates[factor]), -factor.shares.sum()))
            self.attributed.append(AttributedFactor(cause, candidates[cause], EvidenceKind.CONCURRENT))

    def _compare_with_peers(self, factor: Factor, factors: list[Factor]) -> RegressionResult:
        """Fit `factor`. Newer peers are controls only if they match the behavior from before its first run."""
        strata = self._block_ids
        if factor.kind is not FactorKind.CONFIGURATION:
            strata = self.stratify_by_configuration(strata)
        controls = self.select_control_cells(factor)
        newer = np.any([other.cells for other in factors if other.earliest_index > factor.first_index], axis=0)
        if factor.first_index >= WINDOW_RUNS and (controls & newer).any():
            regression = self.fit_factor(factor, controls, strata)
            preceding = slice(max(factor.first_index - 10 * WINDOW_RUNS, 0), factor.first_index)
            exposed_distance, control_distance = self._compute_distances(regression, preceding)
            if regression.max_z_score >= self.z_threshold and control_distance < exposed_distance / 2:
                return regression
        return self.fit_factor(factor, controls & ~newer, strata)

    def _score_harm(self, regression: RegressionResult) -> float:
        """Return the number of significant increases in `HARM_COLUMNS`, minus the significant decreases."""
        z_scores = regression.z_scores[HARM_COLUMNS]
        return float(np.sign(z_scores[np.abs(z_scores) >= self.z_threshold]).sum())

    def _restores_behavior(self, factor: Factor, regression: RegressionResult) -> bool:
        """Return whether `factor` matches the agent's original behavior, which means that its controls changed."""
        main_configuration = np.bincount(self._configuration_ids, factor.shares).argmax()
        is_comparable = (self._configuration_ids == main_configuration) | (factor.kind is FactorKind.CONFIGURATION)
        earlier = np.flatnonzero(is_comparable[: factor.first_index])
        original = earlier[self.segment_ids[earlier] == self.segment_ids[earlier[:1]]][:_MAX_REFERENCE_RUNS]
        if len(original) < WINDOW_RUNS:
            return False
        exposed_distance, control_distance = self._compute_distances(regression, original)
        return exposed_distance < control_distance / 2

    def _compute_distances(self, regression: RegressionResult, reference_runs: slice | IntArray) -> tuple[float, float]:
        """Return the distances of the exposed and control means from the mean of `reference_runs`."""
        column = regression.top_column
        reference = self.features.compute_mean(column, reference_runs)
        return abs(regression.exposed_means[column] - reference), abs(regression.control_means[column] - reference)

    def _find_reversions(self) -> set[ChangePoint]:
        """Return the change points that undo their predecessor or restore the level of the first segment."""
        reversions = set()
        for previous, point in pairwise(self.change_points):
            segments = [self.change_points[0].before, *([] if previous in reversions else [previous.before])]
            if any(self._reaches_level(point, segment) for segment in segments):
                reversions.add(point)
        return reversions

    def _reaches_level(self, point: ChangePoint, segment: slice) -> bool:
        """Return whether the mean after `point` is close to the mean of `segment`."""
        distance = point.regression.exposed_means[point.column] - self.features.compute_mean(point.column, segment)
        return bool(abs(distance) < abs(point.magnitude) / 3)

    def _attribute_by_timing(self) -> None:
        takeovers = {point: self._find_takeovers(point) for point in self.change_points if point not in self.reversions}
        for point, factors in takeovers.items():
            causes = [attributed for attributed in self.attributed if self._explains_change(attributed, point)]
            # A change that also occurs without a new factor, such as a nightly batch, is seasonal.
            is_seasonal = any(
                self._reaches_level(point, other.after) and not self._reaches_level(point, other.before)
                for other in takeovers
                if not takeovers[other]
            )
            if factors and not causes and not is_seasonal:
                candidates = [factor for factor in factors if factor.kind is factors[0].kind]
                if self._estimate_coincidence_probability(point, factors[0]) <= MAX_COINCIDENCE_PROBABILITY:
                    causes = [
                        self.get_attributed(factor) or AttributedFactor(factor, point.regression, EvidenceKind.TIMING)
                        for factor in candidates
                    ]
                    self.attributed += [cause for cause in causes if cause not in self.attributed]
            coincident = [factor for factor in factors if not self.get_attributed(factor)]
            self.coincident_factors.update(coincident)
            for cause in causes:
                cause.change_points.append(point)
                cause.coincident_factors += coincident

    def _explains_change(self, attributed: AttributedFactor, point: ChangePoint) -> bool:
        """Return whether the concurrent effect, times the change in exposure, predicts enough of the change."""
        exposure, _ = attributed.factor.compute_exposure(attributed.factor.peer_cells)
        exposure_change = exposure[point.after].mean() - exposure[point.before].mean()
        explained_fraction = exposure_change * attributed.regression.slopes[point.column] / point.magnitude
        return attributed.evidence is EvidenceKind.CONCURRENT and bool(explained_fraction >= _MIN_EXPLAINED_FRACTION)

    def _find_takeovers(self, point: ChangePoint) -> list[Factor]:
        """Return the factors that are absent just before `point` and, with their peers, dominant just after it."""
        shares: dict[Factor, float] = {}
        for factor in self.factors:
            if factor.first_index <= point.latest_index + WINDOW_RUNS:
                exposure, weights = factor.compute_exposure(factor.peer_cells)
                indexes = np.flatnonzero(weights)
                before = indexes[indexes < point.earliest_index][-WINDOW_RUNS:]
                after = indexes[indexes >= point.latest_index][:WINDOW_RUNS]
                if len(before) >= WINDOW_RUNS // 2 and len(after) and exposure[before].mean() <= 0.1:
                    shares[factor] = exposure[after].mean()
        return [
            factor
            for factor, share in shares.items()
            if share >= 0.15 and sum(shares[other] for other in shares if factor.is_peer(other)) >= 0.85
        ]

    def _estimate_coincidence_probability(self, point: ChangePoint, factor: Factor) -> float:
        """Return the probability that an unrelated peer of `factor` first appears this close to `point`."""
        peers = (other for other in self.factors if factor.is_peer(other) and other.earliest_index > 0)
        rotation_count = len({peer.first_index // WINDOW_RUNS for peer in peers})
        return (point.latest_index - point.earliest_index + 5) * rotation_count / len(self.features)
