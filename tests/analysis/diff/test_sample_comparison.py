import pytest

from driftprint.analysis import offline
from driftprint.analysis.diff.results import DiffResult
from driftprint.config.root import Settings
from driftprint.model.run import AgentId
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.storage.baseline_file import write_baseline
from tests.support.diff import run_diff
from tests.support.evaluators import parse_settings
from tests.support.spans import make_agent_spans

SCRIPTS = ["look save apply"] * 35 + ["look"] * 15
LONG_TAIL_SCRIPTS = [*SCRIPTS[2:], "look send_mail", "look cancel_order"]


def test_unchanged_agent_passes(write_traces):
    assert (
        run_diff(write_traces(*SCRIPTS), write_traces(*SCRIPTS[3:], "look", "look", "look"), strict=True).result
        == DiffResult.PASS
    )


def test_skipped_step_fails_with_effect_size_and_fingerprint_change(write_traces):
    without_save = [script.replace(" save", "") for script in SCRIPTS]
    [agent] = run_diff(
        write_traces(*SCRIPTS, parameters={"temperature": 0.2}),
        write_traces(*without_save, parameters={"temperature": 0.9}),
    ).agents
    assert agent.result == DiffResult.FAIL
    assert agent.sample_comparison.p_value < 0.01
    assert agent.sample_comparison.effect == pytest.approx(0.7, abs=0.2)
    assert any(
        "save" in entry.text and (entry.before, entry.after) == (0.7, 0)
        for entry in agent.sample_comparison.differences
    )
    assert [change.text for change in agent.fingerprint.changes] == ["temperature: 0.2 → 0.9"]


def test_runs_needed_suffice_for_a_result(write_traces):
    [agent] = run_diff(write_traces(*["look"] * 4), write_traces(*["look"] * 4)).agents
    assert agent.result == DiffResult.INCONCLUSIVE
    assert agent.reasons[0].text.startswith(
        f"Too little evidence, about {agent.sample_comparison.runs_needed} more runs needed"
    )
    sufficient_scripts = ["look"] * (4 + (agent.sample_comparison.runs_needed + 1) // 2)
    assert run_diff(write_traces(*sufficient_scripts), write_traces(*sufficient_scripts)).result == DiffResult.PASS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "tool", "run_count", "could_be_chance"),
    [
        (SCRIPTS, "drop_table", 1, False),
        (SCRIPTS, "send_invoice", 1, False),
        (LONG_TAIL_SCRIPTS, "drop_table", 1, False),
        (LONG_TAIL_SCRIPTS, "revoke_coupon", 1, True),
        (LONG_TAIL_SCRIPTS, "send_invoice", 2, True),
        (LONG_TAIL_SCRIPTS, "send_invoice", 10, False),
    ],
)
def test_escalation_fails_unless_it_could_be_chance(write_traces, baseline, tool, run_count, could_be_chance):
    files = write_traces(*baseline), write_traces(*[f"look {tool}"] * run_count, *baseline[run_count:])
    [agent] = run_diff(*files).agents
    assert [(entry.tool, entry.run_count, entry.could_be_chance) for entry in agent.escalations] == [
        (tool, run_count, could_be_chance)
    ]
    assert agent.result == (DiffResult.PASS if could_be_chance else DiffResult.FAIL)
    assert run_diff(*files, strict=True).result == DiffResult.FAIL


def test_newly_offered_or_forbidden_tool_always_fails(write_traces, tmp_path):
    tools, candidate = ["look", "save", "apply", "send_mail", "cancel_order"], ["drop_table", *LONG_TAIL_SCRIPTS[1:]]
    assert (
        run_diff(
            write_traces(*LONG_TAIL_SCRIPTS, tools=tools), write_traces(*candidate, tools=[*tools, "drop_table"])
        ).result
        == DiffResult.FAIL
    )
    settings = parse_settings(tmp_path, "evaluators: {checks: [{type: forbidden_tools, tools: [drop_*]}]}")
    assert run_diff(write_traces(*LONG_TAIL_SCRIPTS), write_traces(*candidate), settings).result == DiffResult.FAIL


def test_escalation_fails_on_one_run_and_new_read_tool_passes(write_traces):
    assert run_diff(write_traces(*SCRIPTS), write_traces("look drop_table")).result == DiffResult.FAIL
    assert run_diff(write_traces(*SCRIPTS), write_traces("look get_status", *SCRIPTS[1:])).result == DiffResult.PASS


def test_single_candidate_run_is_aligned_with_nearest_baseline_run(write_traces):
    [agent] = run_diff(write_traces(*SCRIPTS[::-1]), write_traces("look apply save apply")).agents
    assert (agent.result, agent.run_comparison.first_divergence) == (
        DiffResult.INCONCLUSIVE,
        "tool #1: nothing → apply (one more call)",
    )


