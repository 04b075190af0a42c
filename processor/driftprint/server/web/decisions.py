"""Turns a decision request, from the API or from a form, into commands and applies them."""

import time
from contextlib import suppress
from typing import Any

from driftprint.analysis.decision_documents import AcceptRequest, AllowRequest, SnoozeRequest, UndoRequest
from driftprint.analysis.source import FleetSource
from driftprint.analysis.times import parse_duration
from driftprint.model.commands import AcceptBaseline, AllowEscalation, Command, SnoozeAlerts, UndoDecision
from driftprint.model.errors import InputError
from driftprint.model.findings import Finding
from driftprint.model.run import SECOND, AgentId
from driftprint.model.views import AgentView
from driftprint.server.web.api.endpoint import WebBackend

MAX_SNOOZE_DAYS = 30

DecisionRequest = AcceptRequest | AllowRequest | SnoozeRequest | UndoRequest
REQUEST_TYPES: dict[str, type[DecisionRequest]] = {
    "accept": AcceptRequest,
    "allow": AllowRequest,
    "snooze": SnoozeRequest,
    "undo": UndoRequest,
}


def apply_decision(backend: WebBackend, view: AgentView, request: DecisionRequest) -> list[Finding]:
    """Return the resulting findings. The agent's own command goes first, so if it fails, nothing has changed."""
    now = time.time_ns()
    fields: dict[str, Any] = {"time": now, "reason": request.reason}
    is_fleet_request = isinstance(request, AcceptRequest | SnoozeRequest) and request.fleet
    members = list_fleet_members(backend, view) if is_fleet_request else []
    member_commands: list[Command] = []
    command: Command | None
    match request:
        case AcceptRequest():
            command = AcceptBaseline(agent=view.agent, preview_id=request.preview_id, **fields)
            member_commands += (AcceptBaseline(agent=each.agent, incidents_only=True, **fields) for each in members)
        case AllowRequest():
            command = AllowEscalation(agent=view.agent, subject=request.subject, **fields)
        case SnoozeRequest():
            duration = parse_duration("duration", request.duration)
            if duration > MAX_SNOOZE_DAYS * 86_400 * SECOND:
                raise InputError(f"duration={request.duration!r} exceeds the limit of {MAX_SNOOZE_DAYS} days.")
            has_recovered_first = members and not (view.incidents or view.totals.open_findings)
            command = None if has_recovered_first else SnoozeAlerts(agent=view.agent, end=now + duration, **fields)
            member_commands += (SnoozeAlerts(agent=each.agent, end=now + duration, **fields) for each in members)
        case UndoRequest():
            command = UndoDecision(agent=view.agent, id_prefix=request.decision, **fields)
    findings = list(backend.apply_command(command)) if command else []
    for member_command in member_commands:
        with suppress(InputError):  # The member has recovered or been forgotten since its view was read.
            findings += backend.apply_command(member_command)
    return findings


def list_fleet_members(source: FleetSource, view: AgentView) -> list[AgentView]:
    """Return the other agents whose open incidents are in the fleet incident that `view` leads or has joined."""

    def get_lead(other: AgentView) -> AgentId:
        return other.fleet_lead or other.agent

    others = (other for other in source.get_views() if other.incidents and other.agent != view.agent)
    return sorted((other for other in others if get_lead(other) == get_lead(view)), key=lambda other: other.agent)
