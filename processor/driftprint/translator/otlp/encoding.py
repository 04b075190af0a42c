"""Protobuf wire-format encoding, for hot paths where building messages field by field is too slow."""

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


_TABLE_SIZE = 2**11


def encode_varint(number: int) -> bytes:
    return _VARINT_TABLE[number] if 0 <= number < _TABLE_SIZE else _compute_varint(number)


def encode_tag(field_number: int, wire_type: int = DELIMITED) -> bytes:
    return encode_varint(field_number << 3 | wire_type)


def encode_header(field_tag: bytes, size: int) -> bytes:
    """Return the tag and length that precede a payload of `size` bytes."""
    return field_tag + encode_varint(size)


def encode_delimited(field_tag: bytes, payload: bytes) -> bytes:
    size = len(payload)
    return field_tag + (_VARINT_TABLE[size] if size < _TABLE_SIZE else _compute_varint(size)) + payload


def _compute_varint(number: int) -> bytes:
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


_VARINT_TABLE = [_compute_varint(number) for number in range(_TABLE_SIZE)]
