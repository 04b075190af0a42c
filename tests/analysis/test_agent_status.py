import pytest

from driftprint.analysis.agent_status import AgentStatus, get_agent_status, sort_by_urgency
from driftprint.model.commands import AcceptBaseline
from driftprint.model.run import SECOND, AgentId
from tests.support.fleet import InMemoryFleet
from tests.support.runs import START, make_run

AGENT = AgentId("migrator")


@pytest.fixture
def escalated_fleet(tmp_path):
    fleet = InMemoryFleet(tmp_path).add(make_run("look save", minute=minute) for minute in range(100))
    fleet.add([make_run("look save drop_table", minute=100)])
    status, detail, *_ = get_agent_status(fleet.get_view(AGENT))
    assert status is AgentStatus.ESCALATED
    assert "drop_table" in detail
    return fleet


def test_baseline_change_resolves_an_escalation(escalated_fleet):
    escalated_fleet.apply_command(AcceptBaseline(agent=AGENT, time=START + 102 * 60 * SECOND, reason=""))
    assert get_agent_status(escalated_fleet.get_view(AGENT)).status is AgentStatus.HEALTHY


def test_escalation_expires_after_a_day_of_runs(escalated_fleet):
    escalated_fleet.add(make_run("look save", minute=100 + hour * 60) for hour in range(1, 26))
    assert get_agent_status(escalated_fleet.get_view(AGENT)).status is AgentStatus.HEALTHY


def test_escalation_that_only_warns_needs_no_attention_and_sorts_after_critical_ones(escalated_fleet):
    scripts = ["look"] * 100 + ["look update_row"]
    escalated_fleet.add(make_run(script, agent="a", minute=minute) for minute, script in enumerate(scripts))
    summaries = map(get_agent_status, sort_by_urgency(escalated_fleet.get_views()))
    assert [(summary.status, summary.label, summary.needs_attention) for summary in summaries] == [
        ("escalated", "escalated", True),
        ("escalated", "warning", False),
    ]
