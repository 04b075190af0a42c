"""The Kafka connection and topics of `worker`."""

from typing import Annotated, Literal

from msgspec import Meta, field

from driftprint.config.section import SettingsSection
from driftprint.config.service import FilePath

TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]


class KafkaSettings(SettingsSection, frozen=True):
    brokers: tuple[str, ...] = ("127.0.0.1:9092",)
    group: TopicName = "driftprint"
    """The workers' consumer group. Their own topics are named after it."""
    traces_topic: TopicName = "otlp_spans"
    logs_topic: TopicName = "otlp_logs"
    events_topic: TopicName = "driftprint_events"
    partitions: Annotated[int, Meta(ge=1, le=1_000)] = 12
    """Used only if the traces topic does not exist yet."""
    history: FilePath | None = None
    """A directory or an object store's URL that all workers share."""
    commit_seconds: Annotated[float, Meta(ge=0.1, le=60)] = 2
    """The interval between transaction commits."""
    failover_seconds: Annotated[float, Meta(ge=6, le=300)] = 30
    """The session timeout, after which a worker's partitions are reassigned."""

    tls: bool = False
    """Implied by any of the three files."""
    certificate: FilePath | None = None
    """The CA certificates for verifying the brokers, in PEM. The default is the system's."""
    client_certificate: FilePath | None = None
    """This and `client_key` are for mutual TLS."""
    client_key: FilePath | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    sasl_username: str | None = None
    sasl_password: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    """Further librdkafka properties for every client, such as those of OAUTHBEARER."""

    def __post_init__(self) -> None:
        if not self.brokers:
            raise ValueError("`brokers` must not be empty")
        if len({self.traces_topic, self.logs_topic, self.events_topic}) < 3:
            raise ValueError("traces, logs and events each need a topic of their own")
        sasl = self.sasl_mechanism, self.sasl_username, self.sasl_password
        if any(sasl) and not all(sasl):
            raise ValueError("SASL needs all of sasl_mechanism, sasl_username and sasl_password")
        if bool(self.client_certificate) != bool(self.client_key):
            raise ValueError("mutual TLS needs both client_certificate and client_key")
