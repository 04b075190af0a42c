"""The processing-time clock of `serve`."""

import time

from driftprint.model.run import SECOND

FIRST_RETRY_SECONDS = 8
"""The longest delay before a default Collector's first retry."""
MAX_RETRY_SECONDS = 45
"""The longest delay between its retries during a long outage."""
SLOWDOWN_FACTOR = 10


class BackpressureClock:
    """Pauses while the service is down and slows while senders back off, so that their open runs do not time out."""

    def __init__(self, start_time: int) -> None:
        """Start at `start_time`, in nanoseconds, or at the current time if it is 0."""
        self._time = start_time or time.time_ns()
        self._last_reading = self._slowdown_end = time.monotonic_ns()

    def get_time(self) -> int:
        reading = time.monotonic_ns()
        slowed_ns = max(0, min(reading, self._slowdown_end) - self._last_reading)
        self._time += reading - self._last_reading - slowed_ns + slowed_ns // SLOWDOWN_FACTOR
        self._last_reading = reading
        return self._time

    def expect_retries(self, outage_seconds: float = 0) -> None:
        """Slow down until senders have retried. Their backoff grows by about `outage_seconds`."""
        backoff_seconds = min(FIRST_RETRY_SECONDS + outage_seconds, MAX_RETRY_SECONDS)
        self._slowdown_end = max(self._slowdown_end, time.monotonic_ns() + int(backoff_seconds * SECOND))
