"""Which tools and actions of a run came before each other one."""

from functools import lru_cache

from driftprint.model.action import qualify_action
from driftprint.model.run import CallPath

MAX_TOOLS = 64
"""Bounds the cost of a long run, which is quadratic in its number of distinct tools and actions."""

Predecessors = frozenset[tuple[str, frozenset[str]]]
"""Each tool or action of a run, with the others that the run used up to and including the turn of its first call."""


@lru_cache(maxsize=8192)
def get_predecessors(path: CallPath) -> Predecessors:
    """A call that has actions is represented by those, because a generic tool has no single risk."""
    predecessors: dict[str, frozenset[str]] = {}
    for turn in path.turns or ():
        names = [
            name
            for call in turn
            for name in [qualify_action(call.name, action) for action in call.actions or () if action.risk]
            or [call.name]
            if name not in predecessors
        ]
        if names and len(predecessors) < MAX_TOOLS:
            used = frozenset([*predecessors, *names])
            predecessors |= dict.fromkeys(names, used)
    return frozenset(predecessors.items())
