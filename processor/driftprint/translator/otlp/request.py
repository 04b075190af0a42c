"""Transport-independent OTLP export requests and responses."""

from dataclasses import dataclass

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from driftprint.translator.otlp.signal import Signal

PROTOBUF_MEDIA_TYPE, JSON_MEDIA_TYPE = "application/x-protobuf", "application/json"
BACKFILL_PATH_PREFIX = "/backfill"
"""Precedes the OTLP/HTTP paths on the web port."""

ExportResponse = ExportTraceServiceResponse | ExportLogsServiceResponse | ExportMetricsServiceResponse
RESPONSE_TYPES: dict[Signal, type[ExportResponse]] = {
    Signal.TRACES: ExportTraceServiceResponse,
    Signal.LOGS: ExportLogsServiceResponse,
    Signal.METRICS: ExportMetricsServiceResponse,
}


@dataclass(frozen=True, slots=True)
class ExportRequest:
    signal: Signal
    protobuf: bytes
    json: bytes | None = None
    """The original body, if it was OTLP/JSON."""
    is_backfill: bool = False


def parse_response(signal: Signal, body: bytes, is_json: bool = False) -> ExportResponse:
    """Parse the `body` of a successful response. An invalid body counts as full success, as the status indicates."""
    response_type = RESPONSE_TYPES[signal]
    try:
        return (
            json_format.Parse(body, response_type(), ignore_unknown_fields=True)
            if is_json
            else response_type.FromString(body)
        )
    except DecodeError, json_format.ParseError, UnicodeDecodeError:
        return response_type()


def count_rejected_items(response: ExportResponse) -> int:
    """Return the number of spans, log records or data points that a partial success rejected."""
    return sum(value for _, value in response.partial_success.ListFields() if isinstance(value, int))
