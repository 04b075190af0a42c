"""The journal and the pipeline on one data directory, and the web backend that queries them."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from starlette.exceptions import HTTPException

from driftprint.model.commands import Command, ExportedBaseline
from driftprint.model.findings import Finding
from driftprint.model.run import AgentId
from driftprint.model.views import AcceptancePreview, AgentView
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.server.maintenance import POLL_INTERVAL_SECONDS
from driftprint.server.runtime import COMMAND_TIMEOUT_SECONDS, ServerRuntime
from driftprint.server.standalone.journal_writer import JournalWriter
from driftprint.server.standalone.pipeline_thread import PipelineThread
from driftprint.server.validation import ValidatingTranslator
from driftprint.storage.database import STORAGE_ERRORS
from driftprint.storage.reader import StoreReader
from driftprint.storage.recovery import open_verified
from driftprint.translator.otlp.export_error import DiskFullError, ExportError, OverloadedError

VIEW_TIMEOUT_SECONDS = 3
"""After this timeout, readers get stale views, because metrics matter most when the pipeline is stalled."""
JOURNAL_RETRY_SECONDS = 1


class StandaloneService:
    def __init__(self, runtime: ServerRuntime) -> None:
        directory, metrics = runtime.directory, runtime.metrics
        self._settings = runtime.settings
        self._maintenance = runtime.maintenance
        self._journal_mtime = directory.get_journal_mtime()
        store, journal = open_verified(directory)
        self._store_reader = StoreReader(directory.path)
        self._cached_views: list[AgentView] | None = None
        self.history = runtime.history.history
        self.translator = ValidatingTranslator(runtime.settings, store.get_hash_key(), metrics)
        self._pipeline_thread = PipelineThread(runtime, store, journal)
        self.journal_writer = JournalWriter(self.translator, journal, self._pipeline_thread, metrics)
        self._maintenance.tasks[POLL_INTERVAL_SECONDS]["evaluation journaling"] = self._journal_evaluations
        metrics.open_runs.set_function(lambda: self._pipeline_thread.open_run_count)
        metrics.backlog.set_function(lambda: self._pipeline_thread.backlog_bytes)

    def start(self, replay_wait_seconds: float) -> None:
        """Start both threads. A replay that exceeds `replay_wait_seconds` continues in the background."""
        self._pipeline_thread.thread.start()
        self._pipeline_thread.replay_done.wait(replay_wait_seconds)
        if self._journal_mtime and self._pipeline_thread.open_run_count:
            self.journal_writer.clock.expect_retries(outage_seconds=time.time() - self._journal_mtime)
        self.journal_writer.thread.start()

    def stop(self, timeout_seconds: float) -> None:
        """Drain both threads. Entries that are not applied within `timeout_seconds` remain in the journal."""
        deadline = time.monotonic() + timeout_seconds
        with suppress(TimeoutError):
            self._pipeline_thread.stop_evaluators().result(timeout_seconds / 3)
        self._journal_evaluations()
        for component in self.journal_writer, self._pipeline_thread:
            component.stop()
            component.thread.join(max(0.0, deadline - time.monotonic()))

    def is_alive(self) -> bool:
        return self._pipeline_thread.thread.is_alive() and self.journal_writer.thread.is_alive()

    def is_backlogged(self, limit_share: float = 1) -> bool:
        # The journal queue needs its own bound: a request stays in it after it has been rejected or canceled.
        limits = self._settings.limits
        return (
            self._pipeline_thread.backlog_bytes > limit_share * limits.backlog_bytes
            or self.journal_writer.queued_bytes > limits.pending_bytes
        )

    def get_fault(self) -> ExportError | None:
        """Return the error that currently prevents journaling, if any."""
        now, busy_since = time.monotonic(), self.journal_writer.busy_since
        if (
            self._maintenance.is_disk_full
            or self._pipeline_thread.checkpointer.is_blocked
            or now - self.journal_writer.last_failure_time < JOURNAL_RETRY_SECONDS
        ):
            return DiskFullError()
        if busy_since and now - busy_since > self._settings.forward.patience_seconds:
            return OverloadedError("the journal is not responding")
        if not self.is_alive():
            return OverloadedError("analysis has stopped")
        return None

    def get_views(self) -> list[AgentView]:
        if not self._pipeline_thread.replay_done.is_set():
            # Views from the checkpoint would make counters decrease and alerts resolve.
            raise HTTPException(503, "the journal is being replayed")
        with suppress(HTTPException):
            self._cached_views = self._run_query(self._build_views, VIEW_TIMEOUT_SECONDS)
        return self._store_reader.get_views() if self._cached_views is None else self._cached_views

    def get_exported_views(self) -> list[AgentView]:
        """Return the views for the metrics, in which backfilled runs trigger no alert."""
        return list(map(self._pipeline_thread.mask_view, self.get_views()))

    def get_view(self, agent: AgentId) -> AgentView | None:
        try:
            return self._run_query(lambda pipeline: pipeline.profiler.get_view(agent), VIEW_TIMEOUT_SECONDS)
        except HTTPException:
            return self._store_reader.get_view(agent)

    def get_findings(self, agent: AgentId | None = None, limit: int = 1000) -> list[Finding]:
        return self._store_reader.get_findings(agent, limit)

    def export_baseline(self, agent: AgentId) -> ExportedBaseline:
        return self._run_query(lambda pipeline: pipeline.profiler.export_baseline(agent), COMMAND_TIMEOUT_SECONDS)

    def preview_acceptance(self, agent: AgentId) -> AcceptancePreview:
        return self._run_query(lambda pipeline: pipeline.profiler.preview_acceptance(agent), COMMAND_TIMEOUT_SECONDS)

    def apply_command(self, command: Command) -> list[Finding]:
        if fault := self.get_fault():
            raise HTTPException(503, str(fault))
        self._run_query(lambda pipeline: pipeline.profiler.validate_command(command), COMMAND_TIMEOUT_SECONDS)
        command_result: Future[list[Finding]] = Future()
        self.journal_writer.submit_payload(command, command_result)
        return _wait_for_result(command_result, COMMAND_TIMEOUT_SECONDS)

    def _run_query[T](self, query: Callable[[AnalysisPipeline], T], timeout_seconds: float) -> T:
        return _wait_for_result(self._pipeline_thread.submit_query(query), timeout_seconds)

    def _build_views(self, pipeline: AnalysisPipeline) -> list[AgentView]:
        publisher = self._pipeline_thread.checkpointer.publisher
        publisher.publish_limits(pipeline.limits_reached)
        publisher.publish_dropped_spans(pipeline.assembly)
        return publisher.build_all_views(pipeline.profiler)

    def _journal_evaluations(self) -> None:
        if evaluations := self._pipeline_thread.pop_evaluations():
            self.journal_writer.submit_payload(evaluations)


def _wait_for_result[T](future: Future[T], timeout_seconds: float) -> T:
    try:
        return future.result(timeout_seconds)
    except TimeoutError:
        raise HTTPException(503, f"the pipeline did not respond within {timeout_seconds} seconds") from None
    except STORAGE_ERRORS:
        raise HTTPException(503, str(DiskFullError())) from None
