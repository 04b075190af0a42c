"""Grows a baseline and its request baseline, and keeps the scorer in step with them."""

from collections.abc import Callable

from driftprint.detection.drift.baseline import Baseline
from driftprint.detection.drift.rank_cusum import RankCalibration, SignalId
from driftprint.detection.drift.request_baseline import RequestBaseline
from driftprint.detection.drift.scorer import BaselineScorer
from driftprint.detection.features.sample import RunSample
from driftprint.model.action import Risk
from driftprint.model.run import AgentId

HOLDBACK_RUNS, ELEVATED_HOLDBACK_RUNS = 4, 20
"""The latest runs stay out of the baseline, since they may start a change. The second applies to elevated evidence."""


class BaselineLearner:
    def __init__(
        self,
        baseline: Baseline,
        pending_samples: list[RunSample],
        requests: RequestBaseline,
        calibrations: dict[SignalId, RankCalibration],
        get_risk: Callable[[str], Risk],
    ) -> None:
        self.baseline = baseline
        self.pending_samples = pending_samples
        """Selected for the baseline, but not yet added."""
        self.requests = requests
        self.scorer = BaselineScorer(baseline, requests.model, get_risk, calibrations)
        """Replaced whenever either baseline changes."""
        self._next_batch_size = baseline.next_batch_size

    @property
    def runs_until_update(self) -> int:
        """A lower bound on the number of runs until the baseline grows."""
        return self._next_batch_size + HOLDBACK_RUNS - len(self.pending_samples)

    def add_initial_sample(self, agent: AgentId, sample: RunSample) -> None:
        """Add one of the first runs, before any is scored."""
        self.baseline.add_samples(agent, [sample])
        if sample.request_sketch:
            self.requests.offer_sample(sample, False, HOLDBACK_RUNS)
        self._reset_scorer()

    def offer_sample(self, sample: RunSample, is_sparse: bool, is_elevated: bool) -> None:
        """Queue a run that is part of no incident, and add the queue to the baseline once it makes a batch."""
        baseline, pending = self.baseline, self.pending_samples
        # Growth continues under elevated evidence, which more often indicates an undersized baseline than a change.
        holdback = ELEVATED_HOLDBACK_RUNS if is_elevated else HOLDBACK_RUNS
        if sample.request_sketch:
            self.requests.offer_sample(sample, is_sparse, holdback)
            self._update_request_model()
        if baseline.frozen or not baseline.agent:
            return
        if baseline.select_sample(sample, len(pending) - HOLDBACK_RUNS):
            pending.append(sample)
        if len(pending) - holdback >= self._next_batch_size:
            samples, self.pending_samples = pending[:-holdback], pending[-holdback:]
            self.scorer = self.scorer.extend_model(samples, self.requests.model)
            baseline.add_samples(baseline.agent, samples)
            self._next_batch_size = baseline.next_batch_size

    def add_new_requests(self, run_count: int) -> None:
        self.requests.add_extra_samples(run_count)
        self._update_request_model()

    def truncate_at(self, time: int) -> None:
        """Remove the runs from `time` on, and all queued ones."""
        self.pending_samples = []
        self.requests.truncate_at(time)
        if self.baseline.truncate_at(time):
            self._reset_scorer()
        self._update_request_model()

    def map_samples(self, transform: Callable[[RunSample], RunSample]) -> None:
        self.baseline.map_samples(transform)
        self.requests.map_samples(transform)
        self.pending_samples = list(map(transform, self.pending_samples))
        self._reset_scorer()

    def _update_request_model(self) -> None:
        if self.requests.model is not self.scorer.requests:
            self.scorer = self.scorer.extend_model((), self.requests.model)

    def _reset_scorer(self) -> None:
        self.scorer = BaselineScorer(self.baseline, self.requests.model, self.scorer.get_risk, {})
        self._next_batch_size = self.baseline.next_batch_size
