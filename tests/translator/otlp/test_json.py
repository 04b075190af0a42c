import json
import math

import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToJson
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import Status, TracesData

from driftprint.model.errors import InputError
from driftprint.translator.otlp import values
from driftprint.translator.otlp.json import convert_to_protobuf
from driftprint.translator.otlp.signal import Signal
from tests.support.spans import make_key_values, make_span, make_trace_request
from tests.translator.otlp.reference_json import attribute_maps, encode_otlp_json

MESSAGE_TYPES = {Signal.TRACES: TracesData, Signal.LOGS: LogsData, Signal.METRICS: MetricsData}
SAMPLES = {
    FieldDescriptor.TYPE_STRING: "tëxt",
    FieldDescriptor.TYPE_BOOL: True,
    FieldDescriptor.TYPE_DOUBLE: 0.25,
    FieldDescriptor.TYPE_ENUM: 2,
    FieldDescriptor.TYPE_SINT32: -300,
    FieldDescriptor.TYPE_SFIXED64: -300,
}


def fill_fields(message, choice):
    """Set every field. `choice` selects the member of each oneof."""
    for field in message.DESCRIPTOR.fields:
        oneof_fields = field.containing_oneof.fields if field.containing_oneof else [field]
        repeated = hasattr(content := getattr(message, field.name), "extend")
        if field != oneof_fields[choice % len(oneof_fields)]:
            continue
        if field.message_type and field.message_type.name == "KeyValue":
            content.extend(make_key_values({"key": "value"}))
        elif field.message_type and field.message_type.name == "AnyValue":
            content.string_value = "body"
        elif field.message_type:
            fill_fields(content.add() if repeated else content, choice)
        elif field.type == FieldDescriptor.TYPE_BYTES:
            setattr(message, field.name, bytes(range(240, 256 if field.name == "trace_id" else 248)))
        elif repeated:
            content.extend([SAMPLES.get(field.type, 300)] * 2)
        else:
            setattr(message, field.name, SAMPLES.get(field.type, 300))
    return message


def convert_span(fields):
    text = fields if isinstance(fields, bytes) else json.dumps(fields).encode()
    body = convert_to_protobuf(Signal.TRACES, b'{"resourceSpans":[{"scopeSpans":[{"spans":[%b]}]}]}' % text)
    return TracesData.FromString(body).resource_spans[0].scope_spans[0].spans[0]


def convert_value(text):
    attributes = b'[{"key":"a","value":%b},{"key":"b","value":{"stringValue":"kept"}}]' % text
    first, second = convert_span(b'{"attributes":%b}' % attributes).attributes
    assert second.value.string_value == "kept"
    return values.decode_value(first.value.SerializeToString())


@pytest.mark.parametrize("choice", range(5))
@pytest.mark.parametrize("signal", Signal)
def test_every_field_is_preserved_in_each_json_variant(signal, choice):
    message = fill_fields(MESSAGE_TYPES[signal](), choice)
    variants = (
        json.dumps(encode_otlp_json(message)),
        MessageToJson(message),
        MessageToJson(message, preserving_proto_field_name=True),
    )
    for text in variants:
        assert MESSAGE_TYPES[signal].FromString(convert_to_protobuf(signal, text.encode())) == message


@pytest.mark.slow
@given(attribute_maps)
def test_arbitrary_attributes_round_trip(attributes):
    message = TracesData.FromString(make_trace_request([make_span("chat", attributes)]))
    assert TracesData.FromString(convert_to_protobuf(Signal.TRACES, json.dumps(encode_otlp_json(message)))) == message


@pytest.mark.parametrize("text", ["00000000000abcde", "00000000000ABCDE", "abcde", "AAAAAAAKvN4=", "AAAAAAAKvN4"])
def test_ids_are_accepted_in_hex_or_base64(text):
    assert convert_span({"spanId": text}).span_id.hex() == "00000000000abcde"


@pytest.mark.parametrize("time", [1_790_000_000 * 10**9, "1790000000000000000", 1.79e18])
def test_times_are_accepted_as_numbers_or_strings(time):
    assert convert_span({"endTimeUnixNano": time}).end_time_unix_nano == 1_790_000_000 * 10**9


@pytest.mark.parametrize("code", [2, "2", "STATUS_CODE_ERROR", "Error"])
def test_enums_are_accepted_by_number_or_name(code):
    assert convert_span({"status": {"code": code}}).status.code == Status.STATUS_CODE_ERROR


def test_nulls_and_unknown_fields_are_ignored():
    span = convert_span({"name": "chat", "parentSpanId": None, "attributes": None, "kind": "NEW", "later": {"a": [1]}})
    assert (span.name, span.parent_span_id, span.kind) == ("chat", b"", 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b'{"intValue":"-9007199254740993"}', -9007199254740993),
        (b'{"intValue":1e21}', 1e21),
        (b'{"intValue":0}', 0),
        (b'{"doubleValue":1}', 1.0),
        (b'{"doubleValue":"-Infinity"}', -math.inf),
        (b'{"doubleValue":Infinity}', math.inf),
        (b'{"doubleValue":null}', None),
        (b'{"boolValue":false}', False),
        (b'{"stringValue":""}', ""),
        (b'{"stringValue":"cut \\ud83d"}', "cut ?"),
        (b'{"stringValue":"bad \xff"}', "bad \ufffd"),
        (b'{"stringValue":"raw\ttab"}', "raw\ttab"),
        (b'{"arrayValue":{}}', []),
        (b'{"arrayValue":{"values":[{},null]}}', [None, None]),
        (b"{}", None),
        (b"null", None),
    ],
)
def test_unusual_value_does_not_affect_other_attributes(text, expected):
    value = convert_value(text)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_nesting_is_rejected(depth):
    with pytest.raises(InputError, match="nested more than 100"):
        convert_value(b'{"arrayValue":{"values":[' * depth + b"]}}" * depth)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"traceId": "SECRET!"}, "`traceId` is not 16 bytes"),
        ({"spanId": "ab" * 9}, "`spanId` is not 8 bytes"),
        ({"endTimeUnixNano": "SECRET"}, "endTimeUnixNano"),
        ({"endTimeUnixNano": -1}, "out of range"),
        ({"attributes": [{"key": "a", "value": {"intValue": "SECRET"}}]}, "intValue"),
        ({"attributes": {"a": "SECRET"}}, "attributes"),
        (b'{"name":"SECRET"', "Expecting"),
    ],
)
def test_error_names_the_field_but_not_its_value(fields, cause):
    with pytest.raises(InputError, match=cause) as error:
        convert_span(fields)
    assert "SECRET" not in str(error.value)


@given(st.data())
def test_corrupt_json_gives_valid_protobuf_or_an_input_error(data):
    text = bytearray(json.dumps(encode_otlp_json(fill_fields(TracesData(), 0))).encode())
    text[data.draw(st.integers(0, len(text) - 1))] = data.draw(st.integers(0, 255))
    try:
        body = convert_to_protobuf(Signal.TRACES, bytes(text))
    except InputError:
        return
    assert TracesData().ParseFromString(body) == len(body)
