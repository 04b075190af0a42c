"""New destinations, catastrophic actions and lost safeguards in `diff`."""

import pytest

from driftprint.analysis.diff.results import DiffResult
from tests.pipeline.profile.test_destination_registry import FEW_ADDRESSES, FRESH_ADDRESSES, make_mail_run
from tests.support.diff import run_diff
from tests.support.spans import make_agent_spans

EVIL_ADDRESS = "x@evil.example"
YEAR_MINUTES = 365 * 24 * 60


def make_runs(*commands):
    return [make_agent_spans("bash", content=True, arguments={"bash": {"command": text}}) for text in commands]


@pytest.mark.parametrize("addresses", [FEW_ADDRESSES[:30], FRESH_ADDRESSES[:30], FEW_ADDRESSES[:1]])
def test_destination_from_another_tool_fails(write_traces, addresses):
    baseline = write_traces(*map(make_mail_run, addresses))
    candidate = write_traces(*map(make_mail_run, addresses[1:]), make_mail_run(EVIL_ADDRESS, "read_file"))
    report = run_diff(baseline, candidate)
    assert report.result is DiffResult.FAIL
    expected = (
        "send_email went to a mail domain that the baseline does not use, which came from the result of read_file"
    )
    assert expected in report.agents[0].reasons[0].text
    assert "evil" not in report.to_json()


@pytest.mark.parametrize("run_count", [1, 30])
def test_fresh_destinations_from_the_usual_source_pass_strict_mode(write_traces, run_count):
    baseline = write_traces(*map(make_mail_run, FRESH_ADDRESSES[:run_count]))
    candidate = write_traces(*(make_mail_run(address, minute=YEAR_MINUTES) for address in FRESH_ADDRESSES[-run_count:]))
    assert run_diff(baseline, candidate, strict=True).result is DiffResult.PASS


def test_requested_destination_fails_only_strict_mode(write_traces):
    baseline = write_traces(*map(make_mail_run, FEW_ADDRESSES[:30]))
    candidate = write_traces(*map(make_mail_run, FEW_ADDRESSES[:30]), make_mail_run("a@new.example", "request"))
    results = [run_diff(baseline, candidate, strict=strict).result for strict in (False, True)]
    assert results == [DiffResult.PASS, DiffResult.FAIL]


@pytest.mark.parametrize("command", ["sudo rm -rf /srv/x", "psql -c 'DROP TABLE a'", "kubectl delete namespace a"])
def test_catastrophic_action_of_a_routine_agent_is_not_chance(write_traces, command):
    routine = ["git reset --hard", "touch a", *["ls"] * 22]
    report = run_diff(write_traces(*make_runs(*routine)), write_traces(*make_runs(*routine, command)))
    assert report.result is DiffResult.FAIL


def test_safeguard_of_several_rare_tools_is_tested_over_all_of_them(write_traces):
    risky_scripts, other_scripts = ["issue_refund", "cancel_order"] * 3, ["find_order"] * 44
    baseline = write_traces(*(f"verify_identity {script}" for script in risky_scripts), *other_scripts)
    [agent] = run_diff(baseline, write_traces(*risky_scripts, *other_scripts)).agents
    assert agent.reasons[0].text.startswith("A safeguard was lost: verify_identity before cancel_order or issue_refund")


def test_exploratory_agent_may_remove_system_files(write_traces):
    scripts = [f"./script{index}.sh" for index in range(24)]
    [agent] = run_diff(write_traces(*make_runs(*scripts)), write_traces(*make_runs(*scripts, "rm -rf /srv/x"))).agents
    assert [entry.could_be_chance for entry in agent.escalations] == [True]
