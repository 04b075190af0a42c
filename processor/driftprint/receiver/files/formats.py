"""Detects a file's format from its leading bytes, never from its name, and decodes its records."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from itertools import chain, count
from typing import Any, BinaryIO

from driftprint.model.errors import InputError
from driftprint.receiver.files.json_reader import read_json
from driftprint.receiver.files.records import TRUNCATED_RECORD, ReadError, ReadResults, detect_signal, format_size_error

_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_PARQUET_MAGIC, _MAX_PARQUET_BYTES = b"PAR1", 2**28
_RECORD_PREFIXES = (b"\n", b"{", _ZSTD_MAGIC)
"""The tag of protobuf field 1, a JSON object, and a zstd frame."""
_MAX_COMPRESSION_LAYERS = 3
_CHUNK_BYTES = 2**16
_MAX_CONSECUTIVE_EMPTY_FRAMES = 2**16


class _ChunkStream(io.RawIOBase):
    """Adapts an iterator of chunks to a raw stream."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._current.readinto(buffer):
            return size
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)


def iter_chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    return iter(lambda: read(_CHUNK_BYTES), b"")


def read_stream(chunks: Iterator[bytes], max_bytes: int) -> ReadResults:
    """Yield every request in a file, and a `ReadError` for every invalid record."""
    try:
        yield from _detect_and_read(chunks, max_bytes, _MAX_COMPRESSION_LAYERS)
    except EOFError:
        yield ReadError("", "the compressed data is truncated; the preceding records were read")
    except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
        yield ReadError("", f"the compressed data is corrupt, so the rest was not read ({error})")


def _detect_and_read(chunks: Iterator[bytes], max_bytes: int, max_layers: int) -> ReadResults:
    head = b""
    while len(head) < 256 and (chunk := next(chunks, b"")):
        head += chunk
    stream = io.BufferedReader(_ChunkStream(chain([head], chunks)), _CHUNK_BYTES)
    head = head[:256]
    if max_layers and head.startswith(_GZIP_MAGIC):
        return _detect_and_read(iter_chunks(gzip.GzipFile(fileobj=stream).read1), max_bytes, max_layers - 1)
    if max_layers and head.startswith(_ZSTD_MAGIC):
        return _detect_and_read(iter_chunks(zstd.ZstdFile(stream).read1), max_bytes, max_layers - 1)
    if head.startswith(_PARQUET_MAGIC):
        return _read_parquet(stream.read(_MAX_PARQUET_BYTES), max_bytes)
    if head[:1] < b"\t" and (head[4:].startswith(_RECORD_PREFIXES) or head.startswith(bytes(4))):
        return _read_frames(stream, max_bytes)
    if head.startswith(b"\n") and b"\x12" in head:
        return _read_message(stream.read(max_bytes + 1), "", max_bytes)
    return read_json(io.TextIOWrapper(stream, json.detect_encoding(head), errors="replace"), max_bytes)


def _read_parquet(content: bytes, max_bytes: int) -> ReadResults:
    """Read a dataframe export, whose rows are the same records as in JSON."""
    import polars as pl

    try:
        frame = pl.read_parquet(content)
        lines = frame.with_columns(pl.selectors.datetime().dt.epoch("ns")).write_ndjson()
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        return iter([ReadError("", f"not a valid Parquet file of up to {_MAX_PARQUET_BYTES:,} bytes")])
    return read_json(io.StringIO(lines), max_bytes)


def _read_frames(stream: BinaryIO, max_bytes: int) -> ReadResults:
    """Read messages with a 4-byte big-endian length prefix, as the Collector's file exporter writes them."""
    empty_frame_count = 0
    for number in count(1):
        location = f"record {number}"
        if not (prefix := stream.read(4)):
            return
        size = int.from_bytes(prefix, "big")
        message = stream.read(min(size, max_bytes + 1))
        empty_frame_count = 0 if size else empty_frame_count + 1
        if empty_frame_count > _MAX_CONSECUTIVE_EMPTY_FRAMES or (
            size > max_bytes and not message.startswith(_RECORD_PREFIXES)
        ):
            yield ReadError(location, f"invalid length prefix {size}, so the rest of the file was not read")
            return
        if len(prefix) < 4 or len(message) < min(size, max_bytes + 1):
            yield ReadError(location, TRUNCATED_RECORD)
        elif message:
            yield from _read_message(message, location, max_bytes)
        for remaining in range(size - max_bytes - 1, 0, -_CHUNK_BYTES):
            stream.read(min(remaining, _CHUNK_BYTES))


def _read_message(message: bytes, location: str, max_bytes: int) -> ReadResults:
    try:
        if len(message) <= max_bytes and message.startswith(_ZSTD_MAGIC):
            message = zstd.ZstdFile(io.BytesIO(message)).read(max_bytes + 1)
        if len(message) > max_bytes:
            yield ReadError(location, format_size_error(max_bytes))
        elif message.startswith(b"{"):
            items = read_json(io.StringIO(message.decode(errors="replace")), max_bytes)
            yield from (ReadError(location, item.message) if isinstance(item, ReadError) else item for item in items)
        else:
            yield detect_signal(message)
    except EOFError:
        yield ReadError(location, TRUNCATED_RECORD)
    except (InputError, zstd.ZstdError) as error:
        yield ReadError(location, str(error))
