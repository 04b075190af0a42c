"""The list of resolved models and vendor fingerprints, and the page of each."""

from datetime import datetime

from driftprint.analysis.source import FleetSource
from driftprint.analysis.times import EPOCH
from driftprint.server.web.queries import query_fleet_forensics
from driftprint.server.web.rendering import Page
from driftprint.server.web.request import NotFoundError, WebRequest
from driftprint.storage.history.time_range import ALL_TIME


def build_vendors_page(source: FleetSource, request: WebRequest) -> Page:
    report = query_fleet_forensics(source, request, None)
    start = min((exposure.first_seen for exposure in report.vendors), default=EPOCH)
    end = max((exposure.last_seen for exposure in report.vendors), default=EPOCH)

    def to_x_percent(time: datetime) -> float:
        return round(100 * ((time - start) / (end - start)), 2) if end > start else 0

    return Page("vendors", "Vendors", {"report": report, "start": start, "end": end, "to_x_percent": to_x_percent})


def build_vendor_page(source: FleetSource, request: WebRequest) -> Page:
    value = request.path_params["value"]
    report = query_fleet_forensics(source, request, value)
    if not report.vendors and request.time_range == ALL_TIME:
        raise NotFoundError(f"No run in the history has the resolved model or vendor fingerprint {value}.")
    return Page("vendor", value, {"report": report, "value": value})
