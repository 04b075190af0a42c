"""Conversion of OTLP/JSON to protobuf.

`json_format` is too slow and misreads hex ids. Instead, each message of opentelemetry-proto gets a msgspec type and one
encoder per field, both derived from its descriptor, so that no field is lost when a request is forwarded.
"""

import json
import math
import re
import struct
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from msgspec.structs import astuple

from driftprint.model.errors import InputError
from driftprint.translator.otlp import json_values
from driftprint.translator.otlp.encoding import (
    DELIMITED,
    FIXED32,
    FIXED64,
    VARINT,
    encode_delimited,
    encode_tag,
    encode_varint,
)
from driftprint.translator.otlp.signal import Signal

_ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_HEX = re.compile("[0-9a-fA-F]+")
_LEGACY_NAMES = {
    "scopeSpans": "instrumentationLibrarySpans",
    "scopeLogs": "instrumentationLibraryLogs",
    "scope": "instrumentationLibrary",
}
"""Tempo and Grafana still export these field names."""
_MAX_CACHED_BYTES = 256


class _JsonCodec(NamedTuple):
    """The type that msgspec decodes a JSON value to, and the function that encodes it as protobuf."""

    type: Any
    encode: Callable[[Any], bytes]


def convert_to_protobuf(signal: Signal, body: bytes | str, max_repair_bytes: float = math.inf) -> bytes:
    """Return the serialized export request. An `InputError` names the invalid field, never its private value."""
    decoder, encode = _build_request_codec(signal)
    try:
        try:
            if request := encode(decoder.decode(body)):
                return request
        except msgspec.DecodeError, UnicodeError:
            pass
        if len(body) > max_repair_bytes:
            raise InputError(f"not valid OTLP/JSON, and too large to repair: over {max_repair_bytes} bytes")
        return encode(decoder.decode(repair_json(body, rename=_to_camel_case)))
    except (msgspec.DecodeError, json.JSONDecodeError) as error:
        raise InputError(f"not valid OTLP/JSON: {error}") from None
    except ValueError, OverflowError, struct.error:
        raise InputError("not valid OTLP/JSON: a number is out of range, or bytes are not base64") from None
    except RecursionError:
        raise InputError(json_values.NESTING_ERROR) from None


def repair_json(body: bytes | str, rename: Callable[[str], str] = str) -> bytes:
    """Convert JSON with invalid UTF-8, lone surrogates, raw control characters or a bare NaN to strict JSON."""
    document = json.loads(
        body if isinstance(body, str) else body.decode("utf-8-sig", errors="replace"),
        strict=False,
        parse_constant=str,
        object_pairs_hook=lambda pairs: {rename(key): value for key, value in pairs},
    )
    return json.dumps(document, ensure_ascii=False).encode(errors="replace")


def _to_camel_case(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name) if "_" in name else name


@cache
def _build_request_codec(signal: Signal) -> tuple[msgspec.json.Decoder[Any], Callable[[Any], bytes]]:
    module = import_module(f"opentelemetry.proto.{signal.proto_package}.v1.{signal.proto_package}_pb2")
    codec = _build_message_codec(getattr(module, f"{signal.title()}Data").DESCRIPTOR)
    return msgspec.json.Decoder(codec.type, strict=False), codec.encode


@cache
def _build_message_codec(descriptor: Descriptor) -> _JsonCodec:
    if descriptor.name == "AnyValue":
        return _JsonCodec(json_values.JsonAnyValue, json_values.encode_value)
    fields = {field.json_name: _build_field_codec(field) for field in descriptor.fields}
    fields |= {legacy_name: fields[name] for name, legacy_name in _LEGACY_NAMES.items() if name in fields}
    encoders = [codec.encode for codec in fields.values()]

    def encode(message: msgspec.Struct) -> bytes:
        values = zip(encoders, astuple(message), strict=False)
        return b"".join([encode_field(value) for encode_field, value in values if value is not None])

    struct_fields = [(name, codec.type | None, None) for name, codec in fields.items()]
    return _JsonCodec(msgspec.defstruct(descriptor.name, struct_fields, gc=False), encode)


