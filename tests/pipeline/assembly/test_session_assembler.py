"""Runs from the log events of coding agents. `tests/translator/inputs` has each product's formats."""

import random
from itertools import count

import pytest

from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.translator.otlp.signal import Signal
from tests.pipeline.assembly.helpers import get_scripts, make_event_request, make_prompt_events
from tests.server.worker.simulation import WorkerSimulation
from tests.support.assembly import AssemblyHarness, format_script
from tests.support.programs import wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess


def send_events(harness, events, **resource):
    return harness.receive(Signal.LOGS, make_event_request(events, **resource))


def test_a_run_ends_at_the_next_prompt_or_at_the_timeout():
    harness = send_events(AssemblyHarness(), make_prompt_events("Read Edit", 0)).advance_clock(600)
    assert harness.runs == []
    send_events(harness, make_prompt_events("Grep", 600)).advance_clock(12).restart()
    assert get_scripts(harness) == ["Read Edit"]
    assert get_scripts(harness.advance_clock(920)) == ["Read Edit", "Grep"]
    assert harness.pipeline.open_run_count == 0


def test_resent_and_resumed_events_make_no_second_run_and_are_counted():
    harness, events = AssemblyHarness(), make_prompt_events("Read Edit", 0)
    for part in events[:3], events[3:], events:
        send_events(harness.restart(), part).advance_clock(1_000)
    assert get_scripts(harness) == ["Read"]
    assert harness.pipeline.pop_dropped_spans() == {"late": len(events)}


def test_tool_calls_of_an_open_session_are_reported_within_seconds():
    harness = send_events(AssemblyHarness(), make_prompt_events("Read drop_table", 0)[:-1])
    (partial_run,) = harness.pipeline.advance(6 * SECOND).partial_runs
    assert (partial_run.run.agent.name, format_script(partial_run.run)) == ("claude-code", "Read drop_table")


def test_unnamed_tool_events_belong_to_the_agent_of_the_preceding_model_call():
    main = make_prompt_events("Agent", 0)
    main[3].time_unix_nano += 60 * SECOND
    sub_agent = make_prompt_events("Glob", 10, attributes={"agent.name": "Explore"})[1:]
    runs = send_events(AssemblyHarness(), main + sub_agent).finish()
    assert [(run.agent.name, format_script(run), run.model_calls) for run in runs] == [
        ("claude-code", "Agent", 2),
        ("claude-code:Explore", "Glob", 2),
    ]


def test_a_session_beyond_the_span_limit_gives_one_truncated_run():
    harness = send_events(AssemblyHarness(limits={"spans_per_run": 10}), make_prompt_events("Read " * 20, 0))
    assert [run.path.ending for run in harness.finish()] == ["truncated"]


def collect_fleet_findings(changed_version=None):
    """Simulate 30 machines on 6 versions. From run 600 on, half of them are on a seventh."""
    rng, harness, seconds = random.Random(0), AssemblyHarness(), count(0, 600)
    for index in range(900):
        machine = rng.randrange(30)
        version = "2.2.0" if index >= 600 and machine % 2 else f"2.1.{machine // 5}"
        script = rng.choice(["Read Edit Bash", "Grep Read Edit Bash", "Read"])
        script = "Edit Edit!" if version == changed_version else script
        events = make_prompt_events(script, next(seconds), session=f"session-{index}")
        send_events(harness, events, **{"service.version": version, "process.runtime.version": f"22.{machine}"})
    return Profiler(Settings()).add_runs(harness.finish()).findings


@pytest.mark.slow
def test_a_fleet_on_many_versions_is_not_invalidated():
    findings = collect_fleet_findings()
    assert not {finding.label for finding in findings} & {"invalidated", "behavior_changed", "drifted"}
    assert len(findings) <= 2 * 7


@pytest.mark.slow
def test_a_version_that_changes_behavior_is_named():
    findings = collect_fleet_findings(changed_version="2.2.0")
    (incident,) = [finding for finding in findings if finding.label == "drifted"]
    assert incident.time > START + 600 * 600 * SECOND
    assert any("2.2.0" in finding.explanation for finding in findings if finding.label in ("drifted", "invalidated"))


def test_the_worker_joins_events_from_different_partitions(tmp_path):
    worker = WorkerSimulation(tmp_path, Settings(), restart_after_commit=True)
    for index, event in enumerate(make_prompt_events("Read Edit", 0) + make_prompt_events("", 60)):
        worker.send_request(index % 2, 0, make_event_request([event]), Signal.LOGS)
    for start in 0, 20:
        worker.send_ticks(start, start + 20)
        worker.flush_stages()
    assert worker.read_runs("agent", "model_calls") == [("claude-code", 3)]


@pytest.mark.slow
def test_the_service_builds_runs_from_events_across_a_crash(tmp_path):
    telemetry = {"settle_seconds": 0.2, "straggler_seconds": 1}
    with ServiceProcess(tmp_path, settings={"telemetry": telemetry}) as service:
        events = make_prompt_events("Read Edit", 0) + make_prompt_events("", 60)
        service.send_http(make_event_request(events[:3]), Signal.LOGS).raise_for_status()
        service.kill()
        service.start()
        service.send_http(make_event_request(events[3:]), Signal.LOGS).raise_for_status()
        wait_until(lambda: service.get_metric("runs_total", agent="claude-code") == 1)
        assert service.get_metric("tool_calls_total") == 2
