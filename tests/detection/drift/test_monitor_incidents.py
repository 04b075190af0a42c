"""The life cycle of an incident, and the growth of the baseline."""

from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftprint.detection.drift.baseline import DENSE_SAMPLING_RUNS, MAX_BASELINE_RUNS, SPARSE_SAMPLING_RUNS, WEEK
from driftprint.detection.signature.optional_fields import map_optional_fields
from driftprint.model.findings import FindingLabel
from driftprint.model.run import get_tool_names
from tests.detection.drift.monitoring import (
    feed_runs,
    get_labels,
    restart_monitor,
    score_runs,
    seed_monitor,
    train_monitor,
)
from tests.support.behavior import DEFAULT_BEHAVIOR, SyntheticAgent

SKIPS_BACKUP = replace(DEFAULT_BEHAVIOR, skipped_tool="create_backup")


@pytest.fixture
def agent():
    return SyntheticAgent()


@pytest.fixture
def drifted_monitor(agent):
    monitor = train_monitor(agent.generate_runs(300))
    assert get_labels(feed_runs(monitor, agent.generate_runs(100, SKIPS_BACKUP))) == [FindingLabel.DRIFTED]
    return monitor


def test_recovery_closes_incident_and_excludes_its_runs_from_baseline(agent, drifted_monitor):
    incident_id = drifted_monitor.incident.id
    [(delay, event)] = feed_runs(drifted_monitor, agent.generate_runs(1000))
    assert event.label == event.incident.outcome == FindingLabel.RECOVERED
    assert (event.incident.id, drifted_monitor.incident) == (incident_id, None)
    assert delay <= 80
    assert len(drifted_monitor.baseline) > 500
    tasks = [get_tool_names(run.path) for run in drifted_monitor.baseline.get_runs()]
    assert all("create_backup" in tools for tools in tasks if "run_migration" in tools)


def test_recovered_incident_ends_with_its_last_affected_run(agent, drifted_monitor):
    affected_count, healthy_runs = drifted_monitor.incident.run_count, agent.generate_runs(200)
    [(_, event)] = feed_runs(drifted_monitor, healthy_runs)
    assert event.incident.ended <= healthy_runs[0].start < event.incident.closed
    assert event.incident.run_count == pytest.approx(affected_count, abs=10)


def test_incident_survives_restart_and_elapsed_time(agent, drifted_monitor):
    monitor = restart_monitor(drifted_monitor)
    assert (monitor.incident, monitor.evidence) == (drifted_monitor.incident, 1)
    agent.run_count += 100_000
    assert feed_runs(monitor, agent.generate_runs(2000, SKIPS_BACKUP)) == []


def test_halved_or_replaced_fault_keeps_incident_open(agent, drifted_monitor):
    halved = [agent.generate_run(SKIPS_BACKUP if index % 2 else DEFAULT_BEHAVIOR) for index in range(500)]
    assert feed_runs(drifted_monitor, halved) == []
    assert feed_runs(drifted_monitor, agent.generate_runs(500, answer_scale=0.4)) == []
    assert get_labels(feed_runs(drifted_monitor, agent.generate_runs(300))) == [FindingLabel.RECOVERED]


def test_incident_stays_open_without_runs_in_its_scope(agent):
    monitor = train_monitor(agent.generate_runs(600))
    events = feed_runs(monitor, agent.generate_runs(300, failing_tool="send_refund"))
    assert get_labels(events) == [FindingLabel.DRIFTED]
    assert feed_runs(monitor, agent.generate_runs(500, task_weights=(5, 3, 0, 1))) == []


def test_accept_makes_incident_runs_the_baseline(agent, drifted_monitor):
    previous_id = drifted_monitor.baseline.id
    closed = drifted_monitor.accept_incident(time=5)
    assert (closed.outcome, closed.closed, drifted_monitor.incident) == (FindingLabel.ACCEPTED, 5, None)
    assert drifted_monitor.baseline.id != previous_id
    assert feed_runs(drifted_monitor, agent.generate_runs(500, SKIPS_BACKUP)) == []
    assert get_labels(feed_runs(drifted_monitor, agent.generate_runs(50))) == [FindingLabel.DRIFTED]


def test_accept_without_incident_changes_nothing(agent):
    monitor = train_monitor(agent.generate_runs(300))
    view = monitor.baseline.build_view()
    assert (monitor.accept_incident(time=5), monitor.baseline.build_view()) == (None, view)


