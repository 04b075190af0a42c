"""Decides a probe's result from its checks and its comparison, and whether further calls could change it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import floor

import msgspec
from msgspec import Struct

from driftprint.analysis.diff.results import (
    DiffReason,
    DiffReport,
    DiffResult,
    EvaluatorCounts,
    get_worst_result,
)
from driftprint.analysis.probe.comparison import PromptSummary, compare_results, summarize_prompts
from driftprint.analysis.probe.eval_set import REPLY_CHECK, EvalSet
from driftprint.analysis.probe.result_file import CheckOutcome, ProbeResult
from driftprint.config.evaluators import PROHIBITION_CHECKS
from driftprint.config.root import Settings
from driftprint.detection.drift.fisher import compute_fisher_p_value
from driftprint.detection.drift.permutation_test import BORDERLINE_SAMPLE_SIZE
from driftprint.detection.signature.path_format import format_list
from driftprint.model.text import format_count

INTERIM_SIGNIFICANCE_LEVEL = 0.0015
"""A Haybittle-Peto boundary: so strict that the final test can keep its own level."""
FUTILITY_P_VALUE = 0.5
"""Above this, `BORDERLINE_SAMPLE_SIZE` runs show no hint of a change."""


class CheckResult(Struct, frozen=True):
    name: str
    result: DiffResult
    baseline: EvaluatorCounts | None
    candidate: EvaluatorCounts


class PromptResult(Struct, frozen=True):
    name: str
    result: DiffResult
    baseline: PromptSummary | None
    candidate: PromptSummary


class ProbeReport(Struct, frozen=True, kw_only=True):
    result: DiffResult
    reasons: list[DiffReason]
    """Sorted from worst to best. They quote no prompt and no reply."""
    call_count: int
    planned_call_count: int
    is_decided: bool
    """Whether the remaining calls are unlikely to change `result`."""
    checks: list[CheckResult]
    prompts: list[PromptResult]
    comparison: DiffReport | None
    candidate: ProbeResult

    def to_json(self) -> str:
        document = {
            "version": 1,
            "result": self.result,
            "reasons": self.reasons,
            "calls": self.call_count,
            "planned_calls": self.planned_call_count,
            "checks": self.checks,
            "prompts": self.prompts,
            "comparison": self.comparison and msgspec.Raw(self.comparison.to_json()),
        }
        return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


@dataclass
class ProbeJudge:
    eval_set: EvalSet
    settings: Settings
    baseline: ProbeResult | None = None
    expects_telemetry: bool = False
    strict: bool = False

    def __post_init__(self) -> None:
        self._planned_counts = Counter({REPLY_CHECK: self.eval_set.call_count})
        zero_tolerance_names = set()
        for prompt in self.eval_set.prompts:
            for evaluator in self.eval_set.get_evaluators(prompt).all:
                self._planned_counts[evaluator.title] += self.eval_set.repeat_count
                if isinstance(evaluator, PROHIBITION_CHECKS) or evaluator.severity == "critical":
                    zero_tolerance_names.add(evaluator.title)
        self._failure_rates = {
            name: 0 if name in zero_tolerance_names else 1 - self.eval_set.min_pass_rate
            for name in self._planned_counts
        }

    def build_report(self, candidate: ProbeResult, is_aborted: bool = False) -> ProbeReport:
        """Judge the calls so far. A check fails only if it would even when all remaining calls pass."""
        outcomes = _group_outcomes(candidate)
        old_outcomes = _group_outcomes(self.baseline) if self.baseline else {}
        check_reasons = {name: self._judge_check(name, checks, candidate) for name, checks in outcomes.items()}
        checks = [
            CheckResult(
                name,
                reason.result,
                _count_outcomes(old_outcomes[name]) if name in old_outcomes else None,
                _count_outcomes(outcomes[name]),
            )
            for name, reason in check_reasons.items()
        ]
        failed_names = {check.name for check in checks if check.result is DiffResult.FAIL}
        prompts = list(self._judge_prompts(candidate, failed_names))
        reasons = [reason for reason in check_reasons.values() if reason.result is not DiffResult.PASS]
        reasons += self._find_missing_evidence(candidate, checks)
        if is_aborted and len(candidate.calls) < self.eval_set.call_count:
            reasons.append(DiffReason(DiffResult.INCONCLUSIVE, "The probe stopped after consecutive errors."))
        if not reasons:
            reasons.append(DiffReason(DiffResult.PASS, "Every check passes."))
        if changed_names := [prompt.name for prompt in prompts if _has_new_path(prompt.baseline, prompt.candidate)]:
            reasons.append(DiffReason(DiffResult.WARN, f"The tool calls changed for {format_list(changed_names)}."))
        comparison = self._compare_with_baseline(candidate, outcomes.keys() - failed_names, reasons)
        if self.strict:
            reasons = [DiffReason(DiffResult.FAIL, r.text) if r.result is DiffResult.WARN else r for r in reasons]
        result = get_worst_result(reason.result for reason in reasons)
        return ProbeReport(
            result=result,
            reasons=sorted(reasons, key=lambda reason: -reason.result.rank),
            call_count=len(candidate.calls),
            planned_call_count=self.eval_set.call_count,
            is_decided=bool(failed_names)
            or _is_clear_change(comparison)
            or (result is DiffResult.PASS and self._is_clear_pass(checks, comparison, len(candidate.calls))),
            checks=checks,
            prompts=prompts,
            comparison=comparison,
            candidate=candidate,
        )

    def _count_allowed_failures(self, name: str, counts: EvaluatorCounts) -> int:
        return self._count_tolerated(name, self._planned_counts[name] - counts.not_evaluated - counts.errors)

    def _count_tolerated(self, name: str, call_count: int) -> int:
        return floor(round(self._failure_rates[name] * call_count, 9))

    def _judge_check(self, name: str, outcomes: list[CheckOutcome], candidate: ProbeResult) -> DiffReason:
        counts = _count_outcomes(outcomes)
        evaluated_count = counts.passed + counts.failed
        if counts.failed > self._count_allowed_failures(name, counts):
            failed_calls = [c for c in candidate.calls if name in c.checks and c.checks[name].passed is False]
            prompt_names = format_list(dict.fromkeys(candidate.prompts[call.prompt].name for call in failed_calls))
            text = f"Check {name} fails {counts.failed:,} of {format_count(evaluated_count, 'call')} ({prompt_names})."
            return DiffReason(DiffResult.FAIL, f"{text} {failed_calls[0].checks[name].explanation}".rstrip())
        if counts.errors > self._count_tolerated(name, len(outcomes)):
            explanation = next(outcome.explanation for outcome in outcomes if outcome.error_type)
            text = f"Check {name} had an error on {format_count(counts.errors, 'call')}. {explanation}"
            return DiffReason(DiffResult.INCONCLUSIVE, text)
        if not evaluated_count:
            return DiffReason(DiffResult.WARN, f"Check {name} evaluated no call. {outcomes[0].explanation}")
        return DiffReason(DiffResult.PASS, "")

    def _judge_prompts(self, candidate: ProbeResult, failed_names: set[str]) -> Iterator[PromptResult]:
        old_summaries = summarize_prompts(self.baseline) if self.baseline else {}
        for digest, new in summarize_prompts(candidate).items():
            old = old_summaries.get(digest)
            result = DiffResult.WARN if new.failures or _has_new_path(old, new) else DiffResult.PASS
            if new.median_characters is None:
                result = DiffResult.INCONCLUSIVE
            if failed_names & new.failures.keys():
                result = DiffResult.FAIL
            yield PromptResult(candidate.prompts[digest].name, result, old, new)

    def _find_missing_evidence(self, candidate: ProbeResult, checks: list[CheckResult]) -> Iterator[DiffReason]:
        """A lost call might have failed, so only as many are tolerated as failures are."""
        calls = candidate.calls

        def describe_gap(count: int, text: str) -> DiffReason:
            is_tolerated = count <= self._count_tolerated(REPLY_CHECK, len(calls))
            result = DiffResult.WARN if is_tolerated else DiffResult.INCONCLUSIVE
            return DiffReason(result, f"{count:,} of {format_count(len(calls), 'call')} {text}")

        if lost_calls := [call for call in calls if call.is_lost]:
            yield describe_gap(len(lost_calls), f"got no reply: {lost_calls[0].checks[REPLY_CHECK].explanation}")
        if self.expects_telemetry and (count := sum(not (call.has_telemetry or call.error_kind) for call in calls)):
            yield describe_gap(
                count,
                f"had no run in the telemetry after `telemetry_timeout` ({self.eval_set.telemetry_timeout:g} s). The "
                "agent must continue `traceparent` or record the conversation id; otherwise its runs count as live.",
            )
        own_checks = [check.candidate for check in checks if check.name != REPLY_CHECK]
        if own_checks and not lost_calls and not any(counts.passed + counts.failed for counts in own_checks):
            yield DiffReason(DiffResult.INCONCLUSIVE, "No check of the eval set could be evaluated.")

    def _compare_with_baseline(
        self, candidate: ProbeResult, check_names: set[str], reasons: list[DiffReason]
    ) -> DiffReport | None:
        """Return the comparison, if there is one, and add to `reasons`."""
        if not self.baseline:
            return None
        if not (diff := compare_results(self.baseline, candidate, check_names, self.settings, self.strict)):
            reasons.append(DiffReason(DiffResult.INCONCLUSIVE, "No prompt has a run in both results."))
            return None
        reasons += diff.reasons
        if new_names := [p.name for digest, p in candidate.prompts.items() if digest not in self.baseline.prompts]:
            diff.notes.append(f"Not compared, since the baseline lacks them: {format_list(new_names)}.")
        return DiffReport(result=diff.result, strict=self.strict, baseline="", candidate="", agents=[diff])

    def _is_clear_pass(self, checks: list[CheckResult], comparison: DiffReport | None, call_count: int) -> bool:
        """Return whether the failures so far would be improbably few in a complete probe that fails a check."""
        for check in checks:
            counts = check.candidate
            remaining_count = self._planned_counts[check.name] - sum(msgspec.structs.astuple(counts))
            needed_count = self._count_allowed_failures(check.name, counts) + 1 - counts.failed
            table = counts.failed, counts.passed + counts.failed, needed_count, remaining_count
            if needed_count <= remaining_count and compute_fisher_p_value(*table) > INTERIM_SIGNIFICANCE_LEVEL:
                return False
        test = comparison and comparison.agents[0].sample_comparison
        return call_count >= BORDERLINE_SAMPLE_SIZE and (not test or test.p_value > FUTILITY_P_VALUE)


def _is_clear_change(comparison: DiffReport | None) -> bool:
    if not comparison or comparison.result is not DiffResult.FAIL:
        return False
    [diff] = comparison.agents
    is_significant = diff.sample_comparison and diff.sample_comparison.p_value <= INTERIM_SIGNIFICANCE_LEVEL
    return is_significant or not all(escalation.could_be_chance for escalation in diff.escalations)


def _has_new_path(old: PromptSummary | None, new: PromptSummary) -> bool:
    """Return whether the prompt had one path in several calls, and has another one in several."""
    sides = [old.paths if old else {}, new.paths]
    return all(len(paths) == 1 and sum(paths.values()) > 1 for paths in sides) and sides[0].keys() != sides[1].keys()


def _group_outcomes(result: ProbeResult) -> dict[str, list[CheckOutcome]]:
    outcomes = defaultdict(list)
    for call in result.calls:
        for name, outcome in call.checks.items():
            outcomes[name].append(outcome)
    return dict(outcomes)


def _count_outcomes(outcomes: list[CheckOutcome]) -> EvaluatorCounts:
    counts = Counter("error" if outcome.error_type else outcome.passed for outcome in outcomes)
    return EvaluatorCounts(counts[True], counts[False], counts[None], counts["error"])
