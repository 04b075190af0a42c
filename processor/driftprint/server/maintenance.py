"""Periodic background tasks: the disk space check, history flushes, compaction and retention."""

import time
from collections.abc import Callable
from contextlib import closing
from threading import Event, Thread

from driftprint.config.logs import log
from driftprint.config.service import StorageSettings
from driftprint.exporter.metrics.labels import ErrorStage
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.server.error_isolation import isolate_errors
from driftprint.storage import findings
from driftprint.storage.checkpoint import open_state_database
from driftprint.storage.directory import DataDirectory
from driftprint.storage.history.writer import HistoryWriter
from driftprint.storage.retention_clock import RetentionClock

POLL_INTERVAL_SECONDS = 0.5
FLUSH_INTERVAL_SECONDS = 3
RETENTION_INTERVAL_SECONDS = 60
MAX_QUIET_CLOCK_OFFSET_DAYS = 7


class MaintenanceScheduler:
    """Runs one thread per interval, so that a long compaction does not delay the more frequent tasks."""

    def __init__(
        self, settings: StorageSettings, directory: DataDirectory, history: HistoryWriter, metrics: SelfMetrics
    ) -> None:
        self._settings = settings
        self._directory = directory
        self._metrics = metrics
        self._retention_clock = RetentionClock(directory.retention_clock_path, history.get_last_flush_time() / 1000)
        self._stopping = Event()
        self._threads: list[Thread] = []
        self.tasks: dict[float, dict[str, Callable[[], None]]] = {
            POLL_INTERVAL_SECONDS: {"disk space check": self._check_disk_space},
            FLUSH_INTERVAL_SECONDS: {"history flush": history.flush},
            RETENTION_INTERVAL_SECONDS: {
                "history maintenance": lambda: history.run_maintenance(self._advance_retention_clock()),
                "finding retention": self._delete_expired_findings,
                "data size measurement": lambda: metrics.data_size.set(directory.get_size_bytes()),
            },
        }
        """The tasks by interval in seconds and name. More may be added before `start`."""
        self.is_disk_full = False
        self._check_disk_space()

    def start(self) -> None:
        for interval_seconds in self.tasks:
            thread = Thread(target=self._run_tasks, args=[interval_seconds], name="maintenance", daemon=True)
            thread.start()
            self._threads.append(thread)

    def stop(self, timeout_seconds: float) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(timeout_seconds / len(self._threads))

    def _run_tasks(self, interval_seconds: float) -> None:
        while not self._stopping.is_set():
            for name, task in self.tasks[interval_seconds].items():
                with isolate_errors(self._metrics, ErrorStage.STORAGE, name):
                    task()
            self._stopping.wait(interval_seconds)

    def _check_disk_space(self) -> None:
        free_bytes = self._directory.get_free_bytes()
        self.is_disk_full = free_bytes < self._settings.min_free_bytes
        if self.is_disk_full:
            log.error("disk full", free_bytes=free_bytes, min_free_bytes=self._settings.min_free_bytes)

    def _advance_retention_clock(self) -> float:
        retention_time = self._retention_clock.advance()
        if abs(offset_days := round((time.time() - retention_time) / 86_400, 1)) > MAX_QUIET_CLOCK_OFFSET_DAYS:
            log.warning("system clock jumped or service was down; retention adjusts gradually", offset_days=offset_days)
        return retention_time

    def _delete_expired_findings(self) -> None:
        with closing(open_state_database(self._directory.state_path)) as database:
            findings.delete_expired_findings(database, self._settings, self._retention_clock.advance())
            [page_count] = database.execute("PRAGMA page_count").fetchone()
            [free_page_count] = database.execute("PRAGMA freelist_count").fetchone()
            if free_page_count > max(page_count // 2, 4096):  # This happens after a large outbox has drained.
                database.executescript("PRAGMA incremental_vacuum")
