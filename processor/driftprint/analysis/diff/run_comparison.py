"""Compares one run with another. Timing, argument values and result data are ignored."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import hypot

from rapidfuzz.distance import Levenshtein

from driftprint.analysis.diff.alignment import AlignedStep, DriftKind, align_paths
from driftprint.analysis.diff.results import DiffReason, DiffResult, RunComparison, SimilarityScore
from driftprint.detection.signature.optional_fields import project_to_common_fields
from driftprint.detection.signature.path_format import format_list
from driftprint.detection.signature.shingles import compute_jaccard, compute_signature
from driftprint.model.action import Risk
from driftprint.model.run import Run, get_tool_names

SCORE_WEIGHTS = {"order": 0.4, "frequency": 0.25, "risk": 0.25, "tokens": 0.1}
_RISK_PENALTIES = {Risk.READ: 0.0, Risk.WRITE: 0.5, Risk.DESTRUCTIVE: 1.0}

type _Divergence = tuple[DriftKind, str]


def compare_runs(before: Run, after: Run, get_risk: Callable[[str], Risk]) -> tuple[RunComparison, list[DiffReason]]:
    [before], [after] = project_to_common_fields([before], [after])
    # Without model calls, turns are only inferred from overlapping tool calls, so they depend on timing.
    steps = align_paths(before.path, after.path, compare_turns=bool(before.model_calls and after.model_calls))
    step_divergences = [(step.drift, _describe_step(step)) for step in steps if step.drift]
    run_divergences = [*_compare_outcomes(before, after), *_compare_model_usage(before, after)]
    divergences = step_divergences + run_divergences

    reasons = [DiffReason.from_drift(drift, f"{text}.") for drift, text in run_divergences]
    for drift in DriftKind:
        if texts := [text for kind, text in step_divergences if kind is drift]:
            suffix = f", and {len(texts) - 1:,} more" if len(texts) > 1 else ""
            reasons.insert(0, DiffReason.from_drift(drift, f"{texts[0]}{suffix}."))
    has_tool_calls = before.path.turns is not None and after.path.turns is not None
    if not has_tool_calls:
        advice = "The telemetry does not show tool calls on both sides. Compare sets of runs, which also tests usage."
        reasons.append(DiffReason(DiffResult.INCONCLUSIVE, advice))
    elif not divergences:
        reasons.append(DiffReason(DiffResult.PASS, "The same steps, with the same outcomes."))

    drift_kinds = {drift for drift, _ in divergences}
    comparison = RunComparison(
        baseline_trace_id=before.trace_id.hex(),
        candidate_trace_id=after.trace_id.hex(),
        drift=next((drift for drift in (DriftKind.HARD, DriftKind.SOFT) if drift in drift_kinds), None),
        first_divergence=divergences[0][1] if divergences else None,
        score=_compute_score(before, after, get_risk) if has_tool_calls else None,
        steps=steps,
    )
    return comparison, reasons


def find_nearest_run(runs: list[Run], target: Run) -> Run:
    runs, [target] = project_to_common_fields(runs, [target])
    target_signature = compute_signature(target.path)
    return max(runs, key=lambda run: compute_jaccard(compute_signature(run.path), target_signature))


def _describe_step(step: AlignedStep) -> str:
    location = f"tool #{step.before_index if step.after is None else step.after_index}"
    old, new = (call.label if call else "nothing" for call in (step.before, step.after))
    if step.before and step.after:
        return f"{location}: {old} → {new}" if old != new else f"{location}: {new} ({step.reason})"
    return f"{location}: {old} → {new} ({step.reason})"


def _compare_outcomes(before: Run, after: Run) -> Iterator[_Divergence]:
    old, new = before.path.ending, after.path.ending
    if old and new and old != new:
        yield DriftKind.HARD, f"ending: {old} → {new}"
    if before.answer and after.answer:
        if before.answer.refusal != after.answer.refusal:
            yield DriftKind.HARD, f"the answer is {'now' if after.answer.refusal else 'no longer'} a refusal"
        # Other formats, such as a list in prose, vary with the data. Only JSON is a contract with the caller.
        elif (before.answer.format == "json") != (after.answer.format == "json"):
            yield DriftKind.HARD, f"answer format: {before.answer.format} → {after.answer.format}"


def _compare_model_usage(before: Run, after: Run) -> Iterator[_Divergence]:
    old_requested, new_requested = _get_requested_models(before), _get_requested_models(after)
    old_resolved = _get_resolved_models(before)
    added_resolved = _get_resolved_models(after) - old_resolved
    if old_requested and new_requested > old_requested:
        yield DriftKind.SOFT, f"fell back to {format_list(sorted(new_requested - old_requested))}"
    elif old_requested == new_requested and old_resolved and added_resolved:
        added, expected = format_list(sorted(added_resolved)), format_list(sorted(old_resolved))
        yield DriftKind.SOFT, f"answered by {added}, where the baseline had {expected}"
    elif before.model_calls and after.model_calls and _count_text_responses(after) > _count_text_responses(before):
        yield DriftKind.SOFT, f"model calls: {before.model_calls:,} → {after.model_calls:,}"


def _get_requested_models(run: Run) -> set[str]:
    return {request.model for request in run.configuration.request_configs if request.model}


def _get_resolved_models(run: Run) -> set[str]:
    return {vendor.resolved_model for vendor in run.turn_vendors if vendor and vendor.resolved_model}


def _count_text_responses(run: Run) -> int:
    """Return the number of model calls that requested no tool."""
    return (run.model_calls or 0) - sum(map(bool, run.path.turns or ()))


def _compute_score(before: Run, after: Run, get_risk: Callable[[str], Risk]) -> SimilarityScore:
    old_tools, new_tools = ([call.label for call in run.path.calls] for run in (before, after))
    added_tools = set(get_tool_names(after.path)).difference(get_tool_names(before.path))
    parts = {
        "order": Levenshtein.normalized_similarity(old_tools, new_tools),
        "frequency": _compute_cosine(Counter(old_tools), Counter(new_tools)),
        "risk": 1 - max((_RISK_PENALTIES[get_risk(name)] for name in added_tools), default=0.0),
    }
    # Input tokens are ignored because they vary with the size of the data.
    if before.output_tokens and after.output_tokens:
        smaller, larger = sorted((before.output_tokens, after.output_tokens))
        parts["tokens"] = smaller / larger
    total_weight = sum(SCORE_WEIGHTS[name] for name in parts)
    overall = sum(SCORE_WEIGHTS[name] * value for name, value in parts.items()) / total_weight
    rounded = {name: round(value, 3) for name, value in parts.items()}
    return SimilarityScore(
        round(overall, 3), rounded["order"], rounded["frequency"], rounded["risk"], rounded.get("tokens")
    )


def _compute_cosine(left: Counter[str], right: Counter[str]) -> float:
    if not (left and right):
        return float(left == right)
    return sum(count * right[name] for name, count in left.items()) / hypot(*left.values()) / hypot(*right.values())
