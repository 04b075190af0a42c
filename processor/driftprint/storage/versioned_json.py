"""Reads the JSON files that start with a `format` and a `version`: exported baselines and probe results."""

import json
from pathlib import Path

import msgspec

from driftprint.model.errors import InputError

MAX_BYTES = 16 * 2**20


class FileHeader(msgspec.Struct):
    format: str
    version: int


def read_limited_bytes(path: Path) -> bytes:
    """Return at most one byte more than `MAX_BYTES`."""
    try:
        with path.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def decode_text(data: bytes, supported: FileHeader, subject: str) -> str:
    """Raise `ValueError` for a format other than `supported`. `subject` starts the message of an `InputError`."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{subject} may take up to {MAX_BYTES >> 20} MiB")
    text = data.decode(json.detect_encoding(data))
    header = msgspec.json.decode(text, type=FileHeader)
    if header.format != supported.format:
        raise ValueError(f"`format` is not {supported.format!r}")
    if header.version > supported.version:
        raise InputError(f"{subject} of version {header.version} needs a newer Driftprint")
    return text
