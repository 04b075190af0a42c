"""The write-ahead journal: every input of the pipeline since its last checkpoint, in order."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from enum import IntEnum
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple

from driftprint.model.commands import Command
from driftprint.model.run import Evaluation
from driftprint.storage import migrations
from driftprint.storage.codec import CorruptRecordError, add_header, decode_value, encode_value, verify_record
from driftprint.storage.counter_file import CounterFile
from driftprint.storage.database import (
    begin_transaction,
    check_integrity,
    erase_deleted_data,
    open_database,
    open_read_only,
    report_errors,
)
from driftprint.translator.batch import SpanBatch

_SCHEMA = "CREATE TABLE journal (position INTEGER PRIMARY KEY, time INTEGER, kind INTEGER, body BLOB)"

JournalPayload = SpanBatch | list[Evaluation] | Command | None
"""`None` is a clock tick. Ticks finish runs, so replay needs them too."""


class JournalEntryKind(IntEnum):
    BATCH = 1
    TICK = 2
    COMMAND = 3
    EVALUATIONS = 4


PAYLOAD_TYPES: dict[int, Any] = {
    JournalEntryKind.BATCH: SpanBatch,
    JournalEntryKind.TICK: None,
    JournalEntryKind.COMMAND: Command,
    JournalEntryKind.EVALUATIONS: list[Evaluation],
}


class JournalEntry(NamedTuple):
    position: int
    time: int
    kind: int
    body: bytes
    """The result of `encode_payload`. It is empty in an entry that failed its checksum."""


def encode_payload(payload: JournalPayload) -> tuple[JournalEntryKind, bytes]:
    match payload:
        case SpanBatch():
            kind = JournalEntryKind.BATCH
        case None:
            kind = JournalEntryKind.TICK
        case list():
            kind = JournalEntryKind.EVALUATIONS
        case _:
            kind = JournalEntryKind.COMMAND
    return kind, encode_value(payload)


def decode_payload(entry: JournalEntry) -> JournalPayload:
    if not entry.body:
        raise CorruptRecordError(f"checksum mismatch in the journal entry at position {entry.position}")
    payload: JournalPayload = decode_value(entry.body, PAYLOAD_TYPES[entry.kind])
    return payload


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = open_database(path, lambda database: database.execute(_SCHEMA), _migrate_journal)
        # A truncated SQLite WAL looks like a valid, shorter journal, so the last position is also kept elsewhere.
        self._position_file = CounterFile(path.with_suffix(".position"))
        self._acknowledged_position = self._position_file.read() or 0

    def append(self, entries: Sequence[JournalEntry]) -> None:
        """Write `entries` in one commit, replacing any rows that a failed commit left at their positions."""
        with begin_transaction(self._database) if len(entries) > 1 else nullcontext():
            self._database.executemany("INSERT OR REPLACE INTO journal VALUES (?, ?, ?, ?)", map(_encode_row, entries))
        if entries and entries[-1].position > self._acknowledged_position:
            self._acknowledged_position = entries[-1].position
            self._position_file.write(self._acknowledged_position)

    def truncate(self, position: int) -> None:
        """Delete the entries up to and including `position`."""
        self._database.execute("DELETE FROM journal WHERE position <= ?", (position,))

    def get_last_position_and_time(self) -> tuple[int, int]:
        """Return the last position and the time of the last intact entry. Both default to 0."""
        last_position = 0
        for row in self._database.execute("SELECT * FROM journal ORDER BY position DESC"):
            entry = _decode_row(*row)
            last_position = last_position or entry.position
            if entry.body:
                return last_position, entry.time
        return last_position, 0

    def get_acknowledged_position(self) -> int:
        """Return the last position that is known to have been committed, even if its entry is gone."""
        return max(self._acknowledged_position, self.get_last_position_and_time()[0])

    def count_entries(self, after: int) -> int:
        return int(self._database.execute("SELECT count(*) FROM journal WHERE position > ?", (after,)).fetchone()[0])

    def check_integrity(self) -> None:
        with report_errors(self._path):
            check_integrity(self._database, "journal")

    def read_entries(self, after: int, until: int) -> Iterator[JournalEntry]:
        """Yield the entries with `after < position <= until`. Another thread may append meanwhile."""
        with open_read_only(self._path) as database:
            query = "SELECT * FROM journal WHERE position > ? AND position <= ? ORDER BY position"
            yield from (_decode_row(*row) for row in database.execute(query, (after, until)))

    def erase_deleted_entries(self) -> None:
        with report_errors(self._path):
            erase_deleted_data(self._database)

    def close(self) -> None:
        self._database.close()


def _encode_row(entry: JournalEntry) -> tuple[int, int, int, bytes]:
    position, time, kind, body = entry
    return position, time, kind, add_header(body, _format_key(position, time, kind))


def _decode_row(position: int, time: int, kind: int, record: bytes) -> JournalEntry:
    try:
        return JournalEntry(position, time, kind, verify_record(record, _format_key(position, time, kind)))
    except CorruptRecordError:
        return JournalEntry(position, 0, 0, b"")


def _format_key(position: int, time: int, kind: int) -> bytes:
    return f"{position} {time} {kind}".encode()


def _migrate_journal(database: Connection) -> None:
    def upgrade_record(position: int, time: int, kind: int, body: bytes) -> bytes:
        payload = migrations.upgrade_journal_payload(kind, body, PAYLOAD_TYPES.get(kind))
        return add_header(encode_value(payload), _format_key(position, time, kind))

    migrations.rewrite_bodies(database, "journal", "position, time, kind, body", upgrade_record)
