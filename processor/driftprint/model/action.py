"""What a call to a generic tool does, and how much harm it can cause."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

ACTION_SEPARATOR = ": "


class Risk(StrEnum):
    READ = "read"
    WRITE = "write"
    DESTRUCTIVE = "destructive"


RISK_RANKS: dict[Risk | None, int] = {risk: rank for rank, risk in enumerate([None, *Risk])}


class Action(Struct, frozen=True, cache_hash=True, array_like=True, forbid_unknown_fields=True):
    name: str
    """A catalog entry such as `kubectl delete`, `DROP TABLE` or `POST`. It contains no argument value."""
    risk: Risk | None
    """`None` for an enum value that selects no operation, such as a unit. The tool's own risk then applies."""


def sort_actions(actions: Iterable[Action]) -> tuple[Action, ...]:
    """Return the distinct `actions` by descending risk, and otherwise in their original order."""
    return tuple(sorted(dict.fromkeys(actions), key=lambda action: -RISK_RANKS[action.risk]))


def qualify_action(tool: str, action: Action) -> str:
    """Return the name under which an action is tracked beside the tools: `bash: git push`, `editor: view`."""
    return f"{tool}{ACTION_SEPARATOR}{action.name.removeprefix(f'{tool} ')}"
