"""Decoding of OTLP protobuf requests through the trimmed schemas in `proto/`.

Two properties of the wire format make this faster than the generated opentelemetry-proto classes:

- A repeated message field that is declared as singular merges its entries, so attributes arrive as parallel lists of
  keys and encoded values. An entry without a key or a value misaligns the lists; `decode_with_repair` handles that.
- Concatenated messages parse as one message, so `SpanColumns` decodes a field of many spans in a single call.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from secrets import token_bytes
from typing import Any

from google.protobuf.message import DecodeError, Message

from driftprint.model.errors import InputError
from driftprint.translator.otlp import entries_pb2, view_pb2
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.otlp.values import decode_string, decode_value

AttributesView = view_pb2.Attributes
SpanView = view_pb2.Span
LogRecordView = view_pb2.LogRecord
type EventView = view_pb2.Event | view_pb2.LogRecord
"""A span event or a log record."""
ScopeKey = tuple[bytes, bytes, bytes]
"""The encoded resource, and the name and version of the instrumentation scope."""

STATUS_CODE_ERROR = 2
DELIMITER = bytes(byte | 128 for byte in token_bytes(8))
"""A separator that no sender can predict and that contains no ASCII byte."""
VALUE_DELIMITER = b"\xff"
"""Follows each span's attribute values. It is not a valid encoded value, and CPython caches one-byte objects."""
_KEY_DELIMITER = VALUE_DELIMITER + DELIMITER[:2]
"""Invalid as UTF-8, and short because `bytes.split` finds a short separator much faster."""
_ENCODED_KEY_DELIMITER = view_pb2.Attributes(keys=[_KEY_DELIMITER]).SerializeToString()
_DELIMITER_SPAN = view_pb2.Spans(
    parent_span_ids=[DELIMITER],
    attributes=view_pb2.Attributes(keys=[_KEY_DELIMITER], values=[VALUE_DELIMITER]),
    events=view_pb2.EventNames(names=[DELIMITER]),
    statuses=[DELIMITER],
).SerializeToString()
_ENCODED_ERROR_CODE = view_pb2.Status(code=STATUS_CODE_ERROR).SerializeToString()


class MisalignedAttributesError(Exception):
    """An attribute lacks its key or its value, so the request must be repaired and decoded again."""


def decode_with_repair[T](signal: Signal, body: bytes, decode: Callable[[bytes], T]) -> T:
    """Return `decode(body)`, retrying once with repaired attributes. Raise `InputError` if `body` is not valid OTLP."""
    try:
        try:
            return decode(body)
        except MisalignedAttributesError:
            return decode(repair_attributes(signal, body))
    except (DecodeError, MisalignedAttributesError) as error:
        raise InputError(f"not an OTLP {signal} request") from error


def join_requests(signal: Signal, bodies: Sequence[bytes]) -> bytes:
    """Return one request with the content of all `bodies`. Raise `DecodeError` if one would run into the next."""
    parse_request = (view_pb2.Traces if signal is Signal.TRACES else view_pb2.Logs).FromString
    for body in bodies:
        parse_request(body)
    return b"".join(bodies)


def decode_span_scopes(body: bytes) -> list[tuple[ScopeKey, Sequence[bytes]]]:
    """Return each instrumentation scope of a traces request with its encoded spans."""
    return [
        (_get_scope_key(resource.resource, scope.scope), scope.spans)
        for resource in view_pb2.Traces.FromString(body).resource_spans[:]
        for scope in resource.scope_spans[:]
    ]


def decode_log_scopes(body: bytes) -> list[tuple[ScopeKey, Sequence[LogRecordView]]]:
    """Return each instrumentation scope of a logs request with its records."""
    return [
        (_get_scope_key(resource.resource, scope.scope), scope.log_records)
        for resource in view_pb2.Logs.FromString(body).resource_logs[:]
        for scope in resource.scope_logs[:]
    ]


def decode_resource(resource: bytes) -> dict[str, Any]:
    entries = entries_pb2.Resource.FromString(resource).attributes
    return {decode_string(entry.key): decode_value(entry.value) for entry in entries}


def decode_resource_attributes(resource: bytes) -> AttributesView:
    """Return the keys and encoded values. Unlike `decode_resource`, this does not repair misaligned entries."""
    return view_pb2.Resource.FromString(resource).attributes


def decode_attribute_keys(encoded_keys: bytes) -> list[bytes]:
    """Decode one item of `SpanColumns.get_attribute_keys`."""
    return view_pb2.Attributes.FromString(encoded_keys).keys[:]


