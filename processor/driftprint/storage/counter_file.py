"""A file that stores one integer."""

import os
from contextlib import suppress
from pathlib import Path

from driftprint.storage.codec import CorruptRecordError, add_header, verify_record


class CounterFile:
    """Writes are cheap, because they are in place and not synced.

    The value survives a crash of the process. After a power failure or a failed write it may be an earlier one, or
    absent, so it is usable only as a lower bound.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> int | None:
        try:
            return int.from_bytes(verify_record(self._path.read_bytes()))
        except OSError, CorruptRecordError:
            return None

    def write(self, value: int) -> None:
        with suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o660)
            try:
                os.write(descriptor, add_header(value.to_bytes(8)))
            finally:
                os.close(descriptor)
