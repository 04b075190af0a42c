import gzip
import json
import tracemalloc
from compression import zstd
from itertools import repeat

import pytest
from google.protobuf.json_format import MessageToJson
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from driftprint.model.errors import InputError
from driftprint.receiver.files.formats import read_stream
from driftprint.receiver.files.reader import read_requests
from driftprint.receiver.files.records import ReadError
from tests.receiver.files.encoding import encode_frames, encode_json, encode_json_lines, extract_records, read_records
from tests.support.runs import START
from tests.support.spans import make_log_record, make_logs_request, make_span, make_trace_request

SPECIAL_TEXT = 'é "resourceSpans": [{ \\" ]} \u2028 \U0001f600'
SPANS = [make_span("chat", {"text": SPECIAL_TEXT}, trace=number, start=START + number) for number in (1, 2, 3)]
BODIES = [make_trace_request([item]) for item in SPANS]
LINES = encode_json_lines(BODIES)
MERGED_BODY = b"".join(BODIES)
PRETTY = encode_json(MERGED_BODY, indent=2)
TEMPO = (
    encode_json(MERGED_BODY)
    .replace(b'{"resourceSpans"', b'{"batches"')
    .replace(b'"scopeSpans"', b'"instrumentationLibrarySpans"')
    .replace(b'"scope"', b'"instrumentationLibrary"')
)
METRICS = MetricsData(resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "calls", "sum": {}}]}]}])

FORMATS = {
    "JSON lines": LINES,
    "no last line break": LINES.rstrip(),
    "blank lines": b"\n\n" + LINES.replace(b"\n", b"\n \t\n"),
    "indented lines": b"  " + LINES.replace(b"\n", b"\n  "),
    "no line breaks": LINES.replace(b"\n", b""),
    "CRLF": LINES.replace(b"\n", b"\r\n"),
    "CR": LINES.replace(b"\n", b"\r"),
    "byte order marks": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\n\xef\xbb\xbf"),
    "UTF-16": LINES.decode().encode("utf-16"),
    "UTF-16 unmarked": LINES.decode().encode("utf-16-be"),
    "pretty": PRETTY,
    "pretty without indent": encode_json(MERGED_BODY, indent=0),
    "pretty, one after another": b"\n".join(encode_json(body, indent="\t", sort_keys=True) for body in BODIES),
    "array": b"[\n" + b",\n".join(map(encode_json, BODIES)) + b"\n]",
    "protobuf's own JSON": MessageToJson(TracesData.FromString(MERGED_BODY), preserving_proto_field_name=True).encode(),
    "Tempo": TEMPO,
    "Tempo API v2": b'{"trace":%b,"metrics":{"inspectedBytes":"1"}}' % encode_json(MERGED_BODY),
    "Jaeger API v3": b'{"result":%b}' % encode_json(MERGED_BODY),
    "frames": encode_frames(BODIES),
    "frames with empty ones": encode_frames([b"", *BODIES, b""]),
    "one bare message": MERGED_BODY,
    "zstd in frames": encode_frames(map(zstd.compress, BODIES)),
    "zstd JSON in frames": encode_frames(zstd.compress(encode_json(body)) for body in BODIES),
    "zstd stream of frames": b"".join(zstd.compress(encode_frames([body])) for body in BODIES),
    "zstd stream of lines": zstd.compress(LINES),
    "gzip": gzip.compress(LINES),
    "gzip of frames, in members": b"".join(gzip.compress(encode_frames([body])) for body in BODIES),
    "gzip of zstd": gzip.compress(zstd.compress(PRETTY)),
    "metrics among lines": encode_json_lines([METRICS.SerializeToString()], MetricsData) + LINES,
    "metrics among frames": encode_frames([METRICS.SerializeToString(), *BODIES]),
}


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_content(content):
        (tmp_path / "file").write_bytes(content)
        return (tmp_path / "file").relative_to(tmp_path)

    return write_content


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_format_gives_the_same_spans(file_format, write_file):
    assert read_records(write_file(FORMATS[file_format])) == (SPANS, [])


@pytest.mark.parametrize("file_format", FORMATS)
def test_input_may_arrive_in_single_bytes(file_format):
    chunks = (bytes([byte]) for byte in FORMATS[file_format])
    requests = [item for item in read_stream(chunks, 2**20) if item.signal != "metrics"]
    assert extract_records(requests) == SPANS


