"""Compares the structure of two tool results. Values, lengths and nulls are data and are ignored."""

import re
from collections.abc import Iterator
from typing import Any

_TYPE_NAMES = {dict: "an object", list: "an array", str: "text", bool: "a boolean", int: "a number", float: "a number"}
_FIELD_NAME = re.compile(r"(?!.*\d{3})[A-Za-z_$][\w$ -]{0,63}")
"""Keys that do not match are data, such as ids, dates, paths and addresses."""
_MAX_DEPTH = 6


def find_shape_differences(before: Any, after: Any) -> list[str]:
    return list(_iter_differences([_normalize_result(before)], [_normalize_result(after)], "result", _MAX_DEPTH))


def _normalize_result(result: Any) -> Any:
    """Remove the `result` wrapper that MCP libraries put around a non-object, and convert a scalar to text."""
    while isinstance(result, dict) and result.keys() == {"result"}:
        result = result["result"]
    return str(result) if isinstance(result, int | float) else result


def _iter_differences(before: list[Any], after: list[Any], path: str, remaining_depth: int) -> Iterator[str]:
    """Compare all the values at `path` in each result, such as one field of every row."""
    old_types, new_types = _get_type_names(before), _get_type_names(after)
    if not (old_types and new_types and remaining_depth):
        return
    if not old_types & new_types:
        yield f"{path} was {' or '.join(sorted(old_types))} and is now {' or '.join(sorted(new_types))}"
        return
    yield from _iter_differences(_flatten_arrays(before), _flatten_arrays(after), f"{path}[]", remaining_depth - 1)
    (old_row_count, old_fields), (new_row_count, new_fields) = _group_by_field(before), _group_by_field(after)
    for name in sorted(old_fields.keys() | new_fields.keys()) if old_row_count and new_row_count else ():
        old_values, new_values = old_fields.get(name, []), new_fields.get(name, [])
        if len(old_values) == old_row_count and not new_values:
            yield f"{path}.{name} is gone"
        elif len(new_values) == new_row_count and not old_values:
            yield f"{path}.{name} is new"
        else:
            yield from _iter_differences(old_values, new_values, f"{path}.{name}", remaining_depth - 1)


def _get_type_names(values: list[Any]) -> set[str]:
    return {_TYPE_NAMES[type(value)] for value in values if type(value) in _TYPE_NAMES}


def _flatten_arrays(values: list[Any]) -> list[Any]:
    return [item for value in values if isinstance(value, list) for item in value]


def _group_by_field(values: list[Any]) -> tuple[int, dict[str, list[Any]]]:
    """Return the number of non-empty objects in `values`, and their values by field name."""
    rows = [value for value in values if isinstance(value, dict) and value]
    fields: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items():
            if _FIELD_NAME.fullmatch(name):
                fields.setdefault(name, []).append(value)
    return len(rows), fields
