"""The sequential state of drift detection: the rank, request and Bernoulli CUSUMs of one baseline."""

from collections import Counter

import numpy as np
from msgspec import Struct, field

from driftprint.detection.drift.bernoulli_cusum import BernoulliCusumBank
from driftprint.detection.drift.incident_signal import IncidentSignal
from driftprint.detection.drift.rank_cusum import (
    ALTERNATIVE_COUNT,
    BASELINE_SIGNALS,
    REQUEST_SIGNALS,
    SIGNAL_INDEXES,
    UNKNOWN_RANK,
    RankCalibration,
    SignalId,
)
from driftprint.detection.drift.request_cusum import RequestCusum, RequestCusumState
from driftprint.detection.drift.scorer import BaselineScorer, ScoredBatch

CANDIDATE_WINDOW_RUNS, MIN_CANDIDATE_VIOLATIONS = 60, 3
RARITY_TIME_CONSTANT_RUNS = 20
MIX_LEVEL_THRESHOLDS = 0.07, 0.13
"""The values of `mean_rarity` above which the next of `ODDS_MULTIPLIERS` applies."""

_ZEROS = np.zeros(len(BASELINE_SIGNALS) * ALTERNATIVE_COUNT, np.float32)


class CusumDetectorState(Struct, array_like=True, forbid_unknown_fields=True):
    calibrations: dict[SignalId, RankCalibration] = {}
    cusum_statistics: dict[SignalId, list[float]] = {}
    """One statistic per alternative. A signal whose statistics are all 0 is omitted."""
    violation_cusums: BernoulliCusumBank = field(default_factory=BernoulliCusumBank)
    mean_rarity: float = 0.0
    """The exponentially weighted moving average of the rarity of known signatures, from -0.5 to 0.5."""
    request_cusum: RequestCusumState = field(default_factory=RequestCusumState)


class CusumDetector:
    def __init__(self, state: CusumDetectorState) -> None:
        self.request_cusum = RequestCusum(state.request_cusum)
        self.mix_level = 0
        """That of the latest run."""
        self._violation_cusums = state.violation_cusums
        self._mean_rarity = state.mean_rarity
        self._statistics = _ZEROS.copy()
        for signal_id, statistics in state.cusum_statistics.items():
            self._statistics.reshape(-1, ALTERNATIVE_COUNT)[SIGNAL_INDEXES[signal_id]] = statistics

    def update(self, batch: ScoredBatch, row: int, weight: float) -> float:
        """Add the run in `row` of `batch` to all but `request_cusum`, and return their largest statistic."""
        statistics, rarity, score = self._statistics, self._mean_rarity, batch.scores[row]
        self.mix_level = mix_level = (rarity > MIX_LEVEL_THRESHOLDS[0]) + (rarity > MIX_LEVEL_THRESHOLDS[1])
        increments = batch.get_increments(mix_level)[row]
        statistics += increments if weight == 1 else weight * increments
        np.maximum(statistics, _ZEROS, out=statistics)
        if count := score.signature_count:
            self._mean_rarity += weight * (batch.scorer.rarities[count] - rarity) / RARITY_TIME_CONSTANT_RUNS
        evidence: float = statistics.item(statistics.argmax())
        if score.violations or self._violation_cusums.cusums:
            return max(evidence, self._violation_cusums.update(score, 1 + mix_level, weight))
        return evidence

    def list_candidate_signals(self, recent: ScoredBatch, request_scale: float) -> list[IncidentSignal]:
        """Return the signals that may explain the alarm that the last of `recent` raised, and complete their ranks."""
        scores, scorer = recent.scores, recent.scorer
        counts = Counter(violation for score in scores[-CANDIDATE_WINDOW_RUNS:] for violation in score.violations)
        candidates = [
            IncidentSignal.from_violation(violation)
            for violation, count in counts.items()
            if count >= MIN_CANDIDATE_VIOLATIONS or violation in scores[-1].violations
        ]
        if request_scale * self.request_cusum.evidence > max(
            self._violation_cusums.evidence, float(self._statistics.max())
        ):
            calibration, replay = scorer.requests.calibration, RequestCusum(RequestCusumState())
            for score in scores:
                if score.request and score.request.is_scored:
                    score.ranks += replay.update(score.request, calibration, 1.0, 0)
            signal_id = list(REQUEST_SIGNALS)[int(self.request_cusum.statistics.argmax()) // ALTERNATIVE_COUNT]
            return candidates + _list_rank_signals(signal_id, RankCalibration.from_uniform(calibration.run_count))
        if self._violation_cusums.evidence > self._statistics.max():
            return candidates
        signal_id = list(BASELINE_SIGNALS)[int(self._statistics.argmax()) // ALTERNATIVE_COUNT]
        return candidates + _list_rank_signals(signal_id, scorer.calibrations[signal_id])

    def reset_statistics(self) -> None:
        self._statistics.fill(0)
        self._violation_cusums = BernoulliCusumBank()
        self.request_cusum.reset_statistics()

    def get_state(self, scorer: BaselineScorer) -> CusumDetectorState:
        rows = self._statistics.reshape(-1, ALTERNATIVE_COUNT).tolist()
        statistics = {signal_id: row for signal_id, row in zip(BASELINE_SIGNALS, rows, strict=True) if any(row)}
        return CusumDetectorState(
            scorer.calibrations, statistics, self._violation_cusums, self._mean_rarity, self.request_cusum.get_state()
        )


def _list_rank_signals(signal_id: SignalId, calibration: RankCalibration) -> list[IncidentSignal]:
    return [
        IncidentSignal(calibration.get_tail_probability(rank), signal_id=signal_id, min_rank=rank)
        for rank in range(1, UNKNOWN_RANK)
    ]
