"""Down-weights the correlated runs of a conversation, so that no single conversation opens an incident."""

from statistics import fmean
from zlib import crc32

from msgspec import Struct

from driftprint.detection.features.sample import RunSample
from driftprint.model.run import SECOND

MAX_EVIDENCE, MAX_WEIGHTED_RUNS = 3.0, 24
"""Once a conversation reaches either limit, its further runs have weight 0."""
WEIGHTED_REPEAT_COUNTS = 1, 3, 7, 15
MAX_CONVERSATION_RUNS, MAX_CONVERSATION_SHARE = 250, 0.95
"""An id that reaches either limit identifies a process or a queue, and its runs count as independent."""
IDLE_TIMEOUT = 30 * 60 * SECOND
MAX_CONVERSATIONS = 48


class ConversationState(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    last_start: int
    run_count: int = 0
    evidence: float = 0.0
    path_checksums: tuple[int, ...] = ()

    def assign_weight(self, sample: RunSample, is_common_path: bool) -> float:
        """Return 1 for a path's first run, 0.5 for exponentially spaced repeats of a common path, and otherwise 0."""
        if self.evidence >= MAX_EVIDENCE or len(self.path_checksums) >= MAX_WEIGHTED_RUNS:
            return 0.0
        checksum = crc32(sample.path)
        repeat_count = self.path_checksums.count(checksum)
        self.path_checksums += (checksum,)
        if not repeat_count:
            return 1.0
        return 0.5 if is_common_path and repeat_count in WEIGHTED_REPEAT_COUNTS else 0.0

    def add_evidence(self, evidence: float) -> None:
        self.evidence = max(0.0, self.evidence + evidence)


class ConversationTracker(Struct, array_like=True, forbid_unknown_fields=True):
    conversations: dict[int, ConversationState] = {}
    """Keyed by the checksum of the conversation id, in LRU order."""

    @property
    def design_effect(self) -> float:
        """The approximate mean number of weighted runs per conversation, by which clustering inflates variances."""
        sizes = [len(conversation.path_checksums).bit_length() for conversation in self.conversations.values()]
        return max(1.0, fmean(sizes)) if len(sizes) >= MAX_CONVERSATIONS // 4 else 1.0

    def record_run(self, conversation_id: str, time: int, total_run_count: int) -> ConversationState | None:
        """Count a run and return its conversation, or `None` if `conversation_id` is too frequent to identify one."""
        key = crc32(conversation_id.encode(errors="replace"))
        conversation = self.conversations.pop(key, None)
        if conversation is None or time - conversation.last_start > IDLE_TIMEOUT:
            conversation = ConversationState(time, conversation.run_count if conversation else 0)
        conversation.last_start = time
        conversation.run_count += 1
        self.conversations[key] = conversation
        if len(self.conversations) > MAX_CONVERSATIONS:
            del self.conversations[next(iter(self.conversations))]
        run_limit = min(MAX_CONVERSATION_RUNS, MAX_CONVERSATION_SHARE * total_run_count)
        return conversation if conversation.run_count < run_limit else None