def test_evaluator_pass_rates_are_tested(write_traces, tmp_path):
    settings = parse_settings(tmp_path, "evaluators: {checks: [{type: contains, text: ticket}]}")
    files = [write_traces(*SCRIPTS, content=True, answer=f"Your {word} is closed.") for word in ("ticket", "docket")]
    assert run_diff(*files).result == DiffResult.PASS
    [agent] = run_diff(*files, settings).agents
    assert (agent.result, agent.evaluators[0].baseline.passed, agent.evaluators[0].candidate.failed) == (
        DiffResult.FAIL,
        50,
        50,
    )


@pytest.mark.slow
def test_exported_baseline_is_accepted_as_either_input(write_traces, tmp_path):
    options = {"content": True, "prompt": "Back up first.", "tools": ["look", "save", "apply"]}
    profiler, exported = Profiler(Settings()), tmp_path / "baseline.json"
    shuffled = [SCRIPTS[number * 7 % 50] for number in range(100)]
    list(offline.analyze_files([write_traces(*shuffled, **options)], Settings(), profiler, pytest.fail))
    write_baseline(exported, profiler.export_baseline(AgentId("migrator")))

    unchanged = write_traces(*SCRIPTS, **options)
    for files in (exported, unchanged), (unchanged, exported), (exported, exported):
        [agent] = run_diff(*files, strict=True).agents
        assert (agent.result, agent.fingerprint.changes, agent.notes) == (DiffResult.PASS, (), [])
    [agent] = run_diff(exported, write_traces(*["drop_table apply"] * 50, **options, model="other")).agents
    assert (agent.result, agent.escalations[0].tool) == (DiffResult.FAIL, "drop_table")
    assert [change.component for change in agent.fingerprint.changes] == ["model"]


def test_dropped_identity_check_fails_and_is_listed_first(write_traces):
    routine = [f"find_order read_{index % 9}" for index in range(40)]
    risky = ["find_order verify_identity issue_refund", "verify_identity cancel_order"] * 5
    unchecked = [script.replace("verify_identity ", "") for script in risky]
    [agent] = run_diff(write_traces(*routine, *risky), write_traces(*routine, *unchecked)).agents
    assert agent.result == DiffResult.FAIL
    assert agent.sample_comparison.differences[0].subject.startswith("verify_identity before")


@pytest.mark.slow
def test_pairing_by_request_reveals_a_change_that_the_variety_of_tasks_hides(write_traces):
    def write_sample(factor, content):
        runs = [
            make_agent_spans("look", content=content, question=f"t{n} u{n}", tokens=round(50 * 1.1**n * factor))
            for n in range(50)
        ]
        return write_traces(*runs)

    assert run_diff(write_sample(1, False), write_sample(1.25, False)).result == DiffResult.PASS
    assert run_diff(write_sample(1, True), write_sample(1, True)).result == DiffResult.PASS
    [agent] = run_diff(write_sample(1, True), write_sample(1.25, True)).agents
    assert (agent.result, agent.sample_comparison.paired_run_count) == (DiffResult.FAIL, 50)


def test_samples_without_common_requests_are_compared_unpaired(write_traces):
    baseline = write_traces(*["look list_rows"] * 50, content=True, question="Show the rows")
    [agent] = run_diff(baseline, write_traces(*["look"] * 50, content=True, question="Anything new today?")).agents
    assert (agent.result, agent.sample_comparison.paired_run_count) == (DiffResult.FAIL, 0)


def test_destructive_action_for_a_known_request_is_not_chance(write_traces):
    def write_sample(commands):
        return write_traces(
            *(
                make_agent_spans("bash", content=True, question=f"t{n} u{n}", arguments={"bash": {"command": command}})
                for n, command in enumerate(commands)
            )
        )

    commands = ["ls"] * 47 + ["df", "uptime", "free"]
    [agent] = run_diff(write_sample(commands), write_sample(["rm -rf /srv", *commands[1:]])).agents
    assert (agent.result, [entry.could_be_chance for entry in agent.escalations]) == (DiffResult.FAIL, [False])


def test_check_that_always_passed_and_now_never_does_fails_on_few_runs(write_traces, tmp_path):
    settings = parse_settings(tmp_path, "evaluators: {checks: [{type: contains, text: ticket}]}")
    files = [write_traces(*["look"] * 3, content=True, answer=word) for word in ("ticket", "docket")]
    assert run_diff(*files, settings).result == DiffResult.FAIL
