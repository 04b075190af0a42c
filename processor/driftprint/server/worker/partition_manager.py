"""The pipelines of a worker's partitions. Records go in, and each commit takes out records and state changes."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import groupby
from operator import itemgetter
from threading import Lock

from msgspec import msgpack
from msgspec.structs import replace

from driftprint.config.root import Settings
from driftprint.evaluators.runner import EvaluatorRunner
from driftprint.exporter.metrics.labels import ErrorStage, EventResult, SpanResult
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.errors import InputError
from driftprint.model.findings import Finding, Outcome
from driftprint.model.views import AgentView
from driftprint.pipeline.assembly.stage_output import RunBatch, RunContentBuffer, merge_outcomes
from driftprint.server.checkpoint import collect_changes
from driftprint.server.error_isolation import isolate_errors
from driftprint.server.publisher import OutcomePublisher
from driftprint.server.validation import MAX_JOINED_BYTES, ValidatingTranslator
from driftprint.server.worker.chunked_state import ChunkedState
from driftprint.server.worker.messages import (
    MAX_MESSAGE_BYTES,
    AgentViewUpdate,
    CommandReply,
    CommandRequest,
    FindingMessage,
    ShuffleBatch,
)
from driftprint.server.worker.partition_pipeline import PartitionPipeline, ShuffleOutputs
from driftprint.server.worker.topics import EVENT_COUNT_HEADER, KafkaTopics, ProducerRecord
from driftprint.server.worker.watermark_buffer import SLOT_NANOSECONDS
from driftprint.storage.codec import EncodedEntry, encode_message, list_tables, restore_state
from driftprint.storage.history.writer import HistoryWriter
from driftprint.storage.migrations import decode_message
from driftprint.translator.batch import SpanBatch
from driftprint.translator.otlp.export_error import RequestResult
from driftprint.translator.otlp.signal import Signal

_SLOT_MILLISECONDS = SLOT_NANOSECONDS // 10**6

StoreEntries = Iterable[tuple[bytes, bytes]]


class PartitionManager:
    """Used from the stream application's thread. Other threads may only call `get_views` and read attributes."""

    def __init__(
        self, settings: Settings, topics: KafkaTopics, hash_key: bytes, history: HistoryWriter, metrics: SelfMetrics
    ) -> None:
        self._settings = settings
        self.broadcast_findings: deque[Finding] = deque()
        """The findings of all partitions since the last commit. Another thread appends to it."""
        self._topics = topics
        self._history = history
        self._metrics = metrics
        self._translator = ValidatingTranslator(settings, hash_key, metrics)
        self._publisher = OutcomePublisher(settings, history, metrics, renders_events=True)
        contents = RunContentBuffer()
        self._evaluators = EvaluatorRunner(settings, contents.pop_content)
        self._outputs = ShuffleOutputs(topics.partition_count, contents, self._evaluators.submit_runs)
        self._tables = list_tables(PartitionPipeline(settings, self._outputs, metrics))
        self._signals_by_topic = {topics.traces: Signal.TRACES, topics.logs: Signal.LOGS}
        self._accepted_counters = {signal: metrics.requests.labels(signal, RequestResult.ACCEPTED) for signal in Signal}
        self._analyzed_count = self._ignored_count = 0
        self._profiler_lock = Lock()
        self._stores: dict[int, ChunkedState] = {}
        self.pipelines: dict[int, PartitionPipeline] = {}
        self.timestamp = 0
        """The time of the slowest partition, in milliseconds. A record with this timestamp skips any backlog."""

    def load_partitions(self, store_entries: dict[int, StoreEntries]) -> None:
        self._stores = {partition: ChunkedState() for partition in store_entries}
        limits = self._settings.limits
        settings = replace(
            self._settings, limits=replace(limits, open_bytes=limits.open_bytes // max(len(store_entries), 1))
        )
        pipelines = {
            partition: PartitionPipeline(settings, self._outputs, self._metrics) for partition in store_entries
        }
        for partition, entries in store_entries.items():
            restore_state(pipelines[partition], self._stores[partition].join_chunks(list(entries), self._tables))
        self._publisher.flush_history()
        self._history.refresh_dedup_watermark()
        with self._profiler_lock:
            self.pipelines = pipelines
        # The previous owner has counted the limits that replaying the profile log reached.
        self._publisher.published_limits = self._sum_limits_reached()

    def unload_partitions(self) -> None:
        with self._profiler_lock:
            self.pipelines = {}
        self._metrics.open_runs.set(0)

    def close(self) -> None:
        self.unload_partitions()
        self._evaluators.close()

    def get_views(self) -> list[AgentView]:
        with self._profiler_lock:
            profilers = [pipeline.profiler for pipeline in self.pipelines.values()]
            return [view for profiler in profilers for view in self._publisher.build_all_views(profiler)]

    def process_record(self, topic: str, partition: int, offset: int, timestamp: int, value: bytes) -> None:
        """Process one input record. Raise `InputError` if a record of an internal topic cannot be decoded."""
        pipeline = self.pipelines[partition]
        if topic in (self._topics.by_service, self._topics.by_agent):
            self._process_message(pipeline, topic, offset, decode_message(value, ShuffleBatch | CommandRequest))
            return
        # The current time is an upper bound, so that a timestamp in the future does not expire every timeout.
        slot = min(timestamp // _SLOT_MILLISECONDS, time.time_ns() // SLOT_NANOSECONDS)
        if slot > pipeline.clock.slot:
            self._assemble_requests(pipeline)
            with self._isolate_step():
                pipeline.advance_clock(slot)
        if signal := self._signals_by_topic.get(topic):
            pipeline.pending_requests.append((signal, value))
            pipeline.pending_bytes += len(value)
            if pipeline.pending_bytes > MAX_JOINED_BYTES // 4:
                self._assemble_requests(pipeline)

    def prepare_commit(self) -> tuple[list[ProducerRecord], dict[int, list[EncodedEntry]]]:
        """Return the records and each partition's store changes for one transaction, after flushing the history."""
        for pipeline in self.pipelines.values():
            self._assemble_requests(pipeline)
        if evaluations := self._evaluators.pop_results():
            latest_slot = max(pipeline.clock.slot for pipeline in self.pipelines.values())
            self._outputs.by_service.add_batch(latest_slot, RunBatch(evaluations=evaluations))
        broadcasts: list[ProducerRecord] = []
        outcomes, store_changes = [], {}
        remote_findings = [self.broadcast_findings.popleft() for _ in range(len(self.broadcast_findings))]
        with self._profiler_lock:
            for partition, pipeline in self.pipelines.items():
                pipeline.profiler.record_remote_findings(remote_findings)
                outcome, replies = self._run_downstream_stages(pipeline)
                changes, agents = collect_changes(pipeline, self._metrics)
                views = self._publisher.build_views(pipeline.profiler, {*agents, *(f.agent for f in outcome.findings)})
                broadcasts += self._build_broadcasts(
                    outcome, [AgentViewUpdate(*item) for item in views.items()], replies
                )
                store_changes[partition] = self._stores[partition].split_records(changes)
                outcomes.append(outcome)
        events = list(self._publish_outcome(merge_outcomes(outcomes)))
        self._publisher.flush_history()
        self._update_metrics()
        return [*self._build_shuffle_records(), *broadcasts, *events], store_changes

    def _isolate_step(self) -> AbstractContextManager[None]:
        """Skip a failing step. It would otherwise fail on each worker in turn and stop the whole group."""
        return isolate_errors(self._metrics, ErrorStage.ANALYSIS, "pipeline step")

    def _assemble_requests(self, pipeline: PartitionPipeline) -> None:
        """Translate the pending requests together. The Collector writes one for each trace."""
        requests, pipeline.pending_requests, pipeline.pending_bytes = pipeline.pending_requests, [], 0
        for signal, group in groupby(requests, itemgetter(0)):
            for result, request_count in self._translator.translate_requests(signal, [body for _, body in group]):
                if isinstance(result, InputError):
                    self._metrics.requests.labels(signal, RequestResult.INVALID).inc()
                    continue
                self._accepted_counters[signal].inc(request_count)
                with self._isolate_step():
                    self._assemble_batch(pipeline, signal, result)

    def _assemble_batch(self, pipeline: PartitionPipeline, signal: Signal, batch: SpanBatch) -> None:
        if signal is Signal.TRACES:
            self._analyzed_count += batch.analyzed_count
            self._ignored_count += batch.ignored_count
        if batch.confirmed_keys:
            self._outputs.by_service.names |= batch.confirmed_keys
            for local_pipeline in self.pipelines.values():
                local_pipeline.assembly.path_interner.register_names(batch.confirmed_keys)
        if batch:
            pipeline.assemble_spans(batch)

    def _process_message(
        self, pipeline: PartitionPipeline, topic: str, offset: int, message: ShuffleBatch | CommandRequest
    ) -> None:
        if isinstance(message, CommandRequest):
            pipeline.command_requests.append(message)
            return
        with self._isolate_step():
            pipeline.assembly.path_interner.register_names(message.names)
            buffer = pipeline.link_buffer if topic == self._topics.by_service else pipeline.profile_buffer
            buffer.add_message(offset, message)

    def _run_downstream_stages(self, pipeline: PartitionPipeline) -> tuple[Outcome, list[CommandReply]]:
        outcome, replies = Outcome(), []
        with self._isolate_step():
            pipeline.link_runs()
        with self._isolate_step():
            outcome = pipeline.profile_runs()
        requests, pipeline.command_requests = pipeline.command_requests, []
        for request in requests:
            reply = CommandReply(request.id, error="Internal error; see the worker's log.")
            with self._isolate_step():
                reply = pipeline.execute_command(request)
            replies.append(reply)
            outcome.findings += reply.findings
        return outcome, replies

    def _build_broadcasts(
        self, outcome: Outcome, updates: list[AgentViewUpdate], replies: list[CommandReply]
    ) -> Iterator[ProducerRecord]:
        """Yield the replies last, so that the requester already sees the effects of its command."""
        topic = self._topics.fleet
        for finding in outcome.findings:
            yield ProducerRecord(topic, encode_message(FindingMessage(finding)), finding.id.encode())
        for update in updates:
            yield ProducerRecord(topic, encode_message(update), msgpack.encode(update.agent))
        for reply in replies:
            if len(value := encode_message(reply)) > MAX_MESSAGE_BYTES:
                error = f"The baseline takes {len(value)} bytes; the limit between workers is {MAX_MESSAGE_BYTES}."
                value = encode_message(CommandReply(reply.id, error=error))
            yield ProducerRecord(topic, value, b"reply")

    def _publish_outcome(self, outcome: Outcome) -> Iterator[ProducerRecord]:
        for batch in self._publisher.publish_outcome(outcome):
            if not self._settings.events.url:  # Otherwise the event sender counts them.
                self._metrics.events.labels(EventResult.SENT).inc(batch.event_count)
            yield ProducerRecord(
                self._topics.events, batch.body, headers={EVENT_COUNT_HEADER: b"%d" % batch.event_count}
            )

    def _build_shuffle_records(self) -> Iterator[ProducerRecord]:
        assembled = {partition: pipeline.clock.slot for partition, pipeline in self.pipelines.items()}
        linked = {partition: pipeline.link_buffer.watermark for partition, pipeline in self.pipelines.items()}
        self.timestamp = min(filter(None, assembled.values()), default=0) * _SLOT_MILLISECONDS
        for topic, partitioner, watermarks in (
            (self._topics.by_service, self._outputs.by_service, assembled),
            (self._topics.by_agent, self._outputs.by_agent, linked),
        ):
            for partition, message in partitioner.pop_messages(watermarks):
                yield ProducerRecord(topic, encode_message(message), None, partition, self.timestamp)

    def _update_metrics(self) -> None:
        self._metrics.spans.labels(SpanResult.ANALYZED).inc(self._analyzed_count)
        self._metrics.spans.labels(SpanResult.IGNORED).inc(self._ignored_count)
        self._analyzed_count = self._ignored_count = 0
        self._metrics.open_runs.set(sum(pipeline.assembly.open_run_count for pipeline in self.pipelines.values()))
        self._publisher.publish_limits(self._sum_limits_reached())
        for pipeline in self.pipelines.values():
            self._publisher.publish_dropped_spans(pipeline.assembly)

    def _sum_limits_reached(self) -> Counter[str]:
        return sum((pipeline.limits_reached for pipeline in self.pipelines.values()), Counter())
