"""Runs are scored in bulk, and no result depends on the batch boundaries."""

from random import Random
from unittest.mock import Mock

import pytest

from driftprint.config.root import Settings
from driftprint.detection.drift import run_group
from driftprint.model.configuration import Configuration, RequestConfig
from driftprint.model.findings import FindingLabel
from driftprint.model.run import AnswerFeatures, CallPath, Ending, Evaluation, ToolCall, Vendor
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.runs import make_run
from tests.support.state import copy_state

MIGRATION = "inspect_schema create_backup run_migration"
NORMAL_SCRIPTS = [MIGRATION] * 4 + ["list_tables", "list_tables read_rows+count_rows"]
DRIFTED_SCRIPTS = ["run_migration! run_migration! drop_table", "send_data"]
HIDDEN_TOOL_CALL_RATES = {"no tool calls": 1.0, "some tool calls": 0.5}


def generate_scenario(random, agent):
    """Yield steady phases mixed with an incident, a rollout, a vendor change and reduced telemetry."""
    phases = ["steady", "drift", "rollout", "vendor", *HIDDEN_TOOL_CALL_RATES, "chat"] * 2
    phases = ["steady"] * 3 + random.sample(phases, len(phases))
    for minute, phase in enumerate((phase for phase in phases for _ in range(50)), 1):
        script = random.choice(
            DRIFTED_SCRIPTS if phase == "drift" else [*NORMAL_SCRIPTS, f"get_{random.randrange(30)}"]
        )
        model = random.choice("ab") if phase == "rollout" else "a"
        yield make_run(
            CallPath(None) if random.random() < HIDDEN_TOOL_CALL_RATES.get(phase, 0) else script,
            agent=agent,
            minute=minute,
            tokens=random.randint(30, 50),
            configuration=Configuration((RequestConfig("openai", model),)),
            conversation_id=f"chat-{minute // 4}" if phase == "chat" else None,
            answer=AnswerFeatures(random.randint(80, 120), 2, "text", 7, False),
            turn_vendors=(Vendor(model, "b" if phase == "vendor" else "a", "fp_1"),),
        )


def process_in_batches(runs, get_batch_size):
    profiler, verdicts, findings, start = Profiler(Settings()), [], [], 0
    while start < len(runs):
        outcome = profiler.add_runs(runs[start : (start := start + get_batch_size())])
        verdicts += outcome.verdicts
        findings += outcome.findings
    return verdicts, sorted(findings, key=lambda finding: finding.agent), profiler.get_views()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_batch_size_changes_no_result(seed):
    random = Random(seed)
    pairs = zip(generate_scenario(random, "one"), generate_scenario(random, "two"), strict=True)
    runs = [run for pair in pairs for run in pair]
    verdicts, findings, _ = expected = process_in_batches(runs, lambda: 1)
    assert [verdict.run for verdict in verdicts] == runs
    assert {"drifted", "escalation", "invalidated", "new_model", "shows_less"} <= {item.label for item in findings}
    assert process_in_batches(runs, lambda: len(runs)) == expected
    assert process_in_batches(runs, lambda: random.randint(1, 200)) == expected


def make_canary_run(minute):
    model = "new" if minute > 500 and minute % 5 == 0 else "old"
    return make_run(MIGRATION, minute=minute, configuration=Configuration((RequestConfig("openai", model),)))


def make_mixed_coverage_run(minute):
    return make_run(CallPath(None) if minute % 5 == 0 else MIGRATION, minute=minute)


def make_projected_run(minute, agent="migrator"):
    """After the first 100 runs, calls have a result shape that the baseline lacks."""
    call = ToolCall("list_tables", result="array" if minute > 100 else None)
    return make_run(CallPath(((call,), ()), Ending.ANSWER), agent=agent, minute=minute)


def spy_on_scoring(monkeypatch):
    monkeypatch.setattr(run_group, "score_samples", spy := Mock(wraps=run_group.score_samples))
    return spy


@pytest.mark.slow
@pytest.mark.parametrize("make_test_run", [make_canary_run, make_mixed_coverage_run, make_projected_run])
def test_runs_are_scored_in_bulk_despite_routing_and_projection(monkeypatch, make_test_run):
    profiler = Profiler(Settings())
    profiler.add_runs([make_test_run(minute) for minute in range(1, 2_000)])
    spy = spy_on_scoring(monkeypatch)
    profiler.add_runs([make_test_run(minute) for minute in range(2_000, 2_500)])
    assert 0 < spy.call_count < 50


def test_small_groups_of_many_agents_are_scored_together(monkeypatch):
    profiler, agents = Profiler(Settings()), [f"agent-{index}" for index in range(10)]
    profiler.add_runs([make_projected_run(minute, agent) for minute in range(1, 120) for agent in agents])
    spy = spy_on_scoring(monkeypatch)
    profiler.add_runs([make_projected_run(120, agent) for agent in agents])
    assert [len(call.args[0]) for call in spy.call_args_list] == [len(agents)]


@pytest.mark.parametrize("should_restart", [False, True])
def test_incident_opened_by_evaluator_is_reported_with_next_run(should_restart):
    profiler, earlier_runs = Profiler(Settings()), [make_run(MIGRATION) for _ in range(400)]
    profiler.add_runs(earlier_runs)
    profiler.add_evaluations(
        Evaluation(run.agent, run.trace_id, run.span_id, run.end, "valid", index < 370)
        for index, run in enumerate(earlier_runs)
    )
    if should_restart:
        profiler = copy_state(profiler, Profiler(Settings()))
    later_runs = [make_run(MIGRATION) for _ in range(50)]
    [finding] = profiler.add_runs(later_runs).findings
    assert (finding.label, finding.trace_id) == (FindingLabel.DRIFTED, later_runs[0].trace_id)
