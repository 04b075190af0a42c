from driftprint.model.run import AgentId
from driftprint.pipeline.assembly import completed_run_index
from driftprint.pipeline.assembly.completed_run_index import CompletedRunIndex
from tests.support.state import copy_state

AGENT = AgentId("migrator")


def test_records_expire_in_insertion_order_before_and_after_a_restart(monkeypatch):
    monkeypatch.setattr(completed_run_index, "MAX_SEGMENTS", 2)
    monkeypatch.setattr(completed_run_index, "RECORDS_PER_SEGMENT", 3)
    index, ids = CompletedRunIndex(), [((number % 2).to_bytes(16), number.to_bytes(8)) for number in range(10)]
    for trace_id, span_id in ids:
        index.add_run(trace_id, span_id, 0, 0, AGENT)
    for instance in index, copy_state(index, CompletedRunIndex()):
        assert [bool(instance.find_record(*pair)) for pair in ids] == [False] * 6 + [True] * 4


def test_a_trace_id_is_matched_only_at_a_record_boundary():
    index = CompletedRunIndex()
    for _ in range(3):
        index.add_run(bytes(16), bytes(8), 0, 0, AGENT)
    assert [index.get_agent(record) for record in index.get_latest_records(bytes(16), 64)] == [AGENT] * 3
