"""An agent's recent fingerprint and vendor changes, from which an incident lists those near its onset."""

from msgspec import Struct

from driftprint.model.findings import Finding, FindingKind, FindingLabel, Incident
from driftprint.model.text import format_timestamp

MAX_ENTRIES, MAX_NEARBY_ENTRIES, MAX_CHANGES_PER_ENTRY = 30, 5, 5
MIN_ONSET_MARGIN_RUNS = 20
"""The onset is an estimate, whose error grows with the detection delay. Changes this far before it count as near."""


class ChangeLogEntry(Struct, array_like=True, forbid_unknown_fields=True):
    run_number: int
    time: int
    kind: FindingKind
    label: FindingLabel
    subject: str
    text: str

    @property
    def is_vendor_fingerprint(self) -> bool:
        return self.label == FindingLabel.NEW_FINGERPRINT

    def __str__(self) -> str:
        return f"{format_timestamp(self.time)}: {self.text}"


class ChangeLog(Struct, array_like=True, forbid_unknown_fields=True):
    entries: list[ChangeLogEntry] = []

    def record_change(self, finding: Finding, run_number: int) -> None:
        text = "; ".join(change.text for change in finding.changes[:MAX_CHANGES_PER_ENTRY])
        label = FindingLabel(finding.label)
        self.entries.append(ChangeLogEntry(run_number, finding.time, finding.kind, label, finding.subject, text))
        if len(self.entries) > MAX_ENTRIES:
            # Vendor fingerprints rotate often, and must not evict a deploy.
            self.entries.remove(
                min(self.entries, key=lambda entry: (not entry.is_vendor_fingerprint, entry.run_number))
            )

    def find_near_onset(self, incident: Incident, run_number: int) -> list[ChangeLogEntry]:
        """Return the entries closest to the onset, in order. `run_number` is that of the agent's latest run."""
        first_run = run_number - incident.run_count - max(MIN_ONSET_MARGIN_RUNS, incident.run_count)
        nearby = [entry for entry in self.entries if entry.time >= incident.onset or entry.run_number >= first_run]
        nearby.sort(key=lambda entry: (entry.is_vendor_fingerprint, abs(entry.time - incident.onset)))
        return sorted(nearby[:MAX_NEARBY_ENTRIES], key=lambda entry: entry.run_number)
