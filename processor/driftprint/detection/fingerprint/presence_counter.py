"""Distinguishes a member (call site, tool or parameter) that was added or removed from one that is absent by chance."""

from math import log

from msgspec import Struct

WARMUP_OBSERVATIONS = 15
"""A member that is first seen within this many observations is assumed to have existed from the start."""
MAX_MEMBERS = 1_000


class PresenceRecord(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    first_index: int
    last_index: int
    count: int = 0
    longest_absence: int = 0

    @property
    def frequency(self) -> float:
        return self.count / (self.last_index - self.first_index + 1)


class PresenceCounter(Struct, array_like=True, forbid_unknown_fields=True):
    """Counts the members of a sequence of sets. Consecutive equal sets are run-length encoded.

    A member's p-value is the probability that all of its occurrences fall into so short a part of the sequence, under
    the null hypothesis that they are uniformly distributed.
    """

    observation_count: int = 0
    records: dict[str, PresenceRecord] = {}
    current_members: frozenset[str] = frozenset()
    pending_count: int = 0
    """The number of observations of `current_members` that `records` does not include yet."""
    has_varied: bool = False

    def record_members(self, members: frozenset[str]) -> None:
        if members is not self.current_members and members != self.current_members:
            self._flush_pending()
            self.current_members, self.has_varied = members, self.observation_count > 0
        self.pending_count += 1

    def get_record(self, member: str) -> PresenceRecord | None:
        self._flush_pending()
        return self.records.get(member)

    def find_removed(self, alpha: float) -> list[str]:
        """Return the members whose current absence is significant at level `alpha` and far exceeds earlier ones."""
        self._flush_pending()
        total = self.observation_count
        return [
            member
            for member, record in self.records.items()
            if (absence := total - record.last_index) > 3 * record.longest_absence
            and record.count * log(1 - absence / (total - record.first_index + 1)) < log(alpha)
        ]

    def find_added(self, alpha: float) -> list[str]:
        """Return the members whose initial absence is significant at level `alpha`."""
        self._flush_pending()
        return [
            member
            for member, record in self.records.items()
            if record.first_index > WARMUP_OBSERVATIONS
            and (record.count - 1) * log(1 - (record.first_index - 1) / self.observation_count) < log(alpha)
        ]

    def extend_absence_limit(self, member: str) -> None:
        """Record the current absence of `member`, so that only a longer one counts as another removal."""
        record = self.records[member]
        record.longest_absence = self.observation_count - record.last_index

    def _flush_pending(self) -> None:
        if not self.pending_count:
            return
        previous_count = self.observation_count
        self.observation_count += self.pending_count
        for member in self.current_members:
            record = self.records.get(member)
            if record is None:
                if len(self.records) >= MAX_MEMBERS:
                    continue
                record = self.records[member] = PresenceRecord(previous_count + 1, previous_count)
            record.longest_absence = max(record.longest_absence, previous_count - record.last_index)
            record.last_index = self.observation_count
            record.count += self.pending_count
        self.pending_count = 0
