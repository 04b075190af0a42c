"""The runbook, served so that the link in a notification works without a copy of the docs."""

from driftprint.analysis.source import FleetSource
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import WebRequest


def build_runbook_page(source: FleetSource, request: WebRequest) -> Page:
    return Page("runbook", "Runbook", {})
