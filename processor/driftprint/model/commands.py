"""Operator commands on baselines. They are values, so that they can be journaled and sent to a worker."""

from msgspec import Struct

from driftprint.model.run import AgentId, Run
from driftprint.model.views import FingerprintView


class ExportedBaseline(Struct, kw_only=True, forbid_unknown_fields=True):
    """A self-contained baseline, for version control or for import into another instance."""

    agent: AgentId
    id: str
    fingerprint: FingerprintView
    masks: tuple[str, ...] = ()
    """The learned masks of the fingerprint, as JSON lines in the format of `detection.fingerprint.export`."""
    known_tools: tuple[str, ...]
    runs: list[Run]


class _Command(Struct, kw_only=True, forbid_unknown_fields=True):
    agent: AgentId
    time: int
    reason: str


class AcceptBaseline(_Command, tag="accept"):
    """Make the current behavior the baseline, and close any open incident."""

    preview_id: str | None = None
    """If set, the command fails unless this is still the id of the agent's `AcceptancePreview`."""
    incidents_only: bool = False
    """If set, escalations and other findings stay open."""


class AllowEscalation(_Command, tag="allow"):
    """Make one tool, action or destination known."""

    subject: str


class SnoozeAlerts(_Command, tag="snooze"):
    """Suppress the alerts of the incidents and findings that are open, until the wall-clock time `end`."""

    end: int


class UndoDecision(_Command, tag="undo"):
    """Revert the latest `Decision` whose id starts with `id_prefix`."""

    id_prefix: str = ""


class ResetBaseline(_Command, tag="reset"):
    """Discard the baseline and learn a new one."""


class PinBaseline(_Command, tag="pin"):
    """Make `runs` the baseline, and freeze it."""

    runs: list[Run]


class ImportBaseline(_Command, tag="import"):
    """Replace the baseline with an exported one, creating the agent if needed."""

    baseline: ExportedBaseline


class ForgetAgent(_Command, tag="forget"):
    """Delete an agent with its baselines and metrics. Its run history is kept."""


Command = (
    AcceptBaseline
    | AllowEscalation
    | SnoozeAlerts
    | UndoDecision
    | ResetBaseline
    | PinBaseline
    | ImportBaseline
    | ForgetAgent
)
