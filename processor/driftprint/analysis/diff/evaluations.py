"""Reports new evaluator failures and errors. Pass rates are tested in `sample_comparison`."""

from collections.abc import Iterator

from driftprint.analysis.diff.alignment import DriftKind
from driftprint.analysis.diff.inputs import AgentSample
from driftprint.analysis.diff.results import DiffReason, DiffResult, EvaluatorCounts, EvaluatorDiff
from driftprint.config import evaluators as spec
from driftprint.model.findings import Severity
from driftprint.model.text import format_count


def compare_evaluations(
    before: AgentSample, after: AgentSample, settings: spec.EvaluatorSettings
) -> tuple[list[EvaluatorDiff], list[DiffReason]]:
    old, new = before.count_evaluations(), after.count_evaluations()
    diffs = [
        EvaluatorDiff(name, old.get(name, EvaluatorCounts()), new.get(name, EvaluatorCounts())) for name in old | new
    ]
    blocking_names = {check.title for check in settings.checks if isinstance(check, spec.PROHIBITION_CHECKS)}
    critical_names = {item.title for item in settings.all if Severity(item.severity) is Severity.CRITICAL}
    is_single_run = len(before.runs) == len(after.runs) == 1
    reasons = (
        _iter_reasons(diff, after, is_single_run, diff.name in blocking_names, diff.name in critical_names)
        for diff in diffs
    )
    return diffs, [reason for evaluator_reasons in reasons for reason in evaluator_reasons]


def _iter_reasons(
    diff: EvaluatorDiff, after: AgentSample, is_single_run: bool, is_blocking: bool, is_critical: bool
) -> Iterator[DiffReason]:
    old, new = diff.baseline, diff.candidate
    evaluations = [evaluation for evaluation in after.evaluations if evaluation.name == diff.name]
    if new.failed and (is_critical or not old.failed):
        explanation = next(evaluation.explanation for evaluation in evaluations if evaluation.passed is False)
        if is_critical:
            text = f"Critical evaluator {diff.name} fails {format_count(new.failed, 'run')}. {explanation}"
            yield DiffReason(DiffResult.FAIL, text.rstrip())
        elif is_single_run and old.passed:
            yield DiffReason.from_drift(DriftKind.HARD, f"evaluator {diff.name} now fails. {explanation}".rstrip())
        else:
            baseline = "none in the baseline" if old.passed else "evaluated none in the baseline"
            text = f"Evaluator {diff.name} fails {format_count(new.failed, 'run')}, and {baseline}. {explanation}"
            yield DiffReason(
                DiffResult.FAIL if is_blocking or (old.passed and not new.passed) else DiffResult.WARN, text.rstrip()
            )
    evaluated_count = new.passed + new.failed
    if new.errors:
        explanation = next(evaluation.explanation for evaluation in evaluations if evaluation.error_type)
        text = f"Evaluator {diff.name} had an error on {format_count(new.errors, 'run')}. {explanation}"
        yield DiffReason(DiffResult.WARN if evaluated_count else DiffResult.INCONCLUSIVE, text.rstrip())
    elif evaluations and not evaluated_count and old.passed + old.failed:
        text = f"Evaluator {diff.name} evaluated no run of the candidate. {evaluations[0].explanation}"
        yield DiffReason(DiffResult.WARN, text)
