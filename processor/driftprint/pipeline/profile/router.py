"""Selects the profile that scores each run, and raises the events of the rollout state machine."""

from msgspec import Struct

from driftprint.detection.drift.permutation_test import ComparisonVerdict
from driftprint.detection.fingerprint.canonical import EVALUATORS
from driftprint.detection.fingerprint.fingerprinter import Fingerprint, Fingerprinter
from driftprint.detection.fingerprint.version_diff import diff_versions
from driftprint.detection.fingerprint.version_policy import MIN_RECURRENCES, WARMUP_RUNS
from driftprint.model.findings import ComponentChange, Finding, Layer
from driftprint.model.run import Run
from driftprint.model.text import shorten_digest
from driftprint.model.views import FingerprintView
from driftprint.pipeline.profile.change_findings import build_rollout_finding
from driftprint.pipeline.profile.profile_state import ProfileContext
from driftprint.pipeline.profile.rollout import ProfileAssignment, Rollout, RolloutEvent, RolloutState
from driftprint.pipeline.profile.rollout_test import RolloutResult, RolloutTest, strip_run

PROMOTION_STREAK = 12
"""The number of consecutive runs after which a secondary profile becomes the primary one."""
IDLE_CHECK_INTERVAL_RUNS = 10
MAX_BUFFERED_CANDIDATES = 8

_EVENT_BY_VERDICT = {
    ComparisonVerdict.HELD: RolloutEvent.TEST_PASSED,
    ComparisonVerdict.CHANGED: RolloutEvent.TEST_FAILED,
    ComparisonVerdict.UNDECIDED: RolloutEvent.TEST_INCONCLUSIVE,
}


class CandidateRuns(Struct, forbid_unknown_fields=True):
    """The last runs of a version that is not yet established. They enter its test when it is."""

    layer: Layer
    version_id: int
    runs: list[Run]


class RouterState(Struct, forbid_unknown_fields=True):
    run_count: int = 0
    streak: int = 0
    """The number of consecutive runs with `last_version_ids`."""
    last_version_ids: tuple[int, int] = (0, 0)
    candidates: list[CandidateRuns] = []
    """Ordered from the least to the most recently used."""


