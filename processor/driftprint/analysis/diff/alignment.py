"""Aligns the tool calls of two runs by their longest common subsequence, and classifies each difference."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from rapidfuzz.distance import Indel

from driftprint.model.run import CallPath, ToolCall


class DriftKind(StrEnum):
    SOFT = "soft"
    """The same outcome, reached with retries, fallbacks or extra model calls."""
    HARD = "hard"
    """A changed structure or outcome."""


class AlignedStep(Struct, frozen=True):
    """One row of an alignment. `before` or `after` is `None` if only the other run made the call."""

    before: ToolCall | None
    after: ToolCall | None
    before_index: int | None
    after_index: int | None
    drift: DriftKind | None = None
    reason: str = ""


class _IndexedCall(NamedTuple):
    call: ToolCall
    call_index: int
    turn_index: int
    was_retried: bool
    """Whether the call failed and the same tool succeeded in a later turn."""
    is_retry: bool
    pending_retry: str | None
    """The tool that failed before this call and is retried successfully after it."""

    @property
    def is_recovery(self) -> bool:
        return self.was_retried or self.pending_retry is not None


class _AlignmentBlock(NamedTuple):
    is_match: bool
    old_calls: list[_IndexedCall]
    new_calls: list[_IndexedCall]


type _CallPair = tuple[_IndexedCall | None, _IndexedCall | None]
type _Classification = tuple[DriftKind | None, str]


def align_paths(before: CallPath, after: CallPath, *, compare_turns: bool = True) -> list[AlignedStep]:
    """Align two paths, comparing only the fields that both have. Calls within a turn are unordered.

    If `compare_turns` is false, the grouping of calls into turns is ignored.
    """
    if before.turns is None or after.turns is None:
        return []
    new_calls = _index_calls(_sort_turns(after, reference=before.calls))
    old_calls = _index_calls(_sort_turns(before, reference=[entry.call for entry in new_calls]))
    blocks = list(_split_blocks(old_calls, new_calls))
    mismatches = [block for block in blocks if not block.is_match]
    deleted = Counter(entry.call.label for block in mismatches for entry in block.old_calls if not entry.was_retried)
    inserted = Counter(entry.call.label for block in mismatches for entry in block.new_calls if not entry.was_retried)
    moved_tools = set(deleted & inserted)
    old_tools = {entry.call.label for entry in old_calls}

    steps = []
    previous_match: tuple[_IndexedCall, _IndexedCall] | None = None
    for block in blocks:
        for old, new in _pair_calls(block, moved_tools):
            if block.is_match and old and new:
                drift, reason = _classify_field_changes(old.call, new.call)
                if not drift and previous_match and compare_turns:
                    drift, reason = _classify_turn_change(*previous_match, old, new)
                previous_match = old, new
            else:
                drift, reason = _classify_mismatch(old, new, moved_tools, old_tools)
                previous_match = None
            calls = old.call if old else None, new.call if new else None
            indexes = old.call_index if old else None, new.call_index if new else None
            steps.append(AlignedStep(*calls, *indexes, drift, reason))
    return steps


def _sort_turns(path: CallPath, reference: list[ToolCall]) -> list[list[ToolCall]]:
    """Return the non-empty turns of `path`, each sorted by the order of the same tools in `reference`."""
    indexes_by_tool: dict[str, deque[int]] = defaultdict(deque)
    for index, call in enumerate(reference):
        if not call.failed:
            indexes_by_tool[call.label].append(index)

    def take_reference_index(call: ToolCall) -> int:
        indexes = indexes_by_tool[call.label]
        return len(reference) if not indexes else indexes[0] if call.failed else indexes.popleft()

    return [sorted(sorted(turn, key=_get_sort_key), key=take_reference_index) for turn in path.turns or () if turn]


def _get_sort_key(call: ToolCall) -> tuple[str, bool, tuple[str, ...], str]:
    return call.label, bool(call.failed), call.arguments or (), call.result or ""


def _index_calls(turns: list[list[ToolCall]]) -> list[_IndexedCall]:
    last_success = {call.name: index for index, turn in enumerate(turns) for call in turn if not call.failed}
    calls: list[_IndexedCall] = []
    pending_retries: dict[str, None] = {}
    for turn_index, turn in enumerate(turns):
        retry_flags = [call.name in pending_retries and not call.failed for call in turn]
        for call in turn:
            if not call.failed:
                pending_retries.pop(call.name, None)
        oldest_pending = next(iter(pending_retries), None)
        for call, is_retry in zip(turn, retry_flags, strict=True):
            was_retried = bool(call.failed) and last_success.get(call.name, -1) > turn_index
            pending_retry = None if is_retry else oldest_pending
            calls.append(_IndexedCall(call, len(calls), turn_index, was_retried, is_retry, pending_retry))
            if was_retried:
                pending_retries[call.name] = None
    return calls


def _split_blocks(old_calls: list[_IndexedCall], new_calls: list[_IndexedCall]) -> Iterator[_AlignmentBlock]:
    """Yield alternating mismatching and matching blocks, either of which may be empty."""
    symbols: dict[tuple[str, bool], int] = {}
    old_symbols, new_symbols = (
        [symbols.setdefault((entry.call.label, entry.was_retried), len(symbols)) for entry in calls]
        for calls in (old_calls, new_calls)
    )
    old_end = new_end = 0
    for match in Indel.opcodes(old_symbols, new_symbols).as_matching_blocks():
        yield _AlignmentBlock(False, old_calls[old_end : match.a], new_calls[new_end : match.b])
        old_end, new_end = match.a + match.size, match.b + match.size
        yield _AlignmentBlock(True, old_calls[match.a : old_end], new_calls[match.b : new_end])


def _pair_calls(block: _AlignmentBlock, moved_tools: set[str]) -> Iterator[_CallPair]:
    """Pair the calls of `block` in order. In a mismatch, recovery calls and moved calls are never substitutions."""
    old_queue, new_queue = deque(block.old_calls), deque(block.new_calls)
    pairable = (
        [entry for entry in calls if block.is_match or not (entry.is_recovery or entry.call.label in moved_tools)]
        for calls in (block.old_calls, block.new_calls)
    )
    for old, new in zip(*pairable, strict=False):
        while (entry := old_queue.popleft()) is not old:
            yield entry, None
        while (entry := new_queue.popleft()) is not new:
            yield None, entry
        yield old, new
    yield from ((entry, None) for entry in old_queue)
    yield from ((None, entry) for entry in new_queue)


def _classify_field_changes(old: ToolCall, new: ToolCall) -> _Classification:
    reasons = []
    if None not in (old.failed, new.failed) and old.failed != new.failed:
        reasons.append("now fails" if new.failed else "no longer fails")
    elif not (old.failed or new.failed) and old.result and new.result and old.result != new.result:
        reasons.append(f"result {old.result} → {new.result}")
    if old.arguments is not None and new.arguments is not None and old.arguments != new.arguments:
        reasons.append(f"arguments ({', '.join(old.arguments)}) → ({', '.join(new.arguments)})")
    if old.actions is not None and new.actions is not None and set(old.actions) != set(new.actions):
        old_names, new_names = (", ".join(action.name for action in actions) for actions in (old.actions, new.actions))
        reasons.append(f"actions ({old_names}) → ({new_names})")
    return DriftKind.HARD if reasons else None, "; ".join(reasons)


def _classify_turn_change(
    previous_old: _IndexedCall, previous_new: _IndexedCall, old: _IndexedCall, new: _IndexedCall
) -> _Classification:
    was_parallel, is_parallel = previous_old.turn_index == old.turn_index, previous_new.turn_index == new.turn_index
    if was_parallel == is_parallel or old.is_retry or new.is_retry:
        return None, ""
    if is_parallel:
        return DriftKind.HARD, f"no longer waits for {previous_new.call.label}"
    return DriftKind.SOFT, f"takes a turn of its own after {previous_new.call.label}"


def _classify_mismatch(
    old: _IndexedCall | None, new: _IndexedCall | None, moved_tools: set[str], old_tools: set[str]
) -> _Classification:
    if old and new:
        return DriftKind.HARD, "another action" if old.call.name == new.call.name else "another tool"
    entry = old or new
    assert entry is not None
    if entry.call.label in moved_tools and not entry.was_retried:
        return DriftKind.HARD, "moved here" if new else "moved away"
    if old:
        return (None, "recovery is no longer needed") if old.is_recovery else (DriftKind.HARD, "skipped")
    if entry.was_retried:
        return DriftKind.SOFT, "failed, then retried"
    if entry.pending_retry:
        return DriftKind.SOFT, f"recovery after {entry.pending_retry} failed"
    return DriftKind.HARD, "one more call" if entry.call.label in old_tools else "new step"
