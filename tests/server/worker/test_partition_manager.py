"""Ordering, time and state in a worker, simulated without a broker."""

import os
from itertools import count
from zlib import crc32

import pytest
from msgspec import convert

from driftprint.config.root import Settings
from driftprint.model.commands import (
    AcceptBaseline,
    AllowEscalation,
    ForgetAgent,
    ResetBaseline,
    SnoozeAlerts,
    UndoDecision,
)
from driftprint.model.errors import InputError
from driftprint.model.run import SECOND, AgentId
from driftprint.server import checkpoint
from driftprint.server.worker import partitioner, watermark_buffer
from driftprint.server.worker.chunked_state import CHUNK_BYTES, ChunkedState
from driftprint.server.worker.messages import AgentViewUpdate, CommandReply, CommandRequest, ShuffleBatch
from driftprint.server.worker.partitioner import compute_partition
from driftprint.storage import codec
from driftprint.translator.otlp.encoding import encode_delimited, encode_tag
from tests.server.worker import traffic
from tests.server.worker.simulation import WorkerSimulation
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_trace_request


def compute_trace_partition(body):
    """Partition by trace id, as the Collector does. Each request of `traffic` has one trace, with a fixed id prefix."""
    start = body.index(bytes([16, 0, 0, 0]), body.index(b"service.name")) + 1
    return crc32(body[start : start + 16]) % 2


@pytest.mark.slow
@pytest.mark.parametrize("restart_after_commit", [False, True])
def test_backlog_consumed_partition_by_partition_is_scored_in_order(tmp_path, restart_after_commit):
    worker = WorkerSimulation(tmp_path, Settings(), restart_after_commit=restart_after_commit)
    requests = list(enumerate(part for phase in traffic.generate_phases() for part in phase))
    for partition in 0, 1:
        for number, (signal, body) in requests:
            if compute_trace_partition(body) == partition:
                worker.send_request(partition, number / 2, body, signal)
            if number % 100 == 0:
                worker.commit()
    for start in 400, 420:
        worker.send_ticks(start, start + 20)
        worker.flush_stages()

    runs = worker.read_runs("agent", "start", "model_calls")
    assert len(set(runs)) == len(runs) == traffic.RUN_COUNT
    starts = [start for agent, start, _ in runs if agent == "careless"]
    assert starts == sorted(starts)
    assert {(agent, calls) for agent, _, calls in runs if agent in ("slow", "loose")} == {("slow", 3), ("loose", 2)}
    assert worker.get_findings() == traffic.EXPECTED_FINDINGS
    assert sum(view.totals.runs for view in worker.manager.get_views()) == traffic.RUN_COUNT
    assert not worker.list_store_keys("assembly.traces")


def test_outage_does_not_truncate_a_run(tmp_path):
    worker, spans = WorkerSimulation(tmp_path, Settings()), make_agent_spans("look save")
    worker.send_ticks(0, 1)
    worker.send_request(0, 1, make_trace_request(spans[:2]))
    worker.send_request(0, 86_400, make_trace_request(spans[2:]))
    worker.send_ticks(86_401, 86_420)
    worker.flush_stages()
    assert worker.read_runs("model_calls") == [(3,)]


def test_ticks_alone_time_out_an_incomplete_run(tmp_path):
    worker = WorkerSimulation(tmp_path, Settings())
    worker.send_request(0, 0, make_trace_request(make_agent_spans("look save")[:2]))
    worker.send_ticks(0, 890)
    worker.flush_stages()
    assert worker.read_runs("model_calls") == []
    worker.send_ticks(890, 1_820)
    worker.flush_stages()
    assert worker.read_runs("model_calls") == [(1,)]


def test_future_timestamp_is_clamped(tmp_path):
    worker = WorkerSimulation(tmp_path, Settings())
    worker.send_request(0, 10**10, make_trace_request(make_agent_spans("look")))
    worker.commit()
    assert worker.manager.timestamp < 10**13