class ProfileRouter:
    """Methods that take `findings` append what they report to it."""

    def __init__(
        self,
        context: ProfileContext,
        fingerprinter: Fingerprinter,
        assignments: list[ProfileAssignment],
        state: RouterState,
    ) -> None:
        self.assignments = assignments
        """Never empty. The primary profile comes first."""
        self.state = state
        self._context = context
        self._fingerprinter = fingerprinter
        self._primary_fingerprint: Fingerprint | None = None
        """The last run's fingerprint, if a repeat goes to the primary profile and raises no event."""

    @property
    def steady_fingerprint(self) -> Fingerprint | None:
        """The fingerprint whose runs the primary profile may score as a batch before they are routed."""
        primary, *others = self.assignments
        run_number = self.state.run_count
        if primary.rollout.test or any(
            other.rollout.test or other.profile.incident or other.rollout.is_live(run_number) for other in others
        ):
            return None
        return self._primary_fingerprint

    def route_run(self, fingerprint: Fingerprint, run: Run, findings: list[Finding]) -> ProfileAssignment:
        """Return the assignment whose profile scores `run`."""
        state = self.state
        state.run_count += 1
        if fingerprint is self._primary_fingerprint:
            state.streak += 1
            assignment = self.assignments[0]
        else:
            assignment = self._select_assignment(fingerprint, run, findings)
        assignment.rollout.record_run(state.run_count)
        if state.run_count % IDLE_CHECK_INTERVAL_RUNS == 0 and len(self.assignments) > 1:
            self._close_idle_rollouts(run, findings)
        return assignment

    def update_test(
        self, assignment: ProfileAssignment, fingerprint: Fingerprint, run: Run, findings: list[Finding]
    ) -> None:
        """Add the scored `run` to the test of `assignment`, if one is in progress and covers `fingerprint`."""
        rollout, test = assignment.rollout, assignment.rollout.test
        is_probe = rollout.state is RolloutState.PROBING
        if test is None or fingerprint.behavior.id != rollout.behavior_id:
            return
        if is_probe and fingerprint.runtime.id not in test.runtime_ids:
            return
        if result := test.add_run(run, assignment.profile, self._context.get_risk, is_probe=is_probe):
            if is_probe and result.verdict is ComparisonVerdict.CHANGED:
                assignment = self._split_failed_probe(assignment, test, result, fingerprint, run, findings)
            self._conclude_test(assignment, test, result, run, findings)

    def cancel_tests(self) -> None:
        for assignment in self.assignments:
            if assignment.rollout.test:
                assignment.rollout.apply_event(RolloutEvent.TEST_CANCELED)

    def _select_assignment(self, fingerprint: Fingerprint, run: Run, findings: list[Finding]) -> ProfileAssignment:
        state, behavior, runtime = self.state, fingerprint.behavior, fingerprint.runtime
        version_ids = behavior.id, runtime.id
        state.streak = state.streak + 1 if version_ids == state.last_version_ids else 1
        state.last_version_ids, self._primary_fingerprint = version_ids, None
        self._apply_version_merges()
        if (first := self.assignments[0]).rollout.state is RolloutState.NEW:
            first.rollout.apply_event(RolloutEvent.FIRST_VERSION)
            self._assign_fingerprint(first, fingerprint)
        if not behavior.established:
            self._buffer_run(Layer.BEHAVIOR, behavior.id, run)
            return self._find_assignment(behavior.base_id, runtime.id) or first
        assignment = self._find_assignment(behavior.id, runtime.id) or self._start_comparison(
            fingerprint, run, findings
        )
        if assignment is None:
            return self.assignments[0]
        rollout = assignment.rollout
        rollout.returned |= rollout.is_paused(state.run_count) and assignment.profile.run_count > 0
        if runtime.id not in rollout.runtime_ids:
            if not runtime.established:
                self._buffer_run(Layer.RUNTIME, runtime.id, run)
                return assignment
            self._start_probe(assignment, fingerprint, run, findings)
        if runtime.id == rollout.runtime_ids[-1] or state.streak >= PROMOTION_STREAK:
            self._assign_fingerprint(assignment, fingerprint)
        min_streak = MIN_RECURRENCES if rollout.returned else PROMOTION_STREAK
        if assignment is not self.assignments[0] and state.streak >= min_streak:
            self._promote_assignment(assignment, fingerprint, run, findings)
        if assignment is self.assignments[0] and assignment.profile.digest == fingerprint.digest:
            self._primary_fingerprint, rollout.returned = fingerprint, False
        return assignment

    def _start_comparison(
        self, fingerprint: Fingerprint, run: Run, findings: list[Finding]
    ) -> ProfileAssignment | None:
        """Start the profile of a newly established behavior-critical version. Return `None` at the profile limit."""
        behavior = fingerprint.behavior
        old = self._find_assignment(behavior.base_id, fingerprint.runtime.id) or self.assignments[0]
        old_version = self._fingerprinter.behavior.get_version(old.rollout.behavior_id)
        runs = self._pop_buffered_runs(Layer.BEHAVIOR, behavior.id)
        if old_version and old_version.run_count < MIN_RECURRENCES and old.rollout.predecessor_digest is None:
            self._assign_fingerprint(old, fingerprint)  # The agent's first version never recurred.
            return old
        is_cutover = self.state.streak > len(runs) and behavior.run_count <= len(runs) + 1
        changes = self._diff_fingerprint(old, fingerprint)
        if (new := self._create_successor(old, fingerprint, runs, findings, is_cutover=is_cutover)) is None:
            return None
        if any(change.component == EVALUATORS for change in changes):
            new.profile.reset_evaluators()
        # If the predecessor's test is unfinished, the baseline may hold runs of an unverified version.
        start_time = old.rollout.test.start_time if old.rollout.test else (runs[0] if runs else run).start
        new.rollout.test = RolloutTest(start_time, changes, runs=runs)
        _raise_event(new, RolloutEvent.BEHAVIOR_VERSION, changes, run, findings)
        return new

    def _start_probe(
        self, assignment: ProfileAssignment, fingerprint: Fingerprint, run: Run, findings: list[Finding]
    ) -> None:
        """Carry the profile to a newly established runtime version. It continues to score runs during the probe."""
        rollout, runtime_id = assignment.rollout, fingerprint.runtime.id
        runs = self._pop_buffered_runs(Layer.RUNTIME, runtime_id)
        changes, previous_fingerprint = self._diff_fingerprint(assignment, fingerprint), rollout.fingerprint
        self._assign_fingerprint(assignment, fingerprint)
        if assignment.profile.is_learning:
            return
        start_time, incident = (runs[0] if runs else run).start, assignment.profile.incident
        is_in_incident = incident and incident.opened < start_time
        event = RolloutEvent.RUNTIME_VERSION_IN_INCIDENT if is_in_incident else RolloutEvent.RUNTIME_VERSION
        _raise_event(assignment, event, changes, run, findings)
        if rollout.state is RolloutState.PROBING:
            test = rollout.test = rollout.test or RolloutTest(start_time, previous_fingerprint=previous_fingerprint)
            test.runtime_ids.append(runtime_id)
            test.runs += runs
            test.changes = self._diff_fingerprint(assignment, fingerprint, test.previous_fingerprint)

    def _split_failed_probe(
        self,
        old: ProfileAssignment,
        probe: RolloutTest,
        result: RolloutResult,
        fingerprint: Fingerprint,
        run: Run,
        findings: list[Finding],
    ) -> ProfileAssignment:
        """Move the probed runtime versions to a new profile, and return it, or `old` if that is not possible."""
        old_ids = [runtime_id for runtime_id in old.rollout.runtime_ids if runtime_id not in probe.runtime_ids]
        if not (probe.previous_fingerprint and old_ids):
            return old
        # Several versions may have joined the probe, so the streak of the last one does not indicate a cutover.
        tracker = self._fingerprinter.runtime
        last_old_run = max((version.last_run for version in map(tracker.get_version, old_ids) if version), default=0)
        is_cutover = tracker.state.run_count - last_old_run >= min(len(probe.runs), PROMOTION_STREAK)
        if (new := self._create_successor(old, fingerprint, probe.runs, findings, is_cutover=is_cutover)) is None:
            return old
        old.rollout.apply_event(RolloutEvent.TEST_CANCELED)
        old.rollout.runtime_ids = old_ids
        old.set_fingerprint(probe.previous_fingerprint, old_ids[-1])
        new.rollout.runtime_ids, new.rollout.predecessor_digest = probe.runtime_ids, old.profile.digest
        new.rollout.test = probe
        self._assign_fingerprint(new, fingerprint)
        _raise_event(new, RolloutEvent.FAILED_PROBE, probe.changes, run, findings, score=result.effect)
        return new

    def _conclude_test(
        self, assignment: ProfileAssignment, test: RolloutTest, result: RolloutResult, run: Run, findings: list[Finding]
    ) -> None:
        details = result.explanation
        incidents = filter(None, (other.profile.incident for other in self.assignments))
        event = _EVENT_BY_VERDICT[result.verdict]
        if event is RolloutEvent.TEST_FAILED and any(incident.opened < test.start_time for incident in incidents):
            details += " An incident was open before this change."
        _raise_event(assignment, event, test.changes, run, findings, score=result.effect, details=details)

    def _promote_assignment(
        self, assignment: ProfileAssignment, fingerprint: Fingerprint, run: Run, findings: list[Finding]
    ) -> None:
        previous = self.assignments[0]
        self.assignments.remove(assignment)
        self.assignments.insert(0, assignment)
        if assignment.rollout.returned and assignment.profile.first_seen < previous.profile.first_seen:
            _raise_event(
                assignment, RolloutEvent.ROLLBACK, self._diff_fingerprint(previous, fingerprint), run, findings
            )

    def _close_idle_rollouts(self, run: Run, findings: list[Finding]) -> None:
        """End the test and the incident of each profile that no longer receives the runs to end them itself."""
        run_number = self.state.run_count
        # With frequent deploys, a successor may never reach `PROMOTION_STREAK`.
        self.assignments.sort(key=lambda assignment: not assignment.rollout.is_live(run_number))
        primary, *others = self.assignments
        for idle in (other for other in others if not other.rollout.is_live(run_number)):
            if idle.rollout.state is RolloutState.PROBING:
                idle.rollout.apply_event(RolloutEvent.TEST_CANCELED)
            elif (test := idle.rollout.test) and (
                result := test.analyze_sample(idle.profile, self._context.get_risk, must_stop=True)
            ):
                self._conclude_test(idle, test, result, run, findings)
            if idle.profile.incident and primary.profile.is_stable and primary.rollout.test is None:
                explanation = (
                    f"Fingerprint {shorten_digest(idle.profile.digest)} receives no more runs, and under "
                    f"{shorten_digest(primary.profile.digest)} the agent matches its baseline."
                )
                findings.append(idle.profile.close_as_recovered(run, explanation))

    def _create_successor(
        self,
        old: ProfileAssignment,
        fingerprint: Fingerprint,
        runs: list[Run],
        findings: list[Finding],
        *,
        is_cutover: bool,
    ) -> ProfileAssignment | None:
        """Add an assignment in the state `NEW`, or return `None` at the profile limit.

        `runs` are the runs of `fingerprint` that `old` has scored. `is_cutover` means that it scored no others since.
        """
        if not self._reserve_profile_slot(force=is_cutover):
            return None
        if is_cutover:
            profile = old.profile.transfer_to_successor(fingerprint.digest, runs)
        else:
            profile = old.profile.fork(fingerprint.digest, runs, findings)
        rollout = Rollout(
            self._fingerprinter.build_view(fingerprint),
            fingerprint.behavior.id,
            [fingerprint.runtime.id],
            predecessor_digest=old.profile.digest,
            last_run=self.state.run_count,
            mean_interval=1 if is_cutover else 10,
        )
        new = ProfileAssignment(profile, rollout)
        self.assignments.insert(0 if is_cutover else len(self.assignments), new)
        self._primary_fingerprint = None
        return new

    def _reserve_profile_slot(self, *, force: bool) -> bool:
        """Evict a profile at the limit. One that is live or has an open incident is evicted only with `force`."""
        if len(self.assignments) < self._context.limits.profiles_per_agent:
            return True
        run_number = self.state.run_count
        evicted = min(
            self.assignments,
            key=lambda a: (a.rollout.is_live(run_number), a.profile.incident is not None, a.rollout.last_run),
        )
        if evicted.rollout.is_live(run_number) or evicted.profile.incident:
            self._context.on_limit("profiles_per_agent")
            if not force:
                return False
        self.assignments.remove(evicted)
        return True

    def _find_assignment(self, behavior_id: int | None, runtime_id: int) -> ProfileAssignment | None:
        """Return the most recently used assignment for `behavior_id`, preferring those that serve `runtime_id`."""
        matching = (assignment for assignment in self.assignments if assignment.rollout.behavior_id == behavior_id)
        return max(matching, key=lambda a: (runtime_id in a.rollout.runtime_ids, a.rollout.last_run), default=None)

    def _assign_fingerprint(self, assignment: ProfileAssignment, fingerprint: Fingerprint) -> None:
        rollout, runtime_id = assignment.rollout, fingerprint.runtime.id
        rollout.behavior_id = fingerprint.behavior.id
        if assignment.profile.digest != fingerprint.digest or rollout.runtime_ids[-1:] != [runtime_id]:
            assignment.set_fingerprint(self._fingerprinter.build_view(fingerprint), runtime_id)

    def _diff_fingerprint(
        self, old: ProfileAssignment, new: Fingerprint, old_view: FingerprintView | None = None
    ) -> tuple[ComponentChange, ...]:
        version = self._fingerprinter.behavior.get_version(old.rollout.behavior_id)
        return diff_versions(self._fingerprinter, old_view or old.rollout.fingerprint, version, new)

    def _buffer_run(self, layer: Layer, version_id: int, run: Run) -> None:
        runs = [*self._pop_buffered_runs(layer, version_id)[-WARMUP_RUNS:], strip_run(run)]
        candidates = self.state.candidates
        candidates.append(CandidateRuns(layer, version_id, runs))
        if len(candidates) > MAX_BUFFERED_CANDIDATES:
            candidates.remove(min(candidates, key=lambda candidate: len(candidate.runs) > 1))

    def _pop_buffered_runs(self, layer: Layer, version_id: int) -> list[Run]:
        for index, candidate in enumerate(self.state.candidates):
            if (candidate.layer, candidate.version_id) == (layer, version_id):
                return self.state.candidates.pop(index).runs
        return []

    def _apply_version_merges(self) -> None:
        merged = self._fingerprinter.behavior.merged_versions
        for assignment in self.assignments:
            while assignment.rollout.behavior_id in merged:
                assignment.rollout.behavior_id = merged[assignment.rollout.behavior_id].id
        merged.clear()


def _raise_event(
    assignment: ProfileAssignment,
    event: RolloutEvent,
    changes: tuple[ComponentChange, ...],
    run: Run,
    findings: list[Finding],
    *,
    score: float | None = None,
    details: str = "",
) -> None:
    if label := assignment.rollout.apply_event(event):
        findings.append(build_rollout_finding(assignment, event, label, changes, run, score, details))
