"""The Quix Streams application: partition assignment, timestamp alignment, state stores and transactions.

Quix Streams has no public API for rebalance callbacks or for iterating over a store, which exactly-once processing of
in-memory state requires. All use of its private members is in this file, and is why the `kafka` extra pins its minor
version.
"""

import time
from functools import reduce
from pathlib import Path
from typing import Any

from confluent_kafka import TopicPartition
from quixstreams import Application
from quixstreams.dataframe import StreamingDataFrame
from quixstreams.models import TopicConfig
from quixstreams.sinks import BaseSink
from quixstreams.state.rocksdb import RocksDBOptions, RocksDBStorePartition

from driftprint.config.kafka import KafkaSettings
from driftprint.config.logs import log
from driftprint.server.worker.cluster import KafkaCluster
from driftprint.server.worker.partition_manager import PartitionManager, StoreEntries

_CHANGELOG_CONFIG = {"segment.bytes": str(64 * 2**20), "segment.ms": "3600000"}
"""Small segments shorten recovery, because Kafka compacts only closed segments."""


class PartitionOwnershipError(Exception):
    """The in-memory state does not match the assigned partitions, and must not be committed."""


class StreamApp(Application):
    """An instance can be run only once."""

    def __init__(
        self, kafka: KafkaSettings, cluster: KafkaCluster, manager: PartitionManager, state_directory: Path
    ) -> None:
        consumer_config = {
            "session.timeout.ms": cluster.failover_ms,
            "heartbeat.interval.ms": 1000,
            "fetch.wait.max.ms": 100,
            "queued.max.messages.kbytes": 16_384,
        }
        producer_config = {"transaction.timeout.ms": cluster.failover_ms, "compression.type": "lz4", "linger.ms": 20}
        super().__init__(
            ",".join(kafka.brokers),
            consumer_group=kafka.group,
            processing_guarantee="exactly-once",
            auto_offset_reset="earliest",
            commit_interval=kafka.commit_seconds,
            consumer_poll_timeout=0.1,
            max_partition_buffer_size=2_000,
            consumer_extra_config=consumer_config | cluster.connection,
            producer_extra_config=producer_config | cluster.connection,
            state_dir=state_directory,
            rocksdb_options=RocksDBOptions(write_buffer_size=4 * 2**20, block_cache_size=16 * 2**20),
            loglevel=None,
        )
        self._cluster = cluster
        self.partition_manager = manager
        self.partitions: tuple[int, ...] = ()
        self.last_commit_time = time.monotonic()
        frames = [self.dataframe(self.topic(name, value_deserializer="bytes")) for name in cluster.topics.inputs]
        reduce(StreamingDataFrame.concat, frames).sink(_PartitionSink(self))
        self._stream_id = frames[-1].stream_id
        replication_factor = frames[-1].topics[0].broker_config.replication_factor
        changelog = TopicConfig(cluster.topics.partition_count, replication_factor, dict(_CHANGELOG_CONFIG))
        self._state_manager.register_store(self._stream_id, changelog_config=changelog)

    def load_partitions(self) -> None:
        """Load the stores. Call this on the first record after a rebalance, when their recovery is complete."""
        if self._state_manager.recovery_required or not self.partitions:
            raise PartitionOwnershipError
        self.partition_manager.load_partitions(
            {partition: self._read_store(partition) for partition in self.partitions}
        )
        log.info("partitions loaded", partitions=list(self.partitions))

    def prepare_commit(self) -> None:
        """Add the output records and the state changes to the transaction that commits the offsets."""
        records, changes = self.partition_manager.prepare_commit()
        for partition, entries in changes.items():
            store = self._processing_context.checkpoint.get_store_transaction(self._stream_id, partition)
            for key, value in entries:
                if value is None:
                    store.delete(key, prefix=b"")
                else:
                    store.set_bytes(key, value, prefix=b"")
        for record in records:
            self._producer.produce(**record._asdict())
        self.last_commit_time = time.monotonic()

    def _read_store(self, partition: int) -> StoreEntries:
        store = self._state_manager.get_store(self._stream_id).partitions[partition]
        assert isinstance(store, RocksDBStorePartition)
        return store.iter_items(b"")

    def _on_assign(self, consumer: Any, topic_partitions: list[TopicPartition]) -> None:
        if not topic_partitions:
            return
        inputs = [partition for partition in topic_partitions if partition.topic in self._cluster.topics.inputs]
        # Recovery stops at an open transaction, and would miss what was committed after it.
        self._cluster.wait_for_transactions([partition for partition in topic_partitions if partition not in inputs])
        super()._on_assign(consumer, topic_partitions)
        # Without start offsets, timestamp alignment blocks on a partition whose records have all expired.
        start_offsets = dict(
            zip(
                ((partition.topic, partition.partition) for partition in inputs),
                self._cluster.get_start_offsets(inputs),
                strict=True,
            )
        )
        self._consumer._buffer.feed([], {}, start_offsets)
        self.partitions = tuple(sorted({partition.partition for partition in inputs}))

    def _on_revoke(self, consumer: Any, topic_partitions: list[TopicPartition]) -> None:
        try:
            super()._on_revoke(consumer, topic_partitions)
        finally:
            self.partitions = ()
            self.partition_manager.unload_partitions()

    def _on_lost(self, consumer: Any, topic_partitions: list[TopicPartition]) -> None:
        """Fail the application. Quix Streams would otherwise commit the open transaction after the next assignment."""
        super()._on_lost(consumer, topic_partitions)
        self.partitions = ()
        self.partition_manager.unload_partitions()
        if not self._failed:
            self.stop(fail=True)
            raise PartitionOwnershipError

    def _setup_signal_handlers(self) -> None:
        """Keep the handlers of `ServerRuntime`. The application runs in a thread, which cannot install any."""


class _PartitionSink(BaseSink):
    def __init__(self, app: StreamApp) -> None:
        super().__init__()
        self._app = app
        self._manager = app.partition_manager

    def add(self, value: Any, key: Any, timestamp: int, headers: Any, topic: str, partition: int, offset: int) -> None:
        if not self._manager.pipelines:
            self._app.load_partitions()
        self._manager.process_record(topic, partition, offset, timestamp, value or b"")

    def flush(self) -> None:
        self._app.prepare_commit()
