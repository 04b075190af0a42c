"""Zstandard compression for stored data."""

from compression import zstd
from threading import local

DecompressionError = zstd.ZstdError
decompress = zstd.decompress


class _ThreadContext(local):
    """One compressor per thread: creating one costs more than a small input, and a shared one would need a lock."""

    def __init__(self) -> None:
        self.compressor = zstd.ZstdCompressor(level=1)


_context = _ThreadContext()


def compress(data: bytes) -> bytes:
    return _context.compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)


def get_decompressed_size(frame: bytes) -> int:
    """Return the content size that the header of `frame` declares, or 0 if the header is corrupt."""
    try:
        return zstd.get_frame_info(frame).decompressed_size or 0
    except DecompressionError:
        return 0
