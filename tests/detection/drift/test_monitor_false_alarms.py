"""The variation that must not open an incident."""

import math
from dataclasses import replace

import msgspec
import pytest

from driftprint.detection.features.binary_features import UNKNOWN_ENDING
from driftprint.model.findings import FindingLabel
from tests.detection.drift.monitoring import feed_runs, seed_monitor, train_monitor
from tests.support.behavior import DEFAULT_BEHAVIOR, SyntheticAgent
from tests.support.runs import make_run

BURST_CHANGES = {
    "known task": lambda index: {"task_weights": (0, 0, 1, 0)},
    "new path": lambda index: {"task_weights": (1, 0, 0, 0), "looping_tool": "inspect_schema"},
    "long answers": lambda index: {"answer_scale": 5},
    "unique tools": lambda index: {"tool_substitution": ("inspect_schema", f"send_{index}")},
}


@pytest.mark.slow
def test_diurnal_task_mix_opens_no_incident_in_100_000_runs():
    def get_behavior(minute):
        night = (1 - math.cos(2 * math.pi * minute / 1440)) / 2
        return replace(DEFAULT_BEHAVIOR, task_weights=(6 - 5 * night, 3 - 2 * night, 0.5 + 6 * night, 0.5 + 2 * night))

    agent, behaviors = SyntheticAgent(), [get_behavior(minute) for minute in range(1440)]
    monitor = train_monitor(agent.generate_run(behaviors[minute % 1440]) for minute in range(100_000))
    assert monitor.baseline.frozen
    assert len(msgspec.msgpack.encode(monitor.get_state())) < 60_000


@pytest.mark.parametrize("seed", range(5))
def test_new_proportions_of_known_tasks_give_one_traffic_shift(seed):
    agent = SyntheticAgent(seed)
    monitor = train_monitor(agent.generate_runs(300, task_weights=(80, 15, 5, 0)))
    [(delay, event)] = feed_runs(monitor, agent.generate_runs(600, task_weights=(5, 15, 80, 0)))
    assert (event.label, event.incident) == (FindingLabel.TRAFFIC_SHIFT, None)
    assert delay <= 150
    assert "find_order → check_policy → send_refund: " in event.explanation


@pytest.mark.parametrize(
    "change",
    [
        {"duration_seconds": 500},
        {"input_scale": 20},
        {"answer_scale": 1.05},
        {"reasoning_tokens": None},
        {"sentence_count": 2},
    ],
    ids=["slower tools", "longer inputs", "negligible effect", "reasoning not reported", "content captured"],
)
def test_irrelevant_change_gives_no_event(change):
    agent = SyntheticAgent()
    assert feed_runs(train_monitor(agent.generate_runs(300)), agent.generate_runs(1000, **change)) == []


def test_missing_token_counts_are_no_evidence():
    agent = SyntheticAgent()
    monitor = train_monitor(agent.generate_runs(300))
    runs = [
        msgspec.structs.replace(run, output_tokens=None, turn_output_tokens=(None,) * run.model_calls)
        for run in agent.generate_runs(300)
    ]
    assert feed_runs(monitor, runs) == []


def test_last_word_hashed_with_another_key_is_no_evidence():
    agent = SyntheticAgent()
    monitor = seed_monitor(agent.generate_runs(300, sentence_count=2, last_word=UNKNOWN_ENDING), frozen=True)
    assert feed_runs(monitor, agent.generate_runs(100, sentence_count=2)) == []


@pytest.mark.slow
@pytest.mark.parametrize("training_run_count", [100, 1000])
@pytest.mark.parametrize("get_change", BURST_CHANGES.values(), ids=BURST_CHANGES)
def test_burst_in_one_conversation_neither_opens_incident_nor_fills_baseline(get_change, training_run_count):
    agent = SyntheticAgent()
    monitor = train_monitor(agent.generate_runs(training_run_count))
    burst = [agent.generate_run(replace(DEFAULT_BEHAVIOR, **get_change(index)), "one user") for index in range(200)]
    assert feed_runs(monitor, burst + agent.generate_runs(400)) == []
    assert sum(burst[0].start <= run.start <= burst[-1].start for run in monitor.baseline.get_runs()) <= 24


def test_correlation_within_conversations_opens_no_incident():
    agent, runs = SyntheticAgent(), []
    for index in range(1500):
        weights = agent.random.choices([(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 0, 1)], (5, 3, 1))[0]
        behavior = replace(DEFAULT_BEHAVIOR, task_weights=weights, answer_scale=agent.random.lognormvariate(0, 0.4))
        runs += agent.generate_runs(agent.random.randint(1, 12), behavior, f"chat-{index}")
    assert train_monitor(runs).incident is None


@pytest.mark.slow
def test_unique_signatures_open_no_incident_and_keep_state_bounded():
    random = SyntheticAgent().random
    tools = [f"tool_{index}" for index in range(60)]
    monitor = train_monitor(
        make_run(" ".join(random.choices(tools, k=random.randint(3, 20))), tokens=random.randint(20, 200))
        for _ in range(3000)
    )
    assert len(msgspec.msgpack.encode(monitor.get_state())) < 100_000


def test_no_event_while_learning():
    agent = SyntheticAgent()
    monitor = train_monitor(agent.generate_runs(10))
    assert feed_runs(monitor, agent.generate_runs(10, looping_tool="inspect_schema")) == []
