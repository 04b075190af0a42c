"""The behavior of one agent under one fingerprint: its mode classifier and its drift monitors."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Self

from msgspec.structs import replace

from driftprint.detection.drift.evaluator_monitor import EvaluatorMonitor
from driftprint.detection.drift.monitor import DriftMonitor
from driftprint.detection.drift.monitor_state import DriftEvent
from driftprint.detection.drift.run_group import RunGroup, ScoringRequest
from driftprint.detection.modes.classifier import ModeClassifier
from driftprint.detection.modes.clustering import Clustering
from driftprint.model.findings import Finding, FindingKind, FindingLabel, Incident, Severity, Verdict
from driftprint.model.run import Run
from driftprint.model.views import FingerprintView, Health, ProfileView
from driftprint.pipeline.profile.field_projection import CoverageChange
from driftprint.pipeline.profile.profile_state import ProfileContext, ProfileState
from driftprint.pipeline.profile.segments import SegmentTracker, SegmentTrackerState
from driftprint.pipeline.profile.telemetry_coverage import TelemetryCoverage

MODE_RETIREMENT_INTERVAL_RUNS = 256
MIN_CONTAMINATING_RUNS = 10
"""This many runs of another fingerprint reset the statistics, so that they do not count against a rollback."""


class Profile:
    """Runs with and without visible tool calls are not comparable, so each kind has its own `DriftMonitor`."""

    def __init__(self, context: ProfileContext, digest: str) -> None:
        self.digest = digest
        self.run_count = self.first_seen = self.last_seen = 0
        clustering = Clustering(context.limits.modes_per_profile, lambda: context.on_limit("modes_per_profile"))
        self.classifier = ModeClassifier(context.settings.modes, clustering, context.get_risk)
        self.nearby_changes: tuple[str, ...] = ()
        """The changes near the onset of the latest incident."""
        self._context = context
        self._coverage = TelemetryCoverage()
        self._monitors: dict[bool, DriftMonitor] = {}
        """Keyed by whether the runs lack tool calls."""
        self._segments = SegmentTracker(context.settings.drift, context.get_risk, SegmentTrackerState())

    @classmethod
    def from_state(cls, context: ProfileContext, state: ProfileState) -> Self:
        profile = cls(context, state.digest)
        profile.run_count, profile.first_seen, profile.last_seen = state.run_count, state.first_seen, state.last_seen
        for key, monitor_state in state.monitors.items():
            profile._monitors[key] = DriftMonitor(context.settings.drift, context.get_risk, monitor_state)
        profile._segments = SegmentTracker(context.settings.drift, context.get_risk, state.segments)
        profile.classifier.restore_state(state.classifier)
        profile._coverage, profile.nearby_changes = TelemetryCoverage(state), state.nearby_changes
        return profile

    def get_state(self) -> ProfileState:
        return ProfileState(
            digest=self.digest,
            run_count=self.run_count,
            first_seen=self.first_seen,
            last_seen=self.last_seen,
            lacks_tool_calls=self._coverage.lacks_tool_calls,
            mismatch_streak=self._coverage.mismatch_streak,
            monitors={key: monitor.get_state() for key, monitor in self._monitors.items()},
            classifier=self.classifier.get_state(),
            projection=self._coverage.projection.state,
            nearby_changes=self.nearby_changes,
            segments=self._segments.get_state(),
            action_samples=self._coverage.action_samples,
        )

    @property
    def monitor(self) -> DriftMonitor:
        return self._get_monitor(self._coverage.lacks_tool_calls)

    @property
    def is_learning(self) -> bool:
        return self.monitor.is_learning

    @property
    def incident(self) -> Incident | None:
        incident = next((monitor.incident for monitor in self._all_monitors if monitor.incident), None)
        return incident and self._annotate_incident(incident)

    @property
    def _all_monitors(self) -> tuple[DriftMonitor, ...]:
        return *self._monitors.values(), *self._segments.monitors.values()

    @property
    def is_stable(self) -> bool:
        return not self.is_learning and self.incident is None and self.monitor.evidence < 0.5

    def plan_scoring(self, group: RunGroup) -> ScoringRequest | None:
        """Return the request that scores `group` as if its runs were routed to this profile, unless it is learning."""
        if (monitor := self.monitor).is_learning:
            return None
        if self._coverage.projection.state.ignored_fields:
            for index, run in enumerate(group.runs):
                group.set_projected_path(index, self._coverage.projection.path_cache.get(run.path, run.path))
        return monitor.plan_scoring(group)

    def score_runs(
        self, group: RunGroup, indexes: range, fingerprint: str, findings: list[Finding]
    ) -> Iterator[list[Verdict]]:
        """Apply the runs at `indexes`, whose own digest is `fingerprint`, and append their findings to `findings`.

        Verdicts are yielded in segments. Only the last run of a segment can have findings, and the next segment is
        not applied until it is requested.
        """
        start, path_cache = indexes.start, self._coverage.projection.path_cache
        for index in indexes:
            run = group.runs[index]
            lacks_tool_calls, change = run.path.turns is None, None
            if (path := run.path if lacks_tool_calls else path_cache.get(run.path)) is None:
                path, change = self._coverage.projection.observe_path(run.path, self.run_count + index - start + 1)
            if path is not group.projected_runs[index].path:
                group.set_projected_path(index, path)
            is_switching = lacks_tool_calls is not self._coverage.lacks_tool_calls or self._coverage.mismatch_streak
            if change or is_switching or self._coverage.action_samples is not None:
                yield from self._apply_runs(group, start, index, fingerprint, findings)
                self._track_coverage(run, change, findings)
                yield from self._apply_runs(group, index, index + 1, fingerprint, findings)
                self._relearn_with_actions(run)
                start, path_cache = index + 1, self._coverage.projection.path_cache
        yield from self._apply_runs(group, start, indexes.stop, fingerprint, findings)

    def fork(self, digest: str, runs: Sequence[Run], findings: list[Finding]) -> Profile:
        """Create the profile of a concurrent fingerprint from this baseline without `runs`, and replay `runs` on it."""
        successor = self._copy_profile(digest)
        successor.nearby_changes = ()
        starts = {run.start for run in runs}
        successor._reset_statistics([run for run in self.monitor.baseline.get_runs() if run.start not in starts])
        deque(successor.score_runs(RunGroup(runs), range(len(runs)), digest, findings), maxlen=0)
        return successor

    def transfer_to_successor(self, digest: str, runs: Sequence[Run]) -> Profile:
        """Create the profile for the fingerprint of `runs`, the latest runs, and move statistics and incident to it."""
        successor = self._copy_profile(digest)
        if runs:
            successor.run_count, successor.first_seen, successor.last_seen = len(runs), runs[0].start, runs[-1].start
            self.run_count -= len(runs)
        if self.incident or len(runs) >= MIN_CONTAMINATING_RUNS:
            self._reset_statistics()
        return successor

    def close_as_recovered(self, run: Run, explanation: str) -> Finding:
        """Close the incident of a fingerprint that a healthy one has replaced."""
        label = FindingLabel.RECOVERED
        closed = self.incident and replace(self.incident, closed=run.start, outcome=label)
        self._reset_statistics()
        score = closed and closed.effect
        return self.build_finding(FindingKind.DRIFT, label, run, explanation, incident=closed, score=score)

    def join_incident(self, incident: Incident) -> None:
        """Merge this profile's open incident into `incident`, which another profile has open."""
        self.nearby_changes = incident.nearby_changes
        for monitor in self._all_monitors:
            monitor.join_incident(incident)

    def inherit_evaluator(self, name: str, predecessor: Profile) -> None:
        """Copy a pass rate that `predecessor` learned after this profile was created, as results can lag runs."""
        if name not in self.monitor.evaluators and (counts := predecessor.monitor.evaluation_counts.get(name)):
            self.monitor.evaluators[name] = EvaluatorMonitor(*counts)

    def reset_evaluators(self) -> None:
        self.monitor.evaluators.clear()

    def can_compare(self, run: Run) -> bool:
        return self._coverage.can_compare(run)

    def project_run(self, run: Run) -> Run:
        """Restrict an already observed `run` to the fields of the baseline."""
        return self._coverage.project_run(run)

    def accept_incident(self, time: int) -> Incident | None:
        """Make current behavior the baseline, and return the incident that this closes."""
        if self.monitor.incident:
            self._segments.monitors.clear()
        closed = [incident for monitor in self._all_monitors if (incident := monitor.accept_incident(time))]
        self.classifier.rebuild(self.monitor.baseline.get_runs())
        return self._annotate_incident(closed[0]) if closed else None

    def copy_state(self) -> ProfileState:
        return self.get_state().copy()

    def restore_baseline(self, state: ProfileState) -> Profile:
        """Return a profile with the identity of this one, and the baseline, modes and incident of `state`."""
        profile = Profile.from_state(self._context, state.copy())
        profile.digest, profile.run_count = self.digest, self.run_count
        profile.first_seen, profile.last_seen = self.first_seen, self.last_seen
        return profile

    def preview_acceptance(self) -> list[Run]:
        """Return the runs that `accept_incident` would make the baseline of the open incident's monitor."""
        monitor = next(monitor for monitor in self._copy_profile(self.digest)._all_monitors if monitor.incident)
        monitor.accept_incident(self.last_seen)
        return monitor.baseline.get_runs()

    def replace_baseline(self, runs: Sequence[Run], time: int, *, frozen: bool) -> Incident | None:
        """Make `runs` the baseline, or restart learning if it is empty. Return the incident that this closes."""
        closed = self.incident and replace(self.incident, closed=time, outcome=FindingLabel.ACCEPTED)
        self._segments.monitors.clear()
        self._set_baseline(self._coverage.adopt_baseline(runs), frozen)
        return closed

    def build_finding(
        self, kind: FindingKind, label: FindingLabel, run: Run, explanation: str, **details: Any
    ) -> Finding:
        ids = run.trace_id, run.span_id, self.digest, self.monitor.baseline.id
        return Finding(kind, label, run.agent, run.end, *ids, explanation, **details)

    def build_view(self, fingerprint: FingerprintView) -> ProfileView:
        return ProfileView(
            fingerprint=fingerprint,
            health=Health.DRIFTED if self.incident else Health.LEARNING if self.is_learning else Health.HEALTHY,
            live=True,
            run_count=self.run_count,
            first_seen=self.first_seen,
            last_seen=self.last_seen,
            baseline=self.monitor.baseline.build_view(),
            scores=self.classifier.compute_scores(),
            modes=self.classifier.get_top_modes(),
            evidence=max(monitor.evidence for monitor in (self.monitor, *self._segments.monitors.values())),
            incident=self.incident,
            segments=self._segments.build_views(),
        )

    def _apply_runs(
        self, group: RunGroup, start: int, stop: int, fingerprint: str, findings: list[Finding]
    ) -> Iterator[list[Verdict]]:
        """Update the monitor and the classifier with runs of which either all or none lack tool calls."""
        while start < stop:
            # Any run can open a segment's incident, so segmented traffic is applied one run at a time.
            limit = start + 1 if group.has_segments else stop
            monitor = self._get_monitor(group.runs[start].path.turns is None)
            is_learning, incident_id = monitor.is_learning, monitor.incident_id
            next_retirement = start + MODE_RETIREMENT_INTERVAL_RUNS - self.run_count % MODE_RETIREMENT_INTERVAL_RUNS
            anomaly_scores = monitor.observe_runs(group, range(start, min(limit, next_retirement)))
            segment = slice(start, start + len(anomaly_scores))
            matches = self.classifier.classify_runs(
                group.projected_runs[segment], learning=is_learning, trusted=incident_id is None
            )
            runs, start = group.runs[segment], segment.stop
            if not self.run_count:
                self.first_seen = runs[0].start
            self.run_count, self.last_seen = self.run_count + len(runs), runs[-1].start
            digest, baseline_id = self.digest, monitor.baseline.id
            verdicts = [
                Verdict(run, fingerprint, digest, baseline_id, match, anomaly_score, incident_id)
                for run, match, anomaly_score in zip(runs, matches, anomaly_scores, strict=True)
            ]
            if (runs[0].segment or self._segments.state.counts) and monitor is self.monitor:
                self._observe_segments(group, segment, verdicts, findings)
            if monitor.events:
                self._report_events(monitor, runs[-1], findings)
                verdicts[-1].incident_id = incident_id = monitor.incident_id
            if start == next_retirement and incident_id is None:
                self.classifier.clustering.retire_idle_modes(self.last_seen)
            yield verdicts

    def _observe_segments(
        self, group: RunGroup, indexes: slice, verdicts: list[Verdict], findings: list[Finding]
    ) -> None:
        for index, verdict in enumerate(verdicts, indexes.start):
            shared_incident = self.monitor.incident if verdict.incident_id else None
            if shared_incident or not verdict.incident_id:  # Skip the run that closes the profile's incident.
                for event in self._segments.observe_run(group, index, shared_incident):
                    findings.append(self._build_drift_finding(event, verdict.run))
            if monitor := self._segments.monitors.get(verdict.run.segment or ""):
                verdict.incident_id = verdict.incident_id or monitor.incident_id

    def _copy_profile(self, digest: str) -> Profile:
        return Profile.from_state(self._context, replace(self.copy_state(), digest=digest, run_count=0))

    def _reset_statistics(self, baseline_runs: list[Run] | None = None) -> None:
        """Discard evidence and any incident. Keep the baseline unless `baseline_runs` replaces it."""
        self._segments.reset_statistics()
        baseline = self.monitor.baseline
        runs = baseline.get_runs() if baseline_runs is None else baseline_runs
        self._set_baseline(runs, baseline.frozen, self.monitor)

    def _set_baseline(self, runs: Sequence[Run], frozen: bool, predecessor: DriftMonitor | None = None) -> None:
        context = self._context
        monitor = DriftMonitor.from_runs(
            context.settings.drift, context.get_risk, runs, frozen=frozen, predecessor=predecessor
        )
        self._monitors = {self._coverage.lacks_tool_calls: monitor}
        self.classifier.rebuild(runs)

    def _get_monitor(self, lacks_tool_calls: bool) -> DriftMonitor:
        if lacks_tool_calls not in self._monitors:
            context = self._context
            self._monitors[lacks_tool_calls] = DriftMonitor.from_runs(context.settings.drift, context.get_risk)
        return self._monitors[lacks_tool_calls]

    def _annotate_incident(self, incident: Incident) -> Incident:
        return replace(incident, nearby_changes=self.nearby_changes, segment=self._segments.state.incident_segment)

    def _report_events(self, monitor: DriftMonitor, run: Run, findings: list[Finding]) -> None:
        for event in monitor.events:
            if (incident := event.incident) and event.label is FindingLabel.DRIFTED:
                self.classifier.clustering.drop_modes_since(incident.onset)
                if segment_incident := self._segments.incident:  # It has already been reported.
                    monitor.join_incident(segment_incident)
                    continue
                if name := self._segments.attribute_incident(incident):
                    event = replace(event, explanation=f"{event.explanation} Most examples are in segment {name}.")
            elif incident:
                self.classifier.clustering.clear_candidates()
                if self._segments.take_over_incident(incident):
                    continue
            findings.append(self._build_drift_finding(event, run))
        monitor.events.clear()

    def _build_drift_finding(self, event: DriftEvent, run: Run) -> Finding:
        if is_opening := event.label is FindingLabel.DRIFTED:
            self.nearby_changes = ()
        incident = event.incident and self._annotate_incident(event.incident)
        severity = Severity.CRITICAL if is_opening else Severity.INFO
        details = {"incident": incident, "score": incident and incident.effect, "severity": severity}
        return self.build_finding(FindingKind.DRIFT, event.label, run, event.explanation, **details)

    def _track_coverage(self, run: Run, change: CoverageChange | None, findings: list[Finding]) -> None:
        coverage, notices = self._coverage, []
        if notice := coverage.track_tool_calls(run, any(monitor.baseline.size for monitor in self._monitors.values())):
            self._segments.monitors = {name: each for name, each in self._segments.monitors.items() if each.incident}
            notices.append(notice)
        if change:
            notices += coverage.record_change(change)
        if change and change.lost:
            for monitor in self._get_monitor(lacks_tool_calls=False), *self._segments.monitors.values():
                monitor.project_paths(coverage.projection.project_path)
            self.classifier.clustering.project_paths(coverage.projection.project_path)
        for label, subject, explanation in notices:
            findings.append(self.build_finding(FindingKind.TELEMETRY, label, run, explanation, subject=subject))

    def _relearn_with_actions(self, run: Run) -> None:
        """Once enough runs with actions have matched the baseline, make them the baseline, under the same id.

        A pinned baseline stays frozen. One that froze because it was complete grows until it is complete again.
        """
        if (samples := self._coverage.collect_action_sample(run, self.incident is not None)) and self.is_stable:
            previous, runs = self.monitor, [sample.to_run(run.agent) for sample in samples]
            for each, sample in zip(runs, samples, strict=True):
                each.request_sketch = sample.request_sketch
            self.replace_baseline(
                runs, run.start, frozen=previous.baseline.frozen and not previous.baseline.is_complete
            )
            self.monitor.baseline.id = previous.baseline.id
            self.monitor.evaluators.update(previous.evaluators)
