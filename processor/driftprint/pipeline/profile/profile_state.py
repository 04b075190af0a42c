"""The stored state of a profile, and what it needs to be restored."""

from collections.abc import Callable

from msgspec import Struct, field, msgpack

from driftprint.config.limits import Limits
from driftprint.config.root import AgentSettings
from driftprint.detection.drift.monitor_state import DriftMonitorState
from driftprint.detection.features.sample import RunSample
from driftprint.detection.modes.classifier import ModeClassifierState
from driftprint.model.action import Risk
from driftprint.model.run import AgentId
from driftprint.pipeline.profile.field_projection import FieldProjectionState
from driftprint.pipeline.profile.segments import SegmentTrackerState


class ProfileContext(Struct, frozen=True):
    """The dependencies that all profiles of one agent share."""

    settings: AgentSettings
    limits: Limits
    get_risk: Callable[[str], Risk]
    on_limit: Callable[[str], None]
    """Called with the name of a limit each time it is reached."""
    get_agent_settings: Callable[[AgentId], AgentSettings] | None = None
    """Resolves the settings of sub-agents."""


class ProfileState(Struct, array_like=True, forbid_unknown_fields=True):
    digest: str
    run_count: int
    first_seen: int
    last_seen: int
    lacks_tool_calls: bool
    mismatch_streak: int
    monitors: dict[bool, DriftMonitorState]
    classifier: ModeClassifierState
    projection: FieldProjectionState
    nearby_changes: tuple[str, ...] = ()
    segments: SegmentTrackerState = field(default_factory=SegmentTrackerState)
    action_samples: list[RunSample] | None = None

    def copy(self) -> ProfileState:
        """Return a deep copy, because a profile's state aliases its live objects."""
        return msgpack.decode(msgpack.encode(self), type=ProfileState)
