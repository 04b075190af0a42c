"""Encodes OTLP log records directly in the protobuf wire format.

Concatenating encoded fields yields a valid message, so most of a record is assembled from cached fragments.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from importlib.metadata import version

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ResourceLogs, ScopeLogs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from driftprint.model.findings import Severity
from driftprint.translator.otlp.encoding import FIXED64, encode_delimited, encode_header, encode_tag
from driftprint.translator.otlp.signal import OWN_SCOPE

EVENT_NAME = "gen_ai.evaluation.result"

MAX_REQUEST_BYTES = 900_000
"""Below the default limits of a Kafka broker (1 MB) and of a Collector (4 MiB)."""
_MAX_STRING_LENGTH = 4096
_MAX_ARRAY_LENGTH = 20

EventAttributeValue = str | float | tuple[str, ...] | None

_SEVERITIES = {
    Severity.INFO: (logs_pb2.SEVERITY_NUMBER_INFO, "INFO"),
    Severity.WARNING: (logs_pb2.SEVERITY_NUMBER_WARN, "WARN"),
    Severity.CRITICAL: (logs_pb2.SEVERITY_NUMBER_ERROR, "ERROR"),
}
_TIME = encode_tag(LogRecord.TIME_UNIX_NANO_FIELD_NUMBER, FIXED64)
_OBSERVED_TIME = encode_tag(LogRecord.OBSERVED_TIME_UNIX_NANO_FIELD_NUMBER, FIXED64)
_TRACE_ID = encode_tag(LogRecord.TRACE_ID_FIELD_NUMBER) + bytes([16])
_SPAN_ID = encode_tag(LogRecord.SPAN_ID_FIELD_NUMBER) + bytes([8])
_LOG_RECORD = encode_tag(ScopeLogs.LOG_RECORDS_FIELD_NUMBER)
_BODY, _ATTRIBUTE = encode_tag(LogRecord.BODY_FIELD_NUMBER), encode_tag(LogRecord.ATTRIBUTES_FIELD_NUMBER)
_KEY, _VALUE = encode_tag(KeyValue.KEY_FIELD_NUMBER), encode_tag(KeyValue.VALUE_FIELD_NUMBER)
_STRING, _ARRAY = encode_tag(AnyValue.STRING_VALUE_FIELD_NUMBER), encode_tag(AnyValue.ARRAY_VALUE_FIELD_NUMBER)
_ITEM = encode_tag(ArrayValue.VALUES_FIELD_NUMBER)
_TIMES_AND_IDS = struct.Struct("<cQcQ2s16s2s8s")


@lru_cache(maxsize=256)
def encode_record_header(severity: Severity, body: str) -> bytes:
    number, text = _SEVERITIES[severity]
    record = LogRecord(event_name=EVENT_NAME, severity_number=number, severity_text=text)
    return record.SerializeToString() + encode_delimited(_BODY, _encode_any_value(body))


def encode_time_and_ids(time: int, trace_id: bytes, span_id: bytes) -> bytes:
    """Use `time` as the observed time too, so that the encoding is deterministic."""
    if trace_id:
        return _TIMES_AND_IDS.pack(_TIME, time, _OBSERVED_TIME, time, _TRACE_ID, trace_id, _SPAN_ID, span_id)
    return LogRecord(time_unix_nano=time, observed_time_unix_nano=time).SerializeToString()


def encode_attributes(values: Mapping[str, EventAttributeValue], field: bytes = _ATTRIBUTE) -> bytes:
    """Encode `values`, omitting those that are `None` or empty."""
    return b"".join([_encode_key_value(field, key, value) for key, value in values.items() if value or value == 0])


class StringAttributeEncoder:
    """Encodes a high-cardinality string attribute, caching the prefix that precedes a text of each length."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._prefixes: dict[int, bytes] = {}

    def encode(self, text: str | None) -> bytes:
        if not text:
            return b""
        encoded = text.encode(errors="replace")
        if not (prefix := self._prefixes.get(len(encoded))):
            if len(encoded) > _MAX_STRING_LENGTH // 4:
                return encode_attributes({self._key: text})
            prefix = self._prefixes[len(encoded)] = encode_attributes({self._key: text})[: -len(encoded)]
        return prefix + encoded


def encode_double_prefix(key: str) -> bytes:
    """Return the encoding of a double attribute without its last eight bytes, which hold the value."""
    return encode_attributes({key: 1.0})[:-8]


def batch_into_requests(records: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yield serialized `ExportLogsServiceRequest`s, each with its record count."""
    batch: list[bytes] = []
    size = 0
    for record in records:
        if batch and size + len(record) > MAX_REQUEST_BYTES:
            yield _encode_request(batch), len(batch) // 2
            batch, size = [], 0
        batch += _encode_record_prefix(len(record)), record
        size += len(record)
    if batch:
        yield _encode_request(batch), len(batch) // 2


@lru_cache(maxsize=4096)
def _encode_record_prefix(size: int) -> bytes:
    return encode_header(_LOG_RECORD, size)


def _encode_request(fragments: list[bytes]) -> bytes:
    resource, scope = _encode_resource_and_scope()
    scope_size = len(scope) + sum(map(len, fragments))
    scope_header = encode_header(encode_tag(ResourceLogs.SCOPE_LOGS_FIELD_NUMBER), scope_size)
    resource_size = len(resource) + len(scope_header) + scope_size
    resource_header = encode_header(encode_tag(logs_pb2.LogsData.RESOURCE_LOGS_FIELD_NUMBER), resource_size)
    return b"".join([resource_header, resource, scope_header, scope, *fragments])


@cache
def _encode_resource_and_scope() -> tuple[bytes, bytes]:
    service = {"service.name": "driftprint", "service.version": version("driftprint")}
    attributes = encode_attributes(service, encode_tag(Resource.ATTRIBUTES_FIELD_NUMBER))
    resource = encode_delimited(encode_tag(ResourceLogs.RESOURCE_FIELD_NUMBER), attributes)
    scope = InstrumentationScope(name=OWN_SCOPE.decode(), version=service["service.version"])
    return resource, ScopeLogs(scope=scope).SerializeToString()


@lru_cache(maxsize=1024, typed=True)
def _encode_key_value(field: bytes, key: str, value: str | float | tuple[str, ...]) -> bytes:
    return encode_delimited(
        field, encode_delimited(_KEY, key.encode()) + encode_delimited(_VALUE, _encode_any_value(value))
    )


def _encode_any_value(value: str | float | tuple[str, ...]) -> bytes:
    if isinstance(value, str):
        truncated = value if len(value) <= _MAX_STRING_LENGTH else value[: _MAX_STRING_LENGTH - 1] + "…"
        return encode_delimited(_STRING, truncated.encode(errors="replace"))
    if isinstance(value, tuple):
        return encode_delimited(
            _ARRAY, b"".join([encode_delimited(_ITEM, _encode_any_value(item)) for item in value[:_MAX_ARRAY_LENGTH]])
        )
    return (AnyValue(int_value=value) if isinstance(value, int) else AnyValue(double_value=value)).SerializeToString()
