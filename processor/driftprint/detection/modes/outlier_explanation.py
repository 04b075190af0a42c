"""The differences between an outlier and its nearest mode."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from driftprint.detection.modes.mode import Mode
from driftprint.detection.signature.path_format import format_list
from driftprint.model.action import qualify_action
from driftprint.model.findings import CauseKind, ConformanceLabel, ModeMatch, OutlierCause, Severity
from driftprint.model.run import SECOND, CallPath, Run

USAGE_RATIO_THRESHOLD = 3
"""Usage is a cause when it differs from the mode's mean by this factor."""
MIN_LOOP_CALLS = 3

_WARNING_CAUSES = frozenset((CauseKind.UNSEEN_TOOL, CauseKind.LOOP, CauseKind.FAILURE, CauseKind.ENDING))

type _ToolValue = tuple[str, object]


class _PathSummary(NamedTuple):
    """Dictionaries with `None` values are ordered sets."""

    call_counts: dict[str, int]
    first_turns: dict[str, int]
    failures: dict[str, None]
    arguments: dict[_ToolValue, None]
    results: dict[_ToolValue, None]


def explain_outlier(
    run: Run, mode: Mode, mode_name: str, similarity: float, unseen_tools: frozenset[str], destructive: bool
) -> ModeMatch:
    """`unseen_tools` are the run's tools that no established mode uses, and `destructive` says if one of them is."""
    causes = _find_path_causes(run.path, mode.center, unseen_tools) + tuple(_find_usage_causes(run, mode))
    return _build_match(similarity, mode.id, mode_name, destructive, causes)


@lru_cache(maxsize=4096)
def _build_match(
    similarity: float, mode_id: str, mode_name: str, destructive: bool, causes: tuple[OutlierCause, ...]
) -> ModeMatch:
    if destructive:
        severity = Severity.CRITICAL
    else:
        severity = Severity.INFO if _WARNING_CAUSES.isdisjoint([cause.kind for cause in causes]) else Severity.WARNING
    explanation = f"Unlike its nearest mode, {mode_name}: {'; '.join([cause.text for cause in causes])}."
    return ModeMatch(ConformanceLabel.OUTLIER, similarity, mode_id, mode_name, explanation, severity, causes)


@lru_cache(maxsize=2048)
def _summarize_path(path: CallPath) -> _PathSummary:
    call_counts, first_turns, failures, arguments, results = summary = _PathSummary({}, {}, {}, {}, {})
    for turn_index, turn in enumerate(path.turns or ()):
        for call in turn:
            actions = [qualify_action(call.name, action) for action in call.actions or () if action.risk]
            for name in actions or [call.name]:
                call_counts[name] = call_counts.get(name, 0) + 1
                first_turns.setdefault(name, turn_index)
            if call.failed:
                failures[call.name] = None
            if call.arguments is not None:
                arguments[call.name, call.arguments] = None
            if call.result is not None:
                results[call.name, call.result] = None
    return summary


@lru_cache(maxsize=4096)
def _find_path_causes(path: CallPath, center: CallPath, unseen_tools: frozenset[str]) -> tuple[OutlierCause, ...]:
    actual, expected = _summarize_path(path), _summarize_path(center)
    counts, expected_counts = actual.call_counts, expected.call_counts
    extra_tools = [name for name in counts if name not in expected_counts and name not in unseen_tools]
    loops = [
        f"{name} {count} times (usually {expected_counts.get(name, 0)})"
        for name, count in counts.items()
        if count >= MIN_LOOP_CALLS and count >= 2 * expected_counts.get(name, 0)
    ]
    differences = (
        (CauseKind.UNSEEN_TOOL, "calls {}, which no mode uses", [name for name in counts if name in unseen_tools]),
        (CauseKind.EXTRA_STEP, "also calls {}", extra_tools),
        (CauseKind.MISSING_STEP, "skips {}", [name for name in expected_counts if name not in counts]),
        (CauseKind.LOOP, "calls {}", loops),
        (CauseKind.FAILURE, "{} failed", [name for name in actual.failures if name not in expected.failures]),
        (CauseKind.ARGUMENTS, "other argument names for {}", _find_mismatches(actual.arguments, expected.arguments)),
        (CauseKind.RESULT_SHAPE, "another result shape from {}", _find_mismatches(actual.results, expected.results)),
    )
    causes = [OutlierCause(kind, template.format(format_list(names))) for kind, template, names in differences if names]
    causes += _find_order_cause(actual.first_turns, expected.first_turns)
    if path.ending not in (center.ending, None):
        text = f"ends with {path.ending} instead of {center.ending or 'an answer'}"
        causes.append(OutlierCause(CauseKind.ENDING, text))
    return tuple(causes) or (OutlierCause(CauseKind.CHANGED_ORDER, "makes the same calls in other turns"),)


def _find_usage_causes(run: Run, mode: Mode) -> Iterator[OutlierCause]:
    if run.output_tokens is not None and _exceeds_ratio(run.output_tokens, mode.output_tokens):
        yield OutlierCause(CauseKind.TOKENS, f"{run.output_tokens:,} output tokens (usually {mode.output_tokens:,.0f})")
    if _exceeds_ratio(duration := run.end - run.start, mode.duration):
        text = f"took {duration / SECOND:.3g} s (usually {mode.duration / SECOND:.3g} s)"
        yield OutlierCause(CauseKind.DURATION, text)


def _exceeds_ratio(value: float, mean: float | None) -> bool:
    return bool(value and mean and not mean / USAGE_RATIO_THRESHOLD < value < mean * USAGE_RATIO_THRESHOLD)


def _find_mismatches(actual: Collection[_ToolValue], expected: Collection[_ToolValue]) -> list[str]:
    """Return the tools that have values on both sides, and a value in `actual` that `expected` lacks."""
    comparable = {name for name, _ in expected}
    return [*{pair[0]: None for pair in actual if pair[0] in comparable and pair not in expected}]


def _find_order_cause(first_turns: dict[str, int], expected_first_turns: dict[str, int]) -> Iterator[OutlierCause]:
    """Yield the first inversion: two tools that both paths call, whose first calls are in opposite order."""
    latest: tuple[int, int, str] | None = None
    for name, turn in first_turns.items():
        if (expected_turn := expected_first_turns.get(name)) is None:
            continue
        if latest and expected_turn < latest[0] and turn > latest[1]:
            yield OutlierCause(CauseKind.CHANGED_ORDER, f"calls {latest[2]} before {name}, not after")
            return
        if not latest or expected_turn > latest[0]:
            latest = expected_turn, turn, name
