"""The layout of the data directory, and the lock that restricts it to one service."""

import fcntl
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from driftprint.model.errors import InputError


class DataDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal_path = path / "journal.db"
        self.state_path = path / "state.db"
        self.history_path = path / "history"
        self.retention_clock_path = path / "retention.time"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory and lock it exclusively. The kernel releases the lock if the process dies."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock_file = (self.path / "lock").open("a")
        except OSError as error:
            raise InputError(f"cannot use {self.path} as the data directory: {error.strerror}") from error
        with lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"the data directory {self.path} is in use by another Driftprint. Give each its own --data-dir."
                ) from None
            yield

    def require_data(self) -> None:
        """Raise `InputError` unless the state database exists."""
        try:
            self.state_path.stat()
        except FileNotFoundError:
            raise InputError(f"{self.path} holds no Driftprint data. Name the service's with --data-dir.") from None
        except OSError as error:
            raise InputError(f"cannot read the data directory {self.path}: {error.strerror}") from error

    def merge_write_ahead_logs(self) -> None:
        """Move all commits into the main database files, whichever connections are still open.

        If that fails, the commits stay in the WAL files, where the next start finds them.
        """
        for path in filter(Path.exists, (self.state_path, self.journal_path)):
            with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=2)) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def get_journal_mtime(self) -> float | None:
        """Return the time of the last write to the journal or its WAL, in Unix seconds."""
        return max((file.stat().st_mtime for file in self.path.glob(f"{self.journal_path.name}*")), default=None)

    def get_free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def get_size_bytes(self) -> int:
        total_bytes = 0
        for directory, _, names in self.path.walk():
            for name in names:
                with suppress(FileNotFoundError):
                    total_bytes += (directory / name).stat().st_size
        return total_bytes
