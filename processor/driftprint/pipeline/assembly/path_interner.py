"""Interns call paths, and resolves the key placeholders in them."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec.structs import replace

from driftprint.model.run import CallPath, Ending, ToolCall, Turn
from driftprint.pipeline.state import StateEntry, StateMap, StateReader, StateTable
from driftprint.translator.batch import intern_value
from driftprint.translator.cache import SizedCache
from driftprint.translator.key_filter import ANY_KEY, PLACEHOLDER_PREFIX

MAX_NAMES = 20_000
_OBJECT_PREFIX = "object:"

KEY_NAME_TABLE = StateTable("assembly.key_names", str, str)

CallSequence = tuple[ToolCall | None, ...]
"""A flattened path: `None` starts a turn, and the turn's calls follow in any order."""


class PathInterner:
    """Resolves the placeholders that the translator emits for JSON keys until they recur.

    The names are checkpointed, because a restarted translator emits placeholders until the keys recur again.
    """

    def __init__(self) -> None:
        self._names: StateMap[str, str] = StateMap(KEY_NAME_TABLE)
        self._paths: SizedCache[tuple[CallSequence | None, Ending], CallPath] = SizedCache(16)
        self._turns: SizedCache[Turn, Turn] = SizedCache(8)

    def register_names(self, names: dict[str, str]) -> None:
        """Register confirmed key names by their placeholders."""
        for placeholder, name in names.items():
            if placeholder not in self._names:
                self._names[placeholder] = name
                if len(self._names) > MAX_NAMES:
                    self._names.pop_oldest()
                self._paths.clear()
                self._turns.clear()

    def intern_path(self, sequence: CallSequence | None, ending: Ending) -> CallPath:
        if (path := self._paths.get((sequence, ending))) is None:
            turns = None if sequence is None else tuple(map(self._intern_turn, _split_sequence(sequence)))
            self._paths.put((sequence, ending), path := intern_value(CallPath(turns, ending)), 40 * len(sequence or ()))
        return path

    def snapshot(self) -> Iterator[StateEntry]:
        return self._names.snapshot()

    def restore(self, read_table: StateReader) -> None:
        self._names.restore(read_table)

    def _intern_turn(self, calls: Turn) -> Turn:
        if (turn := self._turns.get(calls)) is None:
            turn = tuple(sorted(map(self._resolve_call, calls), key=_get_sort_key))
            self._turns.put(calls, turn, 100 * len(calls))
        return turn

    def _resolve_call(self, call: ToolCall) -> ToolCall:
        arguments, result = call.arguments and self._resolve_keys(call.arguments), call.result
        if result and result.startswith(_OBJECT_PREFIX) and PLACEHOLDER_PREFIX in result:
            result = _OBJECT_PREFIX + ",".join(self._resolve_keys(result.removeprefix(_OBJECT_PREFIX).split(",")))
        return replace(call, arguments=arguments, result=None if call.failed else result)

    def _resolve_keys(self, keys: Iterable[str]) -> tuple[str, ...]:
        names = {self._names.get(key, ANY_KEY) if key.startswith(PLACEHOLDER_PREFIX) else key for key in keys}
        return tuple(sorted(names))


def _split_sequence(sequence: CallSequence) -> Iterator[Turn]:
    starts = [index for index, call in enumerate(sequence) if call is None]
    return (tuple(filter(None, sequence[start:end])) for start, end in pairwise([*starts, len(sequence)]))


def _get_sort_key(call: ToolCall) -> tuple[object, ...]:
    return call.name, bool(call.failed), call.arguments or (), call.result or "", repr(call.actions)
