"""Reads manifests, keys and envelopes, with a size limit."""

import sys
from contextlib import nullcontext
from pathlib import Path

from driftprint.model.errors import InputError
from driftprint.receiver.files.reader import STDIN

MAX_FILE_BYTES = 16 * 2**20


def read_small_file(file: Path) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if file == STDIN else file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{file}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return data
