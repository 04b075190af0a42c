import io
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from driftprint.model.errors import InputError
from driftprint.model.run import SECOND
from driftprint.receiver.files.reader import read_requests
from tests.receiver.files.encoding import encode_json_lines, read_records
from tests.support.runs import START
from tests.support.spans import make_log_record, make_logs_request, make_span, make_trace_request, write_requests


def make_span_at(minute):
    return make_span("chat", trace=minute + 1, start=START + minute * 60 * SECOND)


def count_open_files():
    return len(list(Path("/dev/fd").iterdir()))


def write_spans(path, minutes):
    path.parent.mkdir(exist_ok=True)
    return write_requests(path, [make_trace_request([make_span_at(minute)]) for minute in minutes])


def test_directory_is_merged_by_time_regardless_of_file_names(tmp_path):
    write_spans(tmp_path / "data.pb", [4, 5])
    write_spans(tmp_path / "rotated/one.pb", [0, 3])
    write_spans(tmp_path / "rotated/two.pb", [1, 2])
    write_spans(tmp_path / ".hidden/copy.pb", [9])
    (tmp_path / "README.md").write_text("Captured on Monday.\nAsk Ada.\n")
    spans, errors = read_records(tmp_path, tmp_path / "data.pb")
    assert spans == [make_span_at(minute) for minute in range(6)]
    assert errors == [f"{tmp_path}/README.md: not OTLP, nor another supported format"]


def test_log_records_precede_their_spans(tmp_path):
    logs = [
        make_log_record("gen_ai.choice", trace=minute + 1, time=make_span_at(minute).end_time_unix_nano - 1)
        for minute in range(20)
    ]
    traces = write_spans(tmp_path / "a-traces", range(20))
    logs_file = write_requests(tmp_path / "b-logs", [make_logs_request([record]) for record in logs])
    assert read_records(traces, logs_file)[0] == [
        record for minute in range(20) for record in (logs[minute], make_span_at(minute))
    ]


def test_future_timestamp_does_not_stall_its_file(tmp_path):
    spans, _ = read_records(write_spans(tmp_path / "a", [0, 600, 2, 4]), write_spans(tmp_path / "b", [1, 3, 5]))
    assert spans == [make_span_at(minute) for minute in (0, 1, 600, 2, 3, 4, 5)]


def test_files_stay_closed_until_their_start_time(tmp_path):
    for number in range(40):
        write_spans(tmp_path / f"{number}.pb", range(10 * number, 10 * number + 10))
    before = count_open_files()
    assert max(count_open_files() for _ in read_requests([tmp_path], pytest.fail)) <= before + 2


def test_standard_input_is_merged_with_files(tmp_path, monkeypatch):
    lines = encode_json_lines([make_trace_request([make_span_at(0)]), make_trace_request([make_span_at(2)])])
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(lines + b"junk")))
    spans, errors = read_records(write_spans(tmp_path / "file", [1]), Path("-"))
    assert spans == [make_span_at(0), make_span_at(1), make_span_at(2)]
    assert errors == ["standard input, line 3: not OTLP, nor another supported format"]


def test_progress_sums_to_the_file_sizes(tmp_path):
    files, sizes = [write_spans(tmp_path / name, range(50)) for name in "ab"], []
    read_records(*files, on_progress=sizes.append)
    assert sum(sizes) == sum(file.stat().st_size for file in files)


def test_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="missing: no such file or directory"):
        read_records(write_spans(tmp_path / "file", [0]), tmp_path / "missing")


@pytest.mark.parametrize("field", [b"\x2a\x06a span", b"\x0a\x0cservice.name"])
def test_corrupt_resource_or_span_skips_only_its_record(tmp_path, field):
    body = make_trace_request([make_span_at(1), make_span("a span", trace=7)])
    write_requests(
        tmp_path / "one.pb", [make_trace_request([make_span_at(0)]), body.replace(field, b"\x2f" + field[1:])]
    )
    write_spans(tmp_path / "two.pb", [2])
    assert read_records(tmp_path) == (
        [make_span_at(0), make_span_at(2)],
        [f"{tmp_path}/one.pb, record 2: not valid OTLP protobuf"],
    )
