"""Online backup of a data directory."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from driftprint.model.errors import InputError
from driftprint.storage.database import STORAGE_ERRORS, open_read_only
from driftprint.storage.directory import DataDirectory


def create_backup(source: DataDirectory, target: DataDirectory) -> None:
    """Copy `source` to the empty directory `target`. The copy is consistent even if the service is running.

    The journal, the state and the history are copied in this order. Each is then at least as recent as the one before,
    so that replay encounters no gap.
    """
    source.require_data()
    try:
        if target.path.resolve().is_relative_to(source.path.resolve()):
            raise InputError(f"the backup target {target.path} is inside the data directory")
        if target.path.exists() and any(target.path.iterdir()):
            raise InputError(f"{target.path} is not empty")
        with target.acquire_lock():
            temporary_path = target.state_path.with_suffix(".partial")
            _copy_database(source.journal_path, target.journal_path)
            _copy_database(source.state_path, temporary_path)
            _copy_history(source.history_path, target.history_path)
            temporary_path.rename(target.state_path)
    except STORAGE_ERRORS as error:
        raise InputError(f"the backup to {target.path} is incomplete: {error}") from error


def _copy_database(source: Path, target: Path) -> None:
    with open_read_only(source) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def _copy_history(source: Path, target: Path) -> None:
    """Copy the immutable segments. One that disappears was compacted into another, which the next pass copies."""
    target.mkdir()
    is_complete = False
    while not is_complete:
        is_complete = True
        for file in source.glob("*.parquet"):
            try:
                if not (target / file.name).exists():
                    shutil.copy2(file, target)
            except FileNotFoundError:
                is_complete = False
