"""The feature table: one row per run, and one column per feature id."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from math import nan
from typing import Self

import numpy as np

from driftprint.detection.features.binary_features import (
    LENGTH_FEATURE_IDS,
    UNKNOWN_ENDING,
    UNUSUAL_LAST_WORD,
    FeatureKind,
    get_answer_features,
    is_answer_feature,
)
from driftprint.detection.features.output_lengths import FloatArray, StepLengths, extract_step_lengths
from driftprint.detection.features.path_features import PathFeatures, extract_path_features
from driftprint.detection.features.sample import RunSample
from driftprint.detection.signature.shingles import SEPARATOR
from driftprint.model.run import Run

MIN_DOMINANT_SHARE = 0.8


class FeatureTable:
    """The rows of `before`, then those of `after`. The last word is a feature only if one dominates either sample."""

    def __init__(self, before: Sequence[RunSample], after: Sequence[RunSample]) -> None:
        self.samples = [*before, *after]
        self.before_count = len(before)
        self.paths = extract_path_features(self.samples)

    @classmethod
    def from_runs(cls, runs: Sequence[Run]) -> Self:
        samples = list(map(RunSample.from_run, runs))
        return cls(samples[: len(samples) // 2], samples[len(samples) // 2 :])

    @cached_property
    def steps(self) -> StepLengths:
        return extract_step_lengths(self.samples, self.paths)

    @cached_property
    def rows(self) -> list[list[str]]:
        """The ids of each run's binary features."""
        sides = self.samples[: self.before_count], self.samples[self.before_count :]
        endings = [ending for side in sides if (ending := _find_dominant_ending(side)) is not None]
        usual_ending = endings[0] if endings and UNKNOWN_ENDING not in endings else None
        rows = [list(path.features) for path in self.paths]
        for sample, row in zip(self.samples, rows, strict=True):
            if sample.answer:
                row += [feature.id for feature in get_answer_features(sample.answer)]
                if usual_ending not in (None, sample.answer.ending):
                    row.append(UNUSUAL_LAST_WORD)
        return rows

    @property
    def feature_ids(self) -> list[str]:
        """The binary features that any run has, followed by the lengths."""
        return [*{feature_id: None for row in self.rows for feature_id in row}, *LENGTH_FEATURE_IDS]

    def get_column(self, feature_id: str) -> FloatArray:
        """Return 0 or 1 per run for a binary feature, or the mean length of its steps. NaN marks an unknown value."""
        if feature_id in LENGTH_FEATURE_IDS:
            return self.steps.compute_means(self.steps.lengths)[:, LENGTH_FEATURE_IDS.index(feature_id)]
        if is_answer_feature(feature_id):
            rows = zip(self.samples, self.rows, strict=True)
            return np.array([feature_id in row if sample.answer else nan for sample, row in rows], float)
        kind, *tools = feature_id.split(SEPARATOR)
        if kind == FeatureKind.SAFEGUARD_KEPT:
            return np.array([_check_safeguard(path, *tools) for path in self.paths], float)
        return np.array([feature_id in path.feature_ids if path.key else nan for path in self.paths], float)


def _check_safeguard(path: PathFeatures, safeguard: str, *tools: str) -> float:
    results = [safeguard in earlier for tool, earlier in path.predecessors if tool in tools]
    return all(results) if results else nan


def _find_dominant_ending(samples: Sequence[RunSample]) -> int | None:
    counts = Counter(sample.answer.ending for sample in samples if sample.answer)
    min_count = max(2, MIN_DOMINANT_SHARE * counts.total())
    return next((ending for ending, count in counts.items() if count > min_count), None)
