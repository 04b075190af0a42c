"""Reads data in older storage formats. The old struct and field names appear only in this package.

SQLite databases are rewritten when they are opened for writing, in the transaction that updates their version. Kafka
records are converted when they are read.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from driftprint.config.root import Settings
from driftprint.model.compression import DecompressionError
from driftprint.model.findings import Finding
from driftprint.model.views import AgentView
from driftprint.pipeline.state import StateEntry, StateTable
from driftprint.storage import codec
from driftprint.storage.codec import CorruptRecordError
from driftprint.storage.migrations.format_1 import records
from driftprint.storage.migrations.untyped import build_value

_ROW_TYPES: dict[type, str] = {Finding: "Finding", AgentView: "AgentView"}


def decode_row[T](record: bytes, row_type: type[T], version: int) -> T:
    """Decode a finding or a view from a database in format `version`."""
    if version == codec.FORMAT_VERSION:
        return codec.decode_record(record, row_type)
    with _report_malformed_data():
        value: T = build_value(records.decode_struct(record, _ROW_TYPES[row_type]), row_type)
    return value


def decode_message(record: bytes, message_type: Any) -> Any:
    """Decode a Kafka record in any format. The record of the shared hash key has the type `bytes`."""
    if not record.startswith(records.VERSION_PREFIX):
        return codec.decode_current_message(record, message_type)
    with _report_malformed_data():
        return record[1:] if message_type is bytes else build_value(records.decode_message(record), message_type)


def is_legacy_changelog(store_entries: Collection[tuple[bytes, bytes]]) -> bool:
    return bool(store_entries) and all(record.startswith(records.VERSION_PREFIX) for _, record in store_entries)


def upgrade_changelog(
    store_entries: Iterable[tuple[bytes, bytes]], tables: Iterable[StateTable[Any, Any]]
) -> list[tuple[bytes, bytes]]:
    """Return the current entries for a worker's store. The caller replaces the old ones in one Kafka transaction."""
    return list(_upgrade_entries(records.join_chunks(store_entries), tables))


def upgrade_journal_payload(kind: int, body: bytes, payload_type: Any) -> Any:
    with _report_malformed_data():
        return build_value(records.decode_struct(body, records.JOURNAL_TYPES[kind]), payload_type) if body else None


def migrate_state(database: sqlite3.Connection) -> None:
    """Rewrite the state database. The caller holds the transaction."""
    from driftprint.pipeline.core import AnalysisPipeline  # Slow to import, and readers do not need it.

    database.execute("CREATE TABLE checkpoint (key BLOB UNIQUE, record BLOB)")
    tables = codec.list_tables(AnalysisPipeline(Settings()))
    entries = _upgrade_entries(database.execute("SELECT stage, key, state FROM pieces"), tables)
    entry_count = database.executemany("INSERT INTO checkpoint VALUES (?, ?)", entries).rowcount

    database.execute("CREATE TABLE metadata (name TEXT UNIQUE, record BLOB)")
    [(position, time, published, *replay, hash_key)] = database.execute("SELECT * FROM progress, hash_key")
    metadata = {
        "hash_key": hash_key,
        "checkpoint": (position, time, entry_count),
        "published": published,
        "accepted_gap": 0,
        "replay": replay,
    }
    rows = [(name, codec.encode_record(value, name.encode())) for name, value in metadata.items()]
    database.executemany("INSERT INTO metadata VALUES (?, ?)", rows)
    database.executescript("DROP TABLE pieces; DROP TABLE progress; DROP TABLE hash_key")

    rewrite_bodies(database, "findings", "body", lambda body: codec.encode_record(decode_row(body, Finding, 1)))
    rewrite_bodies(database, "views", "body", lambda body: codec.encode_record(decode_row(body, AgentView, 1)))
    rewrite_bodies(database, "outbox", "body", codec.add_header)
    database.execute("UPDATE outbox_total SET bytes = (SELECT coalesce(sum(length(body)), 0) FROM outbox)")


def rewrite_bodies(database: sqlite3.Connection, table: str, columns: str, convert: Callable[..., bytes]) -> None:
    """Set the `body` of each row to `convert(*columns)`. A corrupt row is kept, and is reported when it is read."""
    for (row_id,) in database.execute(f"SELECT rowid FROM {table}").fetchall():
        row = database.execute(f"SELECT {columns} FROM {table} WHERE rowid = ?", (row_id,)).fetchone()
        try:
            body = convert(*row)
        except CorruptRecordError:
            continue
        database.execute(f"UPDATE {table} SET body = ? WHERE rowid = ?", (body, row_id))


def _upgrade_entries(
    old_entries: Iterable[tuple[str, bytes, bytes]], tables: Iterable[StateTable[Any, Any]]
) -> Iterator[tuple[bytes, bytes]]:
    """Convert state entries, and verify that each result decodes before the old data is replaced."""
    tables_by_name = {table.name: table for table in tables}
    for old_entry in old_entries:
        with _report_malformed_data():
            name, key, value = records.convert_entry(*old_entry)
            table = tables_by_name[name]
            entry = StateEntry(table, build_value(key, table.key_type), build_value(value, table.value_type))
            storage_key, record = codec.encode_entry(entry)
        assert record is not None
        codec.decode_record(record, table.value_type, storage_key)
        yield storage_key, record


@contextmanager
def _report_malformed_data() -> Iterator[None]:
    """Format 1 has no checksums, so corruption appears as a value of the wrong shape."""
    try:
        yield
    except (AttributeError, DecompressionError, LookupError, TypeError, ValueError) as error:
        raise CorruptRecordError(f"a record does not match the schema of format 1: {error!r}") from error
