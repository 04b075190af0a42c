"""Detects data loss in a data directory at startup, and lets the operator accept it."""

import time
from contextlib import closing
from pathlib import Path

from driftprint.model.errors import InputError
from driftprint.storage.checkpoint import CheckpointStore
from driftprint.storage.codec import CorruptRecordError
from driftprint.storage.database import RECOVERY_ADVICE, get_format_version, open_read_only
from driftprint.storage.directory import DataDirectory
from driftprint.storage.journal import Journal, JournalEntry, encode_payload


def open_verified(directory: DataDirectory) -> tuple[CheckpointStore, Journal]:
    """Open both databases. Raise `InputError` unless they contain all data that the service has acknowledged."""
    journal = Journal(directory.journal_path)
    journal.check_integrity()
    if _is_state_lost(directory, journal):
        raise _build_loss_error(directory, "state.db is missing or empty, although the service has run here")
    store = CheckpointStore(directory.state_path)
    if missing_count := _count_missing_entries(store, journal):
        raise _build_loss_error(
            directory,
            f"{missing_count} acknowledged journal entries are in neither journal.db nor the checkpoint in state.db. "
            "One of them is truncated, outdated, or was copied without its -wal file",
        )
    # An online backup ends its journal earlier than its outbox. New entries follow the latter, which leaves a gap.
    published_position = store.get_progress().published_position
    if published_position > journal.get_last_position_and_time()[0]:
        store.accept_journal_gaps(published_position)
    return store, journal


def recover_directory(directory: DataDirectory) -> list[str]:
    """Make `directory` usable again with all data that is still intact. Return a description of each loss."""
    losses: list[str] = []
    with (
        directory.acquire_lock(),
        closing(_recover_journal(directory, losses)) as journal,
        closing(_recover_state(directory, journal, losses)) as store,
    ):
        if missing_count := _count_missing_entries(store, journal):
            losses.append(f"{missing_count} journal entries are lost, with any spans and commands in them.")
            last_position, last_time = journal.get_last_position_and_time()
            position = journal.get_acknowledged_position()
            if position > last_position:  # New entries must continue after the lost ones.
                tick_time = max(last_time, store.get_progress().checkpoint_time)
                journal.append([JournalEntry(position, tick_time, *encode_payload(None))])
            store.accept_journal_gaps(position)
    return losses


def _recover_journal(directory: DataDirectory, losses: list[str]) -> Journal:
    intact_entries: list[JournalEntry] = []
    try:
        with closing(Journal(directory.journal_path)) as journal:
            intact_entries.extend(entry for entry in journal.read_entries(0, 2**63 - 1) if entry.body)
            journal.check_integrity()
    except CorruptRecordError:
        losses.append(f"journal.db is corrupt and was renamed to {_set_aside(directory.journal_path)}.")
        journal = Journal(directory.journal_path)
        journal.append(intact_entries)
        return journal
    return Journal(directory.journal_path)


def _recover_state(directory: DataDirectory, journal: Journal, losses: list[str]) -> CheckpointStore:
    try:
        if _is_state_lost(directory, journal):
            losses.append("state.db is missing or empty. Baselines, incidents, findings and unsent events are lost.")
            _set_aside(directory.state_path)
        else:
            with closing(CheckpointStore(directory.state_path)) as store:
                if deleted_count := store.delete_corrupt_entries():
                    losses.append(
                        f"{deleted_count} checkpoint entries are lost, each an agent, open run or index entry."
                    )
    except CorruptRecordError:
        losses.append(f"state.db is corrupt and was renamed to {_set_aside(directory.state_path)}. Its data is lost.")
    return CheckpointStore(directory.state_path)


def _is_state_lost(directory: DataDirectory, journal: Journal) -> bool:
    if directory.state_path.exists() and directory.state_path.stat().st_size:
        with open_read_only(directory.state_path) as database:
            if get_format_version(database):
                return False
    return bool(journal.get_acknowledged_position()) or any(directory.history_path.glob("*.parquet"))


def _count_missing_entries(store: CheckpointStore, journal: Journal) -> int:
    """Journal positions are consecutive, so every one after the checkpoint must be present."""
    start = max(store.get_progress().checkpoint_position, store.get_accepted_gap_position())
    return max(0, journal.get_acknowledged_position() - start - journal.count_entries(start))


def _set_aside(path: Path) -> str:
    """Rename a database and its WAL files, and return its new name."""
    name = f"corrupt-{int(time.time())}-{path.name}"
    for suffix in "", "-wal", "-shm":
        if (file := path.with_name(path.name + suffix)).exists():
            file.rename(path.with_name(name + suffix))
    return name


def _build_loss_error(directory: DataDirectory, cause: str) -> InputError:
    return InputError(f"data is missing from {directory.path}: {cause}. {RECOVERY_ADVICE}")
