"""Accepts, allows and snoozes an agent's open findings, and keeps what is needed to undo each decision."""

from collections import Counter
from difflib import get_close_matches
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from driftprint.detection.fingerprint.prompt_diff import remove_word_diff
from driftprint.model.action import Risk
from driftprint.model.decisions import Decision, OpenFinding
from driftprint.model.errors import InputError
from driftprint.model.findings import FindingLabel, Incident, Severity
from driftprint.model.views import AcceptancePreview, BaselinePreview
from driftprint.pipeline.profile.agent import TrackedAgent
from driftprint.pipeline.profile.profile import Profile
from driftprint.pipeline.profile.profile_state import ProfileState
from driftprint.pipeline.profile.totals import merge_open_findings

MAX_UNDO_RECORDS = 50
MIN_DIGEST_PREFIX = 8


class Resolution(Struct, forbid_unknown_fields=True):
    """The state that a decision changes."""

    tools: tuple[str, ...] = ()
    """The tools and actions that become known."""
    destinations: tuple[str, ...] = ()
    findings: tuple[OpenFinding, ...] = ()
    profiles: dict[str, ProfileState | None] = {}
    """The previous state of each profile by digest, or `None` if it had no incident. Empty if none had one."""

    def apply_to_agent(self, agent: TrackedAgent) -> None:
        self._set_known(agent, is_known=True)
        agent.totals.open_findings = tuple(item for item in agent.totals.open_findings if item not in self.findings)

    def revert_on_agent(self, agent: TrackedAgent) -> None:
        """Revert `apply_to_agent`. The caller restores `profiles`."""
        self._set_known(agent, is_known=False)
        agent.totals.open_findings = merge_open_findings(self.findings, agent.totals.open_findings)

    def _set_known(self, agent: TrackedAgent, *, is_known: bool) -> None:
        for name in self.tools:
            agent.tools.set_known(name, is_known)
        for digest in self.destinations:
            agent.destinations.set_known(digest, is_known)


class UndoRecord(Struct, forbid_unknown_fields=True):
    decision: Decision
    resolution: Resolution


class UndoLog(Struct, forbid_unknown_fields=True):
    """One agent's decisions, oldest first. It has at most one snooze, and one record with profile states."""

    records: list[UndoRecord] = []

    def add_record(self, record: UndoRecord) -> None:
        def is_superseded(earlier: UndoRecord) -> bool:
            if earlier.decision.label is FindingLabel.SNOOZED:
                return record.decision.label is not FindingLabel.ALLOWED
            return bool(earlier.resolution.profiles and record.resolution.profiles)

        self.records = [*(earlier for earlier in self.records if not is_superseded(earlier)), record]
        if len(self.records) > MAX_UNDO_RECORDS:
            self.records.remove(next(each for each in self.records if not each.decision.snooze_end))

    def find_record(self, id_prefix: str) -> UndoRecord:
        """Return the latest record whose id starts with `id_prefix`."""
        for record in reversed(self.records):
            if record.decision.id.startswith(id_prefix):
                return record
        subject = f"No decision with id {id_prefix!r}" if id_prefix else "No decision"
        raise InputError(f"{subject} can be undone. `driftprint baseline log` marks those that can.")


def plan_acceptance(agent: TrackedAgent) -> Resolution:
    return Resolution(agent.tools.list_unknown(), agent.destinations.list_unknown(), agent.totals.open_findings)


def save_profiles(agent: TrackedAgent) -> dict[str, ProfileState | None]:
    """Return a value for `Resolution.profiles`. It has no prompt text, so it needs no redaction later."""
    states: dict[str, ProfileState | None] = {}
    for profile in agent.profile_manager.profiles:
        nearby_changes = tuple(map(remove_word_diff, profile.nearby_changes))
        state = replace(profile.copy_state(), nearby_changes=nearby_changes) if profile.incident else None
        states[profile.digest] = state
    return states if any(states.values()) else {}


