import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status, TracesData

from driftprint.translator.otlp import values, view_pb2
from driftprint.translator.otlp.decoder import VALUE_DELIMITER, SpanColumns, decode_attribute_keys, repair_attributes
from driftprint.translator.otlp.signal import Signal
from tests.support.spans import make_any_value, make_key_values
from tests.translator.otlp.reference_json import attribute_maps

times = st.sampled_from([0, 1, 2**64 - 1])
spans = st.builds(
    Span,
    trace_id=st.binary(max_size=16),
    span_id=st.binary(max_size=8),
    parent_span_id=st.binary(max_size=8),
    name=st.text(max_size=5),
    start_time_unix_nano=times,
    end_time_unix_nano=times,
    attributes=attribute_maps.map(lambda attributes: [pair for pair in make_key_values(attributes) if pair.key]),
    events=st.lists(st.builds(Span.Event, name=st.sampled_from(["", "exception", "gen_ai.choice"])), max_size=2),
    status=st.none() | st.builds(Status, code=st.sampled_from([0, 1, 2]), message=st.sampled_from(["", "no"])),
)


@pytest.mark.slow
@given(st.lists(spans, min_size=1, max_size=4))
def test_columns_stay_aligned_when_spans_omit_fields(spans):
    columns = SpanColumns([span.SerializeToString() for span in spans])
    for field in "trace_id", "span_id", "start_time_unix_nano", "end_time_unix_nano":
        assert columns.get_column(field) == [getattr(span, field) for span in spans]
    assert columns.get_column("name") == [span.name.encode() for span in spans]
    assert columns.get_parent_ids() == [span.parent_span_id for span in spans]

    assert columns.find_error_spans() == [index for index, span in enumerate(spans) if span.status.code == 2]
    expected = [index for index, span in enumerate(spans) if "gen_ai.choice" in [event.name for event in span.events]]
    assert columns.find_spans_with_event(b"gen_ai.") == expected

    keys = list(map(decode_attribute_keys, columns.get_attribute_keys()))
    assert keys == [[pair.key.encode() for pair in span.attributes] for span in spans]
    rows = [[pair.value.SerializeToString() for pair in span.attributes] for span in spans]
    assert columns.get_attribute_values() == [raw for row in rows for raw in (*row, VALUE_DELIMITER)]


@pytest.mark.parametrize("missing_bytes", range(1, 60))
def test_truncated_span_never_consumes_the_next_span(missing_bytes):
    span = Span(span_id=b"12345678", name="x" * 60).SerializeToString()
    with pytest.raises(DecodeError):
        SpanColumns([span[:-missing_bytes], span]).get_parent_ids()


def decode_attributes(attributes):
    return dict(
        zip(map(values.decode_string, attributes.keys), map(values.decode_value, attributes.values), strict=True)
    )


def make_request(attributes):
    span = {"name": "chat", "attributes": attributes, "events": [{"attributes": attributes}]}
    scope_spans = {"scope": {"attributes": attributes}, "spans": [span]}
    request = TracesData(resource_spans=[{"resource": {"attributes": attributes}, "scope_spans": [scope_spans]}])
    return request.SerializeToString()


def decode_first_span(body):
    return view_pb2.Span.FromString(view_pb2.Traces.FromString(body).resource_spans[0].scope_spans[0].spans[0])


@pytest.mark.slow
@given(attribute_maps)
def test_attributes_round_trip(attributes):
    assert list(
        decode_attributes(decode_first_span(make_request(make_key_values(attributes))).attributes).items()
    ) == list(attributes.items())


def test_invalid_utf8_affects_only_its_key_or_value():
    body = (
        make_request(make_key_values({"k@y": "v@lue", "model": "gpt"}))
        .replace(b"k@", b"k\xff")
        .replace(b"v@", b"v\xff")
    )
    assert decode_attributes(decode_first_span(body).attributes) == {"k\ufffdy": "v\ufffdlue", "model": "gpt"}


def test_an_entry_with_an_unknown_field_is_kept():
    entry = KeyValue.FromString(make_key_values({"model": "gpt"})[0].SerializeToString() + b"\x78\x01")
    assert decode_attributes(decode_first_span(make_request([entry])).attributes) == {"model": "gpt"}


INCOMPLETE_ENTRIES = [
    KeyValue(key="a"),
    KeyValue(key="b"),
    KeyValue(value=make_any_value(1)),
    *make_key_values({"model": "gpt"}),
]
REPAIRED_ATTRIBUTES = {"a": None, "b": None, "": 1, "model": "gpt"}


def test_incomplete_entries_are_repaired_at_every_level():
    [resource_spans] = view_pb2.Traces.FromString(
        repair_attributes(Signal.TRACES, make_request(INCOMPLETE_ENTRIES))
    ).resource_spans
    [scope_spans] = resource_spans.scope_spans
    [span] = map(view_pb2.Span.FromString, scope_spans.spans)
    messages = [view_pb2.Resource.FromString(resource_spans.resource[0]), scope_spans.scope, span, span.events[0]]
    assert [decode_attributes(message.attributes) for message in messages] == [REPAIRED_ATTRIBUTES] * 4
    assert span.name == b"chat"


def test_incomplete_log_attributes_are_repaired():
    request = LogsData(resource_logs=[{"scope_logs": [{"log_records": [{"attributes": INCOMPLETE_ENTRIES}]}]}])
    logs = view_pb2.Logs.FromString(repair_attributes(Signal.LOGS, request.SerializeToString()))
    assert decode_attributes(logs.resource_logs[0].scope_logs[0].log_records[0].attributes) == REPAIRED_ATTRIBUTES
