"""Builds the report of `driftprint analyze`."""

from collections.abc import Iterator
from heapq import nlargest

from driftprint.cli.analyze.summary import SEVERITY_RANKS, AgentSummary, OutlierGroup
from driftprint.cli.report.model import (
    Block,
    Column,
    DefinitionList,
    Fragment,
    Line,
    Lines,
    Paragraph,
    Report,
    Section,
    Table,
    Text,
    TextStyle,
    make_dim,
)
from driftprint.cli.report.status import format_status
from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS
from driftprint.detection.signature.path_format import format_path
from driftprint.model.findings import Finding
from driftprint.model.text import format_count, format_timestamp, shorten_digest
from driftprint.model.views import AgentView, GateResult, ProfileView, Scores

MAX_DETAILED_AGENTS = 8
MAX_MODES = 6
MAX_FINDINGS = 12
MAX_OUTLIERS = 3
_BAR_WIDTH = 16


def build_analysis_report(summaries: list[AgentSummary], *, show_gate: bool) -> Report:
    if not summaries:
        return Report(
            [Paragraph("No agent runs were found. Driftprint reads the spans of LLM calls, tool calls and agents.")]
        )
    run_count = sum(summary.view.totals.runs for summary in summaries)
    start = format_timestamp(min(summary.first_seen for summary in summaries))
    end = format_timestamp(max(summary.view.last_seen for summary in summaries))
    title = f"{format_count(run_count, 'run')} of {format_count(len(summaries), 'agent')}"
    overview = [_build_agent_table(summaries, show_gate)] if len(summaries) > 1 else []
    blocks: list[Block] = [Section(title, overview, make_dim(f"{start} to {end}"))]
    blocks += [
        Section(str(summary.view.agent), list(_iter_agent_sections(summary, show_gate)), format_status(summary.status))
        for summary in summaries[:MAX_DETAILED_AGENTS]
    ]
    if (omitted_count := len(summaries) - MAX_DETAILED_AGENTS) > 0:
        omitted = format_count(omitted_count, "more agent")
        blocks.append(Paragraph(make_dim(f"--json and --html have the details of {omitted}.")))
    return Report(blocks)


def _build_agent_table(summaries: list[AgentSummary], show_gate: bool) -> Table:
    numeric_headers = "Runs", "Modes", "Outliers", *(["Gate"] if show_gate else [])
    columns = Column("Agent"), Column("Status", wrap=False), *(Column(name, numeric=True) for name in numeric_headers)
    rows: list[list[Text]] = []
    for summary in summaries:
        view, scores = summary.view, summary.view.profile.scores
        outlier_rate = "–" if scores.gate == GateResult.NO_VERDICT else f"{scores.outlier_rate:.0%}"
        gate = [format_status(scores.gate)] if show_gate else []
        status = format_status(summary.status)
        rows.append([str(view.agent), status, f"{view.totals.runs:,}", str(scores.modes), outlier_rate, *gate])
    return Table(columns, rows)


def _iter_agent_sections(summary: AgentSummary, show_gate: bool) -> Iterator[Section]:
    view, profile = summary.view, summary.view.profile
    if summary.findings:
        yield Section("Findings", [_build_finding_list(summary.findings)])
    if profile.modes:
        yield Section(f"Modes, in the last {format_count(profile.scores.runs, 'run')}", [_build_mode_list(profile)])
    if summary.outliers:
        outliers = [_describe_outliers(group) for group in summary.outliers[:MAX_OUTLIERS]]
        yield Section(f"Outliers: {view.totals.outliers:,} in all", [DefinitionList(outliers)])
    if view.totals.evaluations:
        evaluators = [(name, _format_result_counts(counts)) for name, counts in view.totals.evaluations.items()]
        yield Section("Evaluators", [Table([Column(), Column()], evaluators)])
    yield Section("Profile", [_build_profile_list(view)])
    if show_gate:
        yield Section("Gate", [_build_gate_block(profile.scores)])
    if view.coverage_gaps:
        yield Section("Missing from the telemetry", [DefinitionList([("·", make_dim(g)) for g in view.coverage_gaps])])


