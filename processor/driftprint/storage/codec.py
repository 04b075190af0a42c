"""The versioned, checksummed encoding of every record in SQLite and in Kafka.

A record is one byte of format version, a big-endian CRC-32, and the payload. The checksum covers the version, the
payload and the key that the record is stored under, and detects every single-bit error. This header is the same in all
formats from 2 on, so a newer record can be told from a corrupt one.

Payloads are MessagePack. Stored structs declare explicit tags and forbid unknown fields, and a test pins their schema.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

from msgspec import DecodeError, msgpack

from driftprint.model.compression import compress, decompress
from driftprint.model.errors import InputError
from driftprint.pipeline.state import StateEntry, Stateful, StateTable
from driftprint.translator.batch import decode_spans, encode_spans

FORMAT_VERSION = 2
"""The version of the SQLite tables, the Kafka topics and all records in them."""
HEADER_BYTES = 5

EncodedEntry = tuple[bytes, bytes | None]
"""A storage key and its record, or `None` for a tombstone."""


class CorruptRecordError(InputError):
    """A stored record fails its checksum or does not match its schema."""


def add_header(payload: bytes, key: bytes = b"") -> bytes:
    """Return `payload` as a record that is valid only under `key`."""
    version = FORMAT_VERSION.to_bytes()
    return b"".join((version, _compute_checksum(version + key, payload), payload))


def verify_record(record: bytes, key: bytes = b"") -> bytes:
    """Return the payload of `record`. Raise `CorruptRecordError`, or `InputError` if its format is newer."""
    if not isinstance(record, bytes):  # A corrupt SQLite row header changes the type of a column.
        raise CorruptRecordError(f"expected a record of bytes, found {type(record).__name__}")
    version, checksum, payload = record[:1], record[1:HEADER_BYTES], record[HEADER_BYTES:]
    if checksum != _compute_checksum(version + key, payload):
        raise CorruptRecordError(f"checksum mismatch in a record of {len(record)} bytes")
    check_format_version(version[0], "a record")
    return payload


def check_format_version(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{subject} is in format {version}, from a newer Driftprint. This one reads up to format {FORMAT_VERSION}."
        )


def encode_value(value: object) -> bytes:
    """Return the payload for `value`. Span metadata is stored once per payload, and span content is omitted."""
    return encode_spans(value)


def decode_value(payload: bytes, value_type: Any) -> Any:
    try:
        return decode_spans(payload, value_type)
    except DecodeError as error:
        raise CorruptRecordError(f"a record does not match the schema of format {FORMAT_VERSION}: {error}") from error


def encode_record(value: object, key: bytes = b"") -> bytes:
    return add_header(encode_value(value), key)


def decode_record[T](record: bytes, value_type: type[T], key: bytes = b"") -> T:
    value: T = decode_value(verify_record(record, key), value_type)
    return value


def encode_message(value: object) -> bytes:
    """Return `value` as a compressed record, for a Kafka topic."""
    return add_header(compress(encode_value(value)))


def decode_current_message(record: bytes, message_type: Any) -> Any:
    """Reverse `encode_message`. `migrations.decode_message` also accepts older formats."""
    return decode_value(decompress(verify_record(record)), message_type)


def encode_entry(entry: StateEntry) -> EncodedEntry:
    key = b"%b/%b" % (entry.table.name.encode(), msgpack.encode(entry.key))
    return key, None if entry.value is None else encode_record(entry.value, key)


def restore_state(stateful: Stateful, entries: Iterable[tuple[bytes, bytes]]) -> None:
    """Load `stateful` from the results of `encode_entry`. An entry that no table claims is an error."""
    by_table: dict[bytes, list[tuple[bytes, bytes]]] = defaultdict(list)
    for key, record in entries:
        payload = verify_record(record, key)
        table_name, _, encoded_key = key.partition(b"/")
        by_table[table_name].append((encoded_key, payload))

    def read_table[Key, Value](table: StateTable[Key, Value]) -> Iterator[tuple[Key, Value]]:
        decode_key = msgpack.Decoder(table.key_type).decode
        rows = by_table.pop(table.name.encode(), [])
        return ((decode_key(key), decode_value(payload, table.value_type)) for key, payload in rows)

    stateful.restore(read_table)
    if by_table:
        raise CorruptRecordError(f"unknown state tables: {b', '.join(sorted(by_table)).decode()}")


def list_tables(stateful: Stateful) -> list[StateTable[Any, Any]]:
    """Return the tables of a new instance, by restoring it from empty state."""
    tables: list[StateTable[Any, Any]] = []

    def read_table[Key, Value](table: StateTable[Key, Value]) -> list[tuple[Key, Value]]:
        tables.append(table)
        return []

    stateful.restore(read_table)
    return tables


def _compute_checksum(prefix: bytes, payload: bytes) -> bytes:
    return crc32(payload, crc32(prefix)).to_bytes(4)
