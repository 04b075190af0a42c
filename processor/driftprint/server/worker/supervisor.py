"""Restarts the stream application after a failure, and reports its readiness."""

import time
from collections import deque
from contextlib import closing, suppress
from threading import Event

from confluent_kafka import KafkaException

from driftprint.config.root import Settings
from driftprint.exporter.metrics.labels import ErrorStage
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.errors import InputError
from driftprint.model.findings import Finding
from driftprint.model.views import AgentView
from driftprint.server.error_isolation import report_error
from driftprint.server.worker.cluster import KafkaCluster
from driftprint.server.worker.partition_manager import PartitionManager
from driftprint.server.worker.stream_app import StreamApp
from driftprint.storage.history.writer import HistoryWriter

TICK_INTERVAL_SECONDS = 0.5
MAX_QUEUED_FINDINGS = 10_000
RESTART_DELAY_SECONDS = 3


class WorkerSupervisor:
    def __init__(self, settings: Settings, cluster: KafkaCluster, history: HistoryWriter, metrics: SelfMetrics) -> None:
        self._settings = settings
        self._cluster = cluster
        self._history = history
        self._metrics = metrics
        self._hash_key = cluster.get_hash_key()
        self._app: StreamApp | None = None
        self.broadcast_findings: deque[Finding] = deque(maxlen=MAX_QUEUED_FINDINGS)

    def run_stream_app(self, stopping: Event) -> None:
        """Run until `stopping` is set. After a failure, discard in-memory state and resume from the last commit.

        An `InputError`, such as a record that cannot be decoded, propagates, because a restart would not fix it.
        """
        while not stopping.is_set():
            try:
                self._run_new_app()
            except InputError:
                raise
            except Exception as error:
                fields = {"cause": str(error)} if isinstance(error, KafkaException) else {}
                report_error(self._metrics, ErrorStage.STORAGE, "stream processing", error, **fields)
                stopping.wait(RESTART_DELAY_SECONDS)

    def stop_stream_app(self) -> None:
        """Make the application commit and leave the consumer group."""
        if app := self._app:
            app.stop()

    def produce_ticks(self, stopping: Event) -> None:
        """Write ticks to the assigned partitions. Topics are merged by timestamp, so a tick never skips a backlog."""
        producer = self._cluster.create_producer()
        while not stopping.wait(TICK_INTERVAL_SECONDS):
            if (app := self._app) and not producer.flush(0):
                for partition in app.partitions:
                    with suppress(KafkaException):
                        producer.produce(self._cluster.topics.ticks, b"", partition=partition)
            if app and app.partition_manager.pipelines:
                self._metrics.last_checkpoint.set(time.time() - time.monotonic() + app.last_commit_time)

    def get_views(self) -> list[AgentView]:
        """Return the views of this worker's agents, or an empty list if another worker may have taken them over."""
        app = self._app
        return app.partition_manager.get_views() if app and not self.get_unready_reason() else []

    def get_unready_reason(self) -> str | None:
        app, kafka = self._app, self._settings.kafka
        if app is None:
            return "not connected to Kafka"
        if app.partitions and not app.partition_manager.pipelines:
            return "restoring partitions"
        max_commit_age = kafka.failover_seconds + kafka.commit_seconds
        if app.partitions and time.monotonic() - app.last_commit_time > max_commit_age:
            return f"no commit in the last {max_commit_age:g} seconds"
        return None

    def get_timestamp(self) -> int:
        app = self._app
        return app.partition_manager.timestamp if app else 0

    def _run_new_app(self) -> None:
        settings, cluster = self._settings, self._cluster
        keyed_settings = settings.with_default_key(self._hash_key)
        manager = PartitionManager(keyed_settings, cluster.topics, self._hash_key, self._history, self._metrics)
        manager.broadcast_findings = self.broadcast_findings
        with closing(manager):
            try:
                self._app = StreamApp(settings.kafka, cluster, manager, settings.data_path / "stores")
                self._app.run(collect=False)
            finally:
                self._app = None
