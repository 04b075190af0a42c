"""Endpoints that export and change baselines."""

import time
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from driftprint.analysis.documents import (
    FindingDocument,
    PinRequest,
    ReasonRequest,
)
from driftprint.analysis.source import select_runs_to_pin
from driftprint.analysis.times import parse_time_range
from driftprint.model.commands import (
    Command,
    ForgetAgent,
    ImportBaseline,
    PinBaseline,
    ResetBaseline,
)
from driftprint.server.web.api.endpoint import AGENT_PATH, ApiRouter, WebBackend
from driftprint.server.web.request import WebRequest, decode_body, require_view
from driftprint.storage.baseline_file import decode_baseline, encode_baseline

router = ApiRouter()


@router.register("GET", f"{AGENT_PATH}/baseline")
def export_baseline(backend: WebBackend, request: WebRequest) -> Raw:
    """Return the main profile's baseline as a file."""
    return Raw(encode_baseline(backend.export_baseline(require_view(backend, request.agent).agent)))


@router.register("PUT", f"{AGENT_PATH}/baseline", "reason", body_type=Raw)
def import_baseline(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """Freeze an exported baseline as the agent's baseline. The agent need not exist yet."""
    reason = decode_body(msgspec.json.encode({"reason": request.query.get("reason", "")}), ReasonRequest).reason
    agent, baseline = request.agent, decode_baseline(request.body, "The request")
    baseline = replace(baseline, agent=agent, runs=[replace(run, agent=agent) for run in baseline.runs])
    return _apply_command(backend, ImportBaseline(agent=agent, time=time.time_ns(), reason=reason, baseline=baseline))


@router.register("POST", f"{AGENT_PATH}/baseline/reset", body_type=ReasonRequest)
def reset_baseline(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """Discard the baseline and restart learning."""
    return _apply_command(backend, ResetBaseline(**_parse_command_fields(backend, request)))


@router.register("POST", f"{AGENT_PATH}/baseline/pin", body_type=PinRequest)
def pin_baseline(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """Freeze the runs of a time range as the baseline."""
    body, now = decode_body(request.body, PinRequest), time.time_ns()
    agent = require_view(backend, request.agent).agent
    runs = select_runs_to_pin(backend.history, agent, parse_time_range(body.since, body.until, now))
    return _apply_command(backend, PinBaseline(agent=agent, time=now, reason=body.reason, runs=runs))


@router.register("POST", f"{AGENT_PATH}/baseline/forget", body_type=ReasonRequest)
def forget_agent(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """Delete a retired agent's baselines and metrics. Its history is kept."""
    return _apply_command(backend, ForgetAgent(**_parse_command_fields(backend, request)))


def _parse_command_fields(backend: WebBackend, request: WebRequest) -> dict[str, Any]:
    reason = decode_body(request.body, ReasonRequest).reason
    return {"agent": require_view(backend, request.agent).agent, "time": time.time_ns(), "reason": reason}


def _apply_command(backend: WebBackend, command: Command) -> list[FindingDocument]:
    return list(map(FindingDocument.from_finding, backend.apply_command(command)))
