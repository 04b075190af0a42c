"""The reference sample of a profile, and the policy that selects its runs."""

from collections.abc import Callable, Sequence
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from driftprint.detection.features.sample import RunSample, pack_samples, unpack_samples
from driftprint.model.run import SECOND, AgentId, Run
from driftprint.model.views import BaselineView

MIN_BASELINE_RUNS, MAX_BASELINE_RUNS = 20, 1000
DENSE_SAMPLING_RUNS = 300
"""Below this size every run is selected. Above it, runs are spaced so that one burst cannot fill the baseline."""
SPARSE_SAMPLING_RUNS = 700
"""From this size on, the interval is long enough for the remaining runs to cover every hour of a week."""
WEEK = 7 * 24 * 3600 * SECOND
SAMPLING_INTERVAL, SPARSE_SAMPLING_INTERVAL = 10 * SECOND, WEEK // (MAX_BASELINE_RUNS - SPARSE_SAMPLING_RUNS)
GROWTH_FACTOR = 1.4
SPARSE_BATCH_SIZE = 50


class Baseline(Struct, array_like=True, forbid_unknown_fields=True):
    id: str = ""
    frozen: bool = False
    agent: AgentId | None = None
    size: int = 0
    first_start: int | None = None
    last_start: int | None = None
    batches: list[bytes] = []
    last_sampled_start: int = 0

    def __len__(self) -> int:
        return self.size

    def select_sample(self, sample: RunSample, pending_count: int) -> bool:
        """Return whether to queue `sample` behind `pending_count` others, and restart the sampling interval if so."""
        size = self.size + pending_count
        interval = SAMPLING_INTERVAL if size < SPARSE_SAMPLING_RUNS else SPARSE_SAMPLING_INTERVAL
        is_too_soon = size >= DENSE_SAMPLING_RUNS and abs(sample.start - self.last_sampled_start) < interval
        if is_too_soon or size >= MAX_BASELINE_RUNS:
            return False
        self.last_sampled_start = sample.start
        return True

    @property
    def is_complete(self) -> bool:
        spans_week = (self.last_start or 0) - (self.first_start or 0) >= WEEK
        return self.size >= MAX_BASELINE_RUNS or (self.size >= SPARSE_SAMPLING_RUNS and spans_week)

    @property
    def next_batch_size(self) -> int:
        """Batches grow geometrically, because each one forces a recalibration."""
        if self.size < SPARSE_SAMPLING_RUNS:
            return max(1, min(SPARSE_SAMPLING_RUNS, round(self.size * GROWTH_FACTOR)) - self.size)
        return min(SPARSE_BATCH_SIZE, MAX_BASELINE_RUNS - self.size)

    def add_samples(self, agent: AgentId, samples: Sequence[RunSample]) -> None:
        if not self.id:
            self.agent = agent
            self.id = blake2b(f"{agent}/{samples[0].start}/{len(samples)}".encode(), digest_size=6).hexdigest()
        starts = [sample.start for sample in samples]
        starts += [start for start in (self.first_start, self.last_start) if start is not None]
        self.first_start, self.last_start = min(starts), max(starts)
        self.size += len(samples)
        stripped = [replace(sample, trace_id=b"", request_sketch=None) for sample in samples]
        if self.size == MIN_BASELINE_RUNS:  # The first runs arrive singly, and compress far better as one batch.
            self.batches = [pack_samples(self.get_samples() + stripped)]
        else:
            self.batches.append(pack_samples(stripped))
        self.frozen |= self.is_complete

    def get_samples(self, limit: int = MAX_BASELINE_RUNS) -> list[RunSample]:
        """Return the last `limit` samples, in insertion order."""
        samples: list[RunSample] = []
        for batch in reversed(self.batches):
            if len(samples) < limit:
                samples[:0] = unpack_samples(batch)
        return samples[-limit:]

    def truncate_at(self, time: int) -> bool:
        """Remove the runs from `time` on, unless frozen or too few would remain. Return whether any were removed."""
        if self.frozen or self.agent is None or self.last_start is None or self.last_start < time:
            return False
        remaining = [sample for sample in self.get_samples() if sample.start < time]
        if len(remaining) < MIN_BASELINE_RUNS:
            return False
        self.size, self.first_start, self.last_start, self.batches = 0, None, None, []
        self.add_samples(self.agent, remaining)
        return True

    def map_samples(self, transform: Callable[[RunSample], RunSample]) -> None:
        self.batches = [pack_samples(list(map(transform, unpack_samples(batch)))) for batch in self.batches]

    def get_runs(self) -> list[Run]:
        """Return the samples as runs, which have no ids, configuration or vendors."""
        return [sample.to_run(self.agent) for sample in self.get_samples()] if self.agent else []

    def build_view(self) -> BaselineView:
        return BaselineView(self.id, self.size, self.first_start, self.last_start, self.frozen)


def subsample_evenly[T](items: Sequence[T], max_count: int) -> Sequence[T]:
    """Return a systematic sample of at most `max_count` items."""
    return items if len(items) <= max_count else [items[index * len(items) // max_count] for index in range(max_count)]
