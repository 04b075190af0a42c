"""The rollout state machine: the state of a profile's deployment, and the finding that each transition reports."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from msgspec import Struct

from driftprint.model.findings import FindingLabel
from driftprint.model.views import FingerprintView
from driftprint.pipeline.profile.profile import Profile
from driftprint.pipeline.profile.rollout_test import RolloutTest

MAX_RUNTIME_IDS = 24
MAX_INTERVAL_RUNS = 50
"""Caps the effect of one long pause on `Rollout.mean_interval`."""


class RolloutState(StrEnum):
    NEW = "new"
    """No version is assigned yet."""
    STABLE = "stable"
    """No test is in progress."""
    COMPARING = "comparing"
    """The runs of a new behavior-critical version are being tested against the predecessor's baseline."""
    PROBING = "probing"
    """The runs of a new runtime version are being tested against the profile's own baseline."""


class RolloutEvent(Enum):
    FIRST_VERSION = auto()
    BEHAVIOR_VERSION = auto()
    """A new behavior-critical version is established."""
    FAILED_PROBE = auto()
    """The runtime versions of a failed probe move to this new profile."""
    RUNTIME_VERSION = auto()
    """A new runtime version is established."""
    RUNTIME_VERSION_IN_INCIDENT = auto()
    """The same, during an incident that opened earlier. A probe would attribute that incident to this version."""
    TEST_PASSED = auto()
    TEST_FAILED = auto()
    TEST_INCONCLUSIVE = auto()
    TEST_CANCELED = auto()
    """The baseline was replaced, or the probed versions have left the profile."""
    ROLLBACK = auto()
    """An older profile becomes the primary one again."""


_State, _Event, _Label = RolloutState, RolloutEvent, FindingLabel

TRANSITIONS: dict[tuple[RolloutState, RolloutEvent], tuple[RolloutState, FindingLabel | None]] = {
    (_State.NEW, _Event.FIRST_VERSION): (_State.STABLE, None),
    (_State.NEW, _Event.BEHAVIOR_VERSION): (_State.COMPARING, _Label.INVALIDATED),
    (_State.NEW, _Event.FAILED_PROBE): (_State.COMPARING, _Label.INVALIDATED),
    (_State.STABLE, _Event.RUNTIME_VERSION): (_State.PROBING, _Label.PROBING),
    (_State.STABLE, _Event.RUNTIME_VERSION_IN_INCIDENT): (_State.STABLE, _Label.CARRIED_FORWARD),
    (_State.STABLE, _Event.ROLLBACK): (_State.STABLE, _Label.CARRIED_FORWARD),
    (_State.COMPARING, _Event.RUNTIME_VERSION): (_State.COMPARING, _Label.PROBING),
    (_State.COMPARING, _Event.RUNTIME_VERSION_IN_INCIDENT): (_State.COMPARING, _Label.PROBING),
    (_State.COMPARING, _Event.TEST_PASSED): (_State.STABLE, _Label.BEHAVIOR_HELD),
    (_State.COMPARING, _Event.TEST_FAILED): (_State.STABLE, _Label.BEHAVIOR_CHANGED),
    (_State.COMPARING, _Event.TEST_INCONCLUSIVE): (_State.STABLE, _Label.INCONCLUSIVE),
    (_State.COMPARING, _Event.TEST_CANCELED): (_State.STABLE, None),
    (_State.COMPARING, _Event.ROLLBACK): (_State.COMPARING, _Label.CARRIED_FORWARD),
    (_State.PROBING, _Event.RUNTIME_VERSION): (_State.PROBING, _Label.PROBING),
    (_State.PROBING, _Event.RUNTIME_VERSION_IN_INCIDENT): (_State.PROBING, _Label.PROBING),
    (_State.PROBING, _Event.TEST_PASSED): (_State.STABLE, _Label.CARRIED_FORWARD),
    (_State.PROBING, _Event.TEST_FAILED): (_State.STABLE, _Label.BEHAVIOR_CHANGED),
    (_State.PROBING, _Event.TEST_CANCELED): (_State.STABLE, None),
    (_State.PROBING, _Event.ROLLBACK): (_State.PROBING, _Label.CARRIED_FORWARD),
}
"""Maps a state and an event to the next state and the label to report. No other combination can occur."""


class Rollout(Struct, forbid_unknown_fields=True):
    """The versions that one profile serves, and its share of the agent's runs."""

    fingerprint: FingerprintView
    behavior_id: int = 0
    runtime_ids: list[int] = []
    """The runtime versions that the profile was carried forward to. The last is that of `fingerprint`."""
    predecessor_digest: str | None = None
    state: RolloutState = RolloutState.NEW
    test: RolloutTest | None = None
    """Set in the states `COMPARING` and `PROBING`."""
    last_run: int = 0
    mean_interval: float = 1
    """An exponential moving average of the agent's runs per run of this profile. A canary's is high."""
    returned: bool = False
    """Whether the profile receives runs again after a long pause, and has not yet become the primary one."""

    def apply_event(self, event: RolloutEvent) -> FindingLabel | None:
        """Move to the next state, and return the label to report, if any."""
        self.state, label = TRANSITIONS[self.state, event]
        if self.state is RolloutState.STABLE:
            self.test = None
        return label

    def record_run(self, run_number: int) -> None:
        interval = run_number - self.last_run
        self.mean_interval += (min(interval, MAX_INTERVAL_RUNS) - self.mean_interval) / 5
        self.last_run = run_number

    def is_paused(self, run_number: int) -> bool:
        """Return whether the profile has had no run for unusually long."""
        return run_number - self.last_run > 5 + 5 * self.mean_interval

    def is_live(self, run_number: int) -> bool:
        """Return whether the profile may still be receiving runs."""
        return run_number - self.last_run <= 15 + 10 * self.mean_interval


@dataclass(slots=True, eq=False)
class ProfileAssignment:
    profile: Profile
    rollout: Rollout

    def set_fingerprint(self, fingerprint: FingerprintView, runtime_id: int) -> None:
        rollout = self.rollout
        rollout.fingerprint, self.profile.digest = fingerprint, fingerprint.digest
        other_ids = (other for other in rollout.runtime_ids[-MAX_RUNTIME_IDS:] if other != runtime_id)
        rollout.runtime_ids = [*other_ids, runtime_id]
