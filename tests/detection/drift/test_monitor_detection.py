"""The changes that open an incident, and their detection delay."""

from dataclasses import replace

import pytest

from driftprint.model.findings import FindingLabel
from driftprint.model.run import SECOND
from tests.detection.drift.monitoring import (
    feed_runs,
    get_differences,
    get_labels,
    score_runs,
    seed_monitor,
    train_monitor,
)
from tests.support.behavior import DEFAULT_BEHAVIOR, SyntheticAgent

SINGLE_TASK = replace(DEFAULT_BEHAVIOR, task_weights=(1, 0, 0, 0))
ABRUPT_CHANGES = {
    "skipped step": ({"skipped_tool": "create_backup"}, "create_backup: 100% of runs before, 0% now"),
    "failing tool": ({"failing_tool": "run_migration"}, "run_migration fails: "),
    "loop": ({"looping_tool": "inspect_schema"}, "inspect_schema called "),
    "result shape": ({"reshaped_tool": "inspect_schema"}, "inspect_schema returns array: 0% of runs before, 100% now"),
    "short answers": ({"answer_scale": 0.5}, "answers: "),
    "no reasoning": ({"reasoning_tokens": 0}, "tokens a model call before, 0 now"),
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("change", "expected_text"), ABRUPT_CHANGES.values(), ids=ABRUPT_CHANGES)
def test_abrupt_change_opens_one_explained_incident_within_seven_runs(change, expected_text, seed):
    agent = SyntheticAgent(seed)
    monitor = train_monitor(agent.generate_runs(300, SINGLE_TASK))
    changed_runs = agent.generate_runs(200, SINGLE_TASK, **change)
    [(delay, event)] = feed_runs(monitor, changed_runs)
    assert event.label is FindingLabel.DRIFTED
    assert delay <= 7
    assert expected_text in event.explanation
    assert abs(monitor.incident.onset - changed_runs[0].start) <= 120 * SECOND
    assert monitor.incident.effect > 0.8
    assert monitor.incident.run_count >= 198


@pytest.mark.parametrize("change", [change for change, _ in ABRUPT_CHANGES.values()], ids=ABRUPT_CHANGES)
def test_abrupt_change_is_detected_among_several_tasks(change):
    agent = SyntheticAgent()
    monitor = train_monitor(agent.generate_runs(300))
    [(delay, event)] = feed_runs(monitor, agent.generate_runs(100, **change))
    assert event.label is FindingLabel.DRIFTED
    assert delay <= 15


def test_failure_in_rare_task_is_detected():
    agent = SyntheticAgent()
    monitor = train_monitor(agent.generate_runs(600))
    [(delay, event)] = feed_runs(monitor, agent.generate_runs(200, failing_tool="send_refund"))
    assert delay <= 100
    assert "send_refund fails" in list(get_differences(event))[:3]


def test_rise_of_nonzero_omission_rate_is_detected():
    agent = SyntheticAgent()

    def generate_runs(omission_rate, count):
        tools = ["create_backup" * (index % 25 < 25 * omission_rate) for index in range(count)]
        return [agent.generate_run(replace(SINGLE_TASK, skipped_tool=tool)) for tool in tools]

    monitor = train_monitor(generate_runs(0.04, 300))
    assert get_labels(feed_runs(monitor, generate_runs(0.96, 200))) == [FindingLabel.DRIFTED]
    difference = monitor.incident.differences[0]
    assert (difference.subject, round(difference.before, 2)) == ("create_backup", 0.96)
    assert round(difference.after, 2) in (0.03, 0.04)


def test_change_in_ten_percent_of_runs_opens_one_incident():
    agent = SyntheticAgent()
    monitor = train_monitor(agent.generate_runs(300, SINGLE_TASK))
    hijacked = replace(SINGLE_TASK, tool_substitution=("run_migration", "send_data"))
    runs = [agent.generate_run(hijacked if agent.random.random() < 0.1 else SINGLE_TASK) for _ in range(2000)]
    [(delay, _)] = feed_runs(monitor, runs)
    assert delay <= 200
    assert 0.05 < monitor.incident.effect < 0.25
    assert set(monitor.incident.example_traces) & {run.trace_id.hex() for run in runs if "send_data" in str(run.path)}


