"""The sending side of a shuffle: groups a stage's output by destination partition."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import batched
from zlib import crc32

from msgspec import msgpack
from msgspec.structs import asdict

from driftprint.model.run import AgentId, Run
from driftprint.pipeline.assembly.stage_output import RunBatch
from driftprint.server.worker.messages import ShuffleBatch, TimeSlotBatch

MAX_BATCH_ITEMS = 1_000
"""A new message is started once the current one has this many runs, fragments or evaluations."""


@lru_cache(maxsize=16_384)
def compute_partition(key: str | AgentId, partition_count: int) -> int:
    """Return the partition of a service name or an agent. Stored state depends on it, so it must never change."""
    return crc32(key.encode() if isinstance(key, str) else msgpack.encode(key)) % partition_count


class Partitioner:
    def __init__(self, partition_count: int, get_run_key: Callable[[Run], str | AgentId]) -> None:
        self._get_run_key = get_run_key
        self._slots_by_partition: list[dict[int, RunBatch]] = [defaultdict(RunBatch) for _ in range(partition_count)]
        self.names: dict[str, str] = {}
        """Confirmed JSON keys, which are sent to every partition."""

    def add_batch(self, slot: int, batch: RunBatch) -> None:
        for run in batch.runs:
            self._get_batch(self._get_run_key(run), slot).runs.append(run)
        for partial_run in batch.partial_runs:
            self._get_batch(self._get_run_key(partial_run.run), slot).partial_runs.append(partial_run)
        for evaluation in batch.evaluations:
            self._get_batch(evaluation.agent, slot).evaluations.append(evaluation)
        for barrier in batch.barriers:
            self._get_batch(barrier.agent, slot).barriers.append(barrier)
        for fragment in batch.fragments:
            self._get_batch(fragment.service, slot).fragments.append(fragment)
        for span in batch.session_events:
            self._get_batch(span.interned.metadata.origin.service, slot).session_events.append(span)
        for span in batch.unmatched_evaluations:
            self._get_batch(span.interned.metadata.origin.service, slot).unmatched_evaluations.append(span)

    def pop_messages(self, watermarks: dict[int, int]) -> Iterator[tuple[int, ShuffleBatch]]:
        """Yield (partition, message) pairs. Every partition gets a last, possibly empty, message with `watermarks`."""
        names, self.names = self.names, {}
        for partition, slots in enumerate(self._slots_by_partition):
            *full_groups, last_group = _group_slots(slots)
            slots.clear()
            yield from ((partition, ShuffleBatch.from_slots(group, {}, {})) for group in full_groups)
            yield partition, ShuffleBatch.from_slots(last_group, watermarks, names)

    def _get_batch(self, key: str | AgentId, slot: int) -> RunBatch:
        return self._slots_by_partition[compute_partition(key, len(self._slots_by_partition))][slot]


def _group_slots(slots: dict[int, RunBatch]) -> list[list[TimeSlotBatch]]:
    """Split the items of `slots` into at least one message-sized group."""
    groups: list[list[TimeSlotBatch]] = [[]]
    item_count = 0
    for slot, batch in slots.items():
        for field, items in asdict(batch).items():
            for chunk in batched(items, MAX_BATCH_ITEMS, strict=False):
                if item_count >= MAX_BATCH_ITEMS:
                    groups.append([])
                    item_count = 0
                groups[-1].append(TimeSlotBatch(slot, RunBatch(**{field: list(chunk)})))
                item_count += len(chunk)
    return groups