@pytest.mark.parametrize(
    "record",
    [make_log_record("gen_ai.choice", {"a": 1}), make_log_record("e", trace=0, number=0), make_log_record("e", time=0)],
)
def test_logs_are_distinguished_from_traces(record, write_file):
    logs = make_logs_request([record])
    one_object = json.dumps(json.loads(encode_json(BODIES[0])) | json.loads(encode_json(logs, LogsData))).encode()
    for content in (
        encode_frames([logs, BODIES[0]]),
        encode_json_lines([logs], LogsData) + encode_json(BODIES[0]),
        one_object,
    ):
        assert read_records(write_file(content)) == ([record, SPANS[0]], [])


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (LINES[:-40], "file, line 3: the record is truncated"),
        (encode_frames(BODIES)[:-40], "file, record 3: the record is truncated"),
        (encode_frames(BODIES[:2]) + b"\0\0", "file, record 3: the record is truncated"),
        (encode_frames(BODIES[:2]) + b"\xff" * 9, "file, record 3: invalid length prefix 4294967295"),
        (PRETTY[:-200], "the record is truncated"),
        (gzip.compress(LINES, 0)[:-40], "file: the compressed data is truncated"),
        (gzip.compress(encode_json_lines(BODIES[:2])) + b"junk", "file: the compressed data is corrupt"),
        (
            zstd.compress(encode_json_lines(BODIES[:2])) + zstd.compress(LINES)[:-9],
            "file: the compressed data is truncated",
        ),
    ],
)
def test_truncated_file_keeps_its_complete_records(content, expected_error, write_file):
    spans, [error] = read_records(write_file(content))
    assert spans == SPANS[:2]
    assert expected_error in error


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        (encode_json(BODIES[0])[:100], "the record is truncated"),
        (b"[INFO] exporter started", "not OTLP"),
        (b'{"level":"info"}', "not OTLP"),
        (b'{"unclosed":', "not OTLP"),
        (b"{}}{}", "not OTLP"),
        (b"\xff\xfe junk", "not OTLP"),
        (b'{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"?"}]}]}]}', "not valid OTLP/JSON: `traceId`"),
        (b'{"resourceSpans":[{"x":"%b"}]}' % (b"a" * 1500), "the record is larger than limits.request_bytes (1,000)"),
    ],
)
def test_invalid_line_is_reported_and_skipped(line, expected_error, write_file):
    spans, [error] = read_records(write_file(LINES.replace(b"\n", b"\n%b\n" % line, 1)), max_bytes=1000)
    assert spans == SPANS
    assert error.startswith(f"file, line 2: {expected_error}")


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        (b"\n\xff\xff", "not valid OTLP protobuf"),
        (zstd.compress(BODIES[0])[:-9], "the record is truncated"),
        (b"\n" * 5000, "the record is larger"),
        (zstd.compress(b"\n" * 10**7), "the record is larger"),
    ],
)
def test_invalid_frame_is_reported_and_skipped(message, expected_error, write_file):
    spans, [error] = read_records(write_file(encode_frames([BODIES[0], message, *BODIES[1:]])), max_bytes=1000)
    assert spans == SPANS
    assert error.startswith(f"file, record 2: {expected_error}")


@pytest.mark.parametrize("replacement", [b"?", b'" "'], ids=["value", "syntax"])
def test_invalid_document_entry_does_not_affect_the_others(replacement, write_file):
    corrupt = PRETTY.replace(SPANS[1].trace_id.hex().encode(), replacement)
    second_entry = [number for number, line in enumerate(PRETTY.split(b"\n"), 1) if line == b"    {"][1]
    spans, [error] = read_records(write_file(corrupt))
    assert spans == [SPANS[0], SPANS[2]]
    assert error.startswith(f"file, line {second_entry}: not valid OTLP/JSON")


def test_single_line_document_may_exceed_the_size_limit(write_file):
    for max_bytes in range(500, 620, 7):
        assert read_records(write_file(encode_json(MERGED_BODY * 3)), max_bytes=max_bytes)[1] == []


def test_error_messages_are_limited_per_file(write_file):
    spans, errors = read_records(write_file(LINES + b"junk\n" * 500))
    assert spans == SPANS
    assert errors[19:] == [
        "file, line 23: not OTLP, nor another supported format",
        "file: 500 invalid records in total",
    ]


@pytest.mark.parametrize("content", [b"", b"\n", b"name,age\nAda,36\n", b'{"resourceSpans":[]}', bytes(range(256))])
def test_input_without_records_is_an_error(content, write_file):
    with pytest.raises(InputError, match="no traces or logs in file"):
        read_records(write_file(content))


@pytest.mark.slow
@pytest.mark.parametrize("filler", [b" ", b"x", b"\0"])
def test_compression_bomb_is_aborted(filler):
    errors = [item for item in read_stream(repeat(filler * 2**16), 2**20) if isinstance(item, ReadError)]
    assert "the rest of the file was not read" in errors[-1].message


@pytest.mark.slow
@pytest.mark.parametrize(
    "file_format", [encode_json_lines, encode_frames, lambda bodies: encode_json(b"".join(bodies), indent=1)]
)
def test_memory_does_not_grow_with_file_size(file_format, write_file):
    file = write_file(
        gzip.compress(file_format([make_trace_request([make_span("chat", {"text": "x" * 20_000})])] * 400), 1)
    )
    tracemalloc.start()
    spans = sum(len(extract_records([item])) for item in read_requests([file], pytest.fail, max_bytes=100_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert spans == 400
    assert peak < 2_000_000


@given(st.sampled_from(sorted(FORMATS)), st.data())
def test_corrupt_input_never_raises(file_format, data):
    content = bytearray(FORMATS[file_format])
    index = data.draw(st.integers(0, len(content) - 1))
    content[index : index + data.draw(st.integers(0, 20))] = data.draw(st.binary(max_size=4))
    chunks = iter(bytes([byte]) for byte in content)
    assert len(list(read_stream(chunks, 2**20))) < len(content)