def _build_field_codec(field: FieldDescriptor) -> _JsonCodec:
    """Return the codec of a whole field, including its tag."""
    if field.message_type and field.message_type.name == "KeyValue":
        return _build_attributes_codec(encode_tag(field.number))
    wire_type, (item_type, encode) = _build_item_codec(field)
    tag = encode_tag(field.number, DELIMITED if field.is_repeated else wire_type)
    if field.is_repeated:
        list_type = list[item_type]  # type: ignore[valid-type]
        if wire_type == DELIMITED:
            return _JsonCodec(
                list_type, lambda items: b"".join([encode_delimited(tag, encode(item)) for item in items])
            )
        return _JsonCodec(list_type, lambda items: encode_delimited(tag, b"".join(map(encode, items))))
    if wire_type == DELIMITED:
        return _JsonCodec(item_type, lambda value: encode_delimited(tag, encode(value)))
    return _JsonCodec(item_type, lambda value: tag + encode(value))


def _build_item_codec(field: FieldDescriptor) -> tuple[int, _JsonCodec]:
    """Return the wire type and the codec of one value of `field`, excluding the tag."""
    if field.message_type:
        return DELIMITED, _build_message_codec(field.message_type)
    if field.enum_type:
        numbers = {value.name: value.number for value in field.enum_type.values}
        return VARINT, _JsonCodec(int | str, lambda value: encode_varint(_parse_enum(value, numbers)))
    if size := _ID_SIZES.get(field.name):
        return DELIMITED, _JsonCodec(str, lambda text: _parse_id(text, size, field.json_name))
    return _SCALAR_CODECS[field.type]


_SCALAR_CODECS: dict[int, tuple[int, _JsonCodec]] = {
    FieldDescriptor.TYPE_STRING: (DELIMITED, _JsonCodec(str, str.encode)),
    FieldDescriptor.TYPE_BYTES: (DELIMITED, _JsonCodec(str, json_values.decode_base64)),
    FieldDescriptor.TYPE_BOOL: (VARINT, _JsonCodec(bool, encode_varint)),
    FieldDescriptor.TYPE_INT32: (VARINT, _JsonCodec(int, encode_varint)),
    FieldDescriptor.TYPE_INT64: (VARINT, _JsonCodec(int, encode_varint)),
    FieldDescriptor.TYPE_UINT32: (VARINT, _JsonCodec(int, encode_varint)),
    FieldDescriptor.TYPE_UINT64: (VARINT, _JsonCodec(int, encode_varint)),
    FieldDescriptor.TYPE_SINT32: (VARINT, _JsonCodec(int, lambda number: encode_varint(number << 1 ^ number >> 31))),
    FieldDescriptor.TYPE_FIXED32: (FIXED32, _JsonCodec(int, struct.Struct("<I").pack)),
    FieldDescriptor.TYPE_FIXED64: (FIXED64, _JsonCodec(int | float, lambda number: int(number).to_bytes(8, "little"))),
    FieldDescriptor.TYPE_SFIXED64: (FIXED64, _JsonCodec(int, struct.Struct("<q").pack)),
    FieldDescriptor.TYPE_DOUBLE: (FIXED64, _JsonCodec(float, struct.Struct("<d").pack)),
}


def _parse_enum(value: int | str, numbers: dict[str, int]) -> int:
    if isinstance(value, int):
        return value
    if value.isdecimal():
        return int(value)
    # `ERROR` matches `STATUS_CODE_ERROR`. An unknown name gives the default value, as an unknown field would.
    return next((number for name, number in numbers.items() if f"_{name}".endswith(f"_{value.upper()}")), 0)


def _parse_id(text: str, size: int, name: str) -> bytes:
    """Accept hex (OTLP/JSON), with or without leading zeros, or base64 (the protobuf JSON mapping)."""
    try:
        if len(text) == 2 * size or not text:
            return bytes.fromhex(text)
        decoded = bytes.fromhex(text.zfill(2 * size)) if _HEX.fullmatch(text) else json_values.decode_base64(text)
        if len(decoded) == size:
            return decoded
    except ValueError:
        pass
    raise InputError(f"not valid OTLP/JSON: `{name}` is not {size} bytes in hex or base64")


def _build_attributes_codec(tag: bytes) -> _JsonCodec:
    """Return a codec that caches entries by their unparsed JSON, since most attributes recur byte for byte."""
    decode = msgspec.json.Decoder(json_values.JsonKeyValue, strict=False).decode

    def encode(raw: bytes | msgspec.Raw) -> bytes:
        return encode_delimited(tag, json_values.encode_entry(decode(raw)))

    encode_cached = lru_cache(maxsize=2048)(encode)

    def encode_entries(entries: list[msgspec.Raw]) -> bytes:
        return b"".join(
            [encode_cached(bytes(raw)) if len(raw) <= _MAX_CACHED_BYTES else encode(raw) for raw in entries]
        )

    return _JsonCodec(list[msgspec.Raw], encode_entries)
