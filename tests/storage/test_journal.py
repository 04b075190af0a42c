import sqlite3
from contextlib import closing

import pytest

from driftprint.model.commands import ResetBaseline
from driftprint.model.run import AgentId, Evaluation
from driftprint.storage.codec import CorruptRecordError
from driftprint.storage.journal import Journal, JournalEntry, decode_payload, encode_payload
from driftprint.translator.batch import SpanBatch

PAYLOADS = [
    SpanBatch(analyzed_count=3),
    None,
    ResetBaseline(agent=AgentId("a"), time=1, reason="rebuilt"),
    [Evaluation(AgentId("a"), b"t", b"s", 1, "polite", True)],
    None,
]
ENTRIES = [JournalEntry(position, 10 * position, *encode_payload(each)) for position, each in enumerate(PAYLOADS, 1)]


@pytest.fixture
def journal(directory):
    with closing(Journal(directory.journal_path)) as journal:
        journal.append(ENTRIES)
        yield journal


def test_every_kind_of_payload_round_trips(journal):
    assert list(map(decode_payload, journal.read_entries(0, 5))) == PAYLOADS


def test_truncation_keeps_later_entries(journal, directory):
    journal.truncate(2)
    assert list(journal.read_entries(0, 4)) == ENTRIES[2:4]
    assert Journal(directory.journal_path).get_last_position_and_time() == (5, 50)


@pytest.mark.parametrize("change", ["time = time + 1024", "kind = 3", "body = substr(body, 2)", "body = 1"])
def test_a_corrupt_column_invalidates_only_its_entry(journal, directory, change):
    with closing(sqlite3.connect(directory.journal_path, autocommit=True)) as database:
        database.execute(f"UPDATE journal SET {change} WHERE position = 5")
    *intact, corrupt = journal.read_entries(0, 5)
    assert intact == ENTRIES[:4]
    assert journal.get_last_position_and_time() == (5, 40)
    with pytest.raises(CorruptRecordError, match="position 5"):
        decode_payload(corrupt)
