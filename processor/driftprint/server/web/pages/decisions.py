"""The decisions page, the preview of an acceptance, and the handler of their forms."""

from collections import Counter
from typing import cast
from urllib.parse import parse_qsl

import msgspec

from driftprint.analysis.source import MAX_FINDINGS, FleetSource
from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS
from driftprint.model.errors import InputError
from driftprint.model.findings import FindingKind
from driftprint.server.web.api.endpoint import WebBackend
from driftprint.server.web.decisions import REQUEST_TYPES, apply_decision, list_fleet_members
from driftprint.server.web.pages.agent_context import create_agent_page, get_agent_view
from driftprint.server.web.path_diagram import group_by_flow
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import NotFoundError, WebRequest, require_view


def build_decisions_page(source: FleetSource, request: WebRequest, error: str = "") -> Page:
    view = get_agent_view(source, request)
    findings = source.get_findings(view.agent, MAX_FINDINGS)
    undoable_ids = {decision.id for decision in view.decisions}
    context = {
        "members": list_fleet_members(source, view),
        "error": error,
        "log": [item for item in findings if item.kind is FindingKind.BASELINE and item.id not in undoable_ids],
    }
    return create_agent_page("decisions", f"Decisions on {view.agent}", view, request, context)


def build_acceptance_page(source: FleetSource, request: WebRequest) -> Page:
    """Only the pages of a running service link here, so `source` is a `WebBackend`."""
    view = require_view(source, request.agent)
    preview = cast(WebBackend, source).preview_acceptance(view.agent)
    context = {
        "preview": preview,
        "flows": [group_by_flow(Counter(dict(baseline.path_counts))) for baseline in preview.baselines],
        "destinations": {finding.target: finding.destination for finding in preview.findings},
        "members": list_fleet_members(source, view),
        "min_baseline_runs": MIN_BASELINE_RUNS,
    }
    return create_agent_page("acceptance", f"Accept the behavior of {view.agent}", view, request, context)


def submit_decision(backend: WebBackend, request: WebRequest) -> Page | None:
    """Apply a form. If that fails, return the decisions page with the error.

    The form's fixed fields are in the query, where percent-encoding keeps control characters intact.
    """
    if (request_type := REQUEST_TYPES.get(request.path_params["action"])) is None:
        raise NotFoundError(f"The decision must be one of {', '.join(REQUEST_TYPES)}.")
    view = require_view(backend, request.agent)
    try:
        fields = dict(parse_qsl(request.body.decode(), errors="strict")) | dict(request.query)
        apply_decision(backend, view, msgspec.convert(fields, request_type, strict=False))
    except (InputError, msgspec.ValidationError, UnicodeError) as error:
        return build_decisions_page(backend, request, str(error))
    return None
