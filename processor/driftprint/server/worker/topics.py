"""The topics that workers read and write."""

from typing import NamedTuple

from driftprint.config.kafka import KafkaSettings

EVENT_COUNT_HEADER = "driftprint.events"
"""The header with the number of events in a record."""


class KafkaTopics(NamedTuple):
    partition_count: int
    """The partition count of each topic in `inputs`."""
    traces: str
    logs: str
    ticks: str
    """Empty records that advance the clock of an idle partition."""
    by_service: str
    by_agent: str
    state: str
    """An empty topic that owns the store, so that the changelog stays valid if the group's offsets expire."""
    fleet: str
    """Views, findings and command replies, broadcast to every worker."""
    key: str
    events: str

    @classmethod
    def from_settings(cls, kafka: KafkaSettings, partition_count: int) -> KafkaTopics:
        internal = (f"{kafka.group}.{name}" for name in ("ticks", "by-service", "by-agent", "state", "fleet", "key"))
        ticks, by_service, by_agent, state, fleet, key = internal
        traces, logs, events = kafka.traces_topic, kafka.logs_topic, kafka.events_topic
        return cls(partition_count, traces, logs, ticks, by_service, by_agent, state, fleet, key, events)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.traces, self.logs, self.ticks, self.by_service, self.by_agent, self.state


class ProducerRecord(NamedTuple):
    topic: str
    value: bytes
    key: bytes | None = None
    partition: int = -1
    """-1 lets the producer choose."""
    timestamp: int = 0
    """In milliseconds. 0 is the current time."""
    headers: dict[str, bytes] | None = None
