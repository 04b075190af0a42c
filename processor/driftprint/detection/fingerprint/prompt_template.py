"""A system prompt template, with statistics on its use and on the values of its text slots."""

from msgspec import Struct
from rapidfuzz.distance import Prefix

from driftprint.detection.fingerprint.token_patterns import TEXT_WILDCARD, narrow_pattern
from driftprint.model.run import SECOND

MIN_STABLE_RUNS = 20
"""A template with this many runs is not treated as one value of a slot, unless it was in use for about one day."""
_DAILY_LIFETIME = range(12 * 3600 * SECOND, 26 * 3600 * SECOND)
_MIN_AFFIX_STREAK = 3
_MIN_INSERTION_STREAK = 12
_INSERTION_ALPHA = 1e-9
_MAX_COUNTED_TOKENS = 12


class SlotBoundary(Struct, array_like=True, forbid_unknown_fields=True):
    """The start or end of a text slot. A phrase that is inserted next to the slot appears here as a constant affix."""

    common_tokens: str = ""
    """The common affix of the last `streak` values, ordered from the boundary inward."""
    streak: int = 0
    longest_streak: int = 0
    value_count: int = 0
    token_counts: dict[str, int] = {}
    """For the most frequent boundary tokens, the number of earlier values that had each."""

    @property
    def has_constant_affix(self) -> bool:
        return self.streak == self.value_count >= _MIN_AFFIX_STREAK

    @property
    def has_new_affix(self) -> bool:
        """Whether the current streak is too long to be chance, given the earlier frequency of its boundary token."""
        if self.streak < max(_MIN_INSERTION_STREAK, 3 * self.longest_streak):
            return False
        frequency = (self.token_counts.get(self.common_tokens[:1], 0) + 2) / (self.value_count - self.streak + 2)
        return frequency**self.streak < _INSERTION_ALPHA

    def record_value(self, value: str) -> None:
        self.value_count += 1
        counts, token = self.token_counts, self.common_tokens[:1]
        if token == value[:1] != "":
            self.common_tokens, self.streak = value[: Prefix.similarity(self.common_tokens, value)], self.streak + 1
            return
        if token in counts or len(counts) < _MAX_COUNTED_TOKENS:
            counts[token] = counts.get(token, 0) + self.streak
        elif self.streak > 1:  # Replace the rarest token and inherit its count, as in the Space-Saving algorithm.
            counts[token] = counts.pop(min(counts, key=counts.__getitem__)) + self.streak
        self.common_tokens, self.streak, self.longest_streak = value, 1, max(self.longest_streak, self.streak)


class PromptTemplate(Struct, eq=False, forbid_unknown_fields=True):
    digest: str
    pattern: str
    first_run: int = 0
    last_run: int = 0
    first_seen: int = 0
    last_seen: int = 0
    run_count: int = 0
    is_entry_point: bool = True
    """Whether it was first seen in the first model call of a run."""
    partial_token_count: int = 0
    """See `PromptSummary.unterminated_count`."""
    truncated: bool = False
    narrower_digest: str | None = None
    """A template that this one generalizes. The dropped tokens are either an edit or more of a slot."""
    absorbed_patterns: list[str] = []
    """Narrower patterns that this one replaced. Their slot affixes are known to be optional."""
    slot_boundaries: list[SlotBoundary] = []
    """The start and the end of each text slot."""
    last_slot_values: list[str] = []
    text: str | None = None

    @property
    def is_transient(self) -> bool:
        return self.run_count < MIN_STABLE_RUNS

    @property
    def is_daily(self) -> bool:
        """Whether it was in use for about one day."""
        return self.last_seen - self.first_seen in _DAILY_LIFETIME

    def record_slot_values(self, values: tuple[str, ...]) -> bool:
        """Record the value of each text slot, and return whether the recent values of any slot share an affix."""
        if not self.slot_boundaries:
            self.slot_boundaries = [SlotBoundary() for _ in range(2 * self.pattern.count(TEXT_WILDCARD))]
            self.last_slot_values = [TEXT_WILDCARD] * len(values)
        has_affix = False
        for index, value in enumerate(values):
            if value != self.last_slot_values[index]:
                self.last_slot_values[index] = value
                start, end = self.slot_boundaries[2 * index], self.slot_boundaries[2 * index + 1]
                start.record_value(value)
                end.record_value(value[::-1])
                has_affix |= start.streak >= _MIN_AFFIX_STREAK or end.streak >= _MIN_AFFIX_STREAK
        return has_affix

    def build_narrower_pattern(self, selected: list[bool]) -> str:
        """Return `pattern` with the common affix of each `selected` slot boundary as literal tokens."""
        affixes = [
            boundary.common_tokens[:: -1 if index % 2 else 1] if selected[index] else ""
            for index, boundary in enumerate(self.slot_boundaries)
        ]
        return narrow_pattern(self.pattern, affixes)
