"""Converts an agent's view to metric samples, within the cardinality limits."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import astuple

from driftprint.config.pages import PageSettings
from driftprint.exporter.metrics import catalog
from driftprint.exporter.metrics.alerts import collect_alert_samples
from driftprint.exporter.metrics.catalog import MetricSample
from driftprint.model.action import ACTION_SEPARATOR, Risk
from driftprint.model.decisions import ALERTED_LABELS
from driftprint.model.findings import FindingKind, FindingLabel
from driftprint.model.run import SECOND
from driftprint.model.views import AgentTotals, AgentView, Confidence, GateResult, ProfileView

MAX_MODES = 5
MAX_TOOLS = 20
MAX_VENDORS_PER_KIND = 5
MAX_EVALUATORS = 10

KNOWN_FINDINGS = {
    FindingKind.DRIFT: (
        FindingLabel.DRIFTED,
        FindingLabel.RECOVERED,
        FindingLabel.ACCEPTED,
        FindingLabel.TRAFFIC_SHIFT,
    ),
    FindingKind.RISK: (FindingLabel.ESCALATION,),
    FindingKind.POLICY: (FindingLabel.VIOLATION,),
    FindingKind.FINGERPRINT: (
        FindingLabel.INVALIDATED,
        FindingLabel.PROBING,
        FindingLabel.CARRIED_FORWARD,
        FindingLabel.BEHAVIOR_HELD,
        FindingLabel.BEHAVIOR_CHANGED,
        FindingLabel.INCONCLUSIVE,
    ),
    FindingKind.VENDOR: (FindingLabel.NEW_MODEL, FindingLabel.NEW_FINGERPRINT),
    FindingKind.USAGE: (FindingLabel.COST_REGRESSION, FindingLabel.LATENCY_REGRESSION),
}
EVALUATION_RESULTS = ("pass", "fail", "not_evaluated", "error")
CONFIDENCE_LEVELS = (Confidence.LOW, Confidence.MEDIUM, Confidence.HIGH)
GATE_RESULTS = (GateResult.NO_VERDICT, GateResult.FAIL, GateResult.WARN, GateResult.PASS)
"""The gauge's value is the index in this tuple, and likewise for `CONFIDENCE_LEVELS`."""


class AgentSeries:
    """An iterable of samples. After one iteration, `omitted_count` is the number of series beyond the limits."""

    def __init__(self, view: AgentView, pages: PageSettings, now: int) -> None:
        self._view, self._pages, self._now = view, pages, now
        self.omitted_count = 0

    def __iter__(self) -> Iterator[MetricSample]:
        view = self._view
        yield from _collect_activity(view, self._pages.base_url)
        yield from collect_alert_samples(view, self._pages, self._now)
        yield from _collect_drift(view)
        yield from _collect_findings(view.totals)
        yield from _collect_scores(view.profile)
        yield from self._collect_tools()
        yield from self._collect_vendors()
        yield from self._collect_evaluations()

    def _collect_tools(self) -> Iterator[MetricSample]:
        usages = sorted(self._view.tools, key=lambda tool: (tool.risk != Risk.DESTRUCTIVE, -tool.calls))
        tools = [usage for usage in usages if ACTION_SEPARATOR not in usage.name]
        actions = [usage for usage in usages if ACTION_SEPARATOR in usage.name]
        self.omitted_count += 2 * len(tools[MAX_TOOLS:]) + len(actions[MAX_TOOLS:])
        for action in actions[:MAX_TOOLS]:
            yield catalog.ACTION_CALLS, (*action.name.split(ACTION_SEPARATOR, 1), action.risk), action.calls, None
        for tool in tools[:MAX_TOOLS]:
            yield catalog.TOOL_CALLS, (tool.name, tool.risk), tool.calls, None
            yield catalog.TOOL_FAILURES, (tool.name, tool.risk), tool.failures, None

    def _collect_vendors(self) -> Iterator[MetricSample]:
        kind_counts: Counter[str] = Counter()
        for vendor in sorted(self._view.vendors, key=attrgetter("last_seen"), reverse=True):
            kind_counts[vendor.kind] += 1
            if kind_counts[vendor.kind] > MAX_VENDORS_PER_KIND:
                self.omitted_count += 2
                continue
            yield catalog.VENDOR_CALLS, (vendor.kind, vendor.value), vendor.calls, None
            yield catalog.VENDOR_FIRST_SEEN, (vendor.kind, vendor.value), vendor.first_seen / SECOND, None

    def _collect_evaluations(self) -> Iterator[MetricSample]:
        evaluators = list(self._view.totals.evaluations.items())
        self.omitted_count += len(EVALUATION_RESULTS) * len(evaluators[MAX_EVALUATORS:])
        for name, counts in evaluators[:MAX_EVALUATORS]:
            for result in EVALUATION_RESULTS:
                yield catalog.EVALUATIONS, (name, result), counts.get(result, 0), None


