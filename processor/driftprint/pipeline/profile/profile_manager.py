"""Manages the profiles of one agent: fingerprints each run, routes it to a profile, and annotates the findings."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from driftprint.detection.drift.run_group import RunGroup
from driftprint.detection.fingerprint.canonical import EVALUATORS
from driftprint.detection.fingerprint.export import export_masks, import_masks
from driftprint.detection.fingerprint.fingerprinter import Fingerprint, Fingerprinter, FingerprinterState
from driftprint.detection.fingerprint.vendors import VendorChange, VendorTracker, VendorTrackerState
from driftprint.model.commands import ExportedBaseline
from driftprint.model.findings import Finding, FindingLabel, Incident, Verdict
from driftprint.model.run import Evaluation, Run
from driftprint.model.text import shorten_digest
from driftprint.model.views import FingerprintView, Health, ProfileView, VendorView
from driftprint.pipeline.profile.change_findings import attribute_drift_to_vendor, build_vendor_finding
from driftprint.pipeline.profile.change_log import MIN_ONSET_MARGIN_RUNS, ChangeLog
from driftprint.pipeline.profile.incident_dedup import deduplicate_incident_findings, get_distinct_incidents
from driftprint.pipeline.profile.profile import Profile
from driftprint.pipeline.profile.profile_state import ProfileContext, ProfileState
from driftprint.pipeline.profile.rollout import ProfileAssignment, Rollout, RolloutEvent, RolloutState
from driftprint.pipeline.profile.router import ProfileRouter, RouterState
from driftprint.pipeline.profile.state_redaction import apply_hash_key, remove_word_diffs

_HEALTH_BY_STATE = {RolloutState.COMPARING: Health.COMPARING, RolloutState.PROBING: Health.PROBING}


class ProfileManagerState(Struct, forbid_unknown_fields=True):
    profiles: list[tuple[ProfileState, Rollout]]
    fingerprinter: FingerprinterState
    router: RouterState
    vendors: VendorTrackerState
    change_log: ChangeLog


class ProfileManager:
    def __init__(self, context: ProfileContext, state: ProfileManagerState | None = None) -> None:
        state = state or ProfileManagerState([], FingerprinterState(), RouterState(), VendorTrackerState(), ChangeLog())
        self._context = context
        self._vendors = VendorTracker(state.vendors)
        self._change_log = state.change_log
        assignments = [
            ProfileAssignment(Profile.from_state(context, profile), rollout) for profile, rollout in state.profiles
        ] or [ProfileAssignment(Profile(context, ""), Rollout(FingerprintView("")))]
        self._fingerprinter = Fingerprinter(
            context.settings, state.fingerprinter, get_agent_settings=context.get_agent_settings
        )
        self._router = ProfileRouter(context, self._fingerprinter, assignments, state.router)
        self.deleted_prompt_text = self._fingerprinter.delete_prompt_text()
        if self.deleted_prompt_text:
            remove_word_diffs(assignments, self._change_log)
        self.is_state_outdated = apply_hash_key(assignments, self._fingerprinter.key) or self.deleted_prompt_text
        """Whether `state` had data that was removed here, so that its stored copy must be replaced."""

    @property
    def primary_profile(self) -> Profile:
        """The profile that receives most runs."""
        return self._router.assignments[0].profile

    @property
    def profiles(self) -> list[Profile]:
        """Never empty. The primary profile comes first."""
        return [assignment.profile for assignment in self._router.assignments]

    def score_runs(self, group: RunGroup, findings: list[Finding]) -> Iterator[list[Verdict]]:
        """Yield the verdicts in segments of one profile each. The primary profile can change only between segments."""
        start, steady = 0, self._router.steady_fingerprint
        for index, run in enumerate(group.runs):
            fingerprint = self._fingerprinter.observe_run(run)
            vendor_changes = self._vendors.observe_run(run) if run.turn_vendors else []
            if fingerprint is steady and not vendor_changes:
                continue
            if steady:
                yield from self._score_steady_runs(group, range(start, index), steady, findings)
            yield [self._score_single_run(group, index, fingerprint, vendor_changes, findings)]
            start, steady = index + 1, self._router.steady_fingerprint
        if steady:
            yield from self._score_steady_runs(group, range(start, len(group.runs)), steady, findings)

    def find_digest(self, run: Run) -> str:
        """Return the known fingerprint that matches `run`, or else the oldest one, without learning from it."""
        fingerprinter = self._fingerprinter
        if not fingerprinter.state.behavior.versions:
            return self.primary_profile.digest
        return fingerprinter.reclassify_run(run, fingerprinter.get_oldest_fingerprint()).digest

    def observe_evaluation(self, profile: Profile, evaluation: Evaluation, passed: bool) -> None:
        assignments = self._router.assignments
        if len(assignments) > 1:
            rollout = next(assignment.rollout for assignment in assignments if assignment.profile is profile)
            evaluator_hash = rollout.fingerprint.behavior.get(EVALUATORS)
            for other in assignments:
                is_predecessor = other.profile.digest == rollout.predecessor_digest
                if is_predecessor and other.rollout.fingerprint.behavior.get(EVALUATORS) == evaluator_hash:
                    profile.inherit_evaluator(evaluation.name, other.profile)
        profile.monitor.observe_evaluation(evaluation.name, passed, evaluation.time, evaluation.trace_id)

    def accept_behavior(self, time: int) -> list[tuple[Profile, Incident]]:
        """Make the current behavior the baseline of every profile, and return the incidents that this closes."""
        self._router.cancel_tests()
        return get_distinct_incidents((profile, profile.accept_incident(time)) for profile in self.profiles)

    def get_incidents(self) -> list[tuple[Profile, Incident]]:
        """Return each open incident with the first profile that has it."""
        return get_distinct_incidents((profile, profile.incident) for profile in self.profiles)

    def restore_profiles(self, states: Mapping[str, ProfileState | None]) -> None:
        """Give each profile the baseline, modes and incident of its entry in `states`, unless that is `None`.

        A profile without an entry has inherited its baseline since, so it gets the first state.
        """
        first_state = next(filter(None, states.values()), None)
        self._router.cancel_tests()
        for assignment in self._router.assignments:
            if state := states.get(assignment.profile.digest, first_state):
                assignment.profile = assignment.profile.restore_baseline(state)

    def replace_baseline(self, runs: Sequence[Run], time: int, *, frozen: bool) -> list[tuple[Profile, Incident]]:
        """Make `runs` the baseline of every profile, and return the closed incidents. No `runs` restarts learning."""
        self._router.cancel_tests()
        return get_distinct_incidents(
            (profile, profile.replace_baseline(runs, time, frozen=frozen)) for profile in self.profiles
        )

    def import_fingerprint(self, baseline: ExportedBaseline) -> list[str]:
        """Make the fingerprint of `baseline` the only known one, so that another configuration is reported as changed.

        Return the components that cannot be compared, because they were hashed under another key.
        """
        if not baseline.masks:
            return []
        context = self._context
        self._fingerprinter, incomparable = import_masks(baseline, context.settings, context.get_agent_settings)
        view = self._fingerprinter.key.apply_to_view(baseline.fingerprint)
        imported = self._fingerprinter.get_oldest_fingerprint()
        assignment = ProfileAssignment(self.primary_profile, Rollout(view, imported.behavior.id))
        assignment.rollout.apply_event(RolloutEvent.FIRST_VERSION)
        assignment.set_fingerprint(view, imported.runtime.id)
        self._router = ProfileRouter(context, self._fingerprinter, [assignment], RouterState())
        return incomparable

    def export_masks(self) -> tuple[str, ...]:
        version = self._fingerprinter.behavior.get_version(self._router.assignments[0].rollout.behavior_id)
        return export_masks(self._fingerprinter, version) if version else ()

    def build_views(self) -> tuple[ProfileView, ...]:
        """Return a view of each profile. A shared incident appears only in the first that has it."""
        views = [self._build_profile_view(assignment) for assignment in self._router.assignments]
        owners = [view for view, _ in get_distinct_incidents((view, view.incident) for view in views)]
        return tuple(view if view in owners else replace(view, incident=None) for view in views)

    def build_vendor_views(self) -> tuple[VendorView, ...]:
        return self._vendors.build_views()

    def snapshot(self) -> ProfileManagerState:
        return ProfileManagerState(
            [(assignment.profile.get_state(), assignment.rollout) for assignment in self._router.assignments],
            self._fingerprinter.state,
            self._router.state,
            self._vendors.snapshot(),
            self._change_log,
        )

    def _build_profile_view(self, assignment: ProfileAssignment) -> ProfileView:
        rollout, fingerprint = assignment.rollout, assignment.rollout.fingerprint
        if version := self._fingerprinter.behavior.get_version(rollout.behavior_id):
            fingerprint = replace(fingerprint, slots=self._fingerprinter.describe_slots(version))
        view = assignment.profile.build_view(fingerprint)
        live, health = rollout.is_live(self._router.state.run_count), view.health
        if live and health == Health.HEALTHY:
            health = _HEALTH_BY_STATE.get(rollout.state, health)
        return replace(view, health=health, live=live, predecessor=rollout.predecessor_digest)

    def _score_steady_runs(
        self, group: RunGroup, indexes: range, fingerprint: Fingerprint, findings: list[Finding]
    ) -> Iterator[list[Verdict]]:
        profile, new_findings = self.primary_profile, list[Finding]()
        for verdicts in profile.score_runs(group, indexes, fingerprint.digest, new_findings):
            for verdict in verdicts:  # The profile is known, but the router must still count the runs.
                self._router.route_run(fingerprint, verdict.run, new_findings)
            if new_findings:
                findings += self._finalize_findings(new_findings, verdicts[-1], profile)
                new_findings.clear()
            yield verdicts

    def _score_single_run(
        self,
        group: RunGroup,
        index: int,
        fingerprint: Fingerprint,
        vendor_changes: list[VendorChange],
        findings: list[Finding],
    ) -> Verdict:
        run, new_findings = group.runs[index], list[Finding]()
        assignment = self._router.route_run(fingerprint, run, new_findings)
        profile = assignment.profile
        [[verdict]] = profile.score_runs(group, range(index, index + 1), fingerprint.digest, new_findings)
        self._router.update_test(assignment, fingerprint, run, new_findings)
        new_findings += [build_vendor_finding(change, run, profile) for change in vendor_changes]
        if new_findings:
            findings += self._finalize_findings(new_findings, verdict, profile)
        return verdict

    def _finalize_findings(self, findings: list[Finding], verdict: Verdict, profile: Profile) -> list[Finding]:
        """Deduplicate and annotate one run's `findings`. Update `verdict` if `profile` has joined another incident."""
        findings = deduplicate_incident_findings(findings, self.profiles)
        for finding in findings:
            if finding.changes and finding.score is None:  # A finding with a score is the result of a test.
                self._record_change(finding)
        if verdict.incident_id and (incident := profile.incident):
            verdict.incident_id = incident.id
        return [result for finding in findings for result in self._add_nearby_changes(finding, verdict.run)]

    def _record_change(self, finding: Finding) -> None:
        run_number = self._router.state.run_count
        self._change_log.record_change(finding, run_number)
        # An incident can open before the version that caused it is established.
        for profile in self.profiles:
            if (incident := profile.incident) and incident.run_count <= MIN_ONSET_MARGIN_RUNS:
                profile.nearby_changes = tuple(map(str, self._change_log.find_near_onset(incident, run_number)))

    def _add_nearby_changes(self, finding: Finding, run: Run) -> list[Finding]:
        """Return `finding`. If it opens an incident, add the changes near the onset and any vendor attribution."""
        if finding.label != FindingLabel.DRIFTED or (incident := finding.incident) is None:
            return [finding]
        profile = next((p for p in self.profiles if p.incident and p.incident.id == incident.id), None)
        nearby = self._change_log.find_near_onset(incident, self._router.state.run_count)
        if profile is None or not nearby:
            return [finding]
        profile.nearby_changes = tuple(map(str, nearby))
        explanation = f"{finding.explanation} Changed near the onset: {'; '.join(entry.text for entry in nearby)}."
        if profile is not self.primary_profile:
            explanation += f" This concerns fingerprint {shorten_digest(profile.digest)}, which gets part of the runs."
        annotated = replace(finding, incident=profile.incident, explanation=explanation)
        return [annotated, *attribute_drift_to_vendor(nearby, finding, run, profile)]
