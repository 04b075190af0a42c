"""Kafka records written by release 0.1.0 are read without loss."""

import json
from itertools import chain

import msgspec
import pytest

from driftprint.config.root import Settings
from driftprint.server.worker.messages import AgentViewUpdate, CommandReply, FindingMessage
from driftprint.storage.migrations import decode_message, is_legacy_changelog
from driftprint.translator.otlp.signal import Signal
from tests.server.worker.simulation import WorkerSimulation
from tests.storage.migrations.fixtures import (
    assert_equal_but_for_key,
    extract_fixture,
    sort_by_agent,
    summarize_findings,
    summarize_views,
)


@pytest.fixture
def topics(tmp_path):
    return msgspec.msgpack.decode((extract_fixture("kafka.tar.xz", tmp_path) / "topics.msgpack").read_bytes())


@pytest.fixture
def expected(topics, tmp_path):
    return json.loads((tmp_path / "expected.json").read_text())


def get_findings(worker):
    return summarize_findings(each.finding for each in worker.get_messages(worker.topics.fleet, FindingMessage))


def test_the_hash_key_and_all_broadcasts_are_read(topics, expected, tmp_path):
    worker = WorkerSimulation(tmp_path / "history", Settings())
    worker.produced[worker.topics.fleet] = topics["broadcasts"]
    updates, replies = (worker.get_messages(worker.topics.fleet, kind) for kind in (AgentViewUpdate, CommandReply))
    assert decode_message(topics["key"], bytes) == b"key"
    assert get_findings(worker) == sort_by_agent(expected["broadcast_findings"])
    assert summarize_views(update.view for update in updates) == expected["broadcast_views"]
    assert {
        reply.id: [
            [each.label for each in reply.findings],
            reply.baseline and len(reply.baseline.runs),
            bool(reply.error),
        ]
        for reply in replies
    } == expected["replies"]


@pytest.mark.slow
@pytest.mark.parametrize("restart_after_commit", [False, True])
def test_a_worker_continues_from_the_changelog_as_the_release_did(topics, expected, tmp_path, restart_after_commit):
    worker = WorkerSimulation(tmp_path / "history", Settings(), restart_after_commit=restart_after_commit)
    worker.stores, worker._offset = topics["changelog"], topics["offset"]
    old_keys = set(chain(*worker.stores.values()))
    for _ in range(2):  # The first transaction is aborted.
        worker.restart()
        assert_equal_but_for_key(summarize_views(worker.manager.get_views()), expected["views_at_restart"])
        assert all(is_legacy_changelog(store.items()) for store in worker.stores.values())

    for record in topics["unread"]:
        worker.deliver_record(*record)
    worker.flush_stages()
    assert old_keys.isdisjoint(chain(*worker.stores.values()))
    for partition, time, body, signal_name in topics["requests"]:
        worker.send_request(partition, time, body, Signal(signal_name))
    for start in 400, 420:
        worker.send_ticks(start, start + 20)
        worker.flush_stages()

    assert_equal_but_for_key(get_findings(worker), sort_by_agent(expected["findings"]))
    assert_equal_but_for_key(summarize_views(worker.manager.get_views()), expected["views"])
