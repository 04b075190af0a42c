import msgspec
import pytest

from driftprint.model.errors import InputError
from driftprint.model.findings import Finding
from driftprint.model.run import AgentId
from driftprint.pipeline.state import StateEntry, StateTable
from driftprint.storage import codec
from driftprint.storage.codec import CorruptRecordError, decode_record, encode_entry, encode_record, restore_state
from driftprint.storage.migrations import decode_message
from tests.storage.support import AGENTS, ExampleState, iter_bit_flips, make_finding


def test_every_bit_flip_and_truncation_of_a_record_is_an_error():
    record = encode_record(make_finding(1))
    assert decode_record(record, Finding) == make_finding(1)
    for corrupt in [*iter_bit_flips(record), *(record[:length] for length in range(len(record)))]:
        with pytest.raises(CorruptRecordError):
            decode_record(corrupt, Finding)


def test_every_bit_flip_in_a_message_is_an_error():
    message = codec.encode_message(make_finding(1))
    assert decode_message(message, Finding) == make_finding(1)
    for corrupt in iter_bit_flips(message):
        with pytest.raises(CorruptRecordError):
            decode_message(corrupt, Finding)


def test_every_bit_flip_in_a_state_key_is_an_error():
    key, record = encode_entry(StateEntry(AGENTS, 7, AgentId("a")))
    for corrupt in iter_bit_flips(key):
        with pytest.raises(CorruptRecordError):
            restore_state(ExampleState(), [(corrupt, record)])


def test_an_unknown_field_is_an_error():
    fields = msgspec.structs.asdict(make_finding(1))
    fields["topic"] = fields.pop("subject")
    with pytest.raises(CorruptRecordError, match="unknown field `topic`"):
        decode_record(encode_record(fields), Finding)
    with pytest.raises(CorruptRecordError):
        decode_record(encode_record(["name", "namespace", "extra"]), AgentId)


def test_an_unknown_table_is_an_error():
    entry = encode_entry(StateEntry(StateTable("test.renamed", int, int), 1, 2))
    with pytest.raises(CorruptRecordError, match=r"test\.renamed"):
        restore_state(ExampleState(), [entry])


def test_a_newer_record_is_not_reported_as_corrupt(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(codec, "FORMAT_VERSION", codec.FORMAT_VERSION + 1)
        record = encode_record(1)
    with pytest.raises(InputError, match="newer Driftprint") as raised:
        decode_record(record, int)
    assert not isinstance(raised.value, CorruptRecordError)
