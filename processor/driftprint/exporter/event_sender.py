"""At-least-once delivery of the outbox. An entry is deleted only after the destination has responded to it."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from grpc import StatusCode

from driftprint.config.logs import describe_exception, log
from driftprint.config.service import EventSettings
from driftprint.exporter.clients import FileExporter, create_exporter
from driftprint.exporter.endpoint import Endpoint
from driftprint.exporter.metrics.labels import ErrorStage, EventResult
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.storage import outbox
from driftprint.storage.checkpoint import open_state_database
from driftprint.storage.codec import CorruptRecordError
from driftprint.storage.outbox import OutboxEntry
from driftprint.translator.otlp.export_error import ExportError
from driftprint.translator.otlp.request import ExportRequest, count_rejected_items
from driftprint.translator.otlp.signal import Signal

MAX_BATCH_BYTES = 2 * 2**20
"""Half of a default Collector's 4 MiB limit."""
MIN_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30
LOGS_PROBE_INTERVAL_SECONDS = 3600
"""The interval between attempts while the next hop does not accept logs."""

_MISCONFIGURATION_CODES = {StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED, StatusCode.UNIMPLEMENTED}
"""These are retried although OTLP calls them permanent, since the events are valid and an operator can fix them."""


class EventSender:
    """Starts its task on construction, which must happen on the event loop."""

    def __init__(
        self, destination: Endpoint | Path, settings: EventSettings, state_path: Path, metrics: SelfMetrics
    ) -> None:
        self._exporter = (
            FileExporter(destination, settings) if isinstance(destination, Path) else create_exporter(destination)
        )
        self._max_batch_bytes = 0 if isinstance(destination, Path) else MAX_BATCH_BYTES
        self._is_next_hop = not settings.url
        self._metrics = metrics
        self._database = open_state_database(state_path)
        self._database.execute("PRAGMA synchronous = NORMAL")  # A lost deletion only resends events.
        self._database_executor = ThreadPoolExecutor(1, "outbox")
        self._loop = asyncio.get_running_loop()
        self._wakeup, self._stopping = asyncio.Event(), asyncio.Event()
        self._next_probe_time: float | None = None
        self._last_sent_id = 0
        self._backoff_seconds = MIN_BACKOFF_SECONDS
        self._task = asyncio.create_task(self._run_loop())

    def wake(self) -> None:
        """Signal that the outbox has new entries. This method is thread-safe."""
        self._loop.call_soon_threadsafe(self._wakeup.set)

    async def stop(self, timeout_seconds: float) -> None:
        """Make a last attempt of at most `timeout_seconds`. Unsent events stay in the outbox."""
        self._stopping.set()
        self._wakeup.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._task, timeout_seconds)
        await self._exporter.close()

    async def _run_loop(self) -> None:
        while True:
            self._wakeup.clear()
            is_last_attempt = self._stopping.is_set()
            retry_after = await self._drain_outbox()
            if is_last_attempt:
                return
            if retry_after is None:
                await self._wakeup.wait()
                continue
            with suppress(TimeoutError):
                delay_seconds = max(retry_after, self._backoff_seconds * random.uniform(0.5, 1))
                await asyncio.wait_for(self._stopping.wait(), delay_seconds)
            self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)

    async def _drain_outbox(self) -> float | None:
        """Return `None` once the outbox is empty, or after a failure the minimum delay in seconds before a retry."""
        try:
            while entries := await self._loop.run_in_executor(self._database_executor, self._read_next_batch):
                await self._send_entries(list(entries.values()))
                self._last_sent_id, self._backoff_seconds = max(entries), MIN_BACKOFF_SECONDS
        except ExportError as error:
            log.warning("event export failed and will be retried", cause=error.code.name)
            return error.retry_after or 0.0
        except Exception as error:
            self._metrics.errors.labels(ErrorStage.EVENTS).inc()
            log.error("outbox read failed", **describe_exception(error))
            return 0.0
        return None

    def _read_next_batch(self) -> dict[int, OutboxEntry]:
        if self._last_sent_id:
            outbox.delete_entries(self._database, self._last_sent_id)
            self._last_sent_id = 0
        event_count, oldest_time = outbox.get_backlog(self._database)
        self._metrics.events_pending.set(event_count)
        self._metrics.oldest_event.set(oldest_time)
        return outbox.read_oldest_entries(self._database, self._max_batch_bytes) if event_count else {}

    async def _send_entries(self, entries: list[OutboxEntry]) -> None:
        """Send `entries` as one request, or drop them. Raise `ExportError` if they must be retried."""
        event_count = sum(entry.event_count for entry in entries)
        if self._next_probe_time and time.monotonic() < self._next_probe_time:
            self._metrics.events.labels(EventResult.UNSUPPORTED).inc(event_count)
            return
        try:
            body = b"".join(entry.decode_request() for entry in entries)
            response = await self._exporter.export(ExportRequest(Signal.LOGS, body))
        except ExportError as error:
            await self._handle_export_error(entries, event_count, error)
        except CorruptRecordError:
            await self._split_or_drop(entries, "corrupt outbox entry")
        else:
            rejected_count = min(event_count, max(0, count_rejected_items(response)))
            self._metrics.events.labels(EventResult.DROPPED).inc(rejected_count)
            self._metrics.events.labels(EventResult.SENT).inc(event_count - rejected_count)

    async def _handle_export_error(self, entries: list[OutboxEntry], event_count: int, error: ExportError) -> None:
        if error.code is StatusCode.UNIMPLEMENTED and self._is_next_hop:
            if self._next_probe_time is None:
                log.warning("the next hop does not accept logs, so events are only stored; set --events to export them")
            self._next_probe_time = time.monotonic() + LOGS_PROBE_INTERVAL_SECONDS
            self._metrics.events.labels(EventResult.UNSUPPORTED).inc(event_count)
        elif error.retry_after is not None or error.code in _MISCONFIGURATION_CODES:
            raise error
        elif error.code is StatusCode.RESOURCE_EXHAUSTED:
            await self._split_or_drop(entries, error.code.name)
        else:
            self._drop_events(event_count, error.code.name)

    async def _split_or_drop(self, entries: list[OutboxEntry], cause: str) -> None:
        """Send each entry separately, so that only those that fail on their own are dropped."""
        if len(entries) == 1:
            self._drop_events(entries[0].event_count, cause)
            return
        for entry in entries:
            await self._send_entries([entry])

    def _drop_events(self, event_count: int, cause: str) -> None:
        log.error("events dropped", event_count=event_count, cause=cause)
        self._metrics.events.labels(EventResult.DROPPED).inc(event_count)
