"""Records the session of a proxied server on its own thread, so that recording never delays or breaks a message."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from queue import Empty, SimpleQueue
from threading import Thread

from driftprint.analysis.recording.proxy import run_proxy
from driftprint.analysis.recording.session import SessionRecorder
from driftprint.analysis.recording.sinks import RecordingSink
from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from driftprint.translator.otlp.span_writer import encode_trace_request

SERVICE_NAME = "driftprint-record"
MAX_MESSAGE_BYTES = 16 * 2**20


class _MessageStream:
    """One direction of a session, which has a message or a batch of messages on each line."""

    def __init__(self, on_message: Callable[[object, int], None], on_error: Callable[[str], None]) -> None:
        self._on_message, self._on_error = on_message, on_error
        self._line = bytearray()

    def add_data(self, data: bytes, now: int) -> None:
        for line in self._split_lines(data):
            try:
                document = json.loads(line.decode(errors="replace"))
                for message in document if isinstance(document, list) else [document]:
                    self._on_message(message, now)
            except ValueError, RecursionError:
                continue  # Servers also print log lines.

    def _split_lines(self, data: bytes) -> Iterator[bytearray]:
        for index, part in enumerate(data.split(b"\n")):
            if index:
                line, self._line = self._line, bytearray()
                if len(line) <= MAX_MESSAGE_BYTES:
                    yield line
                else:
                    self._on_error(f"a message over {MAX_MESSAGE_BYTES >> 20} MiB was forwarded but not recorded")
            if len(self._line) <= MAX_MESSAGE_BYTES:
                self._line += part


def record_session(
    command: Sequence[str],
    environment: Mapping[str, str],
    sink: RecordingSink,
    settings: Settings,
    agent: str | None,
    idle_timeout: float,
    on_error: Callable[[str], None],
) -> int:
    """Run `command` and return its `returncode`. A run ends with the session, or after `idle_timeout` seconds."""
    session = SessionRecorder(
        agent,
        settings.telemetry.probe_marker,
        lambda span: sink.write_request(encode_trace_request([span], SERVICE_NAME)),
    )
    client_stream = _MessageStream(session.add_client_message, on_error)
    server_stream = _MessageStream(session.add_server_message, on_error)
    queue = SimpleQueue[tuple[_MessageStream, bytes, int] | None]()

    def process_queue() -> None:
        while True:
            timeout = session.idle_since and max(0, idle_timeout - (time.time_ns() - session.idle_since) / SECOND)
            try:
                if (item := queue.get(timeout=timeout)) is None:
                    break
                item[0].add_data(*item[1:])
            except Empty:
                session.end_run(time.time_ns())
        server_stream.add_data(b"\n", time.time_ns())
        session.end_run(time.time_ns())

    with closing(sink):
        (thread := Thread(target=process_queue, daemon=True)).start()
        try:
            return run_proxy(
                command,
                environment,
                lambda data: queue.put((client_stream, data, time.time_ns())),
                lambda data: queue.put((server_stream, data, time.time_ns())),
            )
        finally:
            queue.put(None)
            thread.join()
