"""The messages that workers exchange through Kafka. None contains captured text."""

from collections import defaultdict
from itertools import count
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from driftprint.model.commands import Command, ExportedBaseline
from driftprint.model.configuration import Configuration
from driftprint.model.findings import Finding
from driftprint.model.run import AgentId, CallPath
from driftprint.model.views import AcceptancePreview, AgentView
from driftprint.pipeline.assembly.stage_output import RunBatch
from driftprint.translator.batch import intern_value

MAX_MESSAGE_BYTES = 8 * 2**20
"""The limit after compression. Only a large baseline approaches it."""

_EMPTY_PATH, _EMPTY_CONFIGURATION = CallPath(None), Configuration()


class TimeSlotBatch(Struct, array_like=True, forbid_unknown_fields=True):
    """The output of a stage in one time slot."""

    slot: int
    batch: RunBatch


class ShuffleBatch(Struct, array_like=True, tag="shuffle", forbid_unknown_fields=True):
    """One worker's output for one partition of the next stage.

    Paths and configurations make up most of a run's size, so they are dictionary-encoded in `table`.
    """

    watermarks: dict[int, int]
    """For each source partition, the first slot in which it can still produce output."""
    slots: list[TimeSlotBatch]
    table: list[tuple[CallPath, Configuration]]
    table_indexes: list[int]
    names: dict[str, str] = {}
    """See `SpanBatch.confirmed_keys`."""

    @classmethod
    def from_slots(cls, slots: list[TimeSlotBatch], watermarks: dict[int, int], names: dict[str, str]) -> Self:
        table: dict[tuple[CallPath, Configuration], int] = defaultdict(count().__next__)
        table_indexes = [table[run.path, run.configuration] for item in slots for run in item.batch.runs]
        stripped_slots = []
        for item in slots:
            runs = [replace(run, path=_EMPTY_PATH, configuration=_EMPTY_CONFIGURATION) for run in item.batch.runs]
            stripped_slots.append(TimeSlotBatch(item.slot, replace(item.batch, runs=runs)))
        return cls(watermarks, stripped_slots, list(table), table_indexes, names)

    def unpack_slots(self) -> list[TimeSlotBatch]:
        """Return the slots with complete copies of the runs."""
        table = [{"path": intern_value(path), "configuration": intern_value(config)} for path, config in self.table]
        indexes = iter(self.table_indexes)
        slots = []
        for item in self.slots:
            runs = [replace(run, **table[next(indexes)]) for run in item.batch.runs]
            slots.append(TimeSlotBatch(item.slot, replace(item.batch, runs=runs)))
        return slots


class CommandRequest(Struct, array_like=True, tag="command_request", forbid_unknown_fields=True):
    """A request to the worker that owns `agent`. Without a `command`, it requests the baseline or a preview."""

    id: str
    agent: AgentId
    command: Command | None = None
    is_preview: bool = False


class CommandReply(Struct, array_like=True, tag="command_reply", forbid_unknown_fields=True):
    id: str
    findings: list[Finding] = []
    baseline: ExportedBaseline | None = None
    error: str | None = None
    preview: AcceptancePreview | None = None


class AgentViewUpdate(Struct, array_like=True, tag="view_update", forbid_unknown_fields=True):
    agent: AgentId
    view: AgentView | None
    """`None` if the agent was deleted."""


class FindingMessage(Struct, array_like=True, tag="finding", forbid_unknown_fields=True):
    finding: Finding


BroadcastMessage = CommandReply | AgentViewUpdate | FindingMessage
WorkerMessage = ShuffleBatch | CommandRequest | BroadcastMessage
