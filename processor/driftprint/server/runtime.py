"""The process lifecycle of `serve` and `worker`: signals, maintenance, event delivery, listeners and shutdown."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib.metadata import version
from threading import Timer
from typing import Protocol

import uvloop
from starlette.types import ASGIApp

from driftprint.config.logs import log
from driftprint.config.root import Settings
from driftprint.exporter.event_sender import EventSender
from driftprint.exporter.metrics.exposition import MetricsExposition
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.views import AgentView
from driftprint.receiver.http_server import HttpServer
from driftprint.server.admin_app import AdminApp
from driftprint.server.maintenance import MaintenanceScheduler
from driftprint.server.resolved_config import ResolvedConfig
from driftprint.server.web.api.endpoint import WebBackend
from driftprint.server.web.app import create_app
from driftprint.storage.directory import DataDirectory
from driftprint.storage.history.writer import HistoryWriter

COMMAND_TIMEOUT_SECONDS = 60
"""The time that the API waits for a baseline command or export."""
MAINTENANCE_GRACE_SECONDS = 3
EVENTS_GRACE_SECONDS = 5
SHUTDOWN_TIMEOUT_SECONDS = 27
"""The process exits after this time, within Kubernetes' 30 seconds. All acknowledged data is already durable."""


class Listener(Protocol):
    async def start(self) -> None: ...

    async def stop(self) -> None: ...


class ServerRuntime:
    """Owns the components that both servers have. They stop in the reverse order of their start."""

    def __init__(
        self, settings: Settings, config: ResolvedConfig, directory: DataDirectory, history: HistoryWriter
    ) -> None:
        self.settings = settings
        self.config = config
        self.directory = directory
        self.history = history
        self.metrics = SelfMetrics(settings.pages.base_url)
        self.maintenance = MaintenanceScheduler(settings.storage, directory, history, self.metrics)
        self.exit_stack = AsyncExitStack()
        self.stopping = asyncio.Event()
        self._event_sender: EventSender | None = None

    def run(self, main: Callable[[], Awaitable[None]]) -> None:
        """Run `main`, which must return once `stopping` is set, and then unwind `exit_stack`."""
        uvloop.run(self._run_main(main))
        log.info("stopped")

    def request_stop(self) -> None:
        if not self.stopping.is_set():
            log.info("stopping")
            self.stopping.set()

    def wake_event_sender(self) -> None:
        """Signal that the outbox has new entries. This method is thread-safe."""
        if self._event_sender:
            self._event_sender.wake()

    def start_maintenance(self) -> None:
        self.maintenance.start()
        self.exit_stack.push_async_callback(asyncio.to_thread, self.maintenance.stop, MAINTENANCE_GRACE_SECONDS)

    async def start_listeners(
        self,
        backend: WebBackend,
        get_exported_views: Callable[[], list[AgentView]],
        get_unready_reason: Callable[[], str | None],
        *receivers: Listener,
        backfill_app: ASGIApp | None = None,
    ) -> None:
        """Start `receivers` and the web listener, and log the `ready` event."""
        policy = self.config.access_policies["web"]
        admin_app = AdminApp(
            policy,
            create_app(backend, self.settings, receives_otlp=bool(receivers)),
            MetricsExposition(get_exported_views, self.metrics, self.settings.pages),
            lambda: "stopping" if self.stopping.is_set() else get_unready_reason(),
        )
        admin_app.backfill_app = backfill_app
        started: list[Listener] = []
        # The listeners stop concurrently, so that their grace periods overlap.
        self.exit_stack.push_async_callback(lambda: asyncio.gather(*(listener.stop() for listener in started)))
        for listener in *receivers, HttpServer(policy, admin_app):
            await listener.start()
            started.append(listener)
        summary = {"pages": self.settings.pages.url, **self.config.get_summary(), "data_dir": str(self.directory.path)}
        log.info("ready", **summary, version=version("driftprint"))

    async def _run_main(self, main: Callable[[], Awaitable[None]]) -> None:
        for signal_number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(signal_number, self._handle_signal)
        async with self.exit_stack:
            if destination := self.config.events:
                self._event_sender = EventSender(
                    destination, self.settings.events, self.directory.state_path, self.metrics
                )
                self.exit_stack.push_async_callback(self._event_sender.stop, EVENTS_GRACE_SECONDS)
            await main()

    def _handle_signal(self) -> None:
        self.request_stop()
        watchdog = Timer(SHUTDOWN_TIMEOUT_SECONDS, os._exit, [0])
        watchdog.daemon = True
        watchdog.start()
