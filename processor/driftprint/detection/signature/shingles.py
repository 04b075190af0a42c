"""A path as a set of shingles. The similarity of two runs is the Jaccard index of their sets."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from sys import intern

from driftprint.model.action import qualify_action
from driftprint.model.run import CallPath, Ending, ToolCall, Turn

Signature = frozenset[str]

MATCH_THRESHOLD = 0.4
"""The similarity from which two signatures belong to one mode."""
SEPARATOR = "\x1f"
"""Separates a shingle's kind and its parts."""
START, END = "^", "$"
REPEAT_LEVELS = (2, 3, 5, 8, 13, 21)
"""A tool called n times has a shingle for each level up to n, so that close counts give similar signatures."""


@lru_cache(maxsize=16_384)
def compute_signature(path: CallPath) -> Signature:
    """Return the shingles of `path`, or an empty set if its tool calls are unknown."""
    if path.turns is None:
        return frozenset()
    turns = [turn for turn in path.turns if turn]
    names = [_get_turn_names(turn) for turn in turns]
    shingles = [*_make_repeat_shingles(turns), *_make_recovery_shingles(turns)]
    for pair in pairwise([(START,), *names]):
        shingles += _make_order_shingles(pair)
    shingles += [make_shingle("order", name, END) for name in (names[-1] if names else (START,))]
    for turn in turns:
        for call in turn:
            shingles += _make_call_shingles(call)
    if path.ending not in (None, Ending.ANSWER):
        shingles.append(make_shingle("ending", path.ending))
    return frozenset(shingles)


def compute_jaccard(left: Signature, right: Signature) -> float:
    shared = len(left & right)
    return shared / (len(left) + len(right) - shared) if shared else float(left == right)


def make_shingle(kind: str, *parts: str) -> str:
    return intern(SEPARATOR.join((kind, *parts)))


@lru_cache(maxsize=16_384)
def make_tool_shingle(name: str) -> str:
    return make_shingle("tool", name)


@lru_cache(maxsize=16_384)
def _make_call_shingles(call: ToolCall) -> tuple[str, ...]:
    shingles = [make_tool_shingle(call.name)]
    if call.failed:
        shingles.append(make_shingle("failure", call.name))
    elif call.result is not None:
        shingles.append(make_shingle("result", call.name, call.result))
    if call.arguments is not None:
        shingles.append(make_shingle("arguments", call.name, ", ".join(call.arguments)))
    shingles += [make_tool_shingle(qualify_action(call.name, action)) for action in call.actions or ()]
    return tuple(shingles)


def _get_turn_names(turn: Turn) -> tuple[str, ...]:
    return (turn[0].label,) if len(turn) == 1 else tuple(sorted({call.label for call in turn}))


@lru_cache(maxsize=16_384)
def _make_order_shingles(turn_pair: tuple[tuple[str, ...], tuple[str, ...]]) -> tuple[str, ...]:
    """Return the bigram shingles of two consecutive turns, each given as the labels of its calls."""
    previous_names, names = turn_pair
    # Pairs between two wide turns would outnumber every other shingle.
    pairs = [make_shingle("order", a, b) for a in previous_names[:4] for b in names[:4]]
    return (*pairs, make_shingle("together", *names)) if len(names) > 1 else tuple(pairs)


def _make_repeat_shingles(turns: list[Turn]) -> list[str]:
    names = [call.label for turn in turns for call in turn]
    counts = Counter(names).items() if len(set(names)) < len(names) else ()
    return [
        make_shingle("repeat", name, str(level)) for name, count in counts for level in REPEAT_LEVELS if level <= count
    ]


def _make_recovery_shingles(turns: list[Turn]) -> Iterator[str]:
    failed: set[str] = set()
    for turn in turns:
        if failed:
            yield from (make_shingle("recovery", call.name) for call in turn if call.name in failed and not call.failed)
        for call in turn:
            if call.failed:
                failed.add(call.name)


_DESCRIPTIONS = {
    "tool": "{0}",
    "failure": "{0} fails",
    "recovery": "{0} succeeds after failing",
    "result": "{0} returns {1}",
    "arguments": "{0}({1})",
    "repeat": "{0} called {1} or more times",
    "order": "{0} → {1}",
    "ending": "ends with {0}",
}


def describe_shingle(shingle: str) -> str:
    """Return a description of `shingle` for display."""
    kind, *parts = shingle.split(SEPARATOR)
    if kind == "together":
        return " + ".join(parts) + " in one turn"
    if kind == "order" and parts[0] == START:
        return "no tool calls" if parts[1] == END else f"starts with {parts[1]}"
    if kind == "order" and parts[1] == END:
        return f"finishes with {parts[0]}"
    return _DESCRIPTIONS[kind].format(*parts)
