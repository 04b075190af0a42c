"""Detects a change in the proportions of known tasks with a two-proportion z-test. It is reported, but is not drift."""

from collections import Counter
from collections.abc import Sequence
from math import sqrt

from msgspec import Struct

from driftprint.detection.drift.differences import build_rate_difference

MIX_WINDOW_RUNS = 100
MIN_TASK_SHARE = 0.02
"""A task is known if its share of the baseline exceeds this."""
REPORT_THRESHOLD, RESET_THRESHOLD = 0.2, 0.1
"""Hysteresis on the share of traffic that moved between known tasks."""
MIN_Z_SCORE = 4.5

Task = tuple[str, ...]
"""The distinct tools of a run, in order of first use."""


class MixShiftDetector(Struct, array_like=True, forbid_unknown_fields=True):
    reported_tasks: list[Task] = []
    """The tasks whose increase was reported since the mix last matched the baseline."""

    def detect_shift(self, baseline_counts: Counter[Task], recent: Sequence[Task], design_effect: float) -> str | None:
        """Return an explanation if `recent` has an unreported shift. `design_effect` multiplies the variance."""
        total, recent_counts = baseline_counts.total(), Counter(recent)
        shares = {
            task: (count / total, recent_counts[task] / len(recent))
            for task, count in baseline_counts.items()
            if count > MIN_TASK_SHARE * total
        }
        deltas = {task: after - before for task, (before, after) in shares.items()}
        increase = sum([delta for delta in deltas.values() if delta > 0])
        decrease = -sum([delta for delta in deltas.values() if delta < 0])
        if min(increase, decrease) < RESET_THRESHOLD:
            self.reported_tasks.clear()
        if min(increase, decrease) < REPORT_THRESHOLD:
            return None
        extremes = max(deltas, key=deltas.__getitem__), min(deltas, key=deltas.__getitem__)
        error_scale = sqrt(design_effect * (1 / total + 1 / len(recent)))
        is_significant = any(_is_significant(*shares[task], error_scale) for task in extremes)
        if extremes[0] in self.reported_tasks or not is_significant:
            return None
        self.reported_tasks.append(extremes[0])
        texts = [build_rate_difference(" → ".join(task) or "no tool calls", *shares[task]).text for task in extremes]
        return f"Known ways of working have changed their shares, which is not drift. {'; '.join(texts)}."


def _is_significant(before: float, after: float, error_scale: float) -> bool:
    pooled = (before + after) / 2
    return abs(after - before) >= MIN_Z_SCORE * error_scale * sqrt(pooled - pooled * pooled)