def _collect_activity(view: AgentView, base_url: str) -> Iterator[MetricSample]:
    totals = view.totals
    yield catalog.AGENT_INFO, (view.service, view.profile.fingerprint.digest, view.profile.health, base_url), 1, None
    yield catalog.RUNS, (), totals.runs, totals.last_trace
    yield catalog.OUTLIERS, (), totals.outliers, totals.last_outlier_trace
    yield catalog.LATE_RUNS, (), totals.late_runs, None
    yield catalog.LAST_RUN, (), view.last_seen / SECOND, None
    yield catalog.LONGEST_PAUSE, (), totals.max_idle_time / SECOND, None
    yield catalog.MODEL_CALLS, (), totals.model_calls, None
    yield catalog.TOKENS, ("input",), totals.input_tokens, None
    yield catalog.TOKENS, ("output",), totals.output_tokens, None
    yield catalog.REASONING_TOKENS, (), totals.reasoning_tokens, None
    yield catalog.RUN_TIME, (), totals.duration, None


def _collect_drift(view: AgentView) -> Iterator[MetricSample]:
    incidents = view.incidents
    evidence = max((profile.evidence for profile in view.profiles if profile.live), default=0)
    yield catalog.DRIFT_ACTIVE, (), 1 if incidents else 0, None
    yield catalog.DRIFT_EVIDENCE, (), evidence, None
    yield catalog.DRIFT_EFFECT, (), max((incident.effect for incident in incidents), default=0), None
    yield catalog.BASELINE_RUNS, (), view.profile.baseline.run_count, None
    for segment in view.profile.segments:
        yield catalog.SEGMENT_SHARE, (segment.name,), segment.share, None
        yield catalog.SEGMENT_EVIDENCE, (segment.name,), segment.evidence, None
        yield catalog.SEGMENT_DRIFT_ACTIVE, (segment.name,), int(segment.is_drifted), None


def _collect_findings(totals: AgentTotals) -> Iterator[MetricSample]:
    counts: dict[tuple[str, str], int] = {
        (kind, label): 0 for kind, labels in KNOWN_FINDINGS.items() for label in labels
    }
    traces: dict[tuple[str, str], bytes] = {}
    for key, latest in sorted(totals.last_findings.items(), key=lambda entry: entry[1].time):
        kind, label, severity = astuple(key)
        counts[kind, label] = counts.get((kind, label), 0) + totals.findings[key]
        traces[kind, label] = latest.trace_id
        yield catalog.LAST_FINDING, (kind, label, severity, latest.subject), latest.time / SECOND, None
    for (kind, label), count in counts.items():
        yield catalog.FINDINGS, (kind, label), count, traces.get((kind, label))
        if not count and label in ALERTED_LABELS:
            yield catalog.LAST_FINDING, (kind, label, "", ""), 0, None


def _collect_scores(profile: ProfileView) -> Iterator[MetricSample]:
    scores = profile.scores
    yield catalog.SCORED_RUNS, (), scores.runs, None
    yield catalog.STABILITY, (), scores.stability, None
    yield catalog.OUTLIER_RATE, (), scores.outlier_rate, None
    yield catalog.PREDICTABILITY, (), scores.predictability, None
    yield catalog.UNCERTAINTY, (), scores.uncertainty, None
    yield catalog.MODES, (), scores.modes, None
    yield catalog.CONFIDENCE, (), CONFIDENCE_LEVELS.index(scores.confidence), None
    yield catalog.GATE, (), GATE_RESULTS.index(scores.gate), None
    largest = profile.modes[:MAX_MODES]
    for mode in largest:
        yield catalog.MODE_SHARE, (mode.id, mode.name), mode.share, None
    other_share = 1 - sum(mode.share for mode in largest) if scores.runs else 0
    yield catalog.MODE_SHARE, ("other", "other"), max(round(other_share, 9), 0), None