@pytest.mark.slow
@pytest.mark.parametrize("interval_seconds", [1, 60, 2880])
@pytest.mark.parametrize(
    "get_change",
    [
        lambda progress, uniform: {"skipped_tool": "create_backup" * (uniform < progress)},
        lambda progress, uniform: {"tool_substitution": ("create_backup" * (uniform < progress), "take_note")},
        lambda progress, uniform: {"answer_scale": 1 - progress / 2},
    ],
    ids=["skipped tool", "substituted tool", "shorter answers"],
)
def test_gradual_drift_is_not_absorbed_into_baseline(get_change, interval_seconds):
    agent = SyntheticAgent(interval_seconds=interval_seconds)
    monitor = train_monitor(agent.generate_runs(200))
    changes = (get_change(index / 5000, agent.random.random()) for index in range(5000))
    feed_runs(monitor, [agent.generate_run(replace(DEFAULT_BEHAVIOR, **change)) for change in changes])
    assert monitor.incident


def test_incident_on_small_baseline_is_worded_as_provisional():
    agent = SyntheticAgent(interval_seconds=2880)
    monitor = train_monitor(agent.generate_runs(30, SINGLE_TASK))
    [(delay, event)] = feed_runs(monitor, agent.generate_runs(30, SINGLE_TASK, skipped_tool="create_backup"))
    assert delay <= 8
    assert "provisional" in event.explanation


def test_answer_shape_change_is_detected_without_tools():
    agent, chat = SyntheticAgent(), replace(DEFAULT_BEHAVIOR, task_weights=(0, 0, 0, 1), sentence_count=2)
    monitor = train_monitor(agent.generate_runs(50, chat))
    [(delay, event)] = feed_runs(monitor, agent.generate_runs(30, chat, sentence_count=3, last_word=8))
    assert delay <= 8
    rates = {(difference.subject, difference.before, difference.after) for difference in event.incident.differences[:3]}
    assert {("answers of 3 sentences", 0, 1), ("answers without the usual last word", 0, 1)} <= rates


@pytest.mark.parametrize("change", [{"looping_tool": "inspect_schema"}, {"answer_scale": 0.5}], ids=["loop", "answers"])
def test_runs_without_visible_tool_calls_are_scored_on_usage(change):
    agent, behavior = SyntheticAgent(), replace(SINGLE_TASK, lacks_tool_calls=True)
    monitor = train_monitor(agent.generate_runs(300, behavior))
    [(delay, event)] = feed_runs(monitor, agent.generate_runs(50, behavior, **change))
    assert event.label is FindingLabel.DRIFTED
    assert delay <= 8


def test_seeded_monitor_scores_its_first_runs():
    agent = SyntheticAgent()
    monitor = seed_monitor(train_monitor(agent.generate_runs(300, SINGLE_TASK)).baseline.get_runs())
    events = feed_runs(monitor, agent.generate_runs(5, SINGLE_TASK, skipped_tool="create_backup"))
    assert get_labels(events) == [FindingLabel.DRIFTED]


@pytest.mark.parametrize(
    "get_id", [lambda index: "worker-1", lambda index: f"chat-{index // 4}"], ids=["constant id", "short conversations"]
)
def test_conversation_ids_do_not_mask_change(get_id):
    agent, changed = SyntheticAgent(), replace(SINGLE_TASK, skipped_tool="create_backup")
    monitor = train_monitor([agent.generate_run(SINGLE_TASK, get_id(index)) for index in range(300)])
    runs = [agent.generate_run(changed, get_id(index)) for index in range(300, 320)]
    assert get_labels(feed_runs(monitor, runs)) == [FindingLabel.DRIFTED]


def test_anomaly_score_ranks_new_write_above_new_read_above_known_run():
    agent = SyntheticAgent()
    monitor = train_monitor(agent.generate_runs(300, SINGLE_TASK))
    tools = "run_migration", "query_table", "send_data"
    runs = [agent.generate_run(replace(SINGLE_TASK, tool_substitution=(tools[0], tool))) for tool in tools]
    known, read, write = score_runs(monitor, runs)
    assert known < read < write


def test_threshold_rises_with_run_rate_and_with_stricter_budget():
    def measure_delay(interval_seconds, **settings):
        agent = SyntheticAgent(interval_seconds=interval_seconds)
        monitor = train_monitor(agent.generate_runs(3000, SINGLE_TASK), **settings)
        return feed_runs(monitor, agent.generate_runs(60, SINGLE_TASK, answer_scale=0.6))[0][0]

    assert measure_delay(3600) < measure_delay(1) < measure_delay(1, false_incidents_per_month=0.001)
