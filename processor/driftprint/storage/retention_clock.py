"""The clock by which history and findings expire."""

import time
from pathlib import Path

from driftprint.storage.counter_file import CounterFile

MAX_SLEW_FACTOR = 10


class RetentionClock:
    """Follows the system clock, but slews instead of stepping, so that a wrong system clock cannot expire all data.

    It never goes back, and gains at most `MAX_SLEW_FACTOR` seconds per second of uptime. After downtime, retention
    therefore takes a tenth of that time to catch up. Times are in Unix seconds.
    """

    def __init__(self, path: Path, last_write_time: float | None) -> None:
        """Resume from the time in `path`, or else from `last_write_time`, the time of the newest stored data."""
        self._file = CounterFile(path)
        self._time = self._file.read() or min(last_write_time or time.time(), time.time())
        self._monotonic_time = time.monotonic()

    def advance(self) -> float:
        """Return the current retention time, and persist it."""
        previous, self._monotonic_time = self._monotonic_time, time.monotonic()
        max_time = self._time + MAX_SLEW_FACTOR * (self._monotonic_time - previous)
        self._time = max(self._time, min(time.time(), max_time))
        self._file.write(int(self._time))
        return self._time
