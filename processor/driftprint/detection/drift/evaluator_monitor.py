"""A Bernoulli CUSUM on one evaluator's failures. Results arrive separately from runs, and have their own baseline."""

from msgspec import Struct, field

from driftprint.detection.drift.bernoulli_cusum import BernoulliCusumBank
from driftprint.detection.drift.feature_frequencies import ANCHOR_RUNS, MIN_SCOPE_RUNS
from driftprint.detection.drift.incident_signal import IncidentSignal
from driftprint.detection.drift.open_incident import ScoredObservation
from driftprint.detection.drift.run_score import RunScore, Violation
from driftprint.detection.features.binary_features import FeatureKind
from driftprint.detection.signature.shingles import SEPARATOR

PassFailCounts = dict[str, tuple[int, int]]
"""The number of passes and of failures, by evaluator name."""

MAX_PENDING_RESULTS = 40


class EvaluatorMonitor(Struct, array_like=True, forbid_unknown_fields=True):
    pass_count: int = 0
    failure_count: int = 0
    pending: list[tuple[int, bytes | None]] = []
    """The time of each result that may belong to an incident, with the trace id if it failed."""
    cusums: BernoulliCusumBank = field(default_factory=BernoulliCusumBank)

    def update(self, name: str, passed: bool, time: int, trace_id: bytes) -> tuple[RunScore, float]:
        """Add one result, and return its score and the accumulated evidence."""
        score = self._score_result(name, passed)
        self.pending.append((time, None if passed else trace_id))
        del self.pending[:-MAX_PENDING_RESULTS]
        return score, self.cusums.update(score)

    def commit_pending(self) -> None:
        """If the CUSUM is at zero, move the pending results into the baseline, up to about `ANCHOR_RUNS` in all."""
        if self.cusums.is_at_zero:
            if self.pass_count + self.failure_count < ANCHOR_RUNS:
                failure_count = sum(trace_id is not None for _, trace_id in self.pending)
                self.pass_count += len(self.pending) - failure_count
                self.failure_count += failure_count
            self.pending.clear()

    def build_signal(self, name: str) -> IncidentSignal:
        return IncidentSignal.from_violation(self._score_result(name, passed=False).violations[0])

    def get_observations(self, name: str) -> list[ScoredObservation]:
        return [
            ScoredObservation(time, trace_id or b"", self._score_result(name, passed=trace_id is None))
            for time, trace_id in self.pending
        ]

    def reset_statistics(self) -> None:
        self.pending, self.cusums = [], BernoulliCusumBank()

    def _score_result(self, name: str, passed: bool) -> RunScore:
        scope, result_count = f"evaluator{SEPARATOR}{name}", self.pass_count + self.failure_count
        if passed or result_count < MIN_SCOPE_RUNS:
            return RunScore(b"", (scope,), ())
        violation = Violation(FeatureKind.EVALUATOR_FAILURE.make_id(name), scope, self.failure_count, result_count)
        return RunScore(b"", (scope,), (violation,))
