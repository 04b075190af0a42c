import pytest

from driftprint.storage import outbox
from driftprint.storage.codec import CorruptRecordError
from driftprint.storage.outbox import OutboxEntry
from tests.storage.support import iter_bit_flips


def test_the_outbox_keeps_order_evicts_findings_last_and_counts_events(database):
    finding = OutboxEntry.from_request(b"f" * 900, 1, has_findings=True)
    old, new = OutboxEntry.from_request(b"o" * 900, 5), OutboxEntry.from_request(b"n" * 900, 7)
    newest = OutboxEntry.from_request(b"x", 9)
    max_bytes = 2 * len(old.body) + len(newest.body)
    assert outbox.enqueue_entries(database, [finding, old, new, newest], max_bytes) == 5
    batch = outbox.read_oldest_entries(database, 1800)
    assert [entry.decode_request() for entry in batch.values()] == [b"f" * 900, b"n" * 900]
    assert list(batch.values()) == [finding, new]
    assert list(outbox.read_oldest_entries(database, 0).values()) == [finding]
    outbox.delete_entries(database, max(batch))
    assert outbox.get_backlog(database)[0] == 9


def test_every_bit_flip_in_an_entry_is_an_error():
    for body in iter_bit_flips(OutboxEntry.from_request(bytes(range(100)), 1).body):
        with pytest.raises(CorruptRecordError):
            OutboxEntry(body, 1).decode_request()
