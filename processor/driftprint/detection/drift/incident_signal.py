"""The binary indicator that best explains an incident, with its change point and its test for recovery."""

from collections.abc import Sequence
from math import log
from typing import Self

from msgspec import Struct

from driftprint.detection.drift.differences import compute_log_likelihood
from driftprint.detection.drift.rank_cusum import SIGNAL_INDEXES, SIGNALS, UNKNOWN_RANK, SignalId
from driftprint.detection.drift.run_score import RunScore, Violation
from driftprint.detection.features.binary_features import FeatureKind, describe_feature, get_feature_kind

RECOVERY_THRESHOLD = 8.0
"""The value of `recovery_statistic` that closes an incident."""


class IncidentSignal(Struct, array_like=True, forbid_unknown_fields=True):
    """Indicates a rank of at least `min_rank` on `signal_id` if that is set, and otherwise a rare feature."""

    baseline_rate: float
    feature_id: str = ""
    scope: str = ""
    signal_id: SignalId | None = None
    min_rank: int = 0
    hit_count: int = 0
    trial_count: int = 0
    recovery_statistic: float = 0.0
    """A CUSUM of the log-likelihood ratio of the baseline rate to the incident rate."""

    @classmethod
    def from_violation(cls, violation: Violation) -> Self:
        baseline_rate = (violation.baseline_count + 0.5) / (violation.scope_count + 1)
        return cls(baseline_rate, violation.feature_id, violation.scope)

    @property
    def description(self) -> str:
        return SIGNALS[self.signal_id].description if self.signal_id else describe_feature(self.feature_id)

    @property
    def is_evaluator(self) -> bool:
        return get_feature_kind(self.feature_id) == FeatureKind.EVALUATOR_FAILURE

    @property
    def rate(self) -> float:
        return self.hit_count / max(1, self.trial_count)

    @property
    def excess_rate(self) -> float:
        """The estimated share of the scope's runs that have changed."""
        return max(0.0, (self.rate - self.baseline_rate) / (1 - self.baseline_rate))

    def is_present(self, score: RunScore) -> bool | None:
        """Return `None` for a run outside the signal's scope, which is no evidence of recovery."""
        if self.signal_id:
            index = SIGNAL_INDEXES[self.signal_id]
            rank = score.ranks[index] if index < len(score.ranks) else UNKNOWN_RANK
            return None if rank == UNKNOWN_RANK else rank >= self.min_rank
        if self.scope not in score.scopes:
            return None
        return any(violation.feature_id == self.feature_id for violation in score.violations)

    def estimate_onset(self, scores: Sequence[RunScore]) -> tuple[float, int]:
        """Return the generalized log-likelihood ratio and the index of the maximum-likelihood change point."""
        best, hit_count, trial_count = (0.0, len(scores) - 1), 0, 0
        for index in reversed(range(len(scores))):
            if (is_present := self.is_present(scores[index])) is not None:
                hit_count, trial_count = hit_count + is_present, trial_count + 1
                if is_present and hit_count > self.baseline_rate * trial_count:
                    null = compute_log_likelihood(hit_count, trial_count, self.baseline_rate)
                    best = max(best, (compute_log_likelihood(hit_count, trial_count) - null, index))
        return best

    def update(self, score: RunScore) -> None:
        if (is_present := self.is_present(score)) is None:
            return
        # The incident rate is the rate since the onset, clamped: the lower bound keeps the hypotheses apart, and the
        # upper bound keeps a fault whose rate has only halved from counting as recovered.
        tripled_odds = 3 * self.baseline_rate / (1 - self.baseline_rate)
        observed_odds = (self.hit_count + 1) / (self.trial_count - self.hit_count + 1)
        odds = min(max(observed_odds, tripled_odds + 0.05), tripled_odds + 0.4)
        rate = odds / (1 + odds)
        ratio = self.baseline_rate / rate if is_present else (1 - self.baseline_rate) / (1 - rate)
        self.recovery_statistic = max(0.0, self.recovery_statistic + log(ratio))
        self.hit_count += is_present
        self.trial_count += 1