def test_projection_keeps_incident_open_and_allows_recovery(agent, drifted_monitor):
    def remove_results(path):
        return map_optional_fields(path, lambda field, value: None if field[0] == "result" else value)

    def feed_projected_runs(runs):
        return feed_runs(drifted_monitor, [msgspec.structs.replace(run, path=remove_results(run.path)) for run in runs])

    drifted_monitor.project_paths(remove_results)
    assert feed_projected_runs(agent.generate_runs(200, SKIPS_BACKUP)) == []
    assert get_labels(feed_projected_runs(agent.generate_runs(200))) == [FindingLabel.RECOVERED]


@pytest.mark.slow
@settings(max_examples=4)
@given(seed=st.integers(0, 99), restart_interval=st.integers(7, 90))
def test_restore_equals_continue(seed, restart_interval):
    agent, behavior = SyntheticAgent(seed), replace(DEFAULT_BEHAVIOR, sentence_count=2)
    runs = agent.generate_runs(120, behavior) + agent.generate_runs(40, behavior, "one")
    runs += agent.generate_runs(60, SKIPS_BACKUP, sentence_count=3)
    runs += agent.generate_runs(200, behavior, task_weights=(1, 1, 5, 1))
    continuous, restarted = train_monitor(), train_monitor()
    for index, run in enumerate(runs):
        if index % restart_interval == 0:
            restarted = restart_monitor(restarted)
        assert score_runs(restarted, [run]) == score_runs(continuous, [run])
        assert (restarted.events, restarted.evidence) == (continuous.events, continuous.evidence)
        continuous.events.clear()
        restarted.events.clear()
    assert restarted.get_state() == continuous.get_state()


@pytest.mark.parametrize(("interval_seconds", "run_count"), [(60, 12_000), (3600, 1000)])
def test_baseline_freezes_when_large_and_spanning_a_week(interval_seconds, run_count):
    agent = SyntheticAgent(interval_seconds=interval_seconds)
    monitor = train_monitor(agent.generate_runs(run_count // 2))
    assert not monitor.baseline.frozen
    feed_runs(monitor, agent.generate_runs(run_count // 2))
    view = monitor.baseline.build_view()
    assert view.frozen
    assert SPARSE_SAMPLING_RUNS <= view.run_count <= MAX_BASELINE_RUNS
    assert view.end_time - view.start_time >= WEEK
    feed_runs(monitor, agent.generate_runs(500))
    assert monitor.baseline.build_view() == view


def test_burst_does_not_fill_baseline():
    monitor = train_monitor(SyntheticAgent(interval_seconds=0.01).generate_runs(3000))
    assert len(monitor.baseline) <= DENSE_SAMPLING_RUNS


def test_frozen_baseline_does_not_grow(agent):
    monitor = seed_monitor(agent.generate_runs(50), frozen=True)
    feed_runs(monitor, agent.generate_runs(300))
    assert len(monitor.baseline) == 50


def test_oversized_seed_is_subsampled_evenly(agent):
    runs = agent.generate_runs(5000)
    view = seed_monitor(runs).baseline.build_view()
    assert (view.run_count, view.start_time) == (MAX_BASELINE_RUNS, runs[0].start)
    assert view.end_time > runs[-10].start


def feed_evaluations(monitor, runs, is_failure):
    for index, run in enumerate(runs):
        monitor.observe_evaluation("valid_json", not is_failure(index), run.start, run.trace_id)
    events, monitor.events = monitor.events, []
    return events


def test_late_evaluations_open_and_close_incident(agent):
    runs = agent.generate_runs(400)
    monitor = train_monitor(runs)
    assert feed_evaluations(monitor, runs[:200], is_failure=lambda index: index % 20 == 3) == []
    [opening] = feed_evaluations(monitor, runs[200:210], is_failure=lambda index: True)
    difference = opening.incident.differences[0]
    assert (difference.subject, round(difference.before, 2), difference.after) == (
        "evaluator valid_json fails",
        0.05,
        1,
    )
    assert opening.incident.onset == runs[200].start
    assert runs[205].trace_id.hex() in opening.incident.example_traces
    assert feed_runs(monitor, agent.generate_runs(300)) == []
    [closing] = feed_evaluations(monitor, runs[210:], is_failure=lambda index: False)
    assert closing.label is FindingLabel.RECOVERED


def test_constant_high_failure_rate_is_not_drift(agent):
    runs = agent.generate_runs(3000)
    assert feed_evaluations(train_monitor(runs[:50]), runs, is_failure=lambda index: agent.random.random() < 0.4) == []


def test_seeded_monitor_inherits_evaluation_counts(agent):
    monitor = train_monitor(runs := agent.generate_runs(100))
    feed_evaluations(monitor, runs, is_failure=lambda index: False)
    successor = seed_monitor(monitor.baseline.get_runs(), predecessor=monitor)
    [event] = feed_evaluations(successor, agent.generate_runs(8), is_failure=lambda index: True)
    assert event.label is FindingLabel.DRIFTED
