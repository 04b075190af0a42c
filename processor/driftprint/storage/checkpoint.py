"""The state database: the pipeline's checkpoint, agent views, findings and the outbox."""

import secrets
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import msgpack

from driftprint.model.findings import Finding
from driftprint.model.run import AgentId
from driftprint.model.views import AgentView
from driftprint.pipeline.state import Stateful
from driftprint.storage import findings, migrations, outbox
from driftprint.storage.codec import (
    CorruptRecordError,
    EncodedEntry,
    decode_record,
    encode_record,
    restore_state,
    verify_record,
)
from driftprint.storage.database import (
    begin_transaction,
    check_integrity,
    erase_deleted_data,
    open_database,
    report_errors,
)
from driftprint.storage.outbox import OutboxEntry

_SCHEMA = f"""
CREATE TABLE checkpoint (key BLOB UNIQUE, record BLOB);
CREATE TABLE metadata (name TEXT UNIQUE, record BLOB);
CREATE TABLE views (agent BLOB UNIQUE, body BLOB);
{findings.SCHEMA}
{outbox.SCHEMA}
"""

METADATA_TYPES: dict[str, Any] = {
    "hash_key": bytes,
    "checkpoint": tuple[int, int, int],  # position, time, number of entries
    "published": int,
    "accepted_gap": int,
    "replay": tuple[int, int],  # position, crash count
}


class JournalProgress(NamedTuple):
    checkpoint_position: int
    """The last journal entry that the checkpoint includes."""
    checkpoint_time: int
    published_position: int
    """The last entry whose findings and events are stored. Replay must not publish these again."""
    replay_position: int
    """The entry that was being processed if the last replay crashed, otherwise 0."""
    crash_count: int
    """The number of consecutive replays that crashed at `replay_position`."""


def open_state_database(path: Path) -> sqlite3.Connection:
    return open_database(path, _initialize_database, migrations.migrate_state)


class CheckpointStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = open_state_database(path)

    def get_hash_key(self) -> bytes:
        """Return this directory's secret for keyed hashes."""
        return bytes(self._read_metadata("hash_key"))

    def get_progress(self) -> JournalProgress:
        position, time, _ = self._read_metadata("checkpoint")
        return JournalProgress(position, time, self._read_metadata("published"), *self._read_metadata("replay"))

    def restore_state(self, stateful: Stateful) -> None:
        """Load the checkpoint into `stateful`. Raise `InputError` if an entry is corrupt or missing."""
        _, _, expected_count = self._read_metadata("checkpoint")
        with report_errors(self._path):
            check_integrity(self._database, "checkpoint")
            if (entry_count := self._count_entries()) != expected_count:
                raise CorruptRecordError(f"expected {expected_count} checkpoint entries, found {entry_count}")
            restore_state(stateful, self._database.execute("SELECT CAST(key AS BLOB), record FROM checkpoint"))

    def delete_corrupt_entries(self) -> int:
        """Delete the checkpoint entries that fail their checksum, and return how many entries are lost."""
        for name in METADATA_TYPES:
            self._read_metadata(name)
        position, time, expected_count = self._read_metadata("checkpoint")
        with report_errors(self._path), begin_transaction(self._database):
            self._database.execute("REINDEX checkpoint")
            check_integrity(self._database, "checkpoint")
            corrupt_rows = []
            for row_id, key, record in self._database.execute(
                "SELECT rowid, CAST(key AS BLOB), record FROM checkpoint"
            ):
                try:
                    verify_record(record, key)
                except CorruptRecordError:
                    corrupt_rows.append((row_id,))
            self._database.executemany("DELETE FROM checkpoint WHERE rowid = ?", corrupt_rows)
            _write_metadata(self._database, checkpoint=(position, time, entry_count := self._count_entries()))
        return int(expected_count) - entry_count

    def get_accepted_gap_position(self) -> int:
        return int(self._read_metadata("accepted_gap"))

    def accept_journal_gaps(self, position: int) -> None:
        """Record that journal entries up to `position` may be missing."""
        if position > max(self.get_accepted_gap_position(), self.get_progress().checkpoint_position):
            _write_metadata(self._database, accepted_gap=position)

    def record_replay(self, position: int, crash_count: int) -> None:
        """Record the replay's progress. It only has to survive a crash of the process, so it is not synced to disk."""
        self._database.execute("PRAGMA synchronous = NORMAL")
        try:
            _write_metadata(self._database, replay=(position, crash_count))
        finally:
            self._database.execute("PRAGMA synchronous = FULL")

    def publish_outcome(
        self, position: int, new_findings: Iterable[Finding], entries: Iterable[OutboxEntry], max_outbox_bytes: int
    ) -> int:
        """Store the findings and events up to `position` atomically, and return the number of evicted events."""
        with begin_transaction(self._database):
            _write_metadata(self._database, published=position)
            findings.insert_findings(self._database, new_findings)
            return outbox.enqueue_entries(self._database, entries, max_outbox_bytes)

    def write_checkpoint(
        self, position: int, time: int, entries: Iterable[EncodedEntry], views: Mapping[AgentId, AgentView | None]
    ) -> None:
        """Apply the changes since the previous checkpoint atomically. `None` deletes an entry or a view."""
        view_rows = [(msgpack.encode(agent), encode_record(view) if view else None) for agent, view in views.items()]
        with begin_transaction(self._database):
            self._apply_changes("checkpoint", "key", entries)
            self._apply_changes("views", "agent", view_rows)
            _write_metadata(self._database, checkpoint=(position, time, self._count_entries()))

    def erase_prompt_text(self, agents: Iterable[AgentId]) -> None:
        """Remove the word diffs from the findings of `agents`, and overwrite all deleted rows."""
        with begin_transaction(self._database):
            for agent in agents:
                findings.remove_word_diffs(self._database, agent)
        erase_deleted_data(self._database)

    def close(self) -> None:
        self._database.close()

    def _apply_changes(self, table: str, key_column: str, changes: Iterable[EncodedEntry]) -> None:
        latest = dict(changes)
        deleted = [(key,) for key, record in latest.items() if record is None]
        updated = [(key, record) for key, record in latest.items() if record is not None]
        self._database.executemany(f"DELETE FROM {table} WHERE {key_column} = ?", deleted)
        self._database.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", updated)

    def _count_entries(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM checkpoint").fetchone()[0])

    def _read_metadata(self, name: str) -> Any:
        with report_errors(self._path):
            row = self._database.execute("SELECT record FROM metadata WHERE name = ?", (name,)).fetchone()
            if row is None:
                raise CorruptRecordError(f"the metadata row {name!r} is missing")
            return decode_record(row[0], METADATA_TYPES[name], name.encode())


def _initialize_database(database: sqlite3.Connection) -> None:
    database.executescript(_SCHEMA)
    _write_metadata(
        database, hash_key=secrets.token_bytes(32), checkpoint=(0, 0, 0), published=0, accepted_gap=0, replay=(0, 0)
    )


def _write_metadata(database: sqlite3.Connection, **values: object) -> None:
    rows = [(name, encode_record(value, name.encode())) for name, value in values.items()]
    database.executemany("INSERT OR REPLACE INTO metadata VALUES (?, ?)", rows)
