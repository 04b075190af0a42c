"""Converts a trace of a Jaeger JSON export back to the OTLP that Jaeger received."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct, field

from driftprint.model.errors import InputError
from driftprint.translator.otlp.json import convert_to_protobuf, repair_json
from driftprint.translator.otlp.signal import Signal

_MICROSECOND = 1000
_VALUE_FIELDS = {"bool": "boolValue", "int64": "intValue", "float64": "doubleValue", "binary": "bytesValue"}
_TYPE_NAMES = {bool: "bool", int: "int64", float: "float64"}

_Json = dict[str, Any]


class _Tag(Struct):
    key: str
    value: str | bool | int | float | None = None
    type: str = ""


class _Reference(Struct):
    type: str = field(name="refType")
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")


class _Log(Struct):
    timestamp: int = 0
    fields: list[_Tag] | None = None


class _Process(Struct, rename="camel"):
    service_name: str = ""
    tags: list[_Tag] | None = None


class _Span(Struct, rename="camel"):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    parent_span_id: str = field(name="parentSpanID", default="")
    process_id: str = field(name="processID", default="")
    operation_name: str = ""
    start_time: int = 0
    duration: int = 0
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None


class _Trace(Struct):
    spans: list[_Span]
    processes: dict[str, _Process] = {}


def convert_jaeger_trace(text: str) -> bytes:
    try:
        trace = msgspec.json.decode(repair_json(text), type=_Trace, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not a valid Jaeger trace: {error}") from None
    by_process: dict[str, list[_Json]] = defaultdict(list)
    for span in trace.spans:
        by_process[span.process_id].append(_convert_span(span))
    resources = [
        {"resource": _convert_process(trace.processes.get(process, _Process())), "scopeSpans": scope_spans}
        for process, scope_spans in by_process.items()
    ]
    return convert_to_protobuf(Signal.TRACES, msgspec.json.encode({"resourceSpans": resources}))


def _convert_process(process: _Process) -> _Json:
    return {
        "attributes": _convert_tags(_index_tags([_Tag("service.name", process.service_name), *(process.tags or ())]))
    }


def _convert_span(span: _Span) -> _Json:
    tags = _index_tags(span.tags)
    scope = {part: _pop_tag(tags, f"otel.scope.{part}", f"otel.library.{part}") for part in ("name", "version")}
    failed = _pop_tag(tags, "error").lower() == "true"
    status = {"code": _pop_tag(tags, "otel.status_code"), "message": _pop_tag(tags, "otel.status_description")}
    references = sorted(span.references or (), key=lambda reference: reference.type != "CHILD_OF")
    parent = next((reference for reference in references if reference.trace_id == span.trace_id), None)
    converted = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": (parent.span_id if parent else span.parent_span_id).lstrip("0"),
        "name": span.operation_name,
        "kind": _pop_tag(tags, "span.kind"),
        "startTimeUnixNano": span.start_time * _MICROSECOND,
        "endTimeUnixNano": (span.start_time + span.duration) * _MICROSECOND,
        "status": status | {"code": "ERROR"} if failed else status,
        "events": [_convert_log(log) for log in span.logs or ()],
        "links": [{"traceId": link.trace_id, "spanId": link.span_id} for link in references if link is not parent],
        "attributes": _convert_tags(tags),
    }
    return {"scope": scope, "spans": [converted]}


def _convert_log(log: _Log) -> _Json:
    fields = _index_tags(log.fields)
    name = _pop_tag(fields, "event")
    return {"timeUnixNano": log.timestamp * _MICROSECOND, "name": name, "attributes": _convert_tags(fields)}


def _index_tags(tags: list[_Tag] | None) -> dict[str, _Tag]:
    return {tag.key: tag for tag in tags or ()}


def _pop_tag(tags: dict[str, _Tag], *keys: str) -> str:
    """Remove `keys`, which encode one OTLP field, and return the first value."""
    values = [tags.pop(key).value for key in keys if key in tags]
    return str(values[0]) if values else ""


def _convert_tags(tags: dict[str, _Tag]) -> list[_Json]:
    return [{"key": tag.key, "value": {_get_value_field(tag): tag.value}} for tag in tags.values()]


def _get_value_field(tag: _Tag) -> str:
    declared = tag.type.lower()
    name = declared if declared in _VALUE_FIELDS else _TYPE_NAMES.get(type(tag.value), "string")
    return _VALUE_FIELDS.get(name, "stringValue")
