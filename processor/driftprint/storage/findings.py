"""The `findings` table. The conformance verdict of each run is in the run history instead."""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import msgpack
from msgspec.structs import replace

from driftprint.config.service import StorageSettings
from driftprint.detection.fingerprint.prompt_diff import remove_word_diff
from driftprint.model.findings import Finding
from driftprint.model.run import AgentId
from driftprint.storage.codec import CorruptRecordError, decode_record, encode_record

SCHEMA = """
CREATE TABLE findings (id TEXT UNIQUE, agent BLOB, time INTEGER, stored REAL, body BLOB);
CREATE INDEX findings_of_agent ON findings (agent, time);
CREATE INDEX findings_in_time ON findings (time);
"""

_MAX_INTEGER = 2**63 - 1


def insert_findings(database: sqlite3.Connection, findings: Iterable[Finding]) -> None:
    """Insert `findings`, ignoring any whose id is already stored."""
    now = time.time()
    rows = [
        (finding.id, msgpack.encode(finding.agent), min(finding.time, _MAX_INTEGER), now, encode_record(finding))
        for finding in findings
    ]
    database.executemany("INSERT OR IGNORE INTO findings VALUES (?, ?, ?, ?, ?)", rows)


def delete_expired_findings(database: sqlite3.Connection, settings: StorageSettings, now: float) -> None:
    """Apply the age and size limits.

    Age counts from insertion, so a sender's clock does not affect it. A finding outlives every earlier one that has a
    plausible insertion time, so that it is not lost because the system clock was behind when it was stored.
    """
    database.execute(
        """DELETE FROM findings WHERE stored < :cutoff AND rowid < coalesce(
           (SELECT min(rowid) FROM findings WHERE stored BETWEEN :cutoff AND :now + 86400), :max_rowid)""",
        {"cutoff": now - settings.finding_days * 86_400, "now": now, "max_rowid": _MAX_INTEGER},
    )
    database.execute(
        """DELETE FROM findings WHERE rowid <= (SELECT max(row_id) FROM
           (SELECT rowid AS row_id, sum(length(body)) OVER (ORDER BY rowid DESC) AS size FROM findings)
           WHERE size > ?)""",
        (settings.finding_bytes,),
    )


def remove_word_diffs(database: sqlite3.Connection, agent: AgentId) -> None:
    """Rewrite the findings of `agent` without the prompt text that `fingerprint.keep_prompts` put into them."""
    findings = {}
    for row_id, body in database.execute("SELECT rowid, body FROM findings WHERE agent = ?", (msgpack.encode(agent),)):
        with suppress(CorruptRecordError):
            findings[row_id] = decode_record(body, Finding)
    texts = {change.text for finding in findings.values() for change in finding.changes}
    word_diffs = sorted((text for text in texts if remove_word_diff(text) != text), key=len, reverse=True)

    def redact_text(text: str) -> str:
        for word_diff in word_diffs:  # Replacing a known diff keeps the text after it.
            text = text.replace(word_diff, remove_word_diff(word_diff))
        return remove_word_diff(text)

    for row_id, finding in findings.items():
        incident = finding.incident
        redacted = replace(
            finding,
            explanation=redact_text(finding.explanation),
            changes=tuple(replace(change, text=redact_text(change.text)) for change in finding.changes),
            incident=incident and replace(incident, nearby_changes=tuple(map(redact_text, incident.nearby_changes))),
        )
        if redacted != finding:
            database.execute("UPDATE findings SET body = ? WHERE rowid = ?", (encode_record(redacted), row_id))
