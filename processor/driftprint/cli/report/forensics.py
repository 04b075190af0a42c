"""Builds the reports of `driftprint forensics`. Times are local."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from driftprint.analysis.forensics import formatting
from driftprint.analysis.forensics.results import (
    VENDOR_KINDS,
    AgentExposure,
    AgentForensicsReport,
    AttributionStatus,
    BehaviorShift,
    ConversationBucket,
    EvidenceKind,
    FactorKind,
    FleetExposure,
    FleetForensicsReport,
    LikelyCause,
    MeasureDifference,
    MeasureUnit,
    VendorUsage,
)
from driftprint.analysis.times import format_time
from driftprint.cli.report.model import (
    Column,
    DefinitionList,
    Line,
    Lines,
    Paragraph,
    Report,
    Section,
    Table,
    Text,
    make_dim,
)
from driftprint.cli.report.status import format_status
from driftprint.model.run import AgentId
from driftprint.model.text import format_count

MAX_TIMELINE_ENTRIES = 25
MAX_FLEET_VENDORS = 25
MAX_AGENT_VENDORS = 12
MAX_EXPOSED_AGENTS = 10
"""Exceeded only to list every affected agent."""
MAX_DIFFERENCES = 5

_BUCKET_COLUMNS = (
    Column(wrap=False),
    Column("Runs", numeric=True),
    *map(Column, ("Outliers", "Failures", "Tokens per call")),
)
_FLEET_VENDOR_COLUMNS = (
    *map(Column, ("", "First seen", "Last seen")),
    *(Column(header, numeric=True) for header in ("Calls", "Agents", "Moved")),
)
_EXPOSURE_COLUMNS = Column("Agent"), Column(wrap=False), Column("Calls", numeric=True), Column()


def build_forensics_report(report: AgentForensicsReport | FleetForensicsReport) -> Report:
    if isinstance(report, FleetForensicsReport):
        scope = (
            f"{format_count(report.run_count, 'run')}, {format_count(report.agent_count, 'agent')} with vendor facts"
        )
        heading, sections = Section("Fleet", [], make_dim(scope)), _iter_fleet_sections(report)
    else:
        name = str(AgentId(report.agent, report.namespace))
        heading, sections = Section(name, [], make_dim(_format_scope(report))), _iter_agent_sections(report)
    return Report([heading, Paragraph(report.summary), *sections])


def _format_scope(report: AgentForensicsReport) -> str:
    if not (report.first_run and report.last_run):
        return "no runs"
    examined = f" ({report.examined_count:,} examined)" if report.examined_count < report.run_count else ""
    runs = format_count(report.run_count, "run") + (f" of segment {report.segment}" if report.segment else "")
    return f"{runs}{examined}, {_format_time_range(report.first_run, report.last_run)}"


def _iter_agent_sections(report: AgentForensicsReport) -> Iterator[Section]:
    for rank, cause in enumerate(report.causes, 1):
        title = f"Likely cause {rank}: {formatting.format_factor(cause.kind, cause.value)}"
        yield Section(title, [_describe_cause(cause, report.other_agents)])
    if unexplained := [shift for shift in report.shifts if not (shift.causes or shift.is_reversion)]:
        yield Section("A shift without a known cause", [_describe_shift(unexplained[-1])])
    if timeline := report.timeline[-MAX_TIMELINE_ENTRIES:]:
        entries: list[tuple[Text, Text]] = [
            (make_dim(_format_local_time(entry.time)), [format_status(entry.label), "  ", entry.text])
            for entry in timeline
        ]
        yield Section(_format_title("Timeline", len(timeline), len(report.timeline)), [DefinitionList(entries)])
    for kind in VENDOR_KINDS:
        if usages := [usage for usage in report.vendors if usage.kind == kind]:
            selected = sorted(usages, key=lambda usage: usage.status is AttributionStatus.LIKELY_CAUSE)[
                -MAX_AGENT_VENDORS:
            ]
            rows = [_build_vendor_row(usage) for usage in usages if usage in selected]
            title = _format_title(f"{formatting.FACTOR_NAMES[kind].capitalize()}s", len(rows), len(usages))
            yield Section(title, [Table([Column(), Column()], rows)])
    if len(report.buckets) > 1:
        table = Table(_BUCKET_COLUMNS, [_build_bucket_row(bucket) for bucket in report.buckets])
        yield Section("Within conversations, with 95% intervals", [table])


def _describe_shift(shift: BehaviorShift) -> DefinitionList:
    time, earliest, latest = map(_format_local_time, (shift.time, shift.earliest, shift.latest))
    entries: dict[str, Text] = {
        "since": f"{time}, between {earliest} and {latest}",
        "differs": _format_differences(shift.differences, EvidenceKind.TIMING),
        "traces": Lines([example.trace_id for example in shift.examples]),
    }
    return DefinitionList([(make_dim(term), text) for term, text in entries.items()])


def _describe_cause(cause: LikelyCause, exposures: Sequence[FleetExposure]) -> DefinitionList:
    entries: dict[str, Text] = {"since": _format_local_time(cause.since)} if cause.since else {}
    entries["differs"] = _format_differences(cause.differences, cause.evidence)
    entries["evidence"] = f"{formatting.EVIDENCE_DESCRIPTIONS[cause.evidence]}. This is an association, not proof."
    if cause.coincides_with:
        entries["came with"] = ", ".join(cause.coincides_with)
    entries["traces"] = Lines([example.trace_id for example in cause.examples])
    if cause.kind in VENDOR_KINDS:
        exposure = next((exposure for exposure in exposures if exposure.value == cause.value), None)
        entries["others"] = formatting.format_other_agents(exposure)
    return DefinitionList([(make_dim(term), text) for term, text in entries.items()])


def _format_differences(differences: Sequence[MeasureDifference], evidence: EvidenceKind) -> Lines:
    lines: list[Line] = [
        [formatting.format_difference(difference, evidence), make_dim(f"  {formatting.format_change(difference)}")]
        for difference in differences
        if difference.significant
    ]
    return Lines(lines[:MAX_DIFFERENCES])


def _build_vendor_row(usage: VendorUsage) -> list[Text]:
    """Describe one vendor value by its core measures and the mode whose share differs the most."""
    mode_differences = sorted(
        (difference for difference in usage.differences if difference.subject.startswith("mode ")),
        key=lambda difference: -abs(difference.change.value),
    )
    differences = [difference for difference in usage.differences if difference.subject in formatting.CORE_MEASURES]
    details = [_format_time_range(usage.first_seen, usage.last_seen)]
    details += [
        f"{formatting.format_difference(difference, EvidenceKind.CONCURRENT)}, {formatting.format_change(difference)}"
        for difference in differences + mode_differences[:1]
    ]
    if usage.response_ids:
        details.append(f"responses {' '.join(usage.response_ids)}")
    summary = f"{format_count(usage.call_count, 'call')} ({formatting.format_percent(usage.share)}). {usage.note}"
    return [Lines([usage.value, format_status(usage.status)]), Lines([summary, *map(make_dim, details)])]


def _build_bucket_row(bucket: ConversationBucket) -> list[Text]:
    return [
        f"idle {bucket.value}" if bucket.kind is FactorKind.IDLE_TIME else bucket.value,
        f"{bucket.run_count:,}",
        formatting.format_interval(bucket.outliers, MeasureUnit.SHARE),
        formatting.format_interval(bucket.failures, MeasureUnit.SHARE),
        formatting.format_interval(bucket.output_tokens, MeasureUnit.COUNT),
    ]


def _iter_fleet_sections(report: FleetForensicsReport) -> Iterator[Section]:
    for kind in VENDOR_KINDS:
        if exposures := [exposure for exposure in report.vendors if exposure.kind == kind]:
            rows = [_build_fleet_vendor_row(exposure) for exposure in exposures[:MAX_FLEET_VENDORS]]
            title = _format_title(f"{formatting.FACTOR_NAMES[kind].capitalize()}s", len(rows), len(exposures))
            yield Section(title, [Table(_FLEET_VENDOR_COLUMNS, rows)])
    for exposure in report.vendors:
        if exposure.affected_count or len(report.vendors) <= 2:
            agents = exposure.agents[: max(MAX_EXPOSED_AGENTS, exposure.affected_count)]
            title = _format_title(f"Agents that met {exposure.value}", len(agents), len(exposure.agents))
            yield Section(title, [Table(_EXPOSURE_COLUMNS, [_build_exposure_row(agent) for agent in agents])])


def _build_fleet_vendor_row(exposure: FleetExposure) -> list[Text]:
    return [
        exposure.value,
        *map(_format_local_time, (exposure.first_seen, exposure.last_seen)),
        *(f"{count:,}" for count in (exposure.call_count, len(exposure.agents), exposure.affected_count)),
    ]


def _build_exposure_row(exposure: AgentExposure) -> list[Text]:
    name = str(exposure.agent_id)
    return [name, format_status(exposure.status), f"{exposure.call_count:,}", formatting.format_exposure_note(exposure)]


def _format_title(title: str, shown_count: int, total_count: int) -> str:
    if shown_count == total_count:
        return title
    return f"{title} ({shown_count} of {total_count:,}; --json and --csv have all)"


def _format_time_range(start: datetime, end: datetime) -> str:
    return f"{_format_local_time(start)} to {_format_local_time(end)}"


def _format_local_time(time: datetime) -> str:
    return format_time(time, zone=None)