def _build_finding_list(findings: list[Finding]) -> DefinitionList:
    """List the `MAX_FINDINGS` most severe findings in chronological order."""
    indexes = nlargest(MAX_FINDINGS, range(len(findings)), key=lambda index: SEVERITY_RANKS[findings[index].severity])
    entries: list[tuple[Text, Text]] = []
    for finding in (findings[index] for index in sorted(indexes)):
        origin = make_dim(f"{format_timestamp(finding.time)}, trace {finding.trace_id.hex()}")
        entries.append((format_status(finding.label), Lines([finding.explanation, origin])))
    if omitted_count := len(findings) - len(indexes):
        entries.append(("", make_dim(f"and {omitted_count:,} more, in --json")))
    return DefinitionList(entries)


def _build_mode_list(profile: ProfileView) -> DefinitionList:
    scores, top_modes = profile.scores, profile.modes[:MAX_MODES]
    shares: list[tuple[float, Text]] = [(mode.share, mode.name) for mode in top_modes]
    if scores.modes > len(top_modes):
        other_share = scores.predictability - sum(mode.share for mode in top_modes)
        shares.append((other_share, make_dim(format_count(scores.modes - len(top_modes), "other mode"))))
    if scores.outlier_rate:
        shares.append((scores.outlier_rate, make_dim("in no mode")))
    return DefinitionList([(_format_share_bar(share), name) for share, name in shares])


def _format_share_bar(share: float) -> Line:
    filled_width = max(1, round(share * _BAR_WIDTH))
    return [Fragment("█" * filled_width, TextStyle.INFO), make_dim("░" * (_BAR_WIDTH - filled_width)), f" {share:4.0%}"]


def _describe_outliers(group: OutlierGroup) -> tuple[Text, Text]:
    heading: Line = [format_path(group.path), make_dim(f"  ({format_count(group.run_count, 'run')})")]
    causes = [f"  {cause.text}" for cause in group.match.causes]
    return format_status(group.match.severity), Lines([heading, *causes, make_dim(f"  trace {group.trace_id.hex()}")])


def _format_result_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {result.replace('_', ' ')}" for result, count in sorted(counts.items()))


def _build_profile_list(view: AgentView) -> DefinitionList:
    profile, scores = view.profile, view.profile.scores
    fingerprint = shorten_digest(profile.fingerprint.digest)
    if len(view.profiles) > 1:
        fingerprint += f", one of {len(view.profiles)}"
    baseline = format_count(profile.baseline.run_count, "run")
    if profile.baseline.run_count < MIN_BASELINE_RUNS:
        baseline += f"; verdicts start at {MIN_BASELINE_RUNS}"
    entries = [("fingerprint", fingerprint), ("baseline", baseline)]
    entries += [("varies", slot) for slot in profile.fingerprint.slots]
    if scores.gate != GateResult.NO_VERDICT:
        outliers = f"{scores.outlier_rate:.0%}, {scores.outlier_grade} (predictability {scores.predictability:.0%})"
        entries += [
            ("stability", f"{scores.stability:.0%} (uncertainty {scores.uncertainty:.0%})"),
            ("outliers", outliers),
            ("confidence", scores.confidence),
        ]
    entries.append(("shows", ", ".join(view.coverage)))
    return DefinitionList([(make_dim(name), value) for name, value in entries])


def _build_gate_block(scores: Scores) -> Block:
    if scores.gate == GateResult.NO_VERDICT:
        return Paragraph(f"No verdict: requires {MIN_BASELINE_RUNS} runs with tool call data, found {scores.runs}.")
    entries = []
    for check in scores.checks:
        advice = [] if check.result == GateResult.PASS else [make_dim(check.advice)]
        entries.append((format_status(check.result), Lines([f"{check.name}: {check.detail}", *advice])))
    return DefinitionList(entries)
