"""The results of reading a file, and signal detection for protobuf records."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from driftprint.model.errors import InputError
from driftprint.translator.otlp.decoder import (
    LogRecordView,
    ScopeKey,
    SpanColumns,
    SpanView,
    decode_log_scopes,
    decode_resource_attributes,
    decode_span_scopes,
)
from driftprint.translator.otlp.signal import Signal


class FileRequest(NamedTuple):
    signal: Signal
    body: bytes


class ReadError(NamedTuple):
    """A record, or the rest of a file, that was skipped."""

    location: str
    """`line 7`, `record 3`, or empty if the error concerns the whole file."""
    message: str


ReadResults = Iterator[FileRequest | ReadError]

NOT_TELEMETRY = "not OTLP, nor another supported format"
TRUNCATED_RECORD = "the record is truncated"


def format_size_error(max_bytes: int) -> str:
    return f"the record is larger than limits.request_bytes ({max_bytes:,})"


def detect_signal(body: bytes) -> FileRequest:
    """Infer the signal of a protobuf message. Spans and log records store their times in different fields."""
    for signal in Signal.TRACES, Signal.LOGS:
        try:
            if any(_iter_times(FileRequest(signal, body))) or _has_ids(FileRequest(signal, body)):
                return FileRequest(signal, body)
        except DecodeError:
            continue
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

    try:
        MetricsData.FromString(body)
    except DecodeError:
        raise InputError("not valid OTLP protobuf") from None
    return FileRequest(Signal.METRICS, body)


def get_request_time(request: FileRequest) -> int:
    """Return the merge key of `request`. Log records sort before the spans that they describe."""
    times = filter(None, _iter_times(request))
    return min(times, default=0) if request.signal is Signal.LOGS else max(times, default=0)


def _iter_times(request: FileRequest) -> Iterator[int]:
    if request.signal is Signal.TRACES:
        columns = SpanColumns(list(_iter_spans(request.body)))  # This validates every span.
        times = zip(columns.get_column("end_time_unix_nano"), columns.get_column("start_time_unix_nano"), strict=True)
        return (end or start for end, start in times)
    return (record.time_unix_nano or record.observed_time_unix_nano for record in _iter_log_records(request.body))


def _has_ids(request: FileRequest) -> bool:
    is_traces = request.signal is Signal.TRACES
    records = map(SpanView.FromString, _iter_spans(request.body)) if is_traces else _iter_log_records(request.body)
    return any((len(record.trace_id), len(record.span_id)) == (16, 8) for record in records)


def _iter_spans(body: bytes) -> Iterator[bytes]:
    return _iter_records(decode_span_scopes(body))


def _iter_log_records(body: bytes) -> Iterator[LogRecordView]:
    return _iter_records(decode_log_scopes(body))


def _iter_records[Record](scopes: list[tuple[ScopeKey, Sequence[Record]]]) -> Iterator[Record]:
    # Decode the lazily parsed resources, so that corruption is reported with its location in the file.
    for resource in {resource for (resource, _, _), _ in scopes}:
        decode_resource_attributes(resource)
    return (record for _, records in scopes for record in records)
