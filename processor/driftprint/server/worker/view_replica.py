"""A worker's web backend: a replica of all agents' views and findings, and command routing to an agent's owner."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from threading import Event

from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from starlette.exceptions import HTTPException

from driftprint.config.root import Settings
from driftprint.model.commands import Command, ExportedBaseline
from driftprint.model.errors import InputError
from driftprint.model.findings import Finding
from driftprint.model.run import AgentId
from driftprint.model.views import AcceptancePreview
from driftprint.server.runtime import COMMAND_TIMEOUT_SECONDS
from driftprint.server.worker.cluster import KafkaCluster
from driftprint.server.worker.messages import (
    MAX_MESSAGE_BYTES,
    AgentViewUpdate,
    BroadcastMessage,
    CommandReply,
    CommandRequest,
    FindingMessage,
)
from driftprint.server.worker.partitioner import compute_partition
from driftprint.storage.checkpoint import CheckpointStore
from driftprint.storage.codec import encode_message
from driftprint.storage.directory import DataDirectory
from driftprint.storage.migrations import decode_message
from driftprint.storage.reader import StoreReader


class ViewReplica(StoreReader):
    """The replica is stored in the data directory, so that CLI commands can read it too."""

    def __init__(
        self,
        settings: Settings,
        cluster: KafkaCluster,
        get_timestamp: Callable[[], int],
        on_findings: Callable[[list[Finding]], None],
    ) -> None:
        """`get_timestamp` returns the Kafka timestamp for a command, in milliseconds."""
        self._store = CheckpointStore(DataDirectory(settings.data_path).state_path)
        super().__init__(settings.data_path, settings.kafka.history)
        self._outbox_bytes = settings.limits.outbox_bytes
        self._cluster = cluster
        self._get_timestamp = get_timestamp
        self._on_findings = on_findings
        self._producer = cluster.create_producer()
        self._pending_replies: dict[str, Future[CommandReply]] = {}

    def export_baseline(self, agent: AgentId) -> ExportedBaseline:
        baseline = self._send_request(agent, None).baseline
        assert baseline
        return baseline

    def preview_acceptance(self, agent: AgentId) -> AcceptancePreview:
        preview = self._send_request(agent, None, is_preview=True).preview
        assert preview
        return preview

    def apply_command(self, command: Command) -> list[Finding]:
        return self._send_request(command.agent, command).findings

    def consume_broadcasts(self, stopping: Event) -> None:
        with closing(self._cluster.create_consumer("fleet")) as consumer:
            consumer.assign([TopicPartition(self._cluster.topics.fleet, 0, OFFSET_BEGINNING)])
            while not stopping.is_set():
                records = consumer.consume(1_000, 0.25)
                if values := [value for record in records if not record.error() and (value := record.value())]:
                    self._apply_broadcasts([decode_message(value, BroadcastMessage) for value in values])

    def _apply_broadcasts(self, messages: list[BroadcastMessage]) -> None:
        findings = [message.finding for message in messages if isinstance(message, FindingMessage)]
        views = {message.agent: message.view for message in messages if isinstance(message, AgentViewUpdate)}
        self._on_findings(findings)
        self._store.publish_outcome(0, findings, [], self._outbox_bytes)
        self._store.write_checkpoint(0, 0, [], views)
        for message in messages:
            if isinstance(message, CommandReply) and (future := self._pending_replies.pop(message.id, None)):
                future.set_result(message)

    def _send_request(self, agent: AgentId, command: Command | None, *, is_preview: bool = False) -> CommandReply:
        request, topics = CommandRequest(secrets.token_hex(16), agent, command, is_preview), self._cluster.topics
        if len(value := encode_message(request)) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"The baseline takes {len(value)} bytes; the limit between workers is {MAX_MESSAGE_BYTES}."
            )
        future = self._pending_replies[request.id] = Future()
        try:
            partition = compute_partition(agent, topics.partition_count)
            self._producer.produce(topics.by_agent, value, partition=partition, timestamp=self._get_timestamp())
            reply = future.result(COMMAND_TIMEOUT_SECONDS)
        except TimeoutError:
            raise HTTPException(503, "the agent's worker has not replied; it may still apply the command") from None
        finally:
            self._pending_replies.pop(request.id, None)
            self._producer.poll(0)
        if reply.error:
            raise InputError(reply.error)
        return reply
