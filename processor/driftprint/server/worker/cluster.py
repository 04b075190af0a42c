"""Kafka client configuration, topic creation and offset queries."""

import logging
import secrets
import time
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from driftprint.config.logs import log
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.server.worker.messages import MAX_MESSAGE_BYTES
from driftprint.server.worker.topics import KafkaTopics
from driftprint.storage.codec import encode_message
from driftprint.storage.migrations import decode_message

CONNECT_TIMEOUT_SECONDS = 20
MAX_TELEMETRY_BYTES = 16 * 2**20
"""The batch size that the telemetry topics accept. It covers `max_message_bytes` in config/collector/kafka.yaml."""
_DAY_MS = 86_400_000
_MAX_RECORD_BYTES = MAX_MESSAGE_BYTES + 2**16


class _ClientLogHandler(logging.Handler):
    """Logs the Kafka clients' messages in full. They describe brokers and partitions, never record contents."""

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("Kafka client warning", result=record.name, message=record.getMessage()[:500])


def configure_client_logging() -> None:
    for logger in map(logging.getLogger, ("kafka", "quixstreams")):
        logger.handlers, logger.propagate = [_ClientLogHandler()], False


class KafkaCluster:
    """Raises `InputError` if the cluster is unreachable or the partition counts of its topics differ."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kafka = kafka = settings.kafka
        tls = kafka.tls or kafka.certificate or kafka.client_certificate
        properties = {
            "bootstrap.servers": ",".join(kafka.brokers),
            "client.id": kafka.group,
            "security.protocol": ("sasl_" if kafka.sasl_mechanism else "") + ("ssl" if tls else "plaintext"),
            "ssl.ca.location": kafka.certificate,
            "ssl.certificate.location": kafka.client_certificate,
            "ssl.key.location": kafka.client_key,
            "sasl.mechanism": kafka.sasl_mechanism,
            "sasl.username": kafka.sasl_username,
            "sasl.password": kafka.sasl_password,
            "message.max.bytes": _MAX_RECORD_BYTES,
        }
        self.connection: dict[str, Any] = {name: value for name, value in properties.items() if value} | kafka.options
        self._connection_errors: list[KafkaError] = []
        try:
            self._admin = AdminClient(
                self._build_client_config({"error_cb": self._record_connection_error, "log_level": 0})
            )
            self.topics = self._prepare_topics()
        except KafkaException as error:
            raise InputError(
                f"kafka: cannot connect to {', '.join(kafka.brokers)}: {self._describe_error(error)}"
            ) from error

    def create_producer(self) -> Producer:
        return Producer(self._build_client_config({"enable.idempotence": True}))

    def create_consumer(self, purpose: str) -> Consumer:
        """Return a read-committed consumer that does not commit offsets automatically."""
        options = {"group.id": f"{self._kafka.group}.{purpose}", "enable.auto.commit": False}
        return Consumer(
            self._build_client_config(
                options | {"auto.offset.reset": "earliest", "session.timeout.ms": self.failover_ms}
            )
        )

    @property
    def failover_ms(self) -> int:
        return round(self._kafka.failover_seconds * 1000)

    def get_hash_key(self) -> bytes:
        """Return the group's secret for keyed hashes. If several workers generate one, the first record wins."""
        with closing(self.create_consumer("key")) as consumer:
            consumer.assign([TopicPartition(self.topics.key, 0, OFFSET_BEGINNING)])
            if not self._get_end_offsets([TopicPartition(self.topics.key, 0)], IsolationLevel.READ_UNCOMMITTED)[0]:
                producer = self.create_producer()
                producer.produce(self.topics.key, encode_message(secrets.token_bytes(32)), partition=0)
                producer.flush(CONNECT_TIMEOUT_SECONDS)
            record = consumer.poll(3 * CONNECT_TIMEOUT_SECONDS)
            if record is None or record.error() or not (value := record.value()):
                raise InputError(f"kafka: cannot write and read the topic {self.topics.key}. Check the ACLs.")
            return bytes(decode_message(value, bytes))

    def wait_for_transactions(self, partitions: list[TopicPartition]) -> None:
        """Wait until the transactions now open on `partitions` have ended. Those of a dead worker time out."""
        end_offsets = self._get_end_offsets(partitions, IsolationLevel.READ_UNCOMMITTED)
        while any(
            map(int.__lt__, self._get_end_offsets(partitions, IsolationLevel.READ_COMMITTED), end_offsets, strict=True)
        ):
            time.sleep(0.5)

    def get_start_offsets(self, partitions: list[TopicPartition]) -> list[int]:
        return self._list_offsets(partitions, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def _get_end_offsets(self, partitions: list[TopicPartition], isolation: IsolationLevel) -> list[int]:
        return self._list_offsets(partitions, OffsetSpec.latest(), isolation)

    def _list_offsets(
        self, partitions: list[TopicPartition], offset_spec: OffsetSpec, isolation: IsolationLevel
    ) -> list[int]:
        """Retry while a partition has no leader, as after its creation or a broker restart. The client does not."""
        queried = [TopicPartition(item.topic, item.partition) for item in partitions]
        deadline = time.monotonic() + 3 * CONNECT_TIMEOUT_SECONDS
        while True:
            futures = self._admin.list_offsets(
                dict.fromkeys(queried, offset_spec), isolation_level=isolation, request_timeout=CONNECT_TIMEOUT_SECONDS
            )
            failures = [(item.topic, error) for item in queried if (error := futures[item].exception())]
            if not failures:
                return [futures[item].result().offset for item in queried]
            if time.monotonic() > deadline:
                topic, error = failures[0]
                raise InputError(f"kafka: cannot read the offsets of {topic}: {error.args[0].str()}") from error
            time.sleep(0.5)
            with suppress(KafkaException):
                self._admin.list_topics(timeout=CONNECT_TIMEOUT_SECONDS)  # Refresh the cached leaders.

    def _build_client_config(self, options: dict[str, Any]) -> dict[str, Any]:
        return self.connection | {"logger": logging.getLogger("kafka")} | options

    def _record_connection_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._connection_errors = [error]

    def _describe_error(self, error: KafkaException) -> str:
        """Prefer the last connection error, since a failed request reports only a timeout."""
        if hasattr(self, "_admin"):
            self._admin.poll(0)
        return str((self._connection_errors or error.args)[0].str())

    def _prepare_topics(self) -> KafkaTopics:
        existing = self._admin.list_topics(timeout=CONNECT_TIMEOUT_SECONDS).topics
        traces = existing.get(self._kafka.traces_topic)
        topics = KafkaTopics.from_settings(self._kafka, len(traces.partitions) if traces else self._kafka.partitions)
        replication_factor = len(traces.partitions[0].replicas) if traces else -1
        if missing := [
            topic for topic in self._define_topics(topics, replication_factor) if topic.topic not in existing
        ]:
            for creation in self._admin.create_topics(missing, operation_timeout=CONNECT_TIMEOUT_SECONDS).values():
                error = creation.exception()
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise error
        while not {topic.topic for topic in missing} <= existing.keys():
            time.sleep(0.2)
            existing = self._admin.list_topics(timeout=CONNECT_TIMEOUT_SECONDS).topics
        for name in topics.inputs:
            if (count := len(existing[name].partitions)) != topics.partition_count:
                raise InputError(
                    f"kafka: {name} has {count} partitions and {topics.traces} has {topics.partition_count}. "
                    "The counts must be equal, and cannot change within one kafka.group."
                )
        for name in {topics.traces, topics.logs} - {topic.topic for topic in missing}:
            self._raise_message_limit(name)
        return topics

    def _raise_message_limit(self, topic: str) -> None:
        """Raise the limit of `topic` from the broker's default, since the Collector drops a larger batch."""
        key, resource = "max.message.bytes", ConfigResource(ResourceType.TOPIC, topic)
        try:
            entry = self._admin.describe_configs([resource])[resource].result()[key]
            if int(entry.value) >= MAX_TELEMETRY_BYTES:
                return
            cause = f"{key}={entry.value} is set on the topic"
            if entry.source != ConfigSource.DYNAMIC_TOPIC_CONFIG.value:
                resource.add_incremental_config(
                    ConfigEntry(key, str(MAX_TELEMETRY_BYTES), incremental_operation=AlterConfigOpType.SET)
                )
                self._admin.incremental_alter_configs([resource])[resource].result()
                return
        except KafkaException as error:
            cause = error.args[0].str()
        log.warning(f"topic {topic} may reject large batches; set {key}={MAX_TELEMETRY_BYTES}", cause=cause)

    def _define_topics(self, topics: KafkaTopics, replication_factor: int) -> list[NewTopic]:
        internal = {"max.message.bytes": _MAX_RECORD_BYTES, "message.timestamp.type": "CreateTime"}
        fleet = internal | {
            "cleanup.policy": "compact,delete",
            "retention.ms": round(self._settings.storage.finding_days * _DAY_MS),
            "min.compaction.lag.ms": 600_000,
            "segment.bytes": 64 * 2**20,
        }
        telemetry = {"message.timestamp.type": "LogAppendTime"}
        topic_configs: dict[str, dict[str, object]] = {
            **{name: {**telemetry, "max.message.bytes": MAX_TELEMETRY_BYTES} for name in (topics.traces, topics.logs)},
            topics.ticks: {**telemetry, "retention.ms": _DAY_MS},
            **{name: internal | {"retention.ms": 7 * _DAY_MS} for name in (topics.by_service, topics.by_agent)},
            topics.state: {},
            topics.events: {"max.message.bytes": _MAX_RECORD_BYTES},
            topics.fleet: fleet,
            topics.key: {"retention.ms": -1, "retention.bytes": -1},
        }
        return [
            NewTopic(
                name,
                1 if name in (topics.fleet, topics.key) else topics.partition_count,
                replication_factor,
                config={key: str(value) for key, value in config.items()},
            )
            for name, config in topic_configs.items()
        ]
