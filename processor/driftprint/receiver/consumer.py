"""The interface between the OTLP receivers and the component that handles their requests."""

from contextlib import AbstractContextManager
from typing import Protocol

from driftprint.receiver.memory_limiter import MemoryLimiter, MemoryReservation
from driftprint.translator.otlp.request import ExportRequest, ExportResponse
from driftprint.translator.otlp.signal import Signal


class Consumer(Protocol):
    """Called on the event loop. The receiver acknowledges a request when `consume_*` returns."""

    memory_limiter: MemoryLimiter

    def track_request(self, signal: Signal) -> AbstractContextManager[MemoryReservation]:
        """Wrap the handling of one request: count its result and convert any exception to `ExportError`."""

    async def consume_request(self, request: ExportRequest) -> ExportResponse:
        """Return once `request` is durable, or raise `ExportError`."""

    async def consume_json(self, signal: Signal, body: bytes) -> ExportResponse:
        """Convert the OTLP/JSON `body` to protobuf and consume it."""
