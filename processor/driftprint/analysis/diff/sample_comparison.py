"""Compares two samples of runs with the permutation test, and checks that safeguards are kept."""

from collections.abc import Callable

from driftprint.analysis.diff.inputs import AgentSample
from driftprint.analysis.diff.request_pairing import pair_requests
from driftprint.analysis.diff.results import DiffReason, DiffResult, SampleComparison
from driftprint.detection.drift.permutation_test import ComparisonVerdict, compare_samples
from driftprint.detection.drift.safeguards import MAX_LOST_SAFEGUARDS, check_safeguards
from driftprint.detection.signature.optional_fields import project_to_common_fields
from driftprint.model.action import Risk
from driftprint.model.text import format_count

SIGNIFICANCE_LEVEL, PAIRED_SIGNIFICANCE_LEVEL = 0.015, 0.04
"""The limits on false failures are 5% and 10%. The remainder is reserved for escalations and safeguards."""
SAFEGUARD_ALPHA = 0.002
MIN_TOOL_RUNS = 2
"""The support of a safeguard for one risky tool. In 50 runs, it often has enough only over several rare tools."""


def compare_agent_samples(
    before: AgentSample,
    after: AgentSample,
    get_risk: Callable[[str], Risk],
    test_count: int,
) -> tuple[SampleComparison, DiffReason]:
    """Test one agent's samples, with a Bonferroni correction for `test_count` agents."""
    old_runs, new_runs = project_to_common_fields(before.runs, after.runs)
    strata, paired_count = pair_requests(before.runs, after.runs)
    test = compare_samples(
        old_runs,
        new_runs,
        evaluations=(_count_passes_and_failures(before), _count_passes_and_failures(after)),
        alpha=(PAIRED_SIGNIFICANCE_LEVEL if paired_count else SIGNIFICANCE_LEVEL) / test_count,
        strata_by_request=strata,
    )
    safeguards = check_safeguards(
        (run.path for run in old_runs), (run.path for run in new_runs), get_risk, MIN_TOOL_RUNS
    )
    lost = [result for result in safeguards if result.is_lost(SAFEGUARD_ALPHA / test_count)][:MAX_LOST_SAFEGUARDS]
    if lost:
        differences = *(result.difference for result in lost), *test.differences
        comparison = SampleComparison(min(test.p_value, lost[0].p_value), test.effect, 0, differences, paired_count)
        return comparison, DiffReason(DiffResult.FAIL, f"A safeguard was lost: {differences[0].text}.")
    if test.verdict is ComparisonVerdict.CHANGED:
        clearest = f" Most clearly, {test.differences[0].text}." if test.differences else ""
        reason = DiffReason(DiffResult.FAIL, f"Behavior changed.{clearest}")
    elif test.verdict is ComparisonVerdict.HELD:
        reason = DiffReason(DiffResult.PASS, "Behavior held: the sets differ no more than two samples of one agent do.")
    else:
        needed = f"{format_count(test.runs_needed, 'more run')} needed{_describe_imbalance(before, after)}"
        reason = DiffReason(DiffResult.INCONCLUSIVE, f"Too little evidence, about {needed}.")
    return SampleComparison(test.p_value, test.effect, test.runs_needed, test.differences, paired_count), reason


def _count_passes_and_failures(sample: AgentSample) -> dict[str, tuple[int, int]]:
    return {name: (counts.passed, counts.failed) for name, counts in sample.count_evaluations().items()}


def _describe_imbalance(before: AgentSample, after: AgentSample) -> str:
    if len(before.runs) > 2 * len(after.runs):
        return ", of the candidate first"
    if len(after.runs) > 2 * len(before.runs):
        return ", of the baseline first"
    return " over both sides"
