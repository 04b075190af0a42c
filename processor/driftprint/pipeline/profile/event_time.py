"""Tracks one agent's event time from timestamps that may be old, out of order or wrong."""

from statistics import median_low

from msgspec import Struct

from driftprint.model.run import SECOND, Run

_MINUTE, _DAY = 60 * SECOND, 24 * 3600 * SECOND

WATERMARK_WINDOW_RUNS = 21
"""The watermark advances to the median start of this many runs, so a minority of wrong timestamps cannot move it."""
ALLOWED_LATENESS = 30 * SECOND
"""Covers the export delays of an agent's replicas."""
MAX_DELAY = 60 * _MINUTE
"""A run that ended this long before the watermark is a backfill. Timeouts and retries delay a live run by less."""
MIN_STREAK_LIMIT, STREAK_LIMIT_MEANS, STREAK_SMOOTHING = 3, 8, 0.1
"""Delayed runs are a fair sample while they are interleaved with others, and their streaks are then geometrically
distributed. A streak that exceeds the minimum by this many times the moving average was sorted by its delay."""
LAG_TOLERANCE, LAG_CONFIRMATION_TIME = 15 * _MINUTE, 30 * _MINUTE
"""Late runs whose lag stays constant for this much processing time are live, and the watermark is wrong."""
IDLE_TIME_HALF_LIFE, MAX_IDLE_TIME = 14 * _DAY, 62 * _DAY
MAX_TIME_JUMP = 366 * _DAY


class EventTimeTracker(Struct, array_like=True, forbid_unknown_fields=True):
    last_seen: int = 0
    """The end of the latest run that was neither late nor dated over `MAX_TIME_JUMP` after the watermark."""
    max_idle_time: int = 0
    """The longest interval between two runs, decaying with `IDLE_TIME_HALF_LIFE`."""
    watermark: int = 0
    window_starts: list[int] = []
    delayed_streak: int = 0
    late_lag: int = 0
    """Processing time minus event time, of the late run that was observed at `late_since`."""
    late_since: int | None = None
    idle_end: int = 0
    """The end of the run that set `max_idle_time`."""
    previous_max_idle_time: int = 0
    mean_delayed_streak: float = 0.0

    def observe_run(self, run: Run, now: int) -> bool:
        """Record `run` at processing time `now`. Return `False` if it is too late to show current behavior."""
        lateness = self.watermark - run.end
        if lateness <= ALLOWED_LATENESS:
            self.mean_delayed_streak += STREAK_SMOOTHING * (self.delayed_streak - self.mean_delayed_streak)
            self.delayed_streak = 0
        elif (
            lateness <= MAX_DELAY
            and self.delayed_streak < MIN_STREAK_LIMIT + STREAK_LIMIT_MEANS * self.mean_delayed_streak
        ):
            self.delayed_streak += 1
            return True
        elif self._is_lag_confirmed(now - run.end, now):
            self.watermark, self.window_starts, self.delayed_streak = run.start, [], 0
        else:
            return False
        self.window_starts.append(run.start)
        if len(self.window_starts) >= WATERMARK_WINDOW_RUNS:
            self.watermark, self.window_starts = max(self.watermark, median_low(self.window_starts)), []
        if -lateness <= MAX_TIME_JUMP or not self.watermark:
            self._record_end(run.end)
        return True

    def _is_lag_confirmed(self, lag: int, now: int) -> bool:
        if self.late_since is None or abs(lag - self.late_lag) > LAG_TOLERANCE:
            self.late_lag, self.late_since = lag, now
        return now - self.late_since >= LAG_CONFIRMATION_TIME

    def _record_end(self, end: int) -> None:
        idle_time, self.last_seen = end - self.last_seen, end
        if 0 < idle_time <= MAX_IDLE_TIME:
            decayed = int(self.max_idle_time * 0.5 ** (idle_time / IDLE_TIME_HALF_LIFE))
            if idle_time > decayed:
                self.idle_end, self.previous_max_idle_time, decayed = end, decayed, idle_time
            self.max_idle_time = decayed
        elif end < self.idle_end - self.max_idle_time // 2:
            # Runs continue inside the supposed idle interval, so the timestamp that ended it was wrong.
            self.max_idle_time, self.idle_end = self.previous_max_idle_time, 0