def test_buffering_for_a_stalled_partition_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(watermark_buffer, "MAX_BUFFERED_ITEMS", 3)
    worker = WorkerSimulation(tmp_path, Settings(), restart_after_commit=True)
    for number in range(11):
        worker.send_request(0, 20 * number, make_trace_request(make_agent_spans("look", content=True)))
    worker.flush_stages()
    assert len(worker.read_runs("trace_id")) == 10 - 2 * 3
    worker.send_ticks(201, 220)
    worker.flush_stages()
    assert len(set(worker.read_runs("trace_id"))) == len(worker.read_runs("trace_id")) == 11


@pytest.mark.slow
def test_large_output_is_split_into_messages(tmp_path, monkeypatch):
    monkeypatch.setattr(partitioner, "MAX_BATCH_ITEMS", 4)
    worker = WorkerSimulation(tmp_path, Settings())
    worker.send_request(0, 0, make_trace_request([span for _ in range(10) for span in make_agent_spans("look")]))
    worker.send_ticks(0, 20)
    worker.flush_stages()
    messages = worker.get_messages(worker.topics.by_agent, ShuffleBatch)
    assert max(sum(len(item.batch.runs) for item in message.slots) for message in messages) == 4
    assert len(worker.read_runs("trace_id")) == 10


def test_logged_runs_are_counted_once_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 3_600)
    monkeypatch.setattr(checkpoint, "MAX_INTERVAL_SECONDS", 3_600)
    worker = WorkerSimulation(tmp_path, Settings())
    for time in 0, 20, 40:
        worker.send_request(0, time, make_trace_request(make_agent_spans("look")))
        worker.send_ticks(time, time + 20)
        worker.flush_stages()
    for has_log in True, False:
        assert bool(worker.list_store_keys("profile.log")) is has_log
        worker.restart()
        worker.commit()
        assert [view.totals.runs for view in worker.manager.get_views()] == [3]
    assert len(worker.read_runs("trace_id")) == len(worker.produced[worker.topics.events]) == 3


def test_conversation_is_joined_across_partitions(tmp_path):
    settings = convert({"telemetry": {"unit": "conversation", "conversation_timeout_seconds": 60}}, Settings)
    worker = WorkerSimulation(tmp_path, settings, restart_after_commit=True)
    for partition, script in enumerate(("look", "save")):
        worker.send_request(
            partition,
            0,
            make_trace_request(make_agent_spans(script, conversation="one", start=START + partition * 9 * SECOND)),
        )
    for start in 0, 50:
        worker.send_ticks(start, start + 50)
        worker.flush_stages()
    assert worker.read_runs("tools") == [(["look", "save"],)]


def test_commands_get_replies_and_survive_a_restart(tmp_path):
    worker, agent = WorkerSimulation(tmp_path, Settings(), restart_after_commit=True), AgentId("migrator")
    worker.send_request(0, 0, make_trace_request(make_agent_spans("look")))
    worker.send_ticks(0, 20)
    worker.flush_stages()
    for command_type in ForgetAgent, ResetBaseline:
        request = CommandRequest(command_type.__name__, agent, command_type(agent=agent, time=START, reason="retired"))
        worker.deliver_record(worker.topics.by_agent, compute_partition(agent, 2), codec.encode_message(request))
        worker.commit()
    forgotten, rejected = worker.get_messages(worker.topics.fleet, CommandReply)
    assert [finding.label for finding in forgotten.findings] == ["forgotten"]
    assert "no agent called migrator" in rejected.error
    assert worker.get_messages(worker.topics.fleet, AgentViewUpdate)[-1] == AgentViewUpdate(agent, None)


def test_partition_assignment_is_stable_across_releases():
    assert [compute_partition(key, 12) for key in ("shop", AgentId("migrator"), AgentId("migrator", "prod"))] == [
        6,
        3,
        7,
    ]


def test_large_record_is_chunked_and_leaves_no_stale_chunks():
    store = {}
    for size in 5 * CHUNK_BYTES + 1, CHUNK_BYTES, 0, 2 * CHUNK_BYTES, None:
        state, record = ChunkedState(), None if size is None else codec.add_header(os.urandom(size))
        state.join_chunks(list(store.items()), [])
        store |= state.split_records([(b"table/key", record)])
        store = {key: value for key, value in store.items() if value is not None}
        assert dict(ChunkedState().join_chunks(list(store.items()), [])).get(b"table/key") == record
        assert all(len(value) < 1_000_000 for value in store.values())
    assert store == {}


