"""Limits concurrent gRPC uploads without letting stalled ones block the others."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from driftprint.receiver.memory_limiter import SLOW_UPLOAD_SECONDS, MemoryReservation

PREEMPTION_INTERVAL_SECONDS = 0.25


class UploadSlots:
    """A semaphore with preemption. grpcio buffers a whole message before it reports its size or any progress.

    While calls are waiting, uploads that exceed `SLOW_UPLOAD_SECONDS` are aborted, except the oldest, so that a slow
    link still makes progress. The newest waiter goes first, so that it does not queue behind stalled calls.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._start_times: dict[MemoryReservation, float] = {}
        self._waiters: dict[MemoryReservation, asyncio.Event] = {}
        self._preemption_timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def acquire(self, reservation: MemoryReservation) -> AsyncIterator[None]:
        try:
            if len(self._start_times) < self._capacity:
                self._start_times[reservation] = time.monotonic()
            else:
                granted = self._waiters[reservation] = asyncio.Event()
                if not self._preemption_timer:
                    self._preempt_slow_uploads()
                await granted.wait()
            yield
        finally:
            self._waiters.pop(reservation, None)
            if self._start_times.pop(reservation, None) is not None and self._waiters:
                successor, granted = self._waiters.popitem()
                self._start_times[successor] = time.monotonic()
                granted.set()

    def _preempt_slow_uploads(self) -> None:
        self._preemption_timer = None
        if self._waiters:
            for reservation, start_time in list(self._start_times.items())[1 : len(self._waiters) + 1]:
                if time.monotonic() - start_time > SLOW_UPLOAD_SECONDS:
                    reservation.abort_upload()
            loop = asyncio.get_running_loop()
            self._preemption_timer = loop.call_later(PREEMPTION_INTERVAL_SECONDS, self._preempt_slow_uploads)
