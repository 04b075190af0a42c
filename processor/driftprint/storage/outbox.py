"""The transactional outbox: unsent events, as compressed OTLP requests."""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from driftprint.model.compression import DecompressionError, compress, decompress, get_decompressed_size
from driftprint.storage.codec import HEADER_BYTES, CorruptRecordError, add_header, verify_record

SCHEMA = """
CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, urgent INTEGER, events INTEGER, queued REAL, body BLOB);
CREATE INDEX outbox_by_urgency ON outbox (urgent, id);
CREATE TABLE outbox_total (events INTEGER, bytes INTEGER);
INSERT INTO outbox_total VALUES (0, 0);
CREATE TRIGGER outbox_in AFTER INSERT ON outbox BEGIN
    UPDATE outbox_total SET events = events + new.events,
        bytes = bytes + (SELECT length(body) FROM outbox WHERE id = new.id);
END;
CREATE TRIGGER outbox_out BEFORE DELETE ON outbox BEGIN
    UPDATE outbox_total SET events = events - old.events,
        bytes = bytes - (SELECT length(body) FROM outbox WHERE id = old.id);
END;
"""


class OutboxEntry(NamedTuple):
    body: bytes
    """A record whose payload is the compressed request."""
    event_count: int
    has_findings: bool = False
    """Entries with findings are evicted last."""

    @classmethod
    def from_request(cls, request: bytes, event_count: int, has_findings: bool = False) -> OutboxEntry:
        return cls(add_header(compress(request)), event_count, has_findings)

    def decode_request(self) -> bytes:
        """Return the serialized `ExportLogsServiceRequest`. Concatenating two of them yields a valid request."""
        try:
            return decompress(verify_record(self.body))
        except DecompressionError as error:  # Migrated from a format without checksums.
            raise CorruptRecordError(f"cannot decompress an outbox entry: {error}") from error


def enqueue_entries(database: sqlite3.Connection, entries: Iterable[OutboxEntry], max_bytes: int) -> int:
    """Append `entries`, evict the oldest beyond `max_bytes`, and return the number of evicted events."""
    rows = [(entry.has_findings, entry.event_count, time.time(), entry.body) for entry in entries]
    database.executemany("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", rows)
    evicted_count = 0
    while database.execute("SELECT bytes FROM outbox_total").fetchone()[0] > max_bytes:
        entry_id, event_count = database.execute("SELECT id, events FROM outbox ORDER BY urgent, id LIMIT 1").fetchone()
        database.execute("DELETE FROM outbox WHERE id = ?", (entry_id,))
        evicted_count += event_count
    return evicted_count


def read_oldest_entries(database: sqlite3.Connection, max_bytes: int) -> dict[int, OutboxEntry]:
    """Return, by id, the oldest entries that decompress to at most `max_bytes`, and at least one if any exists."""
    entries: dict[int, OutboxEntry] = {}
    with closing(database.execute("SELECT id, body, events, urgent FROM outbox ORDER BY id")) as rows:
        for entry_id, body, event_count, has_findings in rows:
            max_bytes -= get_decompressed_size(body[HEADER_BYTES:])
            if entries and max_bytes < 0:
                break
            entries[entry_id] = OutboxEntry(body, event_count, bool(has_findings))
    return entries


def delete_entries(database: sqlite3.Connection, last_id: int) -> None:
    database.execute("DELETE FROM outbox WHERE id <= ?", (last_id,))


def get_backlog(database: sqlite3.Connection) -> tuple[int, float]:
    """Return the number of unsent events and the time when the oldest was enqueued, in Unix seconds or 0."""
    query = "SELECT events, (SELECT queued FROM outbox ORDER BY id LIMIT 1) FROM outbox_total"
    event_count, oldest_time = database.execute(query).fetchone()
    return event_count, oldest_time or 0