def restore_profiles(agent: TrackedAgent, resolution: Resolution, time: int) -> list[tuple[Profile, Incident]]:
    """Restore the saved profiles. Return the incidents that this closes, followed by those that it reopens."""
    manager = agent.profile_manager
    previous = manager.get_incidents()
    previous_ids = {incident.id for _, incident in previous}
    manager.restore_profiles(resolution.profiles)
    for profile in manager.profiles:
        if (incident := profile.incident) and incident.id not in previous_ids:
            # Event consumers have seen the old id close.
            new_id = blake2b(f"{incident.id}/{time}".encode(), digest_size=6).hexdigest()
            profile.join_incident(replace(incident, id=new_id))
    current = manager.get_incidents()
    current_ids = {incident.id for _, incident in current}
    return [
        *(
            (profile, replace(incident, closed=time, outcome=FindingLabel.ACCEPTED))
            for profile, incident in previous
            if incident.id not in current_ids
        ),
        *((profile, incident) for profile, incident in current if incident.id not in previous_ids),
    ]


def plan_allowance(agent: TrackedAgent, target: str) -> tuple[Resolution, str]:
    """Return the change that allows `target`, and a description of it.

    `target` is the name of a tool or an action, or a destination's digest, a prefix of it, or its value if kept.
    """
    pending = plan_acceptance(agent)
    escalations = [item for item in pending.findings if item.label is FindingLabel.ESCALATION]
    destinations = {item.target: item.destination for item in escalations if item.destination}
    names = [*pending.tools, *(item.subject for item in escalations if not item.destination)]
    prefix = target.removeprefix("#")
    digests = [
        digest
        for digest in dict.fromkeys([*destinations, *pending.destinations])
        if (len(prefix) >= MIN_DIGEST_PREFIX and digest.startswith(prefix))
        or (digest in destinations and destinations[digest].value == target)
    ]
    if target in names:
        description = target
    elif len(digests) == 1:
        target, destination = digests[0], destinations.get(digests[0])
        description = f"The destination {destination.label if destination else f'#{target[:MIN_DIGEST_PREFIX]}'}"
    else:
        candidates = {*names, *(destination.label for destination in destinations.values())}
        similar = get_close_matches(target, candidates, 3, cutoff=0)
        hint = f"The closest are: {', '.join(similar)}." if similar else "It has none."
        raise InputError(f"{target!r} is not a tool, action or destination that escalates for {agent.id}. {hint}")
    resolution = Resolution(
        tuple(name for name in pending.tools if name == target),
        tuple(digest for digest in pending.destinations if digest == target),
        tuple(item for item in escalations if item.target == target),
    )
    return resolution, description


def list_open_keys(agent: TrackedAgent) -> tuple[str, ...]:
    """Return the ids of the open incidents and the keys of the open findings."""
    incident_ids = (incident.id for _, incident in agent.profile_manager.get_incidents())
    return *incident_ids, *(item.key for item in agent.totals.open_findings)


def compute_preview_id(agent: TrackedAgent) -> str:
    """Return a hash of the incidents, critical findings, destructive tools and destinations that are open.

    It omits warnings, because a busy agent with varied tasks produces them faster than a person reads a preview.
    """
    pending = plan_acceptance(agent)
    keys = [
        *(incident.id for _, incident in agent.profile_manager.get_incidents()),
        *(item.key for item in pending.findings if item.severity is Severity.CRITICAL),
        *(name for name in pending.tools if agent.tools.get_risk(name) is Risk.DESTRUCTIVE),
        *pending.destinations,
    ]
    return blake2b(repr(sorted(keys)).encode(), digest_size=8).hexdigest()


def preview_acceptance(agent: TrackedAgent) -> AcceptancePreview:
    pending, baselines = plan_acceptance(agent), []
    for profile, incident in agent.profile_manager.get_incidents():
        path_counts = Counter(run.path for run in profile.preview_acceptance())
        baselines.append(BaselinePreview(incident, path_counts.total(), tuple(path_counts.most_common())))
    return AcceptancePreview(
        compute_preview_id(agent),
        tuple(baselines),
        {name: agent.tools.get_risk(name) for name in pending.tools},
        pending.destinations,
        pending.findings,
    )
