"""The console and file exporters of the OpenTelemetry SDKs for Python and JavaScript."""

from driftprint.receiver.files.adapters.builder import (
    JsonObject,
    build_attributes,
    build_events,
    build_ids,
    build_request,
    build_span,
    build_value,
    parse_time,
)
from driftprint.receiver.files.records import FileRequest
from driftprint.translator.otlp.signal import Signal

_JS_STATUS_ERROR = 2


def convert_python_span(record: JsonObject) -> FileRequest:
    context = record["context"]
    span = build_span(
        build_ids(context["trace_id"], context["span_id"], record.get("parent_id")),
        record["name"],
        parse_time(record["start_time"]),
        parse_time(record.get("end_time")),
        record.get("attributes") or {},
        failed=(record.get("status") or {}).get("status_code") == "ERROR",
    )
    span["kind"] = (record.get("kind") or "").removeprefix("SpanKind.")
    span["events"] = build_events(record.get("events"), "timestamp")
    return build_request(Signal.TRACES, [span], _get_resource(record), record.get("instrumentation_scope"))


def convert_python_log(record: JsonObject) -> FileRequest:
    ids = build_ids(record.get("trace_id"), record.get("span_id"))
    time = parse_time(record.get("timestamp") or record.get("observed_timestamp"))
    return _build_log_request(record, ids, time, record.get("event_name"), record.get("body"))


def convert_js_span(record: JsonObject) -> FileRequest:
    """Convert a serialized `ReadableSpan`, or the flattened forms that Copilot CLI and the console exporter use."""
    context = record.get("_spanContext") or record.get("spanContext") or record
    parent_id = (record.get("parentSpanContext") or {}).get("spanId") or record.get("parentSpanId")
    start_time = parse_time(record.get("startTime") or record["timestamp"])
    span = build_span(
        build_ids(context["traceId"], context.get("spanId") or record["id"], parent_id or record.get("parentId")),
        record["name"],
        start_time,
        parse_time(record["endTime"]) if "endTime" in record else start_time + int(record["duration"] * 1000),
        record.get("attributes") or {},
        failed=(record.get("status") or {}).get("code") == _JS_STATUS_ERROR,
    )
    span["kind"] = record.get("kind", 0) + 1  # OTLP reserves 0 for an unspecified kind.
    span["events"] = build_events(record.get("events"), "time")
    return build_request(Signal.TRACES, [span], _get_resource(record), _get_scope(record))


def convert_js_log(record: JsonObject) -> FileRequest:
    context = record.get("spanContext") or record.get("_spanContext") or {}
    ids = build_ids(context.get("traceId"), context.get("spanId"))
    event_name, body = record.get("_eventName") or record.get("eventName"), record.get("_body", record.get("body"))
    return _build_log_request(record, ids, parse_time(record["hrTime"]), event_name, body)


def _build_log_request(
    record: JsonObject, ids: JsonObject, time: int, event_name: str | None, body: object
) -> FileRequest:
    attributes = build_attributes(record.get("attributes") or {})
    log = ids | {"timeUnixNano": time, "eventName": event_name, "body": build_value(body), "attributes": attributes}
    return build_request(Signal.LOGS, [log], _get_resource(record), _get_scope(record))


def _get_resource(record: JsonObject) -> JsonObject:
    resource = record.get("resource") or {}
    # In `_rawAttributes`, the first value of a key takes precedence.
    raw_attributes = dict(reversed(resource.get("_rawAttributes") or []))
    return raw_attributes or resource.get("attributes") or resource.get("_attributes") or {}


def _get_scope(record: JsonObject) -> JsonObject | None:
    return record.get("instrumentationScope") or record.get("instrumentationLibrary")
