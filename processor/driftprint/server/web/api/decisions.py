"""Endpoints that preview, make and undo decisions."""

import time

from driftprint.analysis.decision_documents import (
    AcceptRequest,
    AllowRequest,
    DecisionsDocument,
    PreviewDocument,
    SnoozeRequest,
    UndoRequest,
)
from driftprint.analysis.documents import FindingDocument
from driftprint.server.web.api.endpoint import AGENT_PATH, ApiRouter, WebBackend
from driftprint.server.web.decisions import DecisionRequest, apply_decision
from driftprint.server.web.request import WebRequest, decode_body, require_view

router = ApiRouter()


@router.register("GET", f"{AGENT_PATH}/decisions")
def list_decisions(backend: WebBackend, request: WebRequest) -> DecisionsDocument:
    """List the findings that await a decision, and the decisions that can be undone."""
    return DecisionsDocument.from_view(require_view(backend, request.agent), time.time_ns())


@router.register("GET", f"{AGENT_PATH}/baseline/preview")
def preview_acceptance(backend: WebBackend, request: WebRequest) -> PreviewDocument:
    """Return what accepting the current behavior would make normal."""
    view = require_view(backend, request.agent)
    return PreviewDocument.from_preview(view, backend.preview_acceptance(view.agent), time.time_ns())


@router.register("POST", f"{AGENT_PATH}/baseline/accept", body_type=AcceptRequest)
def accept_behavior(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """Make the current behavior the baseline, and resolve all open incidents and findings."""
    return _apply_request(backend, request, AcceptRequest)


@router.register("POST", f"{AGENT_PATH}/baseline/allow", body_type=AllowRequest)
def allow_escalation(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """Make one tool, action or destination known."""
    return _apply_request(backend, request, AllowRequest)


@router.register("POST", f"{AGENT_PATH}/baseline/snooze", body_type=SnoozeRequest)
def snooze_alerts(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """Suppress the alerts of the open incidents and findings for a time."""
    return _apply_request(backend, request, SnoozeRequest)


@router.register("POST", f"{AGENT_PATH}/baseline/undo", body_type=UndoRequest)
def undo_decision(backend: WebBackend, request: WebRequest) -> list[FindingDocument]:
    """Revert an accept, an allow or a snooze."""
    return _apply_request(backend, request, UndoRequest)


def _apply_request(backend: WebBackend, request: WebRequest, body_type: type[DecisionRequest]) -> list[FindingDocument]:
    body = decode_body(request.body, body_type)
    return list(map(FindingDocument.from_finding, apply_decision(backend, require_view(backend, request.agent), body)))
