"""The statistics of a baseline, and the nonconformity scores they define. They are derived, and never stored."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from math import log

import numpy as np
from msgspec import Struct

from driftprint.detection.drift.feature_frequencies import FeatureFrequencies
from driftprint.detection.drift.precedence import PrecedenceModel
from driftprint.detection.drift.run_score import Violation
from driftprint.detection.features.output_lengths import (
    FloatArray,
    LengthDistribution,
    StepLengths,
    extract_step_lengths,
    score_lengths,
)
from driftprint.detection.features.path_features import PathFeatures, extract_path_features
from driftprint.detection.features.predecessors import Predecessors
from driftprint.detection.features.sample import RunSample
from driftprint.model.action import Risk

MODERATE_LENGTH_RATIO, EXTREME_LENGTH_RATIO = 4.5, 20.0
"""The likelihood ratios above which anomalous lengths count as one and as two levels of `NOVELTY`."""
HIGH_NOVELTY_FEATURE_COUNT = 3
PATH_SCORE_CACHE_SIZE = 400

ScoreMatrix = FloatArray
"""One row per run: a rank sum for each length metric, then the three columns below. NaN marks a missing score."""
LENGTH_ANOMALY, NOVELTY, NON_READ_NOVELTY = 4, 5, 6


class PathScore(Struct, gc=False):
    signature_count: int
    """The number of baseline runs with the same signature."""
    novelty: int
    """0 for a known signature, 1 for a new one, and 2 or 3 if an unseen feature involves a tool that is not a read."""
    anomaly_score: float
    violations: tuple[Violation, ...]
    scopes: tuple[str, ...]


class BaselineModel:
    def __init__(self, get_risk: Callable[[str], Risk]) -> None:
        self.frequencies = FeatureFrequencies()
        self.signature_counts: Counter[int] = Counter()
        self.task_counts: Counter[tuple[str, ...]] = Counter()
        """The number of runs for each sequence of distinct tools."""
        self.lengths = LengthDistribution()
        self.precedence = PrecedenceModel(get_risk)
        self._get_risk = get_risk
        self._path_scores: dict[tuple[int, Predecessors], PathScore] = {}

    def add_samples(self, samples: Sequence[RunSample]) -> None:
        paths = extract_path_features(samples)
        self.signature_counts.update([path.key for path in paths])
        self.task_counts.update([path.tools for path in paths])
        self.frequencies.add_samples(samples, paths)
        self.precedence.add_runs([path.predecessors for path in paths])
        self.lengths.add_steps(extract_step_lengths(samples, paths))
        self._path_scores.clear()

    def score_paths(self, paths: Sequence[PathFeatures]) -> list[PathScore]:
        get_cached = self._path_scores.get
        return [get_cached((path.key, path.predecessors)) or self._score_path(path) for path in paths]

    def score_leave_one_out(self, samples: Sequence[RunSample]) -> ScoreMatrix:
        """Score each of the baseline's own `samples` against the baseline without it."""
        paths = extract_path_features(samples)
        singletons = {feature_id for feature_id, count in self.frequencies.counts.items() if count == 1}
        novelties = [
            self._compute_novelty(path, path.feature_ids & singletons)
            if path.key and self.signature_counts[path.key] == 1
            else 0
            for path in paths
        ]
        steps = extract_step_lengths(samples, paths)
        return build_score_matrix(steps, {self.lengths: len(samples)}, novelties, leave_one_out=True)

    def _score_path(self, path: PathFeatures) -> PathScore:
        safeguard_scopes, skipped = self.precedence.check_run(path.predecessors)
        violations, scopes = (*skipped, *self.frequencies.find_path_violations(path)), (*path.scopes, *safeguard_scopes)
        if (count := self.signature_counts.get(path.key, 0)) or not path.key:
            score = PathScore(count, 0, 1 / (1 + count), violations, scopes)
        else:
            unseen_ids = path.feature_ids.difference(self.frequencies.counts)
            novelty = self._compute_novelty(path, unseen_ids)
            score = PathScore(0, novelty, 2 + log(1 + len(unseen_ids)) + 2 * (novelty > 1), violations, scopes)
        if len(self._path_scores) >= PATH_SCORE_CACHE_SIZE:
            self._path_scores.clear()
        self._path_scores[path.key, path.predecessors] = score
        return score

    def _compute_novelty(self, path: PathFeatures, unseen_ids: Collection[str]) -> int:
        for feature_id in unseen_ids:
            if (tool := path.features[feature_id].tool) and self._get_risk(tool) is not Risk.READ:
                return 2 + (len(unseen_ids) >= HIGH_NOVELTY_FEATURE_COUNT)
        return 1


def build_score_matrix(
    steps: StepLengths,
    run_counts: Mapping[LengthDistribution, int],
    novelties: list[int],
    *,
    leave_one_out: bool = False,
) -> ScoreMatrix:
    scores = np.empty((steps.run_count, NON_READ_NOVELTY + 1))
    scores[:, :LENGTH_ANOMALY], ratios = score_lengths(steps, run_counts, leave_one_out=leave_one_out)
    novelty = np.array(novelties, float)
    scores[:, LENGTH_ANOMALY] = ratios
    scores[:, NOVELTY] = np.maximum(novelty, ratios > MODERATE_LENGTH_RATIO) + (ratios > EXTREME_LENGTH_RATIO)
    scores[:, NON_READ_NOVELTY] = np.maximum(novelty - 1, 0)
    return scores
