"""The state of one agent: its profiles, tools, telemetry coverage and totals."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

from msgspec import Struct, field
from msgspec.structs import replace

from driftprint.config.root import Settings
from driftprint.detection.drift.run_group import RunGroup
from driftprint.detection.usage import UsageMeasure, UsageMonitor
from driftprint.model.findings import (
    ConformanceLabel,
    EvaluationRecord,
    Finding,
    FindingKind,
    FindingLabel,
    ModeMatch,
    Severity,
    Verdict,
)
from driftprint.model.run import SECOND, AgentId, Ending, Evaluation, Run
from driftprint.model.views import AgentTotals, AgentView
from driftprint.pipeline.assembly.stage_output import PartialRun, PartialRunKind
from driftprint.pipeline.profile.destination_registry import DestinationRegistry, DestinationRegistryState
from driftprint.pipeline.profile.event_time import EventTimeTracker
from driftprint.pipeline.profile.first_use import FirstUse
from driftprint.pipeline.profile.profile import Profile
from driftprint.pipeline.profile.profile_manager import ProfileManager, ProfileManagerState
from driftprint.pipeline.profile.profile_state import ProfileContext
from driftprint.pipeline.profile.side_effects import SideEffectTracker
from driftprint.pipeline.profile.tool_registry import ToolRegistry, ToolUsage
from driftprint.pipeline.profile.totals import count_evaluation, count_findings, count_runs
from driftprint.translator.coverage import Coverage

MAX_EVALUATORS = 50
MAX_TRACKED_RUNS = 1000
VIOLATION_INTERVAL = 60 * SECOND
"""The minimum time between two findings of one evaluator, so that a constant failure does not displace all others."""

_TRUNCATED_MATCH = ModeMatch(
    ConformanceLabel.TRUNCATED, 0.0, None, None, "A timeout or a limit cut the run off, so it is not scored."
)
_LATE_MATCH = ModeMatch(
    ConformanceLabel.LATE, 0.0, None, None, "The run arrived after many later ones, so it is not scored."
)


class AgentState(Struct, forbid_unknown_fields=True):
    id: AgentId
    service: str
    event_time: EventTimeTracker = field(default_factory=EventTimeTracker)
    totals: AgentTotals | None = None
    tools: dict[str, ToolUsage] = {}
    coverage: Coverage | None = None
    profile_manager: ProfileManagerState | None = None
    profile_by_run: dict[bytes, str] = {}
    """The digests that route evaluations, by trace and span id, for the latest runs outside the primary profile."""
    lru_sequence: int = 0
    destinations: DestinationRegistryState | None = None
    violation_times: dict[str, int] = {}
    """The time of each evaluator's latest reported policy violation."""
    usage: UsageMonitor | None = None
    relearning_end: int = 0
    """The run count up to which a baseline may be learning because few runs were accepted. Tools escalate meanwhile."""
    side_effects: SideEffectTracker | None = None


