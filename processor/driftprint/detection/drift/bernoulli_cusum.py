"""A Bernoulli CUSUM (Reynolds and Stoumbos, 1999) for each rare feature that has occurred.

Decrements are applied lazily. A run without violations only increments the run count of its scopes, and a CUSUM
subtracts the decrements for the skipped runs when it is next read.
"""

from functools import lru_cache
from math import log

from msgspec import Struct

from driftprint.detection.drift.run_score import RunScore

HIGH_RATE, MODERATE_RATE = 0.9, 0.5
"""The two alternative rates of a feature within its scope."""
ODDS_TOLERANCE, MIN_NULL_ODDS = 3.0, 0.02
"""The null odds are the baseline's times the first plus the second, since a feature may be specific to one task."""
MULTIPLICITY_PENALTY = 2.0
"""Subtracted from every statistic to correct for testing many features."""
MAX_CUSUMS = 64


class BernoulliCusum(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    scope: str
    last_index: int
    """The scope's run count at the last violation."""
    high_statistic: float = 0.0
    high_decrement: float = 0.0
    moderate_statistic: float = 0.0
    moderate_decrement: float = 0.0


class BernoulliCusumBank(Struct, array_like=True, forbid_unknown_fields=True):
    scope_counts: dict[str, int] = {}
    cusums: dict[str, BernoulliCusum] = {}
    """Keyed by feature id."""
    max_feature: str | None = None
    evidence: float = 0.0
    """The penalized statistic of `max_feature`."""

    def update(self, score: RunScore, odds_multiplier: float = 1.0, weight: float = 1.0) -> float:
        """Add one observation and return the largest penalized statistic, or 0 if none is positive."""
        scope_counts, cusums = self.scope_counts, self.cusums
        for scope in score.scopes:
            if scope in scope_counts:
                scope_counts[scope] += 1
        if not (self.max_feature or score.violations):
            return 0.0
        max_evidence = self._compute_evidence(self.max_feature) if self.max_feature else 0.0
        for violation in score.violations:
            feature_id, index = violation.feature_id, scope_counts.setdefault(violation.scope, 0)
            cusum = cusums.get(feature_id) or cusums.setdefault(feature_id, BernoulliCusum(violation.scope, index - 1))
            skipped_count, cusum.last_index = index - 1 - cusum.last_index, index
            high_increment, cusum.high_decrement, moderate_increment, cusum.moderate_decrement = _compute_cusum_steps(
                violation.baseline_count, violation.scope_count, odds_multiplier
            )
            high = cusum.high_statistic - skipped_count * cusum.high_decrement
            moderate = cusum.moderate_statistic - skipped_count * cusum.moderate_decrement
            cusum.high_statistic = high = (high if high > 0 else 0.0) + weight * high_increment
            cusum.moderate_statistic = moderate = (moderate if moderate > 0 else 0.0) + weight * moderate_increment
            if (evidence := (high if high > moderate else moderate) - MULTIPLICITY_PENALTY) > max_evidence:
                max_evidence, self.max_feature = evidence, feature_id
        if max_evidence <= 0:
            max_evidence, self.max_feature = 0.0, None
        if len(cusums) > MAX_CUSUMS:
            self._prune_cusums()
        self.evidence = max_evidence
        return max_evidence

    @property
    def is_at_zero(self) -> bool:
        return not any(map(self._is_positive, self.cusums))

    def _prune_cusums(self) -> None:
        ranked_ids = sorted(filter(self._is_positive, self.cusums), key=self._compute_evidence, reverse=True)
        self.cusums = {feature_id: self.cusums[feature_id] for feature_id in ranked_ids[: MAX_CUSUMS // 2]}
        self.scope_counts = {cusum.scope: self.scope_counts[cusum.scope] for cusum in self.cusums.values()}
        if self.max_feature not in self.cusums:
            self.max_feature = None

    def _is_positive(self, feature_id: str) -> bool:
        return self._compute_evidence(feature_id) > -MULTIPLICITY_PENALTY

    def _compute_evidence(self, feature_id: str) -> float:
        cusum = self.cusums[feature_id]
        skipped_count = self.scope_counts[cusum.scope] - cusum.last_index
        high = cusum.high_statistic - skipped_count * cusum.high_decrement
        moderate = cusum.moderate_statistic - skipped_count * cusum.moderate_decrement
        return (high if high > moderate else moderate) - MULTIPLICITY_PENALTY


@lru_cache(maxsize=4096)
def _compute_cusum_steps(
    baseline_count: int, scope_count: int, odds_multiplier: float
) -> tuple[float, float, float, float]:
    """Return the log-likelihood increment and decrement for the high rate, then for the moderate rate.

    The null odds follow from `baseline_count` of `scope_count` runs, times `odds_multiplier`.
    """
    odds = ODDS_TOLERANCE * (baseline_count + 0.5) / (scope_count - baseline_count + 1) + MIN_NULL_ODDS
    odds *= odds_multiplier
    null_rate = min(odds / (1 + odds), HIGH_RATE)
    moderate_rate = MODERATE_RATE if null_rate < MODERATE_RATE / 2 else HIGH_RATE
    return (
        log(HIGH_RATE / null_rate),
        log((1 - null_rate) / (1 - HIGH_RATE)),
        log(moderate_rate / null_rate),
        log((1 - null_rate) / (1 - moderate_rate)),
    )
