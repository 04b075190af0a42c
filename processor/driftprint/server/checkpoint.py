"""Collects state changes for a checkpoint, and schedules checkpoints within a bounded share of the CPU time."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from driftprint.exporter.metrics.labels import ErrorStage
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.run import AgentId
from driftprint.pipeline.profile.profiler import AGENT_TABLE
from driftprint.pipeline.state import Stateful
from driftprint.server.error_isolation import isolate_errors
from driftprint.storage.codec import EncodedEntry, encode_entry

MIN_INTERVAL_SECONDS = 5
MAX_INTERVAL_SECONDS = 60
MAX_SNAPSHOT_ERRORS = 100


def collect_changes(stateful: Stateful, metrics: SelfMetrics) -> tuple[list[EncodedEntry], list[AgentId]]:
    """Return the changed entries and agents. An entry that raises an error keeps its stored value."""
    changes, agents = [], []
    for _ in range(MAX_SNAPSHOT_ERRORS):
        with isolate_errors(metrics, ErrorStage.ANALYSIS, "state snapshot"):
            for entry in stateful.snapshot():
                changes.append(encode_entry(entry))
                if entry.table is AGENT_TABLE:
                    agents.append(entry.key)
            break
    return changes, agents


class CheckpointSchedule:
    """A checkpoint is due `cost_multiplier` times the last one's CPU time after the first unsaved change."""

    def __init__(self, cost_multiplier: float) -> None:
        self._cost_multiplier = cost_multiplier
        self._first_change_time = math.inf
        self.cost_seconds = 0.0

    def mark_dirty(self) -> None:
        self._first_change_time = min(self._first_change_time, time.monotonic())

    def mark_due(self) -> None:
        self._first_change_time = -math.inf

    def get_deadline(self, min_cost_seconds: float = 0) -> float:
        """Return the monotonic time of the next checkpoint, which is infinite if there are no unsaved changes."""
        interval_seconds = self._cost_multiplier * max(self.cost_seconds, min_cost_seconds)
        return self._first_change_time + min(max(interval_seconds, MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS)

    @contextmanager
    def record_checkpoint(self) -> Iterator[None]:
        """Measure the CPU time of the block, which writes a checkpoint, and mark the state as saved."""
        start = time.thread_time()
        yield
        self.cost_seconds = time.thread_time() - start
        self._first_change_time = math.inf
