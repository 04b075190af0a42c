"""Finds the runs of a probe's calls in the agent's telemetry, which it receives over OTLP or reads from files."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self
from uuid import UUID

from driftprint.config.root import Settings
from driftprint.config.telemetry import PROBE_MARKER_BYTES
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.content import RunContent
from driftprint.model.errors import InputError
from driftprint.model.run import Run
from driftprint.pipeline.assembly.assembly_pipeline import AssemblyPipeline
from driftprint.pipeline.assembly.stage_output import RunContentBuffer
from driftprint.receiver.auth import AccessPolicy
from driftprint.receiver.files.reader import list_files, read_requests
from driftprint.receiver.grpc_receiver import GrpcReceiver
from driftprint.receiver.http_receiver import HttpReceiver
from driftprint.receiver.http_server import HttpServer
from driftprint.receiver.memory_limiter import MemoryLimiter, MemoryReservation
from driftprint.translator.batch import Span, SpanBatch
from driftprint.translator.otlp.export_error import InvalidRequestError
from driftprint.translator.otlp.json import convert_to_protobuf
from driftprint.translator.otlp.parsing_limits import apply_protobuf_limits, check_json_limits
from driftprint.translator.otlp.request import RESPONSE_TYPES, ExportRequest, ExportResponse
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator

POLL_INTERVAL_SECONDS = 0.1
MAX_UNMATCHED_SPANS = 10_000
"""Spans of other traces are buffered, since a later span may carry a call's id as its conversation id."""


class ProbeTelemetry:
    """A `Consumer` that keeps the spans of registered calls. Concurrent probes can share one."""

    def __init__(self, settings: Settings, listeners: Collection[str] = (), paths: Sequence[Path] = ()) -> None:
        """`listeners` are `grpc` and `http`, whose addresses are in `settings`. `paths` need not exist yet."""
        self._settings, self._paths = settings, paths
        self._policies = [AccessPolicy(settings, listener) for listener in listeners]
        self.memory_limiter = MemoryLimiter(settings.limits, SelfMetrics())
        self._translator = RequestTranslator(settings, settings.fingerprint.key.encode(), keep_content=True)
        self._confirmed_keys: dict[str, str] = {}
        self._spans_by_call: dict[bytes, list[Span]] = {}
        self._call_ids: dict[bytes | str, bytes] = {}
        """By trace id and by conversation id."""
        self._unmatched_traces: OrderedDict[bytes, list[Span]] = OrderedDict()
        self._unmatched_span_count = 0
        self._file_versions = self._get_file_versions()
        self._request_hashes: set[int] = set()
        self._exit_stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for policy in self._policies:
                is_grpc = policy.listener == "grpc"
                server = GrpcReceiver(policy, self) if is_grpc else HttpServer(policy, HttpReceiver(policy, self))
                await server.start()
                stack.push_async_callback(server.stop)
            self._exit_stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    @contextmanager
    def track_request(self, signal: Signal) -> Iterator[MemoryReservation]:
        try:
            with self.memory_limiter.open_reservation() as reservation:
                yield reservation
        except InputError as error:
            raise InvalidRequestError(str(error)) from None

    async def consume_json(self, signal: Signal, body: bytes) -> ExportResponse:
        check_json_limits(body)
        return await self.consume_request(ExportRequest(signal, convert_to_protobuf(signal, body or b"{}")))

    async def consume_request(self, request: ExportRequest) -> ExportResponse:
        if request.signal is not Signal.METRICS:
            self._add_request(request.signal, apply_protobuf_limits(request.signal, request.protobuf))
        return RESPONSE_TYPES[request.signal]()

    @contextmanager
    def register_calls(self, call_ids: Collection[UUID]) -> Iterator[None]:
        for call_id in call_ids:
            self._call_ids[call_id.bytes] = self._call_ids[str(call_id)] = call_id.bytes
            self._spans_by_call[call_id.bytes] = []
        try:
            yield
        finally:
            for call_id in call_ids:
                del self._spans_by_call[call_id.bytes]
            self._call_ids = {key: value for key, value in self._call_ids.items() if value in self._spans_by_call}

    async def wait_for_calls(self, call_ids: Collection[UUID], timeout: float) -> None:
        """Return when each call has a trace that the service would close by now, or after `timeout` seconds."""
        assembler = AssemblyPipeline(self._settings, keep_probes=True).assembler
        span_counts = dict.fromkeys((call_id.bytes for call_id in call_ids), 0)
        deadline = time.monotonic() + timeout
        while True:
            await self._read_changed_files()
            new_spans = []
            for call_id, span_count in span_counts.items():
                new_spans += self._spans_by_call[call_id][span_count:]
                span_counts[call_id] = len(self._spans_by_call[call_id])
            assembler.process(SpanBatch(new_spans), time.monotonic_ns())
            if (all(span_counts.values()) and not assembler.open_run_count) or time.monotonic() > deadline:
                return
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    def assemble_runs(self, call_id: UUID) -> list[tuple[Run, RunContent | None]]:
        """Return the runs in the spans that have arrived for a call: the agent's own and those of its sub-agents."""
        pipeline = AssemblyPipeline(self._settings, contents := RunContentBuffer(), keep_probes=True)
        batch = SpanBatch(list(self._spans_by_call[call_id.bytes]), self._confirmed_keys)
        runs = pipeline.process(batch, 0).runs + pipeline.drain().runs
        return [(run, contents.pop_content(run)) for run in runs]

    def _add_request(self, signal: Signal, body: bytes) -> None:
        batch = self._translator.translate(signal, body)
        self._confirmed_keys |= batch.confirmed_keys
        for span in batch.spans:
            call_id = self._call_ids.get(span.trace_id) or self._call_ids.get((span.conversation_id or "")[-36:])
            if call_id is None:
                self._unmatched_traces.setdefault(span.trace_id, []).append(span)
                self._unmatched_span_count += 1
                continue
            if span.parent_id == call_id[PROBE_MARKER_BYTES:]:
                span.parent_id = b""  # The probe exports no span, so the assembler must not wait for it.
            earlier_spans = self._unmatched_traces.pop(span.trace_id, [])
            self._unmatched_span_count -= len(earlier_spans)
            self._call_ids[span.trace_id] = call_id
            if len(spans := self._spans_by_call[call_id]) < self._settings.limits.spans_per_run * 2:
                spans += *earlier_spans, span
        while self._unmatched_span_count > MAX_UNMATCHED_SPANS:
            self._unmatched_span_count -= len(self._unmatched_traces.popitem(last=False)[1])

    async def _read_changed_files(self) -> None:
        """Read each changed file again from its start, since it may be compressed, rewritten or rotated."""
        previous_versions, self._file_versions = self._file_versions, self._get_file_versions()
        for file, _ in self._file_versions.items() - previous_versions.items():
            with suppress(InputError):
                # Errors are ignored, because the last record may be half written.
                requests = read_requests([file], lambda _: None, None, self._settings.limits.request_bytes)
                while request := await asyncio.to_thread(next, requests, None):
                    if (request_hash := hash(request.body)) not in self._request_hashes:
                        self._request_hashes.add(request_hash)
                        with suppress(InputError):
                            self._add_request(*request)

    def _get_file_versions(self) -> dict[Path, tuple[int, int]]:
        versions = {}
        for file in list_files([path for path in self._paths if path.exists()]):
            with suppress(FileNotFoundError):
                versions[file] = (status := file.stat()).st_size, status.st_mtime_ns
        return versions
