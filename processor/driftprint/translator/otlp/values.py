"""Decoding of serialized `AnyValue` messages: the attribute values and log bodies that `decoder` leaves encoded."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import json

from driftprint.translator.otlp.view_pb2 import AnyValue, AnyValues, Attributes, Resource

ARRAY_TAG, MAP_TAG = b"\x2a", b"\x32"
"""The first byte of an encoded array and of an encoded map."""
_STRING_TAG = 0x0A
_MAX_SLICE_LENGTH = 1_000


def decode_value(raw: bytes) -> Any:
    """Return a str, bool, int, float, bytes, list or dict, or `None` if `raw` is empty, corrupt or too deep."""
    try:
        return _unwrap_value(AnyValue.FromString(raw))
    except DecodeError:
        return None


def decode_string(raw: bytes) -> str:
    """Decode a string field, replacing invalid UTF-8 with U+FFFD."""
    return raw.decode("utf-8", "replace")


def get_payload(raw: bytes) -> bytes:
    """Return the bytes of a string or bytes value, and any other value as JSON."""
    if raw and raw[0] == _STRING_TAG:
        return raw[2:] if len(raw) < 2**7 + 2 else _strip_header(raw)
    value = decode_value(raw)
    return b"" if value is None else value if type(value) is bytes else json.encode(value)


def get_text(raw: bytes) -> str:
    return get_payload(raw).decode("utf-8", "replace")


def get_payloads(values: list[bytes]) -> list[bytes]:
    """Apply `get_payload` to each value. Concatenated strings parse as one repeated field, in a single call."""
    with suppress(DecodeError):
        if len(payloads := Attributes.FromString(b"".join(values)).keys[:]) == len(values):
            return payloads
    return list(map(get_payload, values))


def decode_strings(values: list[bytes]) -> list[str]:
    """Return the strings among `values`, or an empty list if any value is corrupt or invalid UTF-8."""
    return _decode_concatenated(values).string_values[:]


def decode_integers(values: list[bytes]) -> list[int]:
    """Return the integers among `values`, or an empty list if any value is corrupt."""
    return _decode_concatenated(values).int_values[:]


def split_array(raw: bytes) -> list[bytes]:
    """Return the encoded items of an array value, or an empty list if it is corrupt."""
    try:
        # `ArrayValue.values` has the field number of `Attributes.keys`.
        return Attributes.FromString(_strip_header(raw)).keys[:]
    except DecodeError:
        return []


def find_member_text(raw: bytes, key: bytes) -> str | None:
    """Return the text of member `key` of a map value without decoding the other members."""
    if raw[:1] != MAP_TAG:
        return None
    try:
        members = Resource.FromString(_strip_header(raw)).attributes
    except DecodeError:
        return None
    keys, values = members.keys[:], members.values
    if len(keys) == len(values):
        return get_text(values[keys.index(key)]) if key in keys else None
    decoded = decode_value(raw)
    member = decoded.get(key.decode()) if type(decoded) is dict else None
    return member if type(member) is str else None


def _strip_header(raw: bytes) -> bytes:
    """Remove the tag and the varint length, which takes one byte per seven bits."""
    size = len(raw)
    return raw[2:] if size < 2**7 + 2 else raw[3:] if size < 2**14 + 3 else raw[4:] if size < 2**21 + 4 else raw[5:]


def _decode_concatenated(values: list[bytes]) -> AnyValues:
    try:
        return AnyValues.FromString(b"".join(values))
    except DecodeError:
        return AnyValues()


def _slice_if_short[T](messages: Sequence[T]) -> Sequence[T]:
    """Slicing a repeated field is faster than iterating over it, but takes superlinear time for a long one."""
    return messages[:] if len(messages) <= _MAX_SLICE_LENGTH else messages


def _unwrap_value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case "kvlist_value":
            return {
                entry.key.decode("utf-8", "replace"): (inner := entry.value).string_value.decode("utf-8", "replace")
                or _unwrap_value(inner)
                for entry in _slice_if_short(value.kvlist_value.values)
            }
        case "array_value":
            return [_unwrap_value(item) for item in _slice_if_short(value.array_value.values)]
        case "string_value":
            return decode_string(value.string_value)
        case None:
            return None
        case scalar_field:
            return getattr(value, scalar_field)
