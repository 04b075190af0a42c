"""Conversion of attributes and their values from OTLP/JSON to protobuf."""

import struct
from base64 import b64decode

from msgspec import Struct

from driftprint.model.errors import InputError
from driftprint.translator.otlp.encoding import FIXED64, VARINT, encode_delimited, encode_tag, encode_varint

MAX_NESTING = 100
NESTING_ERROR = f"a value is nested more than {MAX_NESTING} levels deep"

_KEY = _ITEM = _STRING = encode_tag(1)
_VALUE, _ARRAY, _KVLIST, _BYTES = encode_tag(2), encode_tag(5), encode_tag(6), encode_tag(7)
_BOOL, _INT, _DOUBLE = encode_tag(2, VARINT), encode_tag(3, VARINT), encode_tag(4, FIXED64)


class JsonAnyValue(Struct, rename="camel", gc=False):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | float | None = None
    double_value: float | None = None
    array_value: JsonArrayValue | None = None
    kvlist_value: JsonKeyValueList | None = None
    bytes_value: str | None = None


class JsonKeyValue(Struct, gc=False):
    key: str = ""
    value: JsonAnyValue | None = None


class JsonArrayValue(Struct, gc=False):
    values: list[JsonAnyValue | None] | None = None


class JsonKeyValueList(Struct, gc=False):
    values: list[JsonKeyValue] | None = None


def encode_entry(entry: JsonKeyValue, depth: int = 0) -> bytes:
    return encode_delimited(_KEY, entry.key.encode()) + encode_delimited(_VALUE, encode_value(entry.value, depth))


def encode_value(value: JsonAnyValue | None, depth: int = 0) -> bytes:
    if value is None:
        return b""
    if value.string_value is not None:
        return encode_delimited(_STRING, value.string_value.encode())
    if value.int_value is not None:
        return _encode_number(value.int_value)
    if value.double_value is not None:
        return _encode_number(value.double_value)
    if value.bool_value is not None:
        return _BOOL + encode_varint(value.bool_value)
    if value.bytes_value is not None:
        return encode_delimited(_BYTES, decode_base64(value.bytes_value))
    if depth >= MAX_NESTING:
        raise InputError(NESTING_ERROR)
    if value.array_value is not None:
        items = (encode_value(item, depth + 1) for item in value.array_value.values or ())
        return encode_delimited(_ARRAY, b"".join(encode_delimited(_ITEM, item) for item in items))
    if value.kvlist_value is not None:
        entries = (encode_entry(entry, depth + 1) for entry in value.kvlist_value.values or ())
        return encode_delimited(_KVLIST, b"".join(encode_delimited(_ITEM, entry) for entry in entries))
    return b""


def decode_base64(text: str) -> bytes:
    """Accept standard or URL-safe base64, with or without padding, as the protobuf JSON mapping requires."""
    return b64decode(text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4), validate=True)


def _encode_number(number: float) -> bytes:
    # JavaScript senders put any whole number in `intValue`, even one that exceeds 64 bits.
    if isinstance(number, int) and -(2**63) <= number < 2**63:
        return _INT + encode_varint(number)
    return _DOUBLE + struct.pack("<d", number)