def get_attributes(event: EventView) -> tuple[list[bytes], list[bytes]]:
    """Return the keys and the encoded values. Raise `MisalignedAttributesError` if their counts differ."""
    attributes = event.attributes
    keys, values = attributes.keys[:], attributes.values[:]
    if len(keys) != len(values):
        raise MisalignedAttributesError
    return keys, values


def is_aligned_span(span: bytes) -> bool:
    """Return whether every attribute of the encoded span and of its events has a key and a value."""
    return entries_pb2.Span.FromString(span).IsInitialized()


def is_aligned_logs(body: bytes) -> bool:
    return entries_pb2.Logs.FromString(body).IsInitialized()


def repair_attributes(signal: Signal, body: bytes) -> bytes:
    """Return the request with an explicit empty key or value wherever an attribute lacks one."""
    request = (entries_pb2.Traces if signal is Signal.TRACES else entries_pb2.Logs).FromString(body)
    _fill_missing_fields(request)
    return request.SerializeToString()


class SpanColumns:
    """A columnar view of encoded spans, which takes half the time of reading each field of each span.

    The spans are concatenated with a delimiter span after each, which marks the boundaries in repeated fields.
    """

    def __init__(self, spans: list[bytes]) -> None:
        self._spans = spans
        self._concatenated = _DELIMITER_SPAN.join([*spans, b""])
        self._merged = view_pb2.Spans.FromString(self._concatenated)
        self._values = self._merged.attributes.values  # Remains valid after `get_attribute_keys` clears the field.

    def get_column(self, field: str) -> list[Any]:
        """Return `field` of each span. This is fast if the field is set on all spans or on none."""
        column: list[Any] = getattr(self._merged, f"{field}s")[:] or [getattr(SpanView(), field)] * len(self._spans)
        if len(column) == len(self._spans):
            return column
        return [getattr(SpanView.FromString(span), field) for span in self._spans]

    def get_parent_ids(self) -> list[bytes]:
        return self._split_by_span(b"".join(self._merged.parent_span_ids[:]), DELIMITER)

    def find_error_spans(self) -> list[int]:
        """Return the indexes of the spans whose encoded status contains the error code."""
        return self._find_spans(self._merged.statuses, _ENCODED_ERROR_CODE)

    def find_spans_with_event(self, substring: bytes) -> list[int]:
        """Return the indexes of the spans with an event name that contains the ASCII `substring`."""
        return self._find_spans(self._merged.events.names, substring)

    def get_attribute_keys(self) -> list[bytes]:
        """Return each span's attribute keys as one encoded message, which serves as a cache key."""
        attributes = self._merged.attributes
        attributes.ClearField("values")
        attributes.DiscardUnknownFields()
        return self._split_by_span(attributes.SerializeToString(), _ENCODED_KEY_DELIMITER)

    def get_attribute_values(self) -> list[bytes]:
        """Return the encoded values of all spans, with `VALUE_DELIMITER` after each span's.

        Raise `MisalignedAttributesError` if an attribute has no value.
        """
        if len(entries_pb2.Entries.FromString(self._concatenated).attributes) != len(self._values):
            raise MisalignedAttributesError
        return self._values[:]

    def _find_spans(self, column: Sequence[bytes], substring: bytes) -> list[int]:
        if len(column) == len(self._spans):  # Only delimiters.
            return []
        *prefixes, _ = b"".join(column[:]).split(substring)
        return list(dict.fromkeys(accumulate(prefix.count(DELIMITER) for prefix in prefixes)))

    def _split_by_span(self, column: bytes, delimiter: bytes) -> list[bytes]:
        parts = column.split(delimiter)
        parts.pop()
        if len(parts) != len(self._spans):
            raise DecodeError(f"truncated span: expected {len(self._spans)} delimiters, found {len(parts)}")
        return parts


def _get_scope_key(resource_parts: Sequence[bytes], scope: view_pb2.Scope) -> ScopeKey:
    return b"".join(resource_parts[:]), scope.name, scope.version


def _fill_missing_fields(message: Message) -> None:
    for field, content in message.ListFields():
        if field.name == "attributes":
            for entry in content:
                if not (entry.key and entry.value):
                    entry.key, entry.value = entry.key, entry.value  # Assignment marks a proto2 field as present.
        else:
            for child in [content] if isinstance(content, Message) else content:
                _fill_missing_fields(child)
