"""Bounds the memory that parsing an OTLP body takes, by scanning it first.

A size limit is not enough. An empty element takes two bytes on the wire and up to 1,000 once parsed, and text takes up
to 40 times its size to analyze.
"""

from functools import cache
from importlib import import_module
from typing import NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from driftprint.model.errors import InputError
from driftprint.translator.otlp.encoding import DELIMITED, FIXED32, FIXED64, VARINT, encode_delimited, encode_varint
from driftprint.translator.otlp.signal import Signal

MAX_RECORDS = 250_000
"""Spans and log records in one request, including their resources and scopes."""
MAX_VALUES = 2_000_000
"""Attributes, events, links and array items in one request. In OTLP/JSON, also its opening brackets and commas."""
MAX_RECORD_BYTES = 8 * 2**20
"""The values of one record. Those that exceed it are emptied."""

_SMALL_VALUE_BYTES, _SMALL_VALUE_RESERVE_BYTES = 2**10, 2**20
"""Small values have a reserve, so that names and ids are kept when they follow large content."""
_CONTAINER_TYPES = {"ResourceSpans", "ScopeSpans", "ResourceLogs", "ScopeLogs"}
_RECORD_TYPES = _CONTAINER_TYPES | {"Span", "LogRecord"}
_MAX_DEPTH = 120
"""The protobuf library rejects a value before this depth."""
_MIN_FIELD_BYTES = 2


class ParsingLimitError(InputError):
    def __init__(self, limit: int, elements: str) -> None:
        super().__init__(f"the request has more than {limit:,} {elements}; send smaller batches")


def apply_protobuf_limits(signal: Signal, body: bytes) -> bytes:
    """Return `body`, or a copy if a record exceeds `MAX_RECORD_BYTES`. Raise `InputError` if a count is exceeded.

    A body that is too short to exceed a limit is not scanned for it.
    """
    if len(body) <= _MIN_FIELD_BYTES * MAX_RECORDS:
        return body
    return _WireScanner(body, scans_values=len(body) > _MIN_FIELD_BYTES * MAX_VALUES).scan_request(signal)


def check_json_limits(body: bytes) -> None:
    if len(body) > MAX_VALUES and sum(map(body.count, b"[{,")) > MAX_VALUES:
        raise ParsingLimitError(MAX_VALUES, "JSON items")


def count_spans(body: bytes) -> int:
    """Return the number of spans in a traces request, or 0 if it is malformed or exceeds `MAX_RECORDS`."""
    scanner = _WireScanner(body, scans_values=False)
    try:
        scanner.scan_request(Signal.TRACES)
    except InputError:
        return 0
    return scanner.span_count


class _Field(NamedTuple):
    """A length-delimited field. The defaults describe an unknown one."""

    type_name: str = ""
    message_type: Descriptor | None = None
    is_repeated: bool = True
    is_packed: bool = False


_UNKNOWN_FIELD = _Field()


class _WireScanner:
    """Walks the wire format without building messages, and stops at the first exceeded count."""

    def __init__(self, body: bytes, scans_values: bool) -> None:
        self._body = body
        self._scans_values = scans_values
        self._record_count = self._value_count = self._record_bytes = self.span_count = 0

    def scan_request(self, signal: Signal) -> bytes:
        module = import_module(f"opentelemetry.proto.{signal.proto_package}.v1.{signal.proto_package}_pb2")
        try:
            reduced = self._scan_message(getattr(module, f"{signal.title()}Data").DESCRIPTOR, 0, len(self._body), 0)
        except IndexError:
            raise InputError(f"not an OTLP {signal} request") from None
        return self._body if reduced is None else reduced

    def _scan_message(self, descriptor: Descriptor, position: int, end: int, value_depth: int) -> bytes | None:
        """Return the message without its oversized values, or `None` if it has none."""
        body, fields, seen_tags = self._body, _get_delimited_fields(descriptor), set()
        parts: list[bytes] = []
        copied_until = position
        while position < end:
            tag, start, field_end = _read_field(body, position)
            if field_end > end:
                raise IndexError
            field = fields.get(tag, _UNKNOWN_FIELD)
            is_delimited = tag & 7 == DELIMITED
            # The columnar decoder keeps every occurrence of a singular field, so a repeat counts as a value.
            self._count_field(field, field_end - start, tag & 0xFF in seen_tags or (field.is_repeated and is_delimited))
            seen_tags.add(tag & 0xFF)
            is_scanned = is_delimited and (self._scans_values or field.type_name in _CONTAINER_TYPES)
            if is_scanned and (reduced := self._scan_payload(field, start, field_end, value_depth)) is not None:
                parts += body[copied_until:position], encode_delimited(encode_varint(tag), reduced)
                copied_until = field_end
            position = field_end
        return b"".join([*parts, body[copied_until:end]]) if parts else None

    def _count_field(self, field: _Field, size: int, is_value: bool) -> None:
        if field.type_name in _RECORD_TYPES:
            self._record_count += 1
            self._record_bytes = 0
            self.span_count += field.type_name == "Span"
            if self._record_count > MAX_RECORDS:
                raise ParsingLimitError(MAX_RECORDS, "spans, log records, scopes and resources")
        else:
            self._value_count += size if field.is_packed else is_value
            if self._value_count > MAX_VALUES:
                raise ParsingLimitError(MAX_VALUES, "attributes, events, links and array items")

    def _scan_payload(self, field: _Field, start: int, end: int, value_depth: int) -> bytes | None:
        """`value_depth` is the nesting depth within an attribute value or a log body, and 0 outside of one."""
        is_value = field.type_name in ("", "AnyValue")
        if is_value and not value_depth:
            reserve_bytes = _SMALL_VALUE_RESERVE_BYTES if end - start <= _SMALL_VALUE_BYTES else 0
            if self._record_bytes + end - start > MAX_RECORD_BYTES + reserve_bytes:
                return b""
            self._record_bytes += end - start
        if field.message_type and value_depth < _MAX_DEPTH:
            return self._scan_message(field.message_type, start, end, value_depth + (is_value or value_depth > 0))
        return None


@cache
def _get_delimited_fields(descriptor: Descriptor) -> dict[int, _Field]:
    return {
        field.number << 3 | DELIMITED: _Field(
            field.message_type.name if field.message_type else "",
            field.message_type,
            field.is_repeated,
            is_packed=field.cpp_type not in (FieldDescriptor.CPPTYPE_MESSAGE, FieldDescriptor.CPPTYPE_STRING),
        )
        for field in descriptor.fields
    }


def _read_field(body: bytes, position: int) -> tuple[int, int, int]:
    """Return the tag of the field at `position`, and the start and end of its payload."""
    tag, start = _read_varint(body, position)
    if (wire_type := tag & 7) == DELIMITED:
        size, start = _read_varint(body, start)
        return tag, start, start + size
    if wire_type == VARINT:
        return tag, start, _read_varint(body, start)[1]
    return tag, start, start + (8 if wire_type == FIXED64 else 4 if wire_type == FIXED32 else 0)


def _read_varint(body: bytes, position: int) -> tuple[int, int]:
    """Return the value and the position after it. Raise `IndexError` if it is truncated or longer than ten bytes."""
    if (value := body[position]) < 128:
        return value, position + 1
    value &= 127
    for index in range(1, 10):
        value |= ((byte := body[position + index]) & 127) << 7 * index
        if byte < 128:
            return value, position + index + 1
    raise IndexError
