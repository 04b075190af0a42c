"""The destinations of a recording: a file or an OTLP endpoint. Neither ever raises while the server runs."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Protocol

from driftprint.config.root import Settings
from driftprint.config.service import ExporterSettings
from driftprint.exporter.endpoint import resolve_endpoint
from driftprint.model.errors import InputError
from driftprint.model.text import format_count
from driftprint.translator.otlp.signal import Signal

MAX_QUEUED_BYTES = 64 * 2**20
FLUSH_TIMEOUT_SECONDS = 5
RETRY_INTERVAL_SECONDS = 1


class RecordingSink(Protocol):
    def write_request(self, request: bytes) -> None:
        """Store or queue an OTLP/JSON trace request."""

    def close(self) -> None: ...


class FileSink:
    """Appends each line in one write, so that several sessions can share a file. Only its owner can read a new one."""

    def __init__(self, path: Path, on_error: Callable[[str], None]) -> None:
        self._path, self._on_error = path, on_error
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            size = os.fstat(self._descriptor).st_size
            if size and os.pread(self._descriptor, 16, 0) != b'{"resourceSpans"':
                raise InputError(f"{path} exists and is not OTLP/JSON lines, so nothing can be appended to it")
            self._is_mid_line = size > 0 and os.pread(self._descriptor, 1, size - 1) != b"\n"
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error

    def write_request(self, request: bytes) -> None:
        line = b"\n" * self._is_mid_line + request + b"\n"
        try:
            self._is_mid_line = os.write(self._descriptor, line) < len(line)
        except OSError as error:
            self._on_error(f"a span was not written to {self._path}: {error.strerror}")
        else:
            if self._is_mid_line:
                self._on_error(f"a span was only partly written to {self._path}")

    def close(self) -> None:
        os.close(self._descriptor)


class EndpointSink:
    """Sends in order on its own thread, and retries until it is closed. Each counter has a single writer."""

    def __init__(self, url: str, settings: Settings, on_error: Callable[[str], None]) -> None:
        try:
            self._endpoint = resolve_endpoint(ExporterSettings(url), Signal.TRACES)
        except ValueError as error:
            raise InputError(f"--output: {error}") from None
        self._log_settings, self._on_error = settings.log, on_error
        self._queue = SimpleQueue[bytes | None]()
        self._queued_bytes = self._finished_bytes = self._request_count = self._sent_count = 0
        self._thread = Thread(target=lambda: asyncio.run(self._send_requests()), daemon=True)
        self._thread.start()

    def write_request(self, request: bytes) -> None:
        self._request_count += 1
        if self._queued_bytes - self._finished_bytes < MAX_QUEUED_BYTES:
            self._queued_bytes += len(request)
            self._queue.put(request)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(FLUSH_TIMEOUT_SECONDS)
        if lost_count := self._request_count - self._sent_count:
            self._on_error(f"{format_count(lost_count, 'span')} did not reach {self._endpoint.address}")

    async def _send_requests(self) -> None:
        # These imports would delay the server's start.
        from driftprint.config.logs import configure_logging
        from driftprint.exporter.clients import create_exporter
        from driftprint.translator.otlp.export_error import ExportError
        from driftprint.translator.otlp.json import convert_to_protobuf
        from driftprint.translator.otlp.request import ExportRequest, count_rejected_items

        configure_logging(self._log_settings)
        exporter = create_exporter(self._endpoint)
        for body in iter(self._queue.get, None):
            request = ExportRequest(Signal.TRACES, convert_to_protobuf(Signal.TRACES, body))
            while True:
                try:
                    self._sent_count += not count_rejected_items(await exporter.export(request))
                    break
                except ExportError as error:
                    if error.retry_after is None:
                        break
                    await asyncio.sleep(max(error.retry_after, RETRY_INTERVAL_SECONDS))
            self._finished_bytes += len(body)
        await exporter.close()
