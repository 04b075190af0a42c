"""A group sequential test of a new version's first runs against the baseline from before that version."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS
from driftprint.detection.drift.permutation_test import ComparisonVerdict, compare_samples
from driftprint.detection.drift.safeguards import (
    MAX_LOST_SAFEGUARDS,
    SAFEGUARD_ALPHA,
    SafeguardResult,
    check_safeguards,
)
from driftprint.detection.signature.path_format import format_list
from driftprint.model.action import Risk
from driftprint.model.configuration import Configuration
from driftprint.model.findings import ComponentChange, Difference
from driftprint.model.run import Run, get_tool_names
from driftprint.model.text import format_count
from driftprint.model.views import FingerprintView
from driftprint.pipeline.profile.profile import Profile

ANALYSIS_SIZES = (10, 20, 30)
"""The sample sizes at which the test is evaluated."""
EXTENDED_SIZE, MAX_SIZE = 60, 120
"""For a behavior-critical change: the first applies to a borderline p-value, and both to an unverified safeguard."""
MIN_SAFEGUARD_SHARE, MIN_SAFEGUARD_CONFIRMATIONS = 0.05, 3
"""Behavior is reported as held only after each safeguard of this share of the baseline was kept in this many runs."""
PROBE_TOLERANCE = 0.05
FINAL_ALPHA, INTERIM_ALPHA, PROBE_ALPHA = 0.02, 0.002, 0.0005
"""Interim analyses (several per change) and probes (up to ten per day) are stricter, to limit multiple testing."""
FUTILITY_P_VALUE = 0.1
"""The p-value above which the test may stop without a difference."""
MAX_REPORTED_DIFFERENCES = 3

_NOT_COMPARABLE = "Its telemetry has fewer fields than the baseline's, so the two could not be compared."


class RolloutResult(Struct, frozen=True):
    verdict: ComparisonVerdict
    effect: float
    explanation: str


class RolloutTest(Struct, forbid_unknown_fields=True):
    start_time: int
    changes: tuple[ComponentChange, ...] = ()
    runtime_ids: list[int] = []
    """For a probe, the runtime versions under test. A version that is deployed during the probe joins it."""
    previous_fingerprint: FingerprintView | None = None
    """For a probe, the profile's fingerprint when it started."""
    runs: list[Run] = []
    last_analysis_size: int = 0

    def add_run(
        self, run: Run, profile: Profile, get_risk: Callable[[str], Risk], *, is_probe: bool
    ) -> RolloutResult | None:
        """Add `run`, which `profile` has scored, to the sample. Return the result if the test stops."""
        self.runs.append(strip_run(run))
        incident = profile.incident
        has_drifted = incident is not None and incident.opened >= self.start_time
        if incident and has_drifted and not is_probe:
            explanation = _describe_differences(incident.differences, len(self.runs))
            return RolloutResult(ComparisonVerdict.CHANGED, incident.effect, explanation)
        if any(self.last_analysis_size < size <= len(self.runs) for size in (*ANALYSIS_SIZES, EXTENDED_SIZE, MAX_SIZE)):
            return self.analyze_sample(profile, get_risk, is_probe=is_probe, has_drifted=has_drifted)
        return None

    def analyze_sample(
        self,
        profile: Profile,
        get_risk: Callable[[str], Risk],
        *,
        is_probe: bool = False,
        has_drifted: bool = False,
        must_stop: bool = False,
    ) -> RolloutResult | None:
        """Test the current sample for a difference and for a lost safeguard. Return `None` if more runs are needed."""
        sample_size = self.last_analysis_size = len(self.runs)
        is_final = must_stop or sample_size >= ANALYSIS_SIZES[-1]
        baseline = profile.monitor.baseline.get_runs()
        before = [run for run in baseline if run.start < self.start_time] or baseline
        after = [profile.project_run(run) for run in self.runs if profile.can_compare(run)]
        result = compare_samples(before, after, alpha=FINAL_ALPHA)
        # A stricter level needs many more permutations, so it is tried only after the lenient one rejects.
        if result.verdict is ComparisonVerdict.CHANGED and not has_drifted and (is_probe or not is_final):
            result = compare_samples(before, after, alpha=PROBE_ALPHA if is_probe else INTERIM_ALPHA)
        safeguards = check_safeguards((run.path for run in before), (run.path for run in after), get_risk)
        lost = [each for each in safeguards if each.is_lost(PROBE_ALPHA if is_probe else SAFEGUARD_ALPHA)]
        is_tolerated = is_probe and result.effect <= PROBE_TOLERANCE
        if lost or (result.verdict is ComparisonVerdict.CHANGED and not is_tolerated):
            differences = *(each.difference for each in lost[:MAX_LOST_SAFEGUARDS]), *result.differences
            effect = max([result.effect, *(each.violation_count / len(after) for each in lost)])
            return RolloutResult(ComparisonVerdict.CHANGED, effect, _describe_differences(differences, sample_size))
        is_futile = result.p_value > FUTILITY_P_VALUE
        unverified = [each for each in safeguards if _is_unverified(each, len(before))]
        if is_probe:
            should_stop, doubt = is_final or (is_tolerated and is_futile), None
        else:
            max_size = MAX_SIZE if unverified else ANALYSIS_SIZES[-1] if is_futile else EXTENDED_SIZE
            should_stop = must_stop or sample_size >= max_size
            doubt = _describe_doubt(len(before), len(after), unverified, is_futile=is_futile)
        if not should_stop:
            return None
        if doubt:
            return RolloutResult(ComparisonVerdict.UNDECIDED, result.effect, f"{doubt} Drift detection continues.")
        return RolloutResult(ComparisonVerdict.HELD, result.effect, _describe_coverage(before, after, get_risk))


