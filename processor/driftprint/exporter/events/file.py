"""Writes events to a file as OTLP/JSON, one logs request per line."""

import json
import math
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import msgspec

from driftprint.config.logs import log
from driftprint.config.service import EventSettings
from driftprint.model.errors import InputError
from driftprint.translator.otlp import values
from driftprint.translator.otlp.decoder import (
    AttributesView,
    LogRecordView,
    decode_log_scopes,
    decode_resource_attributes,
)

_RECORD_TEMPLATE = (
    b'{"timeUnixNano":"%d","observedTimeUnixNano":"%d","severityNumber":%d,"severityText":"%b","eventName":"%b",'
    b'"traceId":"%b","spanId":"%b","body":%b,"attributes":[%b]}'
)


class EventFile:
    """An open events file. Existing content is discarded unless `append` is set."""

    def __init__(self, path: Path, *, append: bool = False) -> None:
        try:
            self._file = path.open("ab" if append else "wb", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write events to {path}: {error.strerror}") from error
        self._has_partial_line = append and _ends_with_partial_line(path)

    def write(self, request: bytes) -> None:
        """Append `request` as one line. After an `OSError`, the next write terminates the partial line first."""
        self._write_line(convert_to_json(request))

    def _write_line(self, text: bytes) -> None:
        line = memoryview(b"\n" * self._has_partial_line + text + b"\n")
        while line:
            line = line[self._file.write(line) :]
            self._has_partial_line = bool(line)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RotatingEventFile(EventFile):
    """Appends durably, and rotates `NAME` to `NAME.1`, `NAME.2` and so on. Devices and pipes are not rotated."""

    def __init__(self, path: Path, settings: EventSettings) -> None:
        super().__init__(path, append=True)
        self._settings = settings
        self._is_regular_file = path.is_file()
        # /dev/stdout can resolve to a regular file, which belongs to whoever redirected it.
        is_stream_alias = path.absolute().parent.as_posix() == "/dev" or path.match("fd/*")
        self._rotated_path = path.resolve() if self._is_regular_file and not is_stream_alias else None

    def _write_line(self, text: bytes) -> None:
        size = os.fstat(self._file.fileno()).st_size
        if self._rotated_path and size and size + len(text) >= self._settings.max_file_bytes:
            self._rotate_files(self._rotated_path)
        super()._write_line(text)
        if self._is_regular_file:
            os.fsync(self._file.fileno())

    def _rotate_files(self, path: Path) -> None:
        """Rotate, or keep appending if the file cannot be renamed, for example because it is a mount point."""
        pending = path.with_name(f"{path.name}.0")
        try:
            # Renaming the current file first means that a failure deletes nothing.
            with suppress(FileNotFoundError):
                path.rename(pending)
            if pending.exists():
                for number in reversed(range(self._settings.max_rotated_files)):
                    with suppress(FileNotFoundError):
                        path.with_name(f"{path.name}.{number}").replace(path.with_name(f"{path.name}.{number + 1}"))
            new_file = path.open("ab", buffering=0)
        except OSError as error:
            log.warning("events file rotation failed", path=str(path), cause=error.strerror)
            return
        self._file.close()
        self._file, self._has_partial_line = new_file, False


def convert_to_json(request: bytes) -> bytes:
    """Convert a request from `render_requests` to OTLP/JSON."""
    [((resource, name, version), records)] = decode_log_scopes(request)
    scope = {"name": name.decode(), "version": version.decode()}
    return b'{"resourceLogs":[{"resource":{"attributes":[%b]},"scopeLogs":[{"scope":%b,"logRecords":[%b]}]}]}' % (
        _format_attributes(decode_resource_attributes(resource)),
        msgspec.json.encode(scope),
        b",".join(map(_format_record, records)),
    )


def _ends_with_partial_line(path: Path) -> bool:
    if not path.is_file() or not (size := path.stat().st_size):
        return False
    with path.open("rb") as file:
        file.seek(size - 1)
        return file.read(1) != b"\n"


def _format_record(record: LogRecordView) -> bytes:
    return _RECORD_TEMPLATE % (
        record.time_unix_nano,
        record.observed_time_unix_nano,
        record.severity_number,
        record.severity_text,
        record.event_name,
        record.trace_id.hex().encode(),
        record.span_id.hex().encode(),
        _format_body(record.body),
        _format_attributes(record.attributes),
    )


def _format_attributes(attributes: AttributesView) -> bytes:
    return b",".join(map(_format_attribute, attributes.keys[:], attributes.values[:], strict=True))


@lru_cache(maxsize=8192)
def _format_attribute(key: bytes, raw: bytes) -> bytes:
    return b'{"key":"%b","value":%b}' % (key, msgspec.json.encode(_build_any_value(values.decode_value(raw))))


@lru_cache(maxsize=256)
def _format_body(raw: bytes) -> bytes:
    return msgspec.json.encode(_build_any_value(values.decode_value(raw)))


def _build_any_value(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, float):
        return {"doubleValue": value if math.isfinite(value) else json.dumps(value)}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"arrayValue": {"values": [_build_any_value(item) for item in value]}}
