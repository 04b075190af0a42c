"""Converts verdicts to history rows."""

import logging
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any
from zlib import crc32

import msgspec
import polars as pl
from msgspec.structs import asdict

from driftprint.model.findings import ModeMatch, Verdict
from driftprint.model.run import CallPath, Ending, Vendor
from driftprint.storage.history.path_keys import PATH_KEY_COLUMNS, compute_path_keys
from driftprint.storage.history.schema import (
    MATCH_COLUMNS,
    MAX_TIMESTAMP,
    PROFILE_COLUMNS,
    SCHEMA,
    TIMESTAMP_TYPE,
    TURN_COLUMNS,
    USAGE_COLUMNS,
)

BATCH_SIZE = 512
"""Small enough for the CPU cache, and large enough to amortize the fixed cost of creating each column."""

_ITEM_TYPES = {name: dtype.inner for name, dtype in SCHEMA.items() if isinstance(dtype, pl.List)}
_CONTEXT_COLUMNS = ("namespace", "agent", "service", *PROFILE_COLUMNS)

_encode_json = msgspec.json.Encoder().encode


class _ColumnDictionary(dict[Hashable, int]):
    """Dictionary-encodes a group of columns, so that each distinct value is converted only once."""

    def __init__(self, names: Sequence[str], encode_value: Callable[[Any], bytes]) -> None:
        """`encode_value` returns a JSON object with the keys in `names`."""
        self._row_type = pl.Struct({name: SCHEMA[name] for name in names})
        self._encode_value = encode_value
        self._rows: list[bytes] = []

    def __missing__(self, value: Hashable) -> int:
        self._rows.append(self._encode_value(value))
        return self.setdefault(value, len(self))

    def decode_columns(self, indexes: pl.Series) -> list[pl.Series]:
        rows = pl.Series(self._rows, dtype=pl.Binary).cast(pl.String).str.json_decode(self._row_type)
        return rows.struct.unnest()[indexes].get_columns()


