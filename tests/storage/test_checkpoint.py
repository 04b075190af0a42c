import random
import sqlite3
from contextlib import closing

import pytest

from driftprint.model.errors import InputError
from driftprint.model.run import AgentId
from driftprint.storage.checkpoint import CheckpointStore
from driftprint.storage.codec import FORMAT_VERSION, encode_entry
from driftprint.storage.journal import Journal
from driftprint.storage.reader import StoreReader
from tests.storage.support import ExampleState, flip_bit


def write_checkpoint(path, state, position):
    with closing(CheckpointStore(path)) as store:
        store.write_checkpoint(position, 10 * position, map(encode_entry, state.snapshot()), {})
        return store.get_hash_key()


def read_checkpoint(path):
    with closing(CheckpointStore(path)) as store:
        store.restore_state(state := ExampleState())
        return dict(state.counts), dict(state.agents), store.get_progress(), store.get_hash_key()


def test_the_directory_and_its_files_are_private(directory, database):
    assert directory.path.stat().st_mode & 0o077 == directory.state_path.stat().st_mode & 0o007 == 0


def test_a_checkpoint_updates_and_deletes_entries_and_keeps_the_hash_key(directory):
    state = ExampleState()
    state.counts["a"] = state.counts["b"] = 1
    state.agents[3] = AgentId("b")
    hash_key = write_checkpoint(directory.state_path, state, 1)
    state.counts["a"] = 2
    del state.counts["b"]
    write_checkpoint(directory.state_path, state, 2)
    assert read_checkpoint(directory.state_path) == ({"a": 2}, {3: AgentId("b")}, (2, 20, 0, 0, 0), hash_key)


def test_a_missing_entry_is_an_error(directory, database):
    state = ExampleState()
    state.counts["a"] = state.counts["b"] = 1
    write_checkpoint(directory.state_path, state, 1)
    database.execute("DELETE FROM checkpoint WHERE rowid = 1")
    with pytest.raises(InputError, match=r"state\.db is corrupt .*expected 2 checkpoint entries, found 1"):
        read_checkpoint(directory.state_path)


@pytest.mark.slow
def test_no_bit_flip_in_the_database_file_changes_the_restored_state(directory, tmp_path):
    state = ExampleState()
    for number in range(300):
        state.agents[number] = AgentId(f"agent-{number}")
    write_checkpoint(directory.state_path, state, 1)
    expected, content = read_checkpoint(directory.state_path), directory.state_path.read_bytes()
    used_offsets = [offset for offset, byte in enumerate(content) if byte]
    rng, error_count = random.Random(1), 0
    for trial in range(300):
        path = tmp_path / f"{trial}.db"
        path.write_bytes(flip_bit(content, 8 * rng.choice(used_offsets) + rng.randrange(8)))
        try:
            assert read_checkpoint(path) == expected
        except InputError:
            error_count += 1
        path.unlink()
    assert error_count > 200


def test_a_missing_directory_a_newer_format_and_a_foreign_file_are_reported(directory):
    with pytest.raises(InputError, match="holds no Driftprint data"):
        StoreReader(directory.path)
    with closing(sqlite3.connect(directory.state_path)) as newer:
        newer.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    for read in lambda: CheckpointStore(directory.state_path), StoreReader(directory.path).get_views:
        with pytest.raises(InputError, match="from a newer Driftprint"):
            read()
    directory.journal_path.write_bytes(b"not SQLite" * 100)
    with pytest.raises(InputError, match=r"journal\.db is corrupt \(file is not a database"):
        Journal(directory.journal_path)