def strip_run(run: Run) -> Run:
    """Return `run` without the fields that comparisons do not read."""
    return replace(run, configuration=Configuration(), sub_runs=(), turn_vendors=(), turn_response_ids=())


def _describe_differences(differences: tuple[Difference, ...], run_count: int) -> str:
    details = "; ".join(difference.text for difference in differences[:MAX_REPORTED_DIFFERENCES])
    return f"Its first {format_count(run_count, 'run')} differ from the baseline" + (
        f": {details}." if details else "."
    )


def _is_unverified(result: SafeguardResult, baseline_size: int) -> bool:
    kept_count = result.run_count - result.violation_count
    is_frequent = result.safeguard.run_count >= MIN_SAFEGUARD_SHARE * baseline_size
    return is_frequent and kept_count < max(MIN_SAFEGUARD_CONFIRMATIONS, 2 * result.violation_count)


def _describe_doubt(
    baseline_size: int, sample_size: int, unverified: list[SafeguardResult], *, is_futile: bool
) -> str | None:
    """Return why the absence of a significant difference does not show that behavior held, if there is a reason."""
    if not sample_size:
        return _NOT_COMPARABLE
    if unverified:
        return f"Too few of its {format_count(sample_size, 'run')} confirm {unverified[0].difference.text}."
    if min(baseline_size, sample_size) < MIN_BASELINE_RUNS:
        return f"It has {sample_size} and the baseline {baseline_size} of the {MIN_BASELINE_RUNS} runs that each needs."
    return None if is_futile else f"Its first {sample_size} runs differ from the baseline, but not significantly."


def _describe_coverage(before: list[Run], after: list[Run], get_risk: Callable[[str], Risk]) -> str:
    if not after:
        return _NOT_COMPARABLE
    # A change that affects this share of runs is absent from the smaller sample with a probability of 5%.
    undetectable_share = 1 - 0.05 ** (1 / min(len(before), len(after)) if before else 1)
    old_tools, new_tools = ({name for run in runs for name in get_tool_names(run.path)} for runs in (before, after))
    unseen = sorted(name for name in old_tools - new_tools if get_risk(name) is not Risk.READ)
    return (
        f"Its first {format_count(len(after), 'run')} show no difference from the baseline's {len(before):,}. "
        + (f"This does not cover {format_list(unseen)}, which none of them used. " if unseen else "")
        + f"A sample of this size can miss a change to fewer than {undetectable_share:.0%} of runs, or a slight one to "
        "all, so drift detection continues."
    )
