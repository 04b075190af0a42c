"""Aligns the findings of online detection with the results of the retrospective analysis."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import polars as pl

from driftprint.analysis.forensics.attribution import WINDOW_RUNS
from driftprint.analysis.forensics.formatting import TimelineLabel, format_difference, format_factor
from driftprint.analysis.forensics.results import BehaviorShift, EvidenceKind, LikelyCause, TimelineEntry, VendorUsage
from driftprint.analysis.times import to_datetime
from driftprint.detection.signature.path_format import format_list
from driftprint.model.findings import Finding, FindingKind, FindingLabel, Incident, Severity
from driftprint.model.urls import build_finding_url
from driftprint.storage.history.time_range import TimeRange

MAX_TIMELINE_ENTRIES = 300


def build_timeline(
    findings: Iterable[Finding], vendors: Sequence[VendorUsage], shifts: Sequence[BehaviorShift], time_range: TimeRange
) -> tuple[TimelineEntry, ...]:
    """Return the latest `MAX_TIMELINE_ENTRIES` entries in chronological order. `findings` is newest first."""
    # An informational vendor finding would duplicate the first-seen entry.
    selected = [
        finding
        for finding in findings
        if time_range.since <= finding.time <= time_range.until
        and (finding.kind, finding.severity) != (FindingKind.VENDOR, Severity.INFO)
        and not is_redundant_finding(finding)
    ]
    entries = [
        *_create_first_seen_entries([usage for usage in vendors if usage.first_seen >= to_datetime(time_range.since)]),
        *map(_create_shift_entry, shifts),
        *map(create_finding_entry, reversed(selected)),
    ]
    return tuple(sorted(entries, key=lambda entry: entry.time)[-MAX_TIMELINE_ENTRIES:])


def is_redundant_finding(finding: Finding) -> bool:
    """A baseline command that closes an incident gives two findings with the same text."""
    return (finding.kind, finding.label) == (FindingKind.DRIFT, FindingLabel.ACCEPTED)


def create_finding_entry(finding: Finding) -> TimelineEntry:
    time, url = to_datetime(finding.time), build_finding_url(finding)
    return TimelineEntry(time, finding.kind, finding.label, finding.explanation, url)


def find_incident_shift(
    incident: Incident, shifts: Sequence[BehaviorShift], start_times: pl.Series
) -> BehaviorShift | None:
    """Return the shift that matches the incident's onset. `start_times` are those of the examined runs."""
    onset = to_datetime(incident.onset)
    onset_index, opened_index = bisect_left(start_times, onset), bisect_left(start_times, to_datetime(incident.opened))
    tolerance = max(WINDOW_RUNS, opened_index - onset_index)
    candidates = [
        shift
        for shift in shifts
        if bisect_left(start_times, shift.earliest) <= opened_index + tolerance
        and bisect_left(start_times, shift.latest) >= onset_index - tolerance
    ]
    return min(candidates, key=lambda shift: abs(shift.time - onset), default=None)


def find_incident_cause(
    incident: Incident, shifts: Sequence[BehaviorShift], causes: Sequence[LikelyCause], start_times: pl.Series
) -> LikelyCause | None:
    """Return the cause of the incident's shift, or else a cause that precedes the incident and explains no shift."""
    if (shift := find_incident_shift(incident, shifts, start_times)) and shift.causes:
        return next(cause for cause in causes if cause.value in shift.causes)
    assigned, opened = {value for shift in shifts for value in shift.causes}, to_datetime(incident.opened)
    return next((cause for cause in causes if cause.value not in assigned and (cause.since or opened) <= opened), None)


def _create_first_seen_entries(vendors: Sequence[VendorUsage]) -> Iterator[TimelineEntry]:
    for time, group in groupby(sorted(vendors, key=lambda usage: usage.first_seen), lambda usage: usage.first_seen):
        names = format_list(dict.fromkeys(format_factor(usage.kind, usage.value) for usage in group))
        yield TimelineEntry(time, FindingKind.VENDOR, TimelineLabel.FIRST_SEEN, f"First call served by {names}.")


def _create_shift_entry(shift: BehaviorShift) -> TimelineEntry:
    label, verb = (TimelineLabel.REVERTED, "went back") if shift.is_reversion else (TimelineLabel.SHIFTED, "shifted")
    top_difference = format_difference(shift.differences[0], EvidenceKind.TIMING)
    return TimelineEntry(shift.time, "behavior", label, f"Behavior {verb} ({top_difference}).")