def test_newer_format_stops_the_worker(tmp_path, monkeypatch):
    worker = WorkerSimulation(tmp_path, Settings())
    with monkeypatch.context() as patch:
        patch.setattr(codec, "FORMAT_VERSION", codec.FORMAT_VERSION + 1)
        records, changes = worker.manager.prepare_commit()
    with pytest.raises(InputError, match="newer Driftprint"):
        worker.deliver_record(records[0].topic, 0, records[0].value)
    worker.stores[0] = dict(changes[0])
    with pytest.raises(InputError, match="newer Driftprint"):
        worker.restart()


def test_corrupt_message_or_store_entry_stops_the_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 60)
    worker = WorkerSimulation(tmp_path, Settings())
    for time in 0, 20:
        worker.send_request(0, time, make_trace_request(make_agent_spans("look")))
        worker.send_ticks(time, time + 20)
        worker.flush_stages()
    with pytest.raises(codec.CorruptRecordError):
        worker.deliver_record(worker.topics.by_agent, 0, worker.produced[worker.topics.by_agent][-1][:-1])
    assert worker.list_store_keys("profile.log")
    for store in worker.stores.values():
        for key, value in list(store.items()):
            store[key] = value[:-1]
            with pytest.raises(codec.CorruptRecordError):
                worker.restart()
            store[key] = value


def test_request_of_empty_records_is_skipped_and_counted(tmp_path):
    worker = WorkerSimulation(tmp_path, Settings())
    worker.send_request(0, 0, encode_delimited(encode_tag(1), encode_delimited(encode_tag(2), b"\x12\x00" * 2**22)))
    worker.send_request(0, 0, make_trace_request(make_agent_spans("look")))
    worker.send_ticks(0, 20)
    worker.flush_stages()
    get_sample = worker.metrics.registry.get_sample_value
    assert get_sample("driftprint_limits_reached_total", {"limit": "empty_records"}) == 1
    assert get_sample("driftprint_requests_total", {"signal": "traces", "result": "invalid"}) == 1
    assert len(worker.read_runs("trace_id")) == 1


@pytest.mark.slow
def test_decisions_are_previewed_and_undone_across_restarts(tmp_path):
    worker, agent = WorkerSimulation(tmp_path, Settings(), restart_after_commit=True), AgentId("migrator")
    scripts = ["look backup migrate"] * 60 + ["look migrate"] * 25 + ["look drop_table"]
    runs = (make_agent_spans(script, start=START + index * 60 * SECOND) for index, script in enumerate(scripts))
    worker.send_request(0, 0, make_trace_request([span for spans in runs for span in spans]))
    worker.send_ticks(0, 40)
    worker.flush_stages()

    def send_command(command_type=None, **fields):
        """Return the reply and the agent's view. Without `command_type`, request a preview."""
        command = command_type and command_type(agent=agent, time=START + next(times), reason="", **fields)
        request = CommandRequest("id", agent, command, is_preview=not command)
        worker.deliver_record(worker.topics.by_agent, compute_partition(agent, 2), codec.encode_message(request))
        worker.commit()
        return worker.get_messages(worker.topics.fleet, CommandReply)[-1], worker.manager.get_views()[0]

    times = count()
    _, view = send_command(SnoozeAlerts, end=START + 1)
    assert view.get_snooze_end(view.incidents[0].id) == START + 1
    assert list(send_command()[0].preview.tools) == ["drop_table"]
    assert send_command(AllowEscalation, subject="drop_table")[1].totals.open_findings == ()
    assert send_command(AcceptBaseline, preview_id=send_command()[0].preview.id)[1].incidents == []
    assert send_command(UndoDecision)[1].profile.baseline == view.profile.baseline
    assert send_command(UndoDecision)[1].totals.open_findings == view.totals.open_findings
    assert "No decision" in send_command(UndoDecision)[0].error
