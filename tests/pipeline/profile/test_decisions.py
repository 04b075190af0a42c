"""Accept, allow, snooze and undo. The profiler is restored from a checkpoint after every step."""

import pytest

from driftprint.analysis.agent_status import get_agent_status
from driftprint.config.root import Settings
from driftprint.model.commands import (
    AcceptBaseline,
    AllowEscalation,
    ForgetAgent,
    ResetBaseline,
    SnoozeAlerts,
    UndoDecision,
)
from driftprint.model.configuration import Configuration, RequestConfig
from driftprint.model.destinations import ArgumentSource, Destination, DestinationKind
from driftprint.model.errors import InputError
from driftprint.model.findings import FindingLabel, Severity
from driftprint.model.run import SECOND, AgentId
from driftprint.pipeline.profile.decisions import MAX_UNDO_RECORDS
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.pipeline.profile.totals import MAX_OPEN_FINDINGS
from driftprint.storage.codec import encode_value
from tests.support.runs import START, make_path, make_run
from tests.support.state import InMemoryCheckpoint

AGENT = AgentId("migrator")
HEALTHY, DRIFTED = "look backup migrate", "look migrate"
SNOOZE_END = START + 10**6 * SECOND


class RestartingProfiler:
    def __init__(self):
        self.profiler, self._checkpoint, self._minute = Profiler(Settings()), InMemoryCheckpoint(), 0

    @property
    def view(self):
        return self.profiler.get_view(AGENT)

    @property
    def open_targets(self):
        return [finding.target for finding in self.view.totals.open_findings]

    def add_runs(self, script, count=1, **fields):
        runs = [make_run(script, minute=self._minute + index, **fields) for index in range(count)]
        self._minute += count
        return self._restart(self.profiler.add_runs(runs).findings)

    def apply_command(self, command_type, **fields):
        self._minute += 1
        command = command_type(agent=AGENT, time=START + self._minute * 60 * SECOND, reason="ticket 7", **fields)
        return self._restart(self.profiler.apply_command(command).findings)

    def _restart(self, findings):
        self.profiler = self._checkpoint.save_state(self.profiler).restore_state(Profiler(Settings()))
        return findings


def get_labels(findings):
    return [finding.label for finding in findings]


def make_destinations(digest, source=ArgumentSource.TOOL_RESULT, value=None):
    return (Destination(DestinationKind.HOST, digest * 16, "url", source, "look", value, True, "migrate", 3),)


@pytest.fixture
def agent():
    agent = RestartingProfiler()
    agent.add_runs(HEALTHY, 120, destinations=make_destinations("0", ArgumentSource.REQUEST))
    return agent


@pytest.fixture
def drifted(agent):
    assert FindingLabel.DRIFTED in get_labels(agent.add_runs(DRIFTED, 40))
    return agent


def test_allow_resolves_one_tool_and_undo_makes_it_escalate_again(agent):
    findings = agent.add_runs("look drop_table backup delete_user")
    assert [(finding.subject, finding.step) for finding in findings] == [("drop_table", 2), ("delete_user", 4)]
    [allowed] = agent.apply_command(AllowEscalation, subject="drop_table")
    assert allowed.explanation == "drop_table was allowed: ticket 7"
    assert agent.open_targets == ["delete_user"]
    assert get_agent_status(agent.view).status == "escalated"
    assert list(agent.profiler.preview_acceptance(AGENT).tools) == ["delete_user"]
    assert agent.add_runs("look drop_table") == []

    agent.apply_command(UndoDecision, id_prefix=allowed.id[:8])
    assert sorted(agent.open_targets) == ["delete_user", "drop_table"]
    assert agent.view.decisions == ()
    agent.add_runs(HEALTHY, 20)
    [escalation] = agent.add_runs("look drop_table")
    assert (escalation.subject, escalation.severity) == ("drop_table", Severity.CRITICAL)


def test_allow_leaves_the_incident_open(drifted):
    drifted.add_runs("look drop_table")
    drifted.apply_command(AllowEscalation, subject="drop_table")
    assert get_agent_status(drifted.view).status == "drifted"


@pytest.mark.parametrize("subject", ["a" * 16, "#aaaaaaaa", "a.example"])
def test_allowed_destination_does_not_excuse_another(agent, subject):
    [escalation] = agent.add_runs(HEALTHY, destinations=make_destinations("a", value="a.example"))
    assert (escalation.severity, escalation.step) == (Severity.CRITICAL, 3)
    [allowed] = agent.apply_command(AllowEscalation, subject=subject)
    assert allowed.explanation.startswith("The destination a.example was allowed")
    assert agent.add_runs(HEALTHY, destinations=make_destinations("a")) == []
    [other] = agent.add_runs(HEALTHY, destinations=make_destinations("b"))
    assert other.severity is Severity.CRITICAL
    agent.apply_command(UndoDecision)
    assert set(agent.profiler.preview_acceptance(AGENT).destinations) == {"a" * 16, "b" * 16}
    assert get_labels(agent.add_runs(HEALTHY, destinations=make_destinations("a"))) == [FindingLabel.ESCALATION]


@pytest.mark.parametrize("subject", ["drop_tabel", "look", ""])
def test_allow_rejects_a_name_that_does_not_escalate(agent, subject):
    agent.add_runs("look drop_table")
    with pytest.raises(InputError, match="The closest are: drop_table"):
        agent.apply_command(AllowEscalation, subject=subject)


