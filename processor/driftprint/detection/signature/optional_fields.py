"""The fields of a path that only some telemetry shows, and their removal before a comparison."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from driftprint.model.run import CallPath, Run, ToolCall

OptionalField = tuple[str, str]
"""A field of `ToolCall` and the tool that it belongs to, or `ENDING_FIELD`."""

ENDING_FIELD: OptionalField = ("ending", "")
FIELD_DESCRIPTIONS = {
    "failed": "tool failures",
    "arguments": "argument names",
    "actions": "actions",
    "result": "result shapes",
    "ending": "how runs end",
}


def iter_optional_fields(path: CallPath) -> Iterator[tuple[OptionalField, Any]]:
    """Yield each optional field of `path` with its value, which is `None` if unknown."""
    for call in path.calls:
        yield ("failed", call.name), call.failed
        yield ("arguments", call.name), call.arguments
        if _may_have_actions(call):
            yield ("actions", call.name), call.actions
        if not call.failed:
            yield ("result", call.name), call.result
    yield ENDING_FIELD, path.ending


def map_optional_fields(path: CallPath, map_value: Callable[[OptionalField, Any], Any]) -> CallPath:
    """Return `path` with each optional field mapped through `map_value`, or the same object if nothing changes."""
    turns = path.turns and tuple(
        tuple(
            replace(
                call,
                failed=map_value(("failed", call.name), call.failed),
                arguments=map_value(("arguments", call.name), call.arguments),
                result=None if call.failed else map_value(("result", call.name), call.result),
                actions=map_value(("actions", call.name), call.actions) if _may_have_actions(call) else None,
            )
            for call in turn
        )
        for turn in path.turns
    )
    result = CallPath(turns, map_value(ENDING_FIELD, path.ending))
    return path if result == path else result


def project_to_common_fields(left: Sequence[Run], right: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """Return both sets of runs without the fields that either side's telemetry lacks."""
    paths = {run.path for run in (*left, *right)}
    if any(runs and all(run.path.turns is None for run in runs) for runs in (left, right)):
        projected = dict.fromkeys(paths, CallPath(None))
    else:
        missing_fields = _find_missing_fields(left) | _find_missing_fields(right)
        projected = {
            path: map_optional_fields(path, lambda field, value: None if field in missing_fields else value)
            for path in paths
        }
    left, right = ([replace(run, path=projected[run.path]) for run in runs] for runs in (left, right))
    return left, right


def find_tools_without_actions(runs: Iterable[Run]) -> set[str]:
    """Return the tools that have no action in any of `runs`, as all do in runs that release 0.1 stored."""
    calls = {call for path in {run.path for run in runs} for call in path.calls}
    return {call.name for call in calls} - {call.name for call in calls if call.actions}


def _may_have_actions(call: ToolCall) -> bool:
    """A call whose arguments are visible and contain no command does not lack its actions."""
    return call.actions is not None or call.arguments is None


def _find_missing_fields(runs: Sequence[Run]) -> set[OptionalField]:
    """Return the fields that are unknown in over 10% of their calls. The margin tolerates truncated values."""
    balance: dict[OptionalField, int] = {}
    for run in runs:
        for field, value in iter_optional_fields(run.path):
            balance[field] = balance.get(field, 0) + (9 if value is None else -1)
    missing_fields = {field for field, missing in balance.items() if missing > 0}
    return missing_fields | {("actions", tool) for tool in find_tools_without_actions(runs)}
