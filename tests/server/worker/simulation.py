"""A worker with lists for topics and dictionaries for stores, so that a test controls the order of delivery."""

from collections import defaultdict

from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.server.worker.messages import FindingMessage, WorkerMessage
from driftprint.server.worker.partition_manager import PartitionManager
from driftprint.server.worker.topics import KafkaTopics
from driftprint.storage.history.writer import HistoryWriter
from driftprint.storage.migrations import decode_message
from driftprint.translator.otlp.signal import Signal

EPOCH_SECONDS = 1_700_000_000


class WorkerSimulation:
    """Times are in seconds since `EPOCH_SECONDS`, which is in the past, as in a backlog."""

    def __init__(self, directory, settings, partition_count=2, restart_after_commit=False):
        self._settings, self._restart_after_commit = settings, restart_after_commit
        self.topics = KafkaTopics.from_settings(settings.kafka, partition_count)
        self.metrics = SelfMetrics()
        self.history_writer = HistoryWriter(directory, settings.history)
        self.stores = {partition: {} for partition in range(partition_count)}
        self.produced = defaultdict(list)
        self._offset = 0
        self.restart()

    def restart(self):
        self.manager = PartitionManager(self._settings, self.topics, b"key", self.history_writer, self.metrics)
        self.manager.load_partitions({partition: store.items() for partition, store in self.stores.items()})

    def send_request(self, partition, time, body, signal=Signal.TRACES):
        self.deliver_record(self.topics.traces if signal is Signal.TRACES else self.topics.logs, partition, body, time)

    def send_ticks(self, start, end):
        for time in range(start, end):
            for partition in self.stores:
                self.deliver_record(self.topics.ticks, partition, b"", time)

    def deliver_record(self, topic, partition, value, time=0):
        self._offset += 1
        self.manager.process_record(topic, partition, self._offset, round((EPOCH_SECONDS + time) * 1000), value)

    def commit(self):
        records, changes = self.manager.prepare_commit()
        for partition, entries in changes.items():
            merged = self.stores[partition] | dict(entries)
            self.stores[partition] = {key: value for key, value in merged.items() if value is not None}
        if self._restart_after_commit:
            self.restart()
        for record in records:
            self.produced[record.topic].append(record.value)
            if record.topic in self.topics.inputs:
                self.deliver_record(record.topic, record.partition, record.value)

    def flush_stages(self):
        """Commit once per stage, which moves completed runs through both shuffles."""
        for _ in range(3):
            self.commit()

    def read_runs(self, *columns):
        """Return the history's rows in the order in which the runs were scored."""
        return self.history_writer.history.read(lambda rows: rows.select(columns)).rows()

    def list_store_keys(self, table_name):
        return [key for store in self.stores.values() for key in store if key.startswith(f"{table_name}/".encode())]

    def get_messages(self, topic, message_type):
        messages = (decode_message(value, WorkerMessage) for value in self.produced[topic])
        return [message for message in messages if isinstance(message, message_type)]

    def get_findings(self):
        findings = (message.finding for message in self.get_messages(self.topics.fleet, FindingMessage))
        return sorted((item.agent.name, item.kind, item.label) for item in findings if item.kind in ("drift", "risk"))
