"""Tests the precedence invariants of one sample of runs on another."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from driftprint.detection.drift.fisher import compute_fisher_p_value
from driftprint.detection.drift.precedence import MIN_TOOL_RUNS, PrecedenceModel, Safeguard
from driftprint.detection.features.binary_features import FeatureKind
from driftprint.detection.features.predecessors import get_predecessors
from driftprint.model.action import Risk
from driftprint.model.findings import Difference
from driftprint.model.run import CallPath

SAFEGUARD_ALPHA = 0.005
"""The level for one safeguard. An agent has few, and the exact test is conservative at these sample sizes."""
MIN_VIOLATION_RATE = 0.2
MAX_LOST_SAFEGUARDS = 2
"""The number to report. Further ones are usually steps of the same skipped sequence."""


class SafeguardResult(NamedTuple):
    safeguard: Safeguard
    violation_count: int
    run_count: int
    """The number of runs in the second sample to which `safeguard` applies."""

    @property
    def p_value(self) -> float:
        before = self.safeguard
        return compute_fisher_p_value(before.violation_count, before.run_count, self.violation_count, self.run_count)

    @property
    def difference(self) -> Difference:
        before, run_count = self.safeguard, self.run_count
        old_count, new_count = before.run_count - before.violation_count, run_count - self.violation_count
        tools = before.tools if len(before.tools) <= 3 else (*before.tools[:2], f"{len(before.tools) - 2} more")
        subject = f"{before.name} before {' or '.join(tools)}"
        text = f"{subject}: {old_count} of {before.run_count} runs before, {new_count} of {run_count} now"
        feature_id = FeatureKind.SAFEGUARD_KEPT.make_id(before.name, *before.tools)
        return Difference(subject, old_count / before.run_count, new_count / max(1, run_count), text, feature_id)

    def is_lost(self, alpha: float = SAFEGUARD_ALPHA) -> bool:
        return self.violation_count >= max(2, MIN_VIOLATION_RATE * self.run_count) and self.p_value <= alpha


def check_safeguards(
    before: Iterable[CallPath],
    after: Iterable[CallPath],
    get_risk: Callable[[str], Risk],
    min_tool_runs: int = MIN_TOOL_RUNS,
) -> list[SafeguardResult]:
    """Return a result for each safeguard in `before`, with the strongest evidence of a loss first."""
    model = PrecedenceModel(get_risk, min_tool_runs)
    model.add_runs(map(get_predecessors, before))
    return count_violations(model.safeguards, after)


def count_violations(safeguards: list[Safeguard], paths: Iterable[CallPath]) -> list[SafeguardResult]:
    runs = [dict(get_predecessors(path)) for path in paths]
    counts = [Counter(map(safeguard.is_violated, runs)) for safeguard in safeguards]
    results = [SafeguardResult(s, c[True], c[True] + c[False]) for s, c in zip(safeguards, counts, strict=True)]
    return sorted(results, key=lambda result: result.p_value)
