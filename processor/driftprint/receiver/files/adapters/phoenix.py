"""Spans from Arize Phoenix: its REST API, and the rows of its dataframe exports."""

from collections.abc import Iterator
from typing import Any

from msgspec import json

from driftprint.receiver.files.adapters.builder import (
    JsonObject,
    build_events,
    build_ids,
    build_request,
    build_span,
    format_json,
    parse_time,
)
from driftprint.receiver.files.records import FileRequest
from driftprint.translator.otlp.json import convert_to_protobuf
from driftprint.translator.otlp.signal import Signal

_JSON_ATTRIBUTES = ("metadata", ".json_schema", "parameters", ".arguments", ".value")
"""The suffixes of attributes that were JSON text before Phoenix parsed them."""


def convert_phoenix_span(record: JsonObject) -> FileRequest:
    fields = dict(_flatten_value("", {key: value for key, value in record.items() if key != "events"}))
    attributes = {
        key.removeprefix("attributes."): value for key, value in fields.items() if key.startswith("attributes.")
    }
    span = build_span(
        build_ids(fields["context.trace_id"], fields["context.span_id"], fields.get("parent_id")),
        fields["name"],
        parse_time(fields["start_time"]),
        parse_time(fields.get("end_time")),
        {"openinference.span.kind": fields.get("span_kind")} | attributes,
        failed=fields.get("status_code") == "ERROR",
    )
    span["events"] = build_events(record.get("events"), "timestamp")
    return build_request(Signal.TRACES, [span], {"service.name": "phoenix"})


def convert_phoenix_otlp_span(record: JsonObject) -> FileRequest:
    """Convert an item of `/spans/otlpv1`, which is a bare OTLP span in snake case."""
    resource = {"attributes": [{"key": "service.name", "value": {"string_value": "phoenix"}}]}
    request = {"resource_spans": [{"resource": resource, "scope_spans": [{"spans": [record]}]}]}
    return FileRequest(Signal.TRACES, convert_to_protobuf(Signal.TRACES, json.encode(request)))


def _flatten_value(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield OpenInference's flat keys, such as `llm.input_messages.0.message.role`, for a nested value."""
    if key.endswith(_JSON_ATTRIBUTES) and isinstance(value, dict | list):
        yield key, format_json(value)
    elif isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], dict)):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_value(f"{key}.{name}" if key else str(name), item)
    elif isinstance(value, float) and value.is_integer() and "token_count" in key:
        yield key, int(value)  # A dataframe column with missing values has a float type.
    elif value is not None and value == value:  # NaN is a missing value too.
        yield key, value
