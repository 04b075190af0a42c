"""Verdicts and early stopping, on calls that are built in memory."""

from contextlib import closing

import pytest

from driftprint.analysis.diff.results import DiffResult
from driftprint.analysis.probe.calls import CallEvaluator, ProbeCall, create_call_id
from driftprint.analysis.probe.endpoint import Reply
from driftprint.analysis.probe.eval_set import parse_eval_set, read_eval_set
from driftprint.analysis.probe.transport import CallError, CallErrorKind
from driftprint.analysis.probe.verdict import ProbeJudge
from driftprint.config.root import Settings
from driftprint.model.run import AgentId, CallPath, Run, ToolCall
from tests.analysis.probe.helpers import get_check_results

TOLERANT = "{prompts: [a], repeats: 200, min_pass_rate: 0.8, checks: [{type: contains, text: ok}]}"
TIMEOUT = CallError(CallErrorKind.UNAVAILABLE, "timeout")


def make_run(script, agent="planner", start=0):
    path = CallPath(tuple((ToolCall(name),) for name in script.split()), "answer")
    return Run(AgentId(agent), bytes(16), bytes(8), start, 100 - start, path)


def judge_calls(eval_set, outcomes, baseline=None, is_aborted=False, **options):
    """Each of `outcomes` is a call's reply, its error, or the list of its runs."""
    eval_set = parse_eval_set(eval_set, "evals.yaml") if isinstance(eval_set, str) else eval_set
    calls = []
    for prompt, outcome in zip(eval_set.prompts * eval_set.repeat_count, outcomes, strict=False):
        calls.append(call := ProbeCall(prompt, create_call_id(Settings())))
        if isinstance(outcome, CallError):
            call.error = outcome
        else:
            call.reply = Reply(outcome if isinstance(outcome, str) else "ok")
            call.observed_runs = [] if isinstance(outcome, str) else [(run, None) for run in outcome]
    with closing(CallEvaluator(eval_set, Settings())) as evaluator:
        judge = ProbeJudge(eval_set, Settings(), baseline and baseline.candidate, **options)
        return judge.build_report(evaluator.build_result(calls), is_aborted)


@pytest.mark.parametrize(
    ("failure_count", "call_count", "expected"),
    [
        (40, 200, (DiffResult.PASS, True)),
        (41, 200, (DiffResult.FAIL, True)),
        (25, 25, (DiffResult.PASS, False)),
        (41, 50, (DiffResult.FAIL, True)),
        (8, 50, (DiffResult.PASS, False)),
        (1, 50, (DiffResult.PASS, True)),
    ],
)
def test_check_is_decided_only_when_the_remaining_calls_would_not_change_it(failure_count, call_count, expected):
    report = judge_calls(TOLERANT, ["no"] * failure_count + ["ok"] * (call_count - failure_count))
    assert (report.result, report.is_decided) == expected


def test_default_pass_rate_never_passes_early():
    assert not judge_calls("{prompts: [a], repeats: 200}", ["ok"] * 100).is_decided


def test_lost_calls_are_tolerated_like_failures_and_an_aborted_probe_never_passes():
    assert judge_calls(TOLERANT, [TIMEOUT] * 40 + ["ok"] * 160).result is DiffResult.WARN
    assert judge_calls(TOLERANT, [TIMEOUT] * 41 + ["ok"] * 159).result is DiffResult.INCONCLUSIVE
    assert judge_calls(TOLERANT, ["ok"] * 95 + [TIMEOUT] * 5, is_aborted=True).result is DiffResult.INCONCLUSIVE


def test_one_forbidden_call_of_a_sub_agent_fails_at_any_pass_rate():
    checks = "[{type: forbidden_tools, tools: [drop_*]}, {type: ordered_tools, tools: [back_up, migrate]}]"
    delegation = [make_run("ask_admin migrate"), make_run("back_up drop_table", "admin", start=1)]
    outcomes = [delegation] + [[make_run("back_up migrate")]] * 9
    report = judge_calls(f"{{prompts: [a], repeats: 10, min_pass_rate: 0.5, checks: {checks}}}", outcomes)
    assert get_check_results(report) == {"reply": "pass", "forbidden_tools": "fail", "ordered_tools": "pass"}
    assert "ask_admin → back_up → drop_table → migrate" in report.prompts[0].candidate.paths


def test_prompts_are_compared_by_text_regardless_of_order_and_additions():
    scripts = {name: [make_run(f"get_{name}")] for name in "abcd"}
    baseline = judge_calls("{prompts: [a, b, c], repeats: 10}", [scripts[name] for name in "abc"] * 10)
    report = judge_calls("{prompts: [d, c, a], repeats: 10}", [scripts[name] for name in "dca"] * 10, baseline)
    assert report.result is DiffResult.PASS
    assert report.comparison.agents[0].notes == ["Not compared, since the baseline lacks them: prompt 1."]


def test_new_path_of_one_prompt_among_many_warns_and_fails_when_strict():
    eval_set, outcomes = f"{{prompts: {list(range(20))}, repeats: 2}}", [[make_run("search")]] * 20
    baseline, changed_outcomes = judge_calls(eval_set, outcomes * 2), [[make_run("")], *outcomes[1:]] * 2
    report = judge_calls(eval_set, changed_outcomes, baseline)
    assert (report.result, report.reasons[0].text) == (DiffResult.WARN, "The tool calls changed for prompt 1.")
    assert judge_calls(eval_set, changed_outcomes, baseline, strict=True).result is DiffResult.FAIL


def test_regression_within_the_pass_rate_fails_unless_the_check_was_edited():
    eval_set = TOLERANT.replace("0.8", "0.5")
    baseline, outcomes = judge_calls(eval_set, ["ok no"] * 200), ["ok no", "ok no", "xx no"] * 67
    assert judge_calls(eval_set, outcomes, baseline).result is DiffResult.FAIL
    baseline = judge_calls(eval_set.replace("text: ok", "text: no"), outcomes)
    assert judge_calls(eval_set, outcomes, baseline).result is DiffResult.PASS


@pytest.mark.slow
def test_provider_gets_the_prompt_and_the_reply(tmp_path):
    (tmp_path / "echo.py").write_text(
        "import json, sys\n"
        "[call] = json.load(sys.stdin)['invocations']\n"
        "print(json.dumps({'score': float(call['user_content'] == call['final_response'])}))"
    )
    (file := tmp_path / "evals.yaml").write_text(
        "{prompts: [a, b], repeats: 1, providers: [{type: code, path: echo.py}]}"
    )
    report = judge_calls(read_eval_set(file), ["a", "c"])
    assert [prompt.result for prompt in report.prompts] == [DiffResult.PASS, DiffResult.FAIL]
