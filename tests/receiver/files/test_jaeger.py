import json

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status, TracesData

from driftprint.receiver.files.reader import read_requests
from tests.receiver.files.encoding import read_records
from tests.support.spans import make_key_values

TRACE_ID = "3e289017fe03ffd7"


def make_tags(values):
    types = {str: "string", bool: "bool", int: "int64", float: "float64"}
    return [{"key": key, "type": types[type(value)], "value": value} for key, value in values.items()]


def make_trace(start=1_790_000_000_000_000, **fields):
    span = {
        "traceID": TRACE_ID,
        "spanID": "2",
        "operationName": "chat",
        "references": None,
        "startTime": start,
        "duration": 1500,
        "processID": "p1",
    }
    process = {"serviceName": "shop", "tags": make_tags({"service.namespace": "prod"})}
    return {"traceID": TRACE_ID, "spans": [span | fields], "processes": {"p1": process}, "warnings": None}


def write_export(directory, document):
    (directory / "jaeger.json").write_text(json.dumps(document, indent=4))
    return directory / "jaeger.json"


def test_jaeger_tags_are_converted_back_to_span_fields(tmp_path):
    attributes = {"gen_ai.usage.input_tokens": 7, "temperature": 0.5, "stream": False, "model": "gpt"}
    fields = {"span.kind": "client", "error": True, "otel.status_description": "timeout", "otel.scope.name": "openai"}
    export = make_trace(
        tags=[*make_tags(attributes | fields), {"key": "big", "type": "int64", "value": "9007199254740993"}],
        logs=[{"timestamp": 5, "fields": make_tags({"event": "exception", "exception.type": "Timeout"})}],
        references=[
            {"refType": "FOLLOWS_FROM", "traceID": "ff", "spanID": "9"},
            {"refType": "CHILD_OF", "traceID": TRACE_ID, "spanID": "1"},
        ],
    )
    [(_, body)] = read_requests([write_export(tmp_path, {"data": [export], "total": 0, "errors": None})], pytest.fail)
    [resource] = TracesData.FromString(body).resource_spans
    assert list(resource.resource.attributes) == make_key_values({"service.name": "shop", "service.namespace": "prod"})
    assert resource.scope_spans[0].scope.name == "openai"
    assert resource.scope_spans[0].spans[0] == Span(
        trace_id=bytes(8) + bytes.fromhex(TRACE_ID),
        span_id=(2).to_bytes(8),
        parent_span_id=(1).to_bytes(8),
        name="chat",
        kind=Span.SPAN_KIND_CLIENT,
        start_time_unix_nano=1_790_000_000_000_000_000,
        end_time_unix_nano=1_790_000_000_001_500_000,
        attributes=make_key_values(attributes | {"big": 9007199254740993}),
        events=[
            Span.Event(time_unix_nano=5000, name="exception", attributes=make_key_values({"exception.type": "Timeout"}))
        ],
        links=[Span.Link(trace_id=(255).to_bytes(16), span_id=(9).to_bytes(8))],
        status=Status(code=Status.STATUS_CODE_ERROR, message="timeout"),
    )


@pytest.mark.parametrize("wrap", [lambda traces: {"data": traces}, list])
def test_search_results_are_sorted_oldest_first(wrap, tmp_path):
    spans, errors = read_records(write_export(tmp_path, wrap([make_trace(start) for start in (3, 1, 2)])))
    assert ([span.start_time_unix_nano for span in spans], errors) == ([1000, 2000, 3000], [])


def test_single_trace_without_envelope_is_read(tmp_path):
    [span], errors = read_records(write_export(tmp_path, make_trace()))
    assert (span.name, span.parent_span_id, span.status.code, errors) == ("chat", b"", 0, [])


def test_invalid_trace_does_not_affect_the_others(tmp_path):
    spans, [error] = read_records(write_export(tmp_path, {"data": [make_trace(startTime="noon"), make_trace()]}))
    assert len(spans) == 1
    assert "line 3: not a valid Jaeger trace" in error
    assert "startTime" in error
