"""Typed, incrementally checkpointed state. Stages declare tables and hand over values; hosts serialize them."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


@dataclass(frozen=True, eq=False)
class StateTable[Key, Value]:
    """The schema of one kind of state. `name` is its unique storage id, so changing it requires a migration."""

    name: str
    key_type: type[Key]
    value_type: type[Value]


class StateEntry(NamedTuple):
    """A changed key. A `value` of `None` is a tombstone."""

    table: StateTable[Any, Any]
    key: Any
    value: Any


class StateReader(Protocol):
    def __call__[Key, Value](self, table: StateTable[Key, Value], /) -> Iterable[tuple[Key, Value]]:
        """Return the stored keys and values of `table`, in any order."""


class Stateful(Protocol):
    def snapshot(self) -> Iterator[StateEntry]:
        """Yield the entries that changed since the previous snapshot.

        Values alias live state, so serialize them before the next call to the stage. If producing an entry raises,
        only that entry is skipped, and the next snapshot yields the remaining ones.
        """

    def restore(self, read_table: StateReader) -> None:
        """Load a new instance from accumulated snapshots. Every declared table is read exactly once."""


class StateMap[Key, Value](OrderedDict[Key, Value]):
    """An ordered mapping that tracks dirty keys.

    Modify it only by item assignment, `del`, `pop` and `pop_oldest`, and call `mark_dirty` after mutating a value in
    place. A key that is added and removed between two snapshots produces no entry, so the tracking stays bounded even
    in a host that never takes a snapshot.
    """

    def __init__(self, table: StateTable[Key, Any]) -> None:
        self.table = table
        self._dirty: dict[Key, bool] = {}
        """For each dirty key, whether an earlier snapshot contains it."""

    def __setitem__(self, key: Key, value: Value) -> None:
        if key not in self._dirty:
            self._dirty[key] = key in self
        OrderedDict.__setitem__(self, key, value)

    def __delitem__(self, key: Key) -> None:
        OrderedDict.__delitem__(self, key)
        if not self._dirty.setdefault(key, True):
            del self._dirty[key]

    def pop(self, key: Key) -> Value:  # type: ignore[override]
        value = self[key]
        del self[key]
        return value

    def pop_oldest(self) -> Value:
        return self.pop(next(iter(self)))

    def mark_dirty(self, key: Key) -> None:
        self._dirty.setdefault(key, True)

    def load(self, key: Key, value: Value) -> None:
        """Insert a restored value without marking `key` dirty."""
        OrderedDict.__setitem__(self, key, value)

    def snapshot(self, to_state: Callable[[Value], object] | None = None) -> Iterator[StateEntry]:
        """Yield the dirty entries. `to_state` converts a live value to `table.value_type` where the two differ."""
        for key in list(self._dirty):
            del self._dirty[key]
            value = self.get(key)
            yield StateEntry(self.table, key, to_state(value) if to_state and value is not None else value)

    def restore(self, read_table: StateReader, sort_key: Callable[[Value], Any] | None = None) -> None:
        """Load the stored entries, ordered by `sort_key` of the value or, by default, by key."""
        entries: Iterable[tuple[Any, Value]] = read_table(self.table)
        for key, value in sorted(entries, key=lambda entry: sort_key(entry[1]) if sort_key else entry[0]):
            self.load(key, value)
