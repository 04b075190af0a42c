"""Display form of a path: `inspect_schema → create_backup + notify → run_migration ×2`."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby

from driftprint.model.run import CallPath, Ending, Turn

MAX_NAME_STEPS = 7
"""Longer paths are elided in the middle."""


@lru_cache(maxsize=16_384)
def format_path(path: CallPath) -> str:
    if path.turns is None:
        return "tool calls unknown"
    steps = [
        _format_repetition(step, len(list(group)))
        for step, group in groupby(_format_turn(turn) for turn in path.turns if turn)
    ]
    if len(steps) > MAX_NAME_STEPS:
        steps[MAX_NAME_STEPS - 3 : -2] = [f"… {len(steps) - MAX_NAME_STEPS + 1} more …"]
    name = " → ".join(steps) or "no tool calls"
    return name if path.ending in (None, Ending.ANSWER, Ending.TOOL_CALL) else f"{name} [{path.ending}]"


def format_list(names: Iterable[str], max_items: int = 4) -> str:
    """Return `a, b and c`, or `a, b, c, d and 7 more`."""
    *first, last = names = list(names)
    if len(names) > max_items + 1:
        first, last = names[:max_items], f"{len(names) - max_items} more"
    return f"{', '.join(first)} and {last}" if first else last


@lru_cache(maxsize=4096)
def _format_turn(turn: Turn) -> str:
    calls = Counter(f"{call.label} (fails)" if call.failed else call.label for call in turn)
    names = [_format_repetition(name, count) for name, count in calls.items()]
    return " + ".join(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"])


def _format_repetition(step: str, count: int) -> str:
    if count == 1:
        return step
    return f"({step}) ×{count}" if " + " in step or "×" in step else f"{step} ×{count}"
