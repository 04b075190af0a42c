import threading
from collections import Counter

import pytest

from driftprint.config.root import Settings
from driftprint.evaluators import runner as runner_module
from driftprint.evaluators.runner import EvaluatorRunner
from tests.support.evaluators import make_content, parse_settings
from tests.support.programs import wait_until
from tests.support.runs import make_run


def fail_on_call(_):
    pytest.fail("content was read")


def test_without_evaluators_nothing_is_read_or_started():
    threads = set(threading.enumerate())
    with EvaluatorRunner(Settings(), fail_on_call) as runner:
        runner.submit_runs(map(fail_on_call, [make_run("look")]))
        assert runner.pop_results() == runner.evaluate_runs([make_run("look")]) == []
        assert set(threading.enumerate()) <= threads


def test_each_agent_has_its_own_evaluators(tmp_path):
    text = """
        evaluators: {checks: [{type: required_tools, tools: [look]}]}
        agents: {support: {evaluators: {checks: [{type: forbidden_tools, tools: [look]}]}}}
    """
    with EvaluatorRunner(parse_settings(tmp_path, text), fail_on_call) as runner:
        evaluations = runner.evaluate_runs([make_run("look"), make_run("look", agent="support")])
    assert [(evaluation.agent.name, evaluation.name, evaluation.passed) for evaluation in evaluations] == [
        ("migrator", "required_tools", True),
        ("support", "forbidden_tools", False),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "value"), [("MAX_QUEUED_PROVIDER_RUNS", 3), ("MAX_QUEUED_CHARACTERS", 2500)])
def test_a_hung_provider_does_not_block_checks_and_its_queue_is_bounded(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(runner_module, limit, value)
    (tmp_path / "stuck.py").write_text("import time; time.sleep(3000)")
    text = "evaluators: {checks: [{type: length, min: 1}], providers: [{type: code, path: stuck.py, timeout: 3000}]}"
    results = []

    def count_check_results():
        results.extend(runner.pop_results())
        return sum(evaluation.name == "length" for evaluation in results)

    with EvaluatorRunner(parse_settings(tmp_path, text), lambda _: make_content("x" * 1000)) as runner:
        for run_count in range(1, 6):
            runner.submit_runs([make_run("look")])
            wait_until(lambda run_count=run_count: count_check_results() == run_count)
    results += runner.pop_results()
    assert Counter((evaluation.name, evaluation.passed, evaluation.error_type) for evaluation in results) == {
        ("length", True, None): 5,
        ("stuck", None, "overloaded"): 2,
        ("stuck", None, None): 3,
    }
