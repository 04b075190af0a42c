"""The CUSUM threshold. Every run can raise a false alarm, so the threshold grows with the agent's run rate."""

from math import exp, log

from msgspec import Struct

from driftprint.detection.drift.baseline import DENSE_SAMPLING_RUNS, MIN_BASELINE_RUNS
from driftprint.model.run import SECOND

DAY = 24 * 3600 * SECOND
DAYS_PER_MONTH = 30
MIN_RUNS_PER_DAY = 300
OVERSHOOT = 0.5
"""A statistic jumps past its threshold, by at least about this much on average, which lengthens the run length."""


class RunRate(Struct, array_like=True, forbid_unknown_fields=True):
    runs_per_day: float = 0.0
    """An exponentially decayed run count with a time constant of one day."""
    updated_at: int = 0

    @property
    def runs_per_month(self) -> float:
        return max(self.runs_per_day, MIN_RUNS_PER_DAY) * DAYS_PER_MONTH

    def record_runs(self, run_count: int, time: int) -> None:
        self.runs_per_day = run_count + self.runs_per_day * exp(-min(abs(time - self.updated_at), 2 * DAY) / DAY)
        self.updated_at = time

    def compute_threshold(self, false_incidents_per_month: float) -> float:
        """Return the threshold at which one CUSUM has the average run length that the budget requires."""
        return log(self.runs_per_month / false_incidents_per_month) - OVERSHOOT


def compute_small_sample_penalty(baseline_size: int, identifies_tasks: bool) -> float:
    """Return what a small baseline adds to the threshold: twice as much if requests do not identify tasks."""
    return (2 - identifies_tasks) * log(max(1.0, DENSE_SAMPLING_RUNS / max(baseline_size, MIN_BASELINE_RUNS)))
