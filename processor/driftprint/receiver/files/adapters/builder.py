"""Builds OTLP requests from plain JSON values."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import json

from driftprint.receiver.files.records import FileRequest
from driftprint.translator.coding_agents.adapter import derive_id
from driftprint.translator.otlp.json import convert_to_protobuf
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.scalars import SPAN_ID_BYTES, TRACE_ID_BYTES

JsonObject = dict[str, Any]

_EPOCH = datetime.fromtimestamp(0, UTC)
_SCALAR_FIELDS = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}


def parse_time(value: Any) -> int:
    """Return nanoseconds from ISO 8601 (UTC by default), `[seconds, nanoseconds]`, a datetime or a Unix time."""
    if isinstance(value, list):
        return int(value[0]) * 10**9 + int(value[1])
    if isinstance(value, int | float):
        # The unit is inferred: any of seconds to nanoseconds gives a date between 1973 and 5138.
        return next((int(value * scale) for scale in (10**9, 10**6, 10**3) if value * scale < 10**20), int(value))
    if not value:
        return 0
    moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000


def build_ids(trace_id: str | None, span_id: str | None, parent_id: str | None = None) -> JsonObject:
    """Return the id fields of a span or log record. An id that is not hex of the right length is hashed."""
    return {
        "traceId": _normalize_id(trace_id, TRACE_ID_BYTES),
        "spanId": _normalize_id(span_id, SPAN_ID_BYTES),
        "parentSpanId": _normalize_id(parent_id, SPAN_ID_BYTES),
    }


def build_span(
    ids: JsonObject, name: str, start_time: int, end_time: int, attributes: JsonObject, failed: bool = False
) -> JsonObject:
    return ids | {
        "name": name,
        "startTimeUnixNano": start_time,
        "endTimeUnixNano": end_time or start_time,
        "attributes": build_attributes(attributes),
        "status": {"code": "ERROR" if failed else "UNSET"},
    }


def build_events(events: Iterable[JsonObject] | None, time_key: str) -> list[JsonObject]:
    return [
        {
            "name": event.get("name"),
            "timeUnixNano": parse_time(event.get(time_key)),
            "attributes": build_attributes(event.get("attributes") or {}),
        }
        for event in events or ()
    ]


def build_attributes(attributes: JsonObject) -> list[JsonObject]:
    return [{"key": key, "value": build_value(value)} for key, value in attributes.items() if value is not None]


def build_value(value: Any) -> JsonObject:
    if isinstance(value, dict):
        return {"kvlistValue": {"values": build_attributes(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [build_value(item) for item in value]}}
    if type(value) in _SCALAR_FIELDS:
        return {_SCALAR_FIELDS[type(value)]: value}
    return {} if value is None else {"stringValue": str(value)}


def build_request(
    signal: Signal, records: list[JsonObject], resource: JsonObject, scope: JsonObject | None = None
) -> FileRequest:
    kind, field = ("Spans", "spans") if signal is Signal.TRACES else ("Logs", "logRecords")
    scope = {key: (scope or {}).get(key) for key in ("name", "version")}
    entry = {"resource": {"attributes": build_attributes(resource)}, f"scope{kind}": [{"scope": scope, field: records}]}
    return FileRequest(signal, convert_to_protobuf(signal, json.encode({f"resource{kind}": [entry]})))


def format_json(value: Any) -> str | None:
    """Return `value` as JSON text, unless it already is a string or is `None`."""
    return value if value is None or isinstance(value, str) else json.encode(value).decode()


def _normalize_id(text: str | None, size: int) -> str:
    digits = (text or "").removeprefix("0x")
    if not digits.strip("0"):
        return ""
    return digits if re.fullmatch(f"[0-9a-fA-F]{{{2 * size}}}", digits) else derive_id(digits, size).hex()
