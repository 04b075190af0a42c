"""Baseline frequencies of binary features, and detection of runs that have a rare one or omit a usual tool."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf

from driftprint.detection.drift.run_score import Violation
from driftprint.detection.features.binary_features import (
    ALL_RUNS_SCOPE,
    ANSWERS_SCOPE,
    UNKNOWN_ENDING,
    UNUSUAL_LAST_WORD,
    BinaryFeature,
    get_answer_features,
    get_missing_tool_id,
)
from driftprint.detection.features.path_features import PathFeatures
from driftprint.detection.features.sample import RunSample
from driftprint.model.run import AnswerFeatures

ANCHOR_RUNS = 200
"""Only this many initial runs of a scope decide which features are rare, so that gradual drift is not absorbed."""
MIN_SCOPE_RUNS = 10
MIN_CONFIDENCE = 0.93
"""The share of a scope's runs from which a tool or a last word is expected, as in an association rule."""
MAX_VIOLATIONS = 2
"""The limit per run on rare features, and on missing tools. Further ones are usually implied by these."""


class FeatureFrequencies:
    def __init__(self) -> None:
        self.counts = {ALL_RUNS_SCOPE: 0, ANSWERS_SCOPE: 0}
        """The number of runs for each feature id and each scope."""
        self._anchor_counts: dict[str, int] = {}
        """The same within the first `ANCHOR_RUNS` of a feature's scope. Counting may stop once it is common."""
        self._common_ids: set[str] = set()
        self._run_bitsets: dict[str, int] = {}
        """For each scope, one bit per run."""
        self._anchor_bitsets: dict[str, int] = {}
        self._implied_tools: dict[str, list[str]] = {}
        self._ending_counts: Counter[int] = Counter()
        self._usual_ending: int | None = None

    def add_samples(self, samples: Sequence[RunSample], paths: Sequence[PathFeatures]) -> None:
        counts, bitsets = self.counts, self._run_bitsets
        for sample, path in zip(samples, paths, strict=True):
            run_bit = 1 << counts[ALL_RUNS_SCOPE]
            counts[ALL_RUNS_SCOPE] += 1
            for scope in path.scopes:
                bitsets[scope] = bitset = bitsets.get(scope, 0) | run_bit
                if bitset.bit_count() <= ANCHOR_RUNS:
                    self._anchor_bitsets[scope] = bitset
            for feature_id in path.features:
                counts[feature_id] = counts.get(feature_id, 0) + 1
            for feature_id in path.feature_ids - self._common_ids:
                self._update_anchor_count(path.features[feature_id])
            if sample.answer:
                self._add_answer(sample.answer)
        self._implied_tools.clear()

    def find_path_violations(self, path: PathFeatures) -> tuple[Violation, ...]:
        rare = [] if path.feature_ids <= self._common_ids else self._find_rare_features(path.features.values())
        return *rare[:MAX_VIOLATIONS], *self._find_missing_tools(path)[:MAX_VIOLATIONS]

    def find_answer_violations(self, answer: AnswerFeatures) -> list[Violation]:
        violations = self._find_rare_features(get_answer_features(answer))
        if self._usual_ending is not None and answer.ending not in (self._usual_ending, UNKNOWN_ENDING):
            total = self._ending_counts.total()
            unusual_count = total - self._ending_counts[self._usual_ending]
            violations.append(Violation(UNUSUAL_LAST_WORD, ANSWERS_SCOPE, unusual_count, total))
        return violations

    def _update_anchor_count(self, feature: BinaryFeature) -> None:
        if self.counts.get(feature.scope, 0) <= ANCHOR_RUNS:
            count = self._anchor_counts[feature.id] = self._anchor_counts.get(feature.id, 0) + 1
            if count > feature.max_rare_rate * ANCHOR_RUNS:
                self._common_ids.add(feature.id)

    def _add_answer(self, answer: AnswerFeatures) -> None:
        self.counts[ANSWERS_SCOPE] += 1
        for feature in get_answer_features(answer):
            self.counts[feature.id] = self.counts.get(feature.id, 0) + 1
            self._update_anchor_count(feature)
        endings = self._ending_counts
        if answer.ending != UNKNOWN_ENDING and endings.total() < ANCHOR_RUNS:
            endings[answer.ending] += 1
            [(ending, count)] = endings.most_common(1)
            self._usual_ending = ending if count >= max(MIN_SCOPE_RUNS, MIN_CONFIDENCE * endings.total()) else None

    def _find_rare_features(self, features: Iterable[BinaryFeature]) -> list[Violation]:
        return [
            Violation(feature.id, feature.scope, self.counts.get(feature.id, 0), scope_count)
            for feature in features
            if feature.id not in self._common_ids
            and (scope_count := self.counts.get(feature.scope, 0)) >= MIN_SCOPE_RUNS
            and self._anchor_counts.get(feature.id, 0) <= feature.max_rare_rate * scope_count
        ]

    def _find_missing_tools(self, path: PathFeatures) -> list[Violation]:
        # The rarest tool identifies the task best. A run with an unseen tool is a new task, and omits nothing.
        scope_count, scope = inf, ALL_RUNS_SCOPE
        for tool in path.scopes[1:]:
            if (count := self.counts.get(tool, 0)) < scope_count or (count == scope_count and tool < scope):
                scope_count, scope = count, tool
        if not MIN_SCOPE_RUNS <= scope_count < inf:
            return []
        if scope not in self._implied_tools:
            self._implied_tools[scope] = self._find_implied_tools(scope)
        return [
            Violation(get_missing_tool_id(scope, tool), scope, self._count_omissions(scope, tool), self.counts[scope])
            for tool in self._implied_tools[scope]
            if tool not in path.scopes
        ]

    def _count_omissions(self, scope: str, tool: str) -> int:
        return (self._run_bitsets[scope] & ~self._run_bitsets[tool]).bit_count()

    def _find_implied_tools(self, scope: str) -> list[str]:
        """Return the shingles of the tools that at least `MIN_CONFIDENCE` of the anchor runs of `scope` call."""
        anchor_bitset = self._anchor_bitsets[scope]
        min_count = MIN_CONFIDENCE * anchor_bitset.bit_count()
        return [
            tool
            for tool, bitset in self._run_bitsets.items()
            if (bitset & anchor_bitset).bit_count() >= min_count and tool not in (scope, ALL_RUNS_SCOPE)
        ]
