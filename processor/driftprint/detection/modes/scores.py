"""A profile's scores, and the gate that answers "is it ready to ship?"."""

from collections.abc import Iterator, Mapping, Sequence

from driftprint.config.modes import ExpectedMode
from driftprint.model.views import Confidence, GateCheck, GateResult, OutlierGrade, Scores

MIN_GATE_RUNS = 20

_RUNS_FOR_CONFIDENCE = ((30, 15), (80, 40), (150, 75))
"""The run counts for high and medium confidence, with one, two, and three or more modes."""
_ADVICE = {
    "stability": "If the agent has several proper ways to work, list them under modes.expected. If not, spell the "
    "steps out in its prompt or lower its temperature.",
    "outlier rate": "Read the outliers' causes. Fix failing tools and loops first, then requests it has no plan for.",
    "predictability": "Many runs fit no mode. Narrow the agent's task or its list of tools.",
    "uncertainty": "Runs are spread over several modes. List the intended ones under modes.expected.",
    "modes": "No way of working recurs. Check that the runs are of one agent, and that tool names hold no ids.",
}


def compute_scores(run_count: int, mode_counts: Sequence[int], expected_counts: Mapping[ExpectedMode, int]) -> Scores:
    """`mode_counts` has the run count of each established mode, and `expected_counts` that of each configured one."""
    stability = (sum(expected_counts.values()) if expected_counts else max(mode_counts, default=0)) / max(run_count, 1)
    outlier_rate = (run_count - sum(mode_counts)) / max(run_count, 1)
    predictability, uncertainty, mode_count = (
        _compute_complement(outlier_rate),
        _compute_complement(stability),
        len(mode_counts),
    )
    rules = (
        ("stability", GateResult.FAIL, stability < 0.8, f"{stability:.0%}, needs 80%"),
        ("outlier rate", GateResult.FAIL, outlier_rate >= 0.2, f"{outlier_rate:.0%}, must be under 20%"),
        ("predictability", GateResult.WARN, predictability < 0.6, f"{predictability:.0%}, should be 60%"),
        ("uncertainty", GateResult.WARN, uncertainty > 0.25, f"{uncertainty:.0%}, should be 25% at most"),
        ("modes", GateResult.FAIL, run_count >= 10 and not mode_count, f"{mode_count}, needs 1"),
    )
    checks = [
        GateCheck(name, result, detail, _ADVICE[name]) if violated else GateCheck(name, GateResult.PASS, detail)
        for name, result, violated, detail in rules
    ]
    checks += _check_expected_modes(run_count, expected_counts)
    results = {check.result for check in checks}
    gate = (
        GateResult.NO_VERDICT
        if run_count < MIN_GATE_RUNS
        else next((result for result in (GateResult.FAIL, GateResult.WARN) if result in results), GateResult.PASS)
    )
    grade, confidence = _grade_outlier_rate(outlier_rate), _compute_confidence(run_count, mode_count, outlier_rate)
    return Scores(
        run_count,
        mode_count,
        stability,
        outlier_rate,
        grade,
        predictability,
        uncertainty,
        confidence,
        gate,
        tuple(checks),
    )


def _compute_complement(share: float) -> float:
    """Return `1 - share`, rounded so that floating-point error cannot push a score over its limit."""
    return round(1 - share, 12)


def _check_expected_modes(run_count: int, expected_counts: Mapping[ExpectedMode, int]) -> Iterator[GateCheck]:
    for mode, count in expected_counts.items():
        share = count / max(run_count, 1)
        name, detail = f"mode {mode.name}", f"{share:.0%}, expected {mode.min_share:.0%} to {mode.max_share:.0%}"
        if mode.min_share <= share <= mode.max_share:
            yield GateCheck(name, GateResult.PASS, detail)
        else:
            yield GateCheck(
                name, GateResult.FAIL, detail, "Check what sends runs to this mode, or change its range of share."
            )


def _grade_outlier_rate(outlier_rate: float) -> OutlierGrade:
    if outlier_rate <= 0.1:
        return OutlierGrade.EXCELLENT if outlier_rate <= 0.05 else OutlierGrade.GOOD
    return OutlierGrade.ACCEPTABLE if outlier_rate < 0.2 else OutlierGrade.POOR


def _compute_confidence(run_count: int, mode_count: int, outlier_rate: float) -> Confidence:
    high, medium = _RUNS_FOR_CONFIDENCE[min(max(mode_count, 1), 3) - 1]
    if run_count < medium or (run_count >= 200 and outlier_rate > 0.1):
        return Confidence.LOW
    return Confidence.MEDIUM if run_count < high or (run_count >= 200 and outlier_rate > 0.05) else Confidence.HIGH