class TrackedAgent:
    def __init__(self, settings: Settings, state: AgentState, on_limit: Callable[[str], None]) -> None:
        agent_settings = settings.get_agent_settings(state.id)
        self.id, self.service, self.event_time = state.id, state.service, state.event_time
        self.lru_sequence, self.relearning_end = state.lru_sequence, state.relearning_end
        self._settings = agent_settings
        self.totals = state.totals or AgentTotals()
        self.tools = ToolRegistry(
            agent_settings.risk, settings.limits.tools_per_agent, lambda: on_limit("tools_per_agent"), state.tools
        )
        self.destinations = DestinationRegistry(self.tools.get_risk, state.destinations or DestinationRegistryState())
        self._severities = {item.title: Severity(item.severity) for item in agent_settings.evaluators.all}
        self._violation_times = state.violation_times
        context = ProfileContext(
            agent_settings, settings.limits, self.tools.get_risk, on_limit, settings.get_agent_settings
        )
        self.profile_manager = ProfileManager(context, state.profile_manager)
        self._coverage = state.coverage or Coverage()
        self._profile_by_run = state.profile_by_run
        self._usage = state.usage or UsageMonitor()
        self._side_effects = state.side_effects or SideEffectTracker()
        self._on_limit = on_limit

    def apply_group(self, group: RunGroup) -> tuple[list[Verdict], list[Finding]]:
        """Apply the runs of `group` in order. They must be those that `tools.record_runs` has just recorded."""
        verdicts: list[Verdict] = []
        findings: list[Finding] = []
        finding_count = 0
        for segment in self.profile_manager.score_runs(group, findings):
            verdicts += segment
            # The segment's own findings concern its last run, so those of its earlier runs go before them.
            findings[finding_count:finding_count] = self._observe_verdicts(segment)
            finding_count = len(findings)
            if segment[0].profile != self.profile_manager.primary_profile.digest:
                self._record_routing(segment)
        count_runs(self.totals, group.runs)
        last = verdicts[-1]
        is_learning = last.match.label == ConformanceLabel.LEARNING
        findings += self._detect_escalations(last.run, self._get_profile(last.profile), is_learning=is_learning)
        self._coverage.record_runs(group.runs)
        count_findings(self.totals, findings)
        if outliers := [verdict for verdict in verdicts if verdict.match.label == ConformanceLabel.OUTLIER]:
            self.totals.outliers += len(outliers)
            self.totals.last_outlier_trace = outliers[-1].run.trace_id
            for verdict in outliers:
                if verdict.match.severity is Severity.CRITICAL and not self.tools.has_paged(verdict.run):
                    verdict.match = replace(verdict.match, severity=Severity.WARNING)
        return verdicts, findings

    def apply_unscored_run(self, run: Run) -> tuple[Verdict, list[Finding]]:
        """Count a truncated or late run and check it for escalation. It affects no fingerprint, mode or baseline."""
        self.tools.record_runs([run])
        count_runs(self.totals, [run])
        profile = self.profile_manager.primary_profile
        verdict = Verdict(run, profile.digest, profile.digest, profile.monitor.baseline.id, _TRUNCATED_MATCH, 0.0)
        if run.path.ending == Ending.TRUNCATED:
            return verdict, self.check_partial_run(PartialRun(run, PartialRunKind.LATE))
        self.totals.late_runs += 1
        verdict.match, verdict.fingerprint = _LATE_MATCH, self.profile_manager.find_digest(run)
        findings = self._detect_escalations(run, profile, is_learning=profile.is_learning)
        findings += self._apply_destinations(verdict) if run.destinations else ()
        count_findings(self.totals, findings)
        return verdict, findings

    def check_partial_run(self, partial_run: PartialRun) -> list[Finding]:
        """Return the escalations of `partial_run`, which the complete run then does not repeat."""
        run, profile = partial_run.run, self.profile_manager.primary_profile
        escalations = self._detect_new_destinations(run, profile.digest, profile.monitor.baseline.id)
        if (not profile.is_learning or self.totals.runs < self.relearning_end) and self.tools.register_tools(run):
            escalations += self._detect_escalations(run, profile, is_learning=False)
        if partial_run.kind is PartialRunKind.REPORTED:
            return []
        note = (
            " The run is still open." if partial_run.kind is PartialRunKind.OPEN else " Only part of the run is shown."
        )
        if not run.named and run.agent.name != run.service:
            note += f" Its agent span has not arrived, so the agent is inferred from the service {run.service}."
        findings = [replace(finding, explanation=finding.explanation + note) for finding in escalations]
        count_findings(self.totals, findings)
        return findings

    def record_evaluation(self, evaluation: Evaluation) -> EvaluationRecord:
        profile = self._get_profile(self._profile_by_run.get(evaluation.trace_id + evaluation.span_id))
        if evaluation.name in self.totals.evaluations or len(self.totals.evaluations) < MAX_EVALUATORS:
            count_evaluation(self.totals, evaluation)
            if evaluation.passed is not None:
                self.profile_manager.observe_evaluation(profile, evaluation, evaluation.passed)
        else:
            self._on_limit("evaluators_per_agent")
        return EvaluationRecord(evaluation, profile.digest, profile.monitor.baseline.id)

    def detect_violations(self, record: EvaluationRecord) -> list[Finding]:
        """Return a finding if the run failed an evaluator that has a severity."""
        result = record.evaluation
        severity, last_time = self._severities.get(result.name, Severity.INFO), self._violation_times.get(result.name)
        if result.passed is not False or result.external or severity is Severity.INFO:
            return []
        if last_time is not None and abs(result.time - last_time) < VIOLATION_INTERVAL:
            return []
        self._violation_times[result.name] = result.time
        ids = result.trace_id, result.span_id, record.fingerprint, record.baseline_id
        explanation = f"The run failed the evaluator {result.name}. {result.explanation}".rstrip()
        finding = Finding(
            FindingKind.POLICY, FindingLabel.VIOLATION, self.id, result.time, *ids, explanation, severity, result.name
        )
        count_findings(self.totals, [finding])
        return [finding]

    def build_view(self) -> AgentView:
        return AgentView(
            agent=self.id,
            service=self.service,
            last_seen=self.event_time.last_seen,
            totals=replace(deepcopy(self.totals), max_idle_time=self.event_time.max_idle_time),
            profiles=self.profile_manager.build_views(),
            tools=self.tools.build_views(),
            vendors=self.profile_manager.build_vendor_views(),
            coverage=self._coverage.available_fields,
            coverage_gaps=self._coverage.gaps,
        )

    def get_state(self) -> AgentState:
        return AgentState(
            id=self.id,
            service=self.service,
            event_time=self.event_time,
            totals=self.totals,
            tools=self.tools.get_state(),
            coverage=self._coverage,
            profile_manager=self.profile_manager.snapshot(),
            profile_by_run=self._profile_by_run,
            lru_sequence=self.lru_sequence,
            destinations=self.destinations.state,
            violation_times=self._violation_times,
            usage=self._usage,
            relearning_end=self.relearning_end,
            side_effects=self._side_effects,
        )

    def _observe_verdicts(self, verdicts: list[Verdict]) -> Iterator[Finding]:
        """Apply scored runs to the destination registry and to the monitors of side effects and usage."""
        side_effects, budget = self._side_effects, self._settings.drift.false_incidents_per_month
        for verdict in verdicts:
            if (run := verdict.run).destinations:
                yield from self._apply_destinations(verdict)
            if run.request_sketch and (effect := side_effects.observe_run(verdict, self.tools.get_risk)):
                yield from filter(None, [side_effects.detect_escalation(verdict, effect, budget)])
            for regression in self._usage.observe_run(run):
                is_latency = regression.measure is UsageMeasure.LATENCY
                label = FindingLabel.LATENCY_REGRESSION if is_latency else FindingLabel.COST_REGRESSION
                ids = run.trace_id, run.span_id, verdict.profile, verdict.baseline_id
                details = regression.explanation, Severity.WARNING, regression.measure, regression.ratio
                yield Finding(FindingKind.USAGE, label, run.agent, run.end, *ids, *details)

    def _get_profile(self, digest: str | None) -> Profile:
        """Return the profile with `digest`, or the primary profile if there is none."""
        profiles = self.profile_manager.profiles
        return next((profile for profile in profiles if profile.digest == digest), profiles[0])

    def _record_routing(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            self._profile_by_run[verdict.run.trace_id + verdict.run.span_id] = verdict.profile
            if len(self._profile_by_run) > MAX_TRACKED_RUNS:
                del self._profile_by_run[next(iter(self._profile_by_run))]

    def _apply_destinations(self, verdict: Verdict) -> list[Finding]:
        """Add the run's destinations to its surprise, check them for escalation, and learn them."""
        verdict.surprise += self.destinations.compute_surprisal(verdict.run)
        findings = self._detect_new_destinations(verdict.run, verdict.profile, verdict.baseline_id)
        self.destinations.record_run(verdict.run)
        return findings

    def _detect_new_destinations(self, run: Run, digest: str, baseline_id: str) -> list[Finding]:
        fields = FindingKind.RISK, FindingLabel.ESCALATION, self.id, run.end, run.trace_id, run.span_id
        return [
            replace(
                Finding(*fields, digest, baseline_id, item.format_explanation(run), item.severity, item.subject),
                step=item.destination.step,
                destination=item.destination,
            )
            for item in self.destinations.detect_escalations(run)
        ]

    def _detect_escalations(self, run: Run, profile: Profile, *, is_learning: bool) -> list[Finding]:
        is_learning = is_learning and self.totals.runs > self.relearning_end
        names = self.tools.detect_escalations(run, profile.monitor.baseline, is_learning=is_learning)
        uses = (FirstUse(name, run, profile, self.tools, self.totals.runs, self._settings) for name in names)
        return [finding for use in uses if (finding := use.escalate())]
