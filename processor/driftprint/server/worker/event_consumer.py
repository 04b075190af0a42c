"""Copies committed events from their topic to the outbox, for delivery to the `--events` destination."""

from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from threading import Event

from confluent_kafka import KafkaException

from driftprint.server.worker.cluster import KafkaCluster
from driftprint.server.worker.topics import EVENT_COUNT_HEADER
from driftprint.storage import outbox
from driftprint.storage.checkpoint import open_state_database
from driftprint.storage.database import begin_transaction
from driftprint.storage.outbox import OutboxEntry

POLL_BATCH_SIZE = 50


def consume_events(cluster: KafkaCluster, state_path: Path, wake_sender: Callable[[], None], stopping: Event) -> None:
    """Commit offsets only after the outbox has drained, so that losing this worker's disk loses no events."""
    with closing(cluster.create_consumer("events")) as consumer, closing(open_state_database(state_path)) as database:
        consumer.subscribe([cluster.topics.events])
        while not stopping.is_set():
            entries = [
                OutboxEntry.from_request(
                    record.value() or b"", int(dict(record.headers() or ()).get(EVENT_COUNT_HEADER) or 1)
                )
                for record in consumer.consume(POLL_BATCH_SIZE, 0.25)
                if not record.error()
            ]
            if not entries:
                continue
            with begin_transaction(database):
                outbox.enqueue_entries(database, entries, max_bytes=2**62)
            wake_sender()
            while outbox.get_backlog(database)[0]:
                if stopping.wait(0.02):
                    return
            with suppress(KafkaException):  # After a rebalance, the new owner resends these events.
                consumer.commit(asynchronous=False)
