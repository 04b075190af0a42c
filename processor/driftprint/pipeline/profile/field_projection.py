"""Projects paths onto the optional fields of a profile's baseline, so that a telemetry change is not taken for drift.

A field that was absent when first observed is removed from later paths. A field that a path lacks is imputed, until it
is missing often enough to be removed from both the baseline and later paths.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from driftprint.detection.signature.optional_fields import OptionalField, iter_optional_fields, map_optional_fields
from driftprint.model.action import Action
from driftprint.model.run import CallPath, Ending, ToolCall

MISS_THRESHOLD, MISS_WINDOW_RUNS = 3, 100
PATH_CACHE_SIZE = 400
MAX_FIELDS = 8000

_IMPUTED_VALUES: dict[str, Any] = {"failed": False, "ending": Ending.ANSWER}
_INTERRUPTED_ENDINGS = Ending.TOOL_CALL, Ending.PAUSED, Ending.ERROR
"""After these endings, the outcome of the last tool call is legitimately unknown."""


class FieldProjectionState(Struct, array_like=True, forbid_unknown_fields=True):
    example_values: dict[OptionalField, bool | str | tuple[str | Action, ...] | None] = {}
    """The value to impute for each field, or `None` if the field is removed."""
    recent_misses: list[tuple[int, list[OptionalField]]] = []
    """The numbers of recent runs that lacked fields, with those fields."""
    ignored_fields: list[str] = []
    """The names of the removed fields that have been reported."""


class CoverageChange(NamedTuple):
    """The names of the fields that one run is the first to lose or to gain."""

    lost: list[str]
    gained: list[str]


class FieldProjection:
    def __init__(self, state: FieldProjectionState | None = None) -> None:
        self.state = state or FieldProjectionState()
        self.path_cache: dict[CallPath, CallPath] = {}
        """The projections of the paths for which `observe_path` would change no state."""
        self._unchanged_parts: set[ToolCall | str | None] = set()
        """The calls and endings that project to themselves."""

    def observe_path(self, path: CallPath, run_number: int) -> tuple[CallPath, CoverageChange | None]:
        """Record the fields of `path`, and return its projection with the resulting change in coverage."""
        parts: list[ToolCall | str | None] = [*path.calls, path.ending]
        if self._unchanged_parts.issuperset(parts):
            self._cache_projection(path, path)
            return path, None
        examples, ignored = self.state.example_values, self.state.ignored_fields
        missing, extra = [], []
        for field, value in iter_optional_fields(path):
            if field not in examples:
                if len(examples) < MAX_FIELDS:
                    examples[field] = None if value is None else _IMPUTED_VALUES.get(field[0], value)
            elif value is None and examples[field] is not None:
                missing.append(field)
            elif value is not None and examples[field] is None:
                extra.append(field[0])
        lost = self._record_miss(missing, run_number) if missing and path.ending not in _INTERRUPTED_ENDINGS else []
        gained = sorted(set(extra).difference(ignored))
        ignored += gained + [name for name in lost if name not in ignored]
        projected = self.project_path(path) if missing or extra else path
        if not missing:
            self._cache_projection(path, projected)
            if not extra and len(self._unchanged_parts) < MAX_FIELDS:
                self._unchanged_parts.update(parts)
        return projected, CoverageChange(lost, gained) if lost or gained else None

    def remove_actions(self, tools: Iterable[str]) -> None:
        """Remove the actions of `tools` from later paths, because the baseline has none for them."""
        self.state.example_values.update({("actions", tool): None for tool in tools})

    def project_path(self, path: CallPath) -> CallPath:
        return path if path.turns is None else map_optional_fields(path, self._project_value)

    def _cache_projection(self, path: CallPath, projected: CallPath) -> None:
        if len(self.path_cache) >= PATH_CACHE_SIZE:
            self.path_cache.clear()
        self.path_cache[path] = projected

    def _project_value(self, field: OptionalField, value: Any) -> Any:
        example = self.state.example_values.get(field, value)
        return example if example is None or value is None else value

    def _record_miss(self, missing: list[OptionalField], run_number: int) -> list[str]:
        """Remove the missed fields once `MISS_THRESHOLD` is reached, and return their names."""
        state = self.state
        state.recent_misses = [miss for miss in state.recent_misses if run_number - miss[0] < MISS_WINDOW_RUNS]
        state.recent_misses.append((run_number, missing))
        if len(state.recent_misses) < MISS_THRESHOLD:
            return []
        missed_fields = {field for _, fields in state.recent_misses for field in fields}
        names = [name for name, _ in missed_fields]
        for field in state.example_values:
            # If two tools lose the same field, capture was disabled, which also affects rarely called tools.
            if field in missed_fields or names.count(field[0]) > 1:
                state.example_values[field] = None
        state.recent_misses = []
        self.path_cache.clear()
        self._unchanged_parts.clear()
        return sorted(set(names))