class FrameBuilder:
    """Accumulates verdicts in columnar form. A verdict that cannot be converted is logged and skipped."""

    def __init__(self) -> None:
        self.row_count = 0
        self._pending: list[Verdict] = []
        self._batches: list[pl.DataFrame] = []
        self._turn_items: list[list[pl.Series]] = []
        """The flattened per-turn columns of each batch. Polars converts flat lists 20 times as fast as nested ones."""
        self._dictionaries = {
            "context": _ColumnDictionary(_CONTEXT_COLUMNS, _encode_context),
            "path": _ColumnDictionary(("tools", "actions", "failed", "path", *PATH_KEY_COLUMNS), _encode_path),
            "vendors": _ColumnDictionary(("turn_vendors",), _encode_vendors),
            "match": _ColumnDictionary((*MATCH_COLUMNS, "causes"), _encode_match),
        }

    def add(self, verdicts: Sequence[Verdict]) -> None:
        self._pending += verdicts
        self.row_count += len(verdicts)
        if len(self._pending) >= BATCH_SIZE:
            self._convert_pending()

    def build_frame(self) -> pl.DataFrame:
        if self._pending:
            self._convert_pending()
        if not self._batches:
            return SCHEMA.to_frame()
        frame = pl.concat(self._batches, rechunk=True)
        decoded = [column for name, each in self._dictionaries.items() for column in each.decode_columns(frame[name])]
        items = map(pl.concat, zip(*self._turn_items, strict=True))
        turns = map(_split_into_lists, items, frame[TURN_COLUMNS], strict=True)
        times = [frame[name].clip(upper_bound=MAX_TIMESTAMP).cast(TIMESTAMP_TYPE) for name in ("start", "end")]
        columns = frame.to_dict() | {column.name: column for column in (*decoded, *turns, *times)}
        return pl.DataFrame([columns[name] for name in SCHEMA])

    def _convert_pending(self) -> None:
        """Convert the pending verdicts, bisecting a failed batch to isolate the verdicts at fault."""
        batches, self._pending = [self._pending], []
        while batches:
            try:
                self._convert_batch(batch := batches.pop())
            except Exception:
                if middle := len(batch) // 2:
                    batches += batch[middle:], batch[:middle]
                else:
                    logging.getLogger(__name__).exception(
                        "a run could not be converted and is missing from the history"
                    )

    def _convert_batch(self, verdicts: list[Verdict]) -> None:
        runs = [verdict.run for verdict in verdicts]
        scalars: dict[str, list[Any]] = {
            "trace_id": [run.trace_id.hex() for run in runs],
            "span_id": [run.span_id.hex() for run in runs],
            "conversation_id": [run.conversation_id for run in runs],
            "segment": [run.segment for run in runs],
            "sample_key": [crc32(r.conversation_id.encode() if r.conversation_id else r.trace_id) for r in runs],
            "answer": [run.answer and _encode_json(run.answer).decode() for run in runs],
            "destinations": [
                _encode_json(list(map(asdict, run.destinations))).decode() if run.destinations else None for run in runs
            ],
            "surprise": [verdict.surprise for verdict in verdicts],
            **{name: list(map(attrgetter(name), runs)) for name in USAGE_COLUMNS},
        }
        repeated: dict[str, list[Any]] = {
            "context": [
                (v.run.agent, v.run.service, v.fingerprint, v.profile, v.baseline_id, v.incident_id) for v in verdicts
            ],
            "path": [run.path for run in runs],
            "vendors": [run.turn_vendors for run in runs],
            "match": [verdict.match for verdict in verdicts],
        }
        turns = {name: list(map(attrgetter(name), runs)) for name in TURN_COLUMNS}
        integers = {
            "start": [run.start for run in runs],
            "end": [run.end for run in runs],
            **{name: list(map(self._dictionaries[name].__getitem__, values)) for name, values in repeated.items()},
            **{name: list(map(len, values)) for name, values in turns.items()},
        }
        columns = [_build_series(name, values) for name, values in scalars.items()]
        columns += [pl.Series(name, values, pl.UInt64) for name, values in integers.items()]
        turn_items = [_build_series(name, [*chain.from_iterable(values)]) for name, values in turns.items()]
        self._batches.append(pl.DataFrame(columns))
        self._turn_items.append(turn_items)


def _split_into_lists(items: pl.Series, lengths: pl.Series) -> pl.Series:
    offsets = lengths.cum_sum() - lengths
    return pl.select(pl.lit(items).implode().list.slice(pl.lit(offsets), pl.lit(lengths))).to_series()


def _build_series(name: str, values: Sequence[Any]) -> pl.Series:
    """Return a column, or the items of a list column. A number that overflows its type becomes null."""
    return pl.Series(name, values, _ITEM_TYPES.get(name, SCHEMA[name]), strict=False)


def _encode_context(context: tuple[Any, ...]) -> bytes:
    agent, *others = context
    return _encode_json(dict(zip(_CONTEXT_COLUMNS, (agent.namespace, agent.name, *others), strict=True)))


def _encode_match(match: ModeMatch) -> bytes:
    causes = _encode_json(match.causes).decode()
    return _encode_json({name: getattr(match, name) for name in MATCH_COLUMNS} | {"causes": causes})


@lru_cache(maxsize=4096)
def _encode_path(path: CallPath) -> bytes:
    calls = path.calls
    tools = None if path.turns is None else [call.name for call in calls]
    actions = [action.name for call in calls for action in call.actions or ()] or None
    failed = path.ending == Ending.ERROR or any(call.failed for call in calls)
    columns = {"tools": tools, "actions": actions, "failed": failed, "path": _encode_json(path).decode()}
    return _encode_json(columns | compute_path_keys(path))


def _encode_vendors(vendors: tuple[Vendor | None, ...]) -> bytes:
    return _encode_json({"turn_vendors": [vendor and asdict(vendor) for vendor in vendors]})