def test_preview_changes_nothing_and_equals_the_result(drifted):
    drifted.add_runs("look drop_table")
    tracked_agent = drifted.profiler._agents[AGENT]
    assert drifted.view.incidents  # Reading an incident updates its stored run count.
    before = encode_value(tracked_agent.get_state())
    preview = drifted.profiler.preview_acceptance(AGENT)
    assert encode_value(tracked_agent.get_state()) == before
    [baseline] = preview.baselines
    assert baseline.path_counts == ((make_path(DRIFTED), 40), (make_path("look drop_table"), 1))
    assert preview.tools == {"drop_table": "destructive"}
    drifted.apply_command(AcceptBaseline, preview_id=preview.id)
    assert drifted.view.profile.baseline.run_count == baseline.run_count == 41
    assert (drifted.view.incidents, drifted.open_targets) == ([], [])


def test_accept_fails_if_a_destructive_call_follows_the_preview(drifted):
    preview = drifted.profiler.preview_acceptance(AGENT)
    drifted.add_runs(DRIFTED, 5)
    assert get_labels(drifted.add_runs("look update_row")) == [FindingLabel.ESCALATION]
    assert drifted.profiler.preview_acceptance(AGENT).id == preview.id
    drifted.add_runs("look drop_table")
    with pytest.raises(InputError, match="changed since the preview"):
        drifted.apply_command(AcceptBaseline, preview_id=preview.id)
    assert drifted.view.incidents


def test_tools_escalate_while_an_accepted_baseline_is_still_too_small(agent):
    assert FindingLabel.DRIFTED in get_labels(agent.add_runs(DRIFTED, 15))
    agent.apply_command(AcceptBaseline)
    assert agent.view.profile.health == "learning"
    assert [finding.severity for finding in agent.add_runs("look drop_table")] == [Severity.CRITICAL]
    agent.apply_command(ResetBaseline)
    assert agent.add_runs("look drop_table") == []


def test_undo_of_accept_restores_the_baseline_and_reopens_the_incident(drifted):
    drifted.add_runs("look drop_table")
    baseline, [incident] = drifted.view.profile.baseline, drifted.view.incidents
    drifted.apply_command(AcceptBaseline)
    assert drifted.add_runs(DRIFTED, 30) == []
    findings = drifted.apply_command(UndoDecision)
    assert get_labels(findings) == [FindingLabel.DRIFTED, FindingLabel.UNDONE]
    [reopened] = drifted.view.incidents
    assert reopened == findings[0].incident
    assert (reopened.onset, reopened.differences) == (incident.onset, incident.differences)
    assert reopened.id != incident.id
    assert (drifted.view.profile.baseline, drifted.view.profile.run_count) == (baseline, 191)
    assert drifted.open_targets == ["drop_table"]
    assert get_labels(drifted.add_runs(HEALTHY, 100)) == [FindingLabel.RECOVERED]


def test_undo_after_a_rollback_closes_the_incident_that_the_acceptance_caused(drifted):
    drifted.apply_command(AcceptBaseline)
    drifted.add_runs(DRIFTED, 100)
    configuration = Configuration((RequestConfig("openai", "previous-model"),))
    assert FindingLabel.DRIFTED in get_labels(drifted.add_runs(HEALTHY, 60, configuration=configuration))
    findings = drifted.apply_command(UndoDecision)
    assert get_labels(findings) == [FindingLabel.ACCEPTED, FindingLabel.DRIFTED, FindingLabel.UNDONE]
    assert get_labels(drifted.add_runs(HEALTHY, 150, configuration=configuration)) == [FindingLabel.RECOVERED]
    assert get_agent_status(drifted.view).status == "healthy"


def test_snooze_covers_only_what_is_open_and_can_be_undone(drifted):
    drifted.add_runs("look drop_table")
    drifted.apply_command(SnoozeAlerts, end=SNOOZE_END)
    drifted.add_runs("look delete_user")
    keys = [drifted.view.incidents[0].id, *(finding.key for finding in drifted.view.totals.open_findings)]
    assert list(map(drifted.view.get_snooze_end, keys)) == [SNOOZE_END, SNOOZE_END, 0]
    assert get_agent_status(drifted.view).status == "drifted"
    drifted.apply_command(SnoozeAlerts, end=SNOOZE_END + 1)
    assert list(map(drifted.view.get_snooze_end, keys)) == [SNOOZE_END + 1] * 3
    drifted.apply_command(UndoDecision)
    assert list(map(drifted.view.get_snooze_end, keys)) == [0] * 3


def test_snooze_and_undo_fail_if_there_is_nothing_to_apply_them_to(agent):
    with pytest.raises(InputError, match="no open incident or finding"):
        agent.apply_command(SnoozeAlerts, end=SNOOZE_END)
    with pytest.raises(InputError, match="No decision can be undone"):
        agent.apply_command(UndoDecision)


@pytest.mark.parametrize("command_type", [ResetBaseline, ForgetAgent])
def test_replacing_the_baseline_discards_decisions_and_open_findings(drifted, command_type):
    drifted.apply_command(AcceptBaseline)
    drifted.add_runs("look drop_table")
    drifted.apply_command(command_type)
    drifted.add_runs(HEALTHY)
    assert (drifted.view.decisions, drifted.open_targets) == ((), [])


@pytest.mark.slow
def test_open_findings_and_decisions_are_bounded(agent):
    agent.add_runs("drop_table")
    agent.add_runs("+".join(f"update_{index}" for index in range(MAX_UNDO_RECORDS + 5)))
    assert len(agent.open_targets) == MAX_OPEN_FINDINGS
    assert "drop_table" in agent.open_targets
    agent.apply_command(SnoozeAlerts, end=SNOOZE_END)
    for index in range(MAX_UNDO_RECORDS + 5):
        agent.apply_command(AllowEscalation, subject=f"update_{index}")
    assert len(agent.view.decisions) == MAX_UNDO_RECORDS
    assert agent.view.get_snooze_end("escalation/drop_table") == SNOOZE_END
