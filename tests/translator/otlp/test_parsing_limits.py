from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from driftprint.model.errors import InputError
from driftprint.translator.otlp import parsing_limits
from driftprint.translator.otlp.parsing_limits import ParsingLimitError, apply_protobuf_limits, count_spans
from driftprint.translator.otlp.signal import Signal
from tests.support.dense_requests import RECORD_PATTERNS, VALUE_PATTERNS, make_dense_request, nest_fields
from tests.support.export_requests import make_runs_request
from tests.support.spans import make_span, make_trace_request


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in ("MAX_RECORDS", 100), ("MAX_VALUES", 1_000), ("MAX_RECORD_BYTES", 10_000):
        monkeypatch.setattr(parsing_limits, name, value)


@pytest.mark.parametrize("pattern", RECORD_PATTERNS + VALUE_PATTERNS)
def test_elements_are_accepted_up_to_their_limit(pattern):
    limit = parsing_limits.MAX_RECORDS if pattern in RECORD_PATTERNS else parsing_limits.MAX_VALUES
    signal, body = make_dense_request(pattern, limit - 5)
    assert apply_protobuf_limits(signal, body + nest_fields(bytes(2_000), 15)).startswith(body)
    with pytest.raises(ParsingLimitError):
        apply_protobuf_limits(*make_dense_request(pattern, 2 * limit + 1))


def test_ordinary_request_is_returned_unchanged():
    body = make_runs_request(12)
    assert apply_protobuf_limits(Signal.TRACES, body) is body
    assert count_spans(body) == 72


def test_only_the_values_that_exceed_a_record_are_emptied():
    large, attributes = "x" * 6_000, {"first": "x" * 6_000, "list": ["x" * 500] * 12, "last": "x" * 6_000, "id": "1"}
    body = make_trace_request([make_span("large", attributes), make_span("next", {"first": large})])
    expected = ExportTraceServiceRequest.FromString(body)
    for attribute in expected.resource_spans[0].scope_spans[0].spans[0].attributes[1:3]:
        attribute.value.Clear()
    assert ExportTraceServiceRequest.FromString(apply_protobuf_limits(Signal.TRACES, body)) == expected


@given(st.data())
def test_corrupt_request_is_accepted_or_raises_input_error(data):
    body = bytearray(make_runs_request(3))
    body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    with suppress(InputError):
        assert len(apply_protobuf_limits(Signal.TRACES, bytes(body))) == len(body)
