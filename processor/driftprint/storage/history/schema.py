"""The Parquet schema of the history, and the conversion of rows to verdicts."""

from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from driftprint.model.destinations import Destination
from driftprint.model.findings import ModeMatch, Verdict
from driftprint.model.run import AgentId, AnswerFeatures, CallPath, Run, Vendor

TIMESTAMP_TYPE = pl.Datetime("ns", "UTC")
MAX_TIMESTAMP = 2**63 - 1
VENDOR_TYPE = pl.Struct(dict.fromkeys(Vendor.__struct_fields__, pl.String))

_COLUMNS: dict[str, pl.DataType | type[pl.DataType]] = {
    "namespace": pl.String,
    "agent": pl.String,
    "service": pl.String,
    "trace_id": pl.String,
    "span_id": pl.String,
    "conversation_id": pl.String,
    "sample_key": pl.UInt32,
    "start": TIMESTAMP_TYPE,
    "end": TIMESTAMP_TYPE,
    "fingerprint": pl.String,
    "profile": pl.String,
    "baseline_id": pl.String,
    "incident_id": pl.String,
    "surprise": pl.Float64,
    "label": pl.String,
    "similarity": pl.Float64,
    "mode_id": pl.String,
    "mode_name": pl.String,
    "explanation": pl.String,
    "severity": pl.String,
    "causes": pl.String,
    "tools": pl.List(pl.String),
    "actions": pl.List(pl.String),
    "failed": pl.Boolean,
    "path": pl.String,
    "model_calls": pl.Int64,
    "input_tokens": pl.Int64,
    "output_tokens": pl.Int64,
    "reasoning_tokens": pl.Int64,
    "turn_input_tokens": pl.List(pl.Int64),
    "turn_output_tokens": pl.List(pl.Int64),
    "turn_vendors": pl.List(VENDOR_TYPE),
    "turn_response_ids": pl.List(pl.String),
    "answer": pl.String,
    "destinations": pl.String,
    "segment": pl.String,
    "flow": pl.String,
    "path_id": pl.Int64,
    "path_sketch": pl.Int64,
}
SCHEMA = pl.Schema(_COLUMNS)
SAMPLE_KEY_COUNT = 2**32
"""`sample_key` is uniform below this bound, and equal for all runs of a conversation."""

KEY_COLUMNS = ("trace_id", "span_id", "agent")
"""Together they identify a run."""
USAGE_COLUMNS = ("model_calls", "input_tokens", "output_tokens", "reasoning_tokens")
TURN_COLUMNS = ("turn_input_tokens", "turn_output_tokens", "turn_response_ids")
MATCH_COLUMNS = ("label", "similarity", "mode_id", "mode_name", "explanation", "severity")
PROFILE_COLUMNS = ("fingerprint", "profile", "baseline_id", "incident_id")


def decode_verdicts(rows: pl.DataFrame) -> list[Verdict]:
    """Convert rows to verdicts. The history does not store a run's `configuration` or `sub_runs`."""
    return [_decode_verdict(row) for row in rows.cast({"start": pl.Int64, "end": pl.Int64}).iter_rows(named=True)]


@lru_cache(maxsize=1024)
def decode_path(text: str) -> CallPath:
    return msgspec.json.decode(text, type=CallPath)


def _decode_destinations(text: str) -> tuple[Destination, ...]:
    fields = Destination.__struct_fields__
    return tuple(msgspec.convert([item[name] for name in fields], Destination) for item in msgspec.json.decode(text))


def _decode_verdict(row: dict[str, Any]) -> Verdict:
    run = Run(
        AgentId(row["agent"], row["namespace"]),
        bytes.fromhex(row["trace_id"]),
        bytes.fromhex(row["span_id"]),
        path=decode_path(row["path"]),
        turn_vendors=tuple(vendor and Vendor(**vendor) for vendor in row["turn_vendors"]),
        answer=row["answer"] and msgspec.json.decode(row["answer"], type=AnswerFeatures),
        destinations=_decode_destinations(row["destinations"] or "[]"),
        **{name: row[name] for name in ("start", "end", "service", "conversation_id", "segment", *USAGE_COLUMNS)},
    )
    for name in TURN_COLUMNS:
        setattr(run, name, tuple(row[name]))
    match = msgspec.convert([*(row[name] for name in MATCH_COLUMNS), msgspec.json.decode(row["causes"])], ModeMatch)
    return Verdict(run, match=match, **{name: row[name] for name in (*PROFILE_COLUMNS, "surprise")})
