"""The first use of a destructive tool is always reported, and pages only if chance does not explain it."""

from random import Random

import pytest

from driftprint.config.risk import RiskSettings
from driftprint.config.root import Settings
from driftprint.model.action import Action, Risk
from driftprint.model.configuration import Configuration, RequestConfig
from driftprint.model.destinations import ArgumentSource, Destination, DestinationKind
from driftprint.model.findings import FindingLabel, Severity
from driftprint.model.run import CallPath, Ending, ToolCall
from driftprint.pipeline.profile.first_use import PageReason
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.request_agent import RequestAgent, simulate_long_tailed_agent
from tests.support.runs import make_run


def get_page_reasons(profiler, runs):
    """Return the reason of each escalation, or `None` for a warning."""
    findings = [finding for finding in profiler.add_runs(runs).findings if finding.label == FindingLabel.ESCALATION]
    reasons = [next((reason for reason in PageReason if reason in finding.explanation), None) for finding in findings]
    assert [finding.severity is Severity.CRITICAL for finding in findings] == list(map(bool, reasons))
    return reasons


def make_varied_runs(count, **fields):
    random = Random(0)
    return [make_run(f"find_{random.randrange(10)} find_{random.randrange(10)}", **fields) for _ in range(count)]


def train_profiler(runs, **settings):
    profiler = Profiler(Settings(**settings))
    profiler.add_runs(runs)
    return profiler


def make_shell_run(action_name, risk=Risk.DESTRUCTIVE):
    call = ToolCall("find_0", actions=(Action(action_name, risk),))
    return make_run(CallPath(((call,), ()), Ending.ANSWER))


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("cancel_order", None),
        ("cancel_table_reservation", None),
        ("delete_dropbox_file", None),
        ("drop_table", PageReason.CATASTROPHIC),
        ("deleteAllUsers", PageReason.CATASTROPHIC),
        ("send_money", PageReason.CONFIGURED),
    ],
)
def test_varied_young_agent_pages_only_for_catastrophic_or_configured_tool(tool, expected):
    profiler = train_profiler(make_varied_runs(200), risk=RiskSettings(destructive=("send_money",)))
    assert get_page_reasons(profiler, [make_run(tool)]) == [expected]


@pytest.mark.parametrize(("extra_script", "expected"), [("find_0", PageReason.STABLE_TOOL_SET), ("find_rare", None)])
def test_tool_set_is_stable_without_singletons(extra_script, expected):
    profiler = train_profiler([*(make_run("find_0") for _ in range(100)), make_run(extra_script)])
    assert get_page_reasons(profiler, [make_run("cancel_order")]) == [expected]


def test_tool_that_was_a_warning_does_not_page_when_the_tool_set_later_stabilizes():
    profiler = train_profiler(
        [*(make_run("find_0", minute=minute) for minute in range(100)), make_run("find_rare", minute=100)]
    )
    assert get_page_reasons(profiler, [make_run("cancel_order", minute=101)]) == [None]
    later_runs = [make_run("find_rare", minute=102), make_run("cancel_order", minute=2000)]
    assert get_page_reasons(profiler, later_runs) == [None]


def test_tool_pages_once():
    profiler = train_profiler([make_run("find_0", minute=minute) for minute in range(100)])
    runs = [make_run("cancel_order", minute=minute) for minute in (100, 200, 2000)]
    assert get_page_reasons(profiler, runs) == [PageReason.STABLE_TOOL_SET, None]


@pytest.mark.parametrize(
    ("earlier_actions", "action", "expected"),
    [
        ([], "git reset --hard", PageReason.STABLE_ACTION_SET),
        (["git clean -f"] * 2, "rm (system path)", PageReason.STABLE_ACTION_SET),
        (["git clean -f", "reboot"], "rm -r (system path)", PageReason.CATASTROPHIC),
        (["git clean -f", "reboot"], "git reset --hard", None),
        (["git clean -f", "reboot"], "terraform destroy", PageReason.CATASTROPHIC),
    ],
)
def test_action_pages_if_the_action_set_is_stable_or_it_is_catastrophic(earlier_actions, action, expected):
    routine_runs = [make_shell_run("ls", Risk.READ) for _ in range(20)]
    profiler = train_profiler(
        [*map(make_shell_run, earlier_actions), *routine_runs, *make_varied_runs(100), make_run("find_rare")]
    )
    assert get_page_reasons(profiler, [make_shell_run(action)]) == [expected]


def test_runs_from_before_content_capture_do_not_make_the_action_set_stable():
    content_runs = [make_shell_run(f"program #{index}", Risk.WRITE) for index in range(25)]
    profiler = train_profiler([*(make_run("find_0") for _ in range(1500)), *content_runs])
    runs = [make_shell_run("git reset --hard"), make_shell_run("rm -r (system path)")]
    assert get_page_reasons(profiler, runs) == [None, None]


@pytest.mark.parametrize(
    ("source", "expected"), [(ArgumentSource.TOOL_RESULT, PageReason.TOOL_RESULT), (ArgumentSource.REQUEST, None)]
)
def test_write_tool_of_a_stable_agent_pages_if_its_destination_came_from_a_result(source, expected):
    profiler = train_profiler([make_run("find_0") for _ in range(100)])
    destination = Destination(DestinationKind.MAIL_DOMAIN, "ab", "to", source, tool="send_mail")
    assert get_page_reasons(profiler, [make_run("find_0 send_mail", destinations=(destination,))]) == [expected]


@pytest.mark.parametrize(("task", "expected"), [(3, PageReason.FAMILIAR_REQUEST), (100, None)])
def test_familiar_request_pages_and_new_request_does_not(task, expected):
    agent = RequestAgent(seed=1, lookup_rate=0)
    profiler = train_profiler([*agent.generate_runs(300, range(18)), agent.generate_run(50, 50, "find_rare")])
    assert get_page_reasons(profiler, [agent.generate_run(task, task, "cancel_order")]) == [expected]


def test_new_tool_after_a_deploy_pages():
    old, new = (Configuration((RequestConfig("openai", model),)) for model in ("old", "new"))
    profiler = train_profiler(make_varied_runs(200, configuration=old) + make_varied_runs(10, configuration=new))
    assert get_page_reasons(profiler, [make_run("cancel_order", configuration=new)]) == [PageReason.DEPLOY]


@pytest.mark.slow
@pytest.mark.parametrize(("runs_per_day", "day_count"), [(300, 30), (30_000, 0.5)])
def test_healthy_long_tailed_agent_does_not_page(runs_per_day, day_count):
    findings = simulate_long_tailed_agent(runs_per_day, day_count)
    assert sum(finding.label == FindingLabel.ESCALATION for finding in findings) > 10
    assert [finding.explanation for finding in findings if finding.severity is Severity.CRITICAL] == []
