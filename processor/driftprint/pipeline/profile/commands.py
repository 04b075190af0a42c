"""Validation and execution of operator commands on an agent's baseline."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS
from driftprint.detection.fingerprint.export import decode_masks
from driftprint.detection.fingerprint.hash_key import describe_key_mismatch
from driftprint.model.commands import (
    AcceptBaseline,
    AllowEscalation,
    Command,
    ExportedBaseline,
    ForgetAgent,
    ImportBaseline,
    PinBaseline,
    ResetBaseline,
    SnoozeAlerts,
    UndoDecision,
)
from driftprint.model.decisions import Decision
from driftprint.model.errors import InputError
from driftprint.model.findings import Finding, FindingKind, FindingLabel, Incident, Severity
from driftprint.model.run import Run, get_tool_names
from driftprint.model.text import format_timestamp
from driftprint.pipeline.profile import decisions
from driftprint.pipeline.profile.agent import TrackedAgent
from driftprint.pipeline.profile.profile import Profile
from driftprint.pipeline.profile.totals import count_findings


class _Result(NamedTuple):
    label: FindingLabel
    summary: str
    incidents: Sequence[tuple[Profile, Incident]] = ()
    """The incidents that the command has closed or reopened."""
    resolution: decisions.Resolution | None = None
    """Set if the command can be undone."""
    note: str = ""


def apply_command(command: Command, agent: TrackedAgent, undo_log: decisions.UndoLog) -> list[Finding]:
    """Return one finding for each incident that `command` closes or reopens, then one for the command itself.

    An `InputError` leaves `agent` and `undo_log` unchanged.
    """
    match command:
        case AcceptBaseline():
            result = _accept_behavior(command, agent)
        case AllowEscalation():
            resolution, description = decisions.plan_allowance(agent, command.subject)
            resolution.apply_to_agent(agent)
            result = _Result(FindingLabel.ALLOWED, f"{description} was allowed", resolution=resolution)
        case SnoozeAlerts():
            if not decisions.list_open_keys(agent):
                raise InputError(f"{agent.id} has no open incident or finding to snooze.")
            summary = f"The open alerts were snoozed until {format_timestamp(command.end)}"
            result = _Result(FindingLabel.SNOOZED, summary, resolution=decisions.Resolution())
        case UndoDecision():
            result = _undo_decision(command, agent, undo_log)
        case _:
            result = _replace_baseline(command, agent)
            agent.totals.open_findings, agent.relearning_end, undo_log.records = (), 0, []
    findings = _build_findings(command, result, agent.profile_manager.primary_profile)
    count_findings(agent.totals, findings)
    if result.resolution:
        decision = Decision(findings[-1].id, result.label, command.time, result.summary, command.reason)
        if isinstance(command, SnoozeAlerts):
            decision = replace(decision, snooze_end=command.end, snoozed_keys=decisions.list_open_keys(agent))
        undo_log.add_record(decisions.UndoRecord(decision, result.resolution))
    return findings


def validate_command(command: Command) -> None:
    """Raise `InputError` if `command` has undecodable masks, or would freeze a baseline that is too small to use."""
    match command:
        case ImportBaseline(baseline=baseline):
            decode_masks(baseline.masks)
            run_count = len(baseline.runs)
        case PinBaseline(runs=runs):
            run_count = len(runs)
        case _:
            return
    if run_count < MIN_BASELINE_RUNS:
        raise InputError(f"A baseline needs at least {MIN_BASELINE_RUNS} runs, and this one has {run_count}.")


def export_baseline(agent: TrackedAgent) -> ExportedBaseline:
    manager = agent.profile_manager
    baseline = manager.primary_profile.monitor.baseline
    if manager.primary_profile.is_learning:
        raise InputError(f"{agent.id} is still learning: its baseline has {len(baseline)} of {MIN_BASELINE_RUNS} runs.")
    return ExportedBaseline(
        agent=agent.id,
        id=baseline.id,
        fingerprint=manager.build_views()[0].fingerprint,
        masks=manager.export_masks(),
        known_tools=agent.tools.get_known_tools(),
        runs=baseline.get_runs(),
    )


def _accept_behavior(command: AcceptBaseline, agent: TrackedAgent) -> _Result:
    if command.preview_id not in (None, decisions.compute_preview_id(agent)):
        raise InputError(f"Nothing was accepted: {agent.id} has changed since the preview. Open a new preview.")
    resolution = decisions.Resolution() if command.incidents_only else decisions.plan_acceptance(agent)
    resolution.profiles = decisions.save_profiles(agent)
    closed = agent.profile_manager.accept_behavior(command.time)
    if closed:
        agent.relearning_end = agent.totals.runs + MIN_BASELINE_RUNS
    resolution.apply_to_agent(agent)
    agent.destinations.reset_rate_limits()
    return _Result(FindingLabel.ACCEPTED, "Current behavior was accepted as the baseline", closed, resolution)


def _undo_decision(command: UndoDecision, agent: TrackedAgent, undo_log: decisions.UndoLog) -> _Result:
    record = undo_log.find_record(command.id_prefix)
    undo_log.records.remove(record)
    resolution, decision = record.resolution, record.decision
    resolution.revert_on_agent(agent)
    incidents = decisions.restore_profiles(agent, resolution, command.time) if resolution.profiles else []
    summary = f"The decision of {format_timestamp(decision.time)} ({decision.summary}) was undone"
    return _Result(FindingLabel.UNDONE, summary, incidents)


def _replace_baseline(
    command: ResetBaseline | PinBaseline | ImportBaseline | ForgetAgent, agent: TrackedAgent
) -> _Result:
    manager, note = agent.profile_manager, ""
    match command:
        case ResetBaseline():
            label, summary = FindingLabel.RESET, "The baseline was reset"
            closed = manager.replace_baseline([], command.time, frozen=False)
            agent.tools.set_known_tools(set())
            agent.destinations.rebuild([])
        case PinBaseline(runs=runs):
            label, summary = FindingLabel.PINNED, f"The baseline was pinned to {len(runs):,} runs"
            closed = manager.replace_baseline(runs, command.time, frozen=True)
            agent.tools.set_known_tools(_collect_tool_names(runs))
            agent.destinations.rebuild(runs)
        case ImportBaseline(baseline=baseline):
            label = FindingLabel.IMPORTED
            summary = f"Baseline {baseline.id} was imported, with {len(baseline.runs):,} runs"
            closed = manager.replace_baseline(baseline.runs, command.time, frozen=True)
            if incomparable := manager.import_fingerprint(baseline):
                note = f" {describe_key_mismatch(incomparable)}"
            agent.tools.set_known_tools(_collect_tool_names(baseline.runs).union(baseline.known_tools))
            agent.destinations.rebuild([])
        case ForgetAgent():
            label, summary = FindingLabel.FORGOTTEN, "The agent was forgotten"
            closed = manager.replace_baseline([], command.time, frozen=False)
    return _Result(label, summary, closed, note=note)


def _build_findings(command: Command, result: _Result, primary_profile: Profile) -> list[Finding]:
    explanation = (f"{result.summary}: {command.reason}" if command.reason else f"{result.summary}.") + result.note

    def build_finding(kind: FindingKind, label: FindingLabel, profile: Profile, text: str) -> Finding:
        ids = b"", b"", profile.digest, profile.monitor.baseline.id
        return Finding(kind, label, command.agent, command.time, *ids, text)

    findings = []
    for profile, incident in result.incidents:
        label, state, severity = (
            (FindingLabel.ACCEPTED, "closed", Severity.INFO)
            if incident.closed
            else (FindingLabel.DRIFTED, "open again", Severity.CRITICAL)
        )
        finding = build_finding(FindingKind.DRIFT, label, profile, f"The incident is {state}. {explanation}")
        findings.append(replace(finding, severity=severity, subject=incident.id, incident=incident))
    return [*findings, build_finding(FindingKind.BASELINE, result.label, primary_profile, explanation)]


def _collect_tool_names(runs: list[Run]) -> set[str]:
    return {name for run in runs for name in get_tool_names(run.path)}
