"""SQLite connections, transactions and format versions."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from driftprint.model.errors import InputError
from driftprint.storage.codec import FORMAT_VERSION, CorruptRecordError, check_format_version

STORAGE_ERRORS = (sqlite3.Error, OSError)
BUSY_TIMEOUT_SECONDS = 30
RECOVERY_ADVICE = "Restore a backup, or run `driftprint recover` to continue with the data that is intact."
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

SchemaChange = Callable[[sqlite3.Connection], object]


def open_database(path: Path, initialize: SchemaChange, migrate: SchemaChange) -> sqlite3.Connection:
    """Open `path` for use by one thread at a time. A commit is durable when it returns.

    `initialize` is applied to a new database and `migrate` to one in an older format. Either shares one transaction
    with the update of the format version, so a crash leaves the database as it was.
    """
    with report_errors(path):
        if not path.exists():
            path.touch(0o660)  # The directory may be world-readable.
        database = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, autocommit=True, check_same_thread=False)
        try:
            version = get_format_version(database)
            check_format_version(version, str(path))
            if not version:
                database.executescript("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL")
            database.executescript("""
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = FULL;
                PRAGMA secure_delete = OFF;
                PRAGMA journal_size_limit = 16777216;
            """)
            if version < FORMAT_VERSION:
                with begin_transaction(database):
                    (migrate if version else initialize)(database)
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except BaseException:
            database.close()
            raise
    return database


@contextmanager
def open_read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to one snapshot of `path`. It neither blocks a running service nor requires one."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with report_errors(path), closing(sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS)) as database:
        database.execute("BEGIN")
        check_format_version(get_format_version(database), str(path))
        yield database


@contextmanager
def begin_transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    try:
        yield
        database.execute("COMMIT")
    finally:
        if database.in_transaction:
            database.execute("ROLLBACK")


def erase_deleted_data(database: sqlite3.Connection) -> None:
    """Overwrite the data that was deleted so far, and all that this connection deletes from now on."""
    database.executescript("PRAGMA secure_delete = ON; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")


def check_integrity(database: sqlite3.Connection, table: str) -> None:
    """Raise `CorruptRecordError` if the B-tree of `table` or one of its indexes is inconsistent."""
    (result,) = database.execute(f"PRAGMA integrity_check({table})").fetchone()
    if result != "ok":
        raise CorruptRecordError(" ".join(result.split())[:200])


def get_format_version(database: sqlite3.Connection) -> int:
    """Return the format version, which is 0 for a new database."""
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    return version


@contextmanager
def report_errors(path: Path) -> Iterator[None]:
    """Re-raise storage errors as an `InputError` that names `path`."""
    try:
        yield
    except (*STORAGE_ERRORS, CorruptRecordError, UnicodeDecodeError) as error:
        # SQLite quotes a corrupt schema in its message, which then fails to decode.
        if not isinstance(error, STORAGE_ERRORS) or getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPTION_CODES:
            raise CorruptRecordError(f"{path} is corrupt ({error}). {RECOVERY_ADVICE}") from error
        raise InputError(f"{path}: {error}") from error
