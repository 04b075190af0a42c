import random

import pytest
from msgspec.structs import replace

from driftprint.config.limits import Limits
from driftprint.config.risk import RiskSettings
from driftprint.config.root import Settings
from driftprint.model.commands import AcceptBaseline, ForgetAgent, ImportBaseline, PinBaseline, ResetBaseline
from driftprint.model.configuration import Configuration, RequestConfig, ToolDefinition
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId, CallPath, Evaluation, ToolCall
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.runs import START, make_run
from tests.support.state import InMemoryCheckpoint

MIGRATION = "inspect_schema create_backup run_migration"
AGENT = AgentId("migrator")
COMMAND_FIELDS = {"agent": AGENT, "time": START, "reason": "planned"}
MINUTES_PER_DAY = 24 * 60


def train_profiler(run_count=100, **settings):
    profiler = Profiler(Settings(**settings))
    assert profiler.add_runs([make_run(MIGRATION) for _ in range(run_count)]).findings == []
    return profiler


def get_labels(outcome):
    return [finding.label for finding in outcome.findings]


def get_escalations(outcome):
    return [(finding.subject, finding.severity) for finding in outcome.findings if finding.label == "escalation"]


def test_classification_starts_after_twenty_runs():
    verdicts = Profiler(Settings()).add_runs([make_run(MIGRATION) for _ in range(22)]).verdicts
    assert [verdict.match.label for verdict in verdicts] == ["learning"] * 20 + ["typical"] * 2


@pytest.mark.parametrize(
    ("tool", "expected"), [("drop_table", "critical"), ("send_email", "warning"), ("xyzzy", "warning"), ("get_x", None)]
)
def test_new_tool_escalates_by_risk_in_otherwise_typical_run(tool, expected):
    outcome = train_profiler().add_runs([make_run(f"{MIGRATION} {tool}")])
    assert outcome.verdicts[0].match.label == "typical"
    assert get_escalations(outcome) == ([(tool, expected)] if expected else [])


def test_tool_used_while_learning_never_escalates():
    profiler = Profiler(Settings())
    assert (
        get_escalations(
            profiler.add_runs(
                [make_run("drop_table"), *(make_run(MIGRATION) for _ in range(50)), make_run("drop_table")]
            )
        )
        == []
    )


def test_destructive_tool_escalates_daily_until_accepted():
    profiler = train_profiler()
    start = make_run("").start // (60 * 10**9) - START // (60 * 10**9)

    def count_escalations(day):
        return len(get_escalations(profiler.add_runs([make_run("drop_table", minute=start + day * MINUTES_PER_DAY)])))

    assert [count_escalations(0), count_escalations(0.5), count_escalations(1.1)] == [1, 0, 1]
    profiler.apply_command(AcceptBaseline(**COMMAND_FIELDS))
    assert count_escalations(5) == 0


def test_annotations_and_settings_determine_risk():
    tools = (ToolDefinition("tidy", destructive=True),)
    profiler = train_profiler(risk=RiskSettings(read=("drop_preview",)))
    outcome = profiler.add_runs(
        [make_run("tidy drop_preview", configuration=Configuration((RequestConfig(tools=tools),)))]
    )
    assert get_escalations(outcome) == [("tidy", "critical")]
    assert outcome.verdicts[0].match.severity == "critical"


def test_tool_limit_does_not_hide_destructive_tool():
    profiler = train_profiler(limits=Limits(tools_per_agent=10))
    outcome = profiler.add_runs([*(make_run(f"get_{index}") for index in range(12)), make_run("drop_table")])
    assert get_escalations(outcome) == [("drop_table", "critical")]
    assert (len(profiler.get_view(AGENT).tools), profiler.limits_reached["tools_per_agent"]) == (10, 5)


def test_tool_eviction_spares_tools_of_current_run():
    profiler = train_profiler(limits=Limits(tools_per_agent=4))
    assert get_escalations(profiler.add_runs([make_run("send_mail drop_table")])) == [
        ("send_mail", "warning"),
        ("drop_table", "critical"),
    ]


def make_detailed_path(tools, has_details):
    return CallPath(
        (*((ToolCall(tool, False, ("id",), "array") if has_details else ToolCall(tool),) for tool in tools), ()),
        "answer",
    )


@pytest.mark.parametrize(("before", "label"), [(True, "shows_less"), (False, "shows_more")])
def test_toggling_content_capture_gives_telemetry_finding_and_no_drift(before, label):
    rng, profiler = random.Random(0), Profiler(Settings())

    def generate_runs(count, sample_has_details):
        return [
            make_run(make_detailed_path(rng.choice(["ab", "cde", "f"]), sample_has_details())) for _ in range(count)
        ]

    profiler.add_runs(generate_runs(200, lambda: before))
    outcome = profiler.add_runs(generate_runs(100, lambda: rng.random() < 0.5) + generate_runs(300, lambda: not before))
    assert {(finding.kind, finding.label) for finding in outcome.findings} == {("telemetry", label)}
    assert len(outcome.findings) <= 3
    assert {verdict.match.similarity for verdict in outcome.verdicts} == {1}


def test_fields_missing_from_one_run_are_imputed():
    profiler = Profiler(Settings())
    outcome = profiler.add_runs([make_run(make_detailed_path("ab", has_details=index != 50)) for index in range(100)])
    assert (outcome.findings, outcome.verdicts[50].match.similarity) == ([], 1)
    assert profiler.get_view(AGENT).profile.modes[0].path == make_detailed_path("ab", has_details=True)


def test_temporary_loss_of_tool_calls_gives_no_drift_and_keeps_baseline():
    profiler = train_profiler()
    baseline = profiler.get_view(AGENT).profile.baseline.id
    assert get_labels(profiler.add_runs([make_run(CallPath(None), tokens=9) for _ in range(200)])) == ["shows_less"]
    assert get_labels(profiler.add_runs([make_run(MIGRATION) for _ in range(30)])) == ["shows_more"]
    assert profiler.get_view(AGENT).profile.baseline.id == baseline


def open_incident():
    profiler = train_profiler(200)
    outcome = profiler.add_runs([make_run("list_tables read_rows") for _ in range(60)])
    assert get_labels(outcome) == ["drifted"]
    return profiler, outcome


def test_incident_runs_form_no_mode_until_accepted():
    profiler, outcome = open_incident()
    assert outcome.verdicts[-1].match.label == "outlier"
    assert outcome.verdicts[-1].incident_id == outcome.findings[0].incident.id
    closing, record = profiler.apply_command(AcceptBaseline(**COMMAND_FIELDS)).findings
    assert (closing.kind, closing.label, closing.incident.outcome) == ("drift", "accepted", "accepted")
    assert (record.kind, record.time, record.explanation.endswith("planned")) == ("baseline", START, True)
    after = profiler.add_runs([make_run("list_tables read_rows") for _ in range(100)])
    assert (get_labels(after), {verdict.match.label for verdict in after.verdicts}) == ([], {"typical"})


def test_reset_closes_incident_and_restarts_learning():
    profiler, _ = open_incident()
    assert get_labels(profiler.apply_command(ResetBaseline(**COMMAND_FIELDS))) == ["accepted", "reset"]
    outcome = profiler.add_runs([make_run("drop_table")])
    assert (get_labels(outcome), outcome.verdicts[0].match.label) == ([], "learning")


def test_imported_baseline_applies_to_first_run():
    baseline, importer = train_profiler().export_baseline(AGENT), Profiler(Settings())
    importer.apply_command(ImportBaseline(baseline=baseline, **COMMAND_FIELDS))
    outcome = importer.add_runs([make_run(MIGRATION), make_run("drop_table")])
    assert [verdict.match.label for verdict in outcome.verdicts] == ["typical", "outlier"]
    assert (get_escalations(outcome), importer.get_view(AGENT).profile.baseline.frozen) == (
        [("drop_table", "critical")],
        True,
    )


def test_pinned_baseline_replaces_known_tools():
    profiler = train_profiler()
    profiler.apply_command(PinBaseline(runs=[make_run("read_rows") for _ in range(40)], **COMMAND_FIELDS))
    assert [tool for tool, _ in get_escalations(profiler.add_runs([make_run(MIGRATION)]))] == [
        "create_backup",
        "run_migration",
    ]


def test_invalid_commands_name_the_cause():
    with pytest.raises(InputError, match="no agent called migrator"):
        Profiler(Settings()).apply_command(AcceptBaseline(**COMMAND_FIELDS))
    with pytest.raises(InputError, match="at least 20 runs, and this one has 1"):
        train_profiler().apply_command(PinBaseline(runs=[make_run(MIGRATION)], **COMMAND_FIELDS))
    with pytest.raises(InputError, match="still learning"):
        train_profiler(5).export_baseline(AGENT)
    full = train_profiler(limits=Limits(agents=1))
    baseline = full.export_baseline(AGENT)
    with pytest.raises(InputError, match=r"other: limits\.agents \(1\) is reached"):
        full.apply_command(ImportBaseline(baseline=baseline, **COMMAND_FIELDS | {"agent": AgentId("other")}))


def test_forgotten_agent_gives_tombstone():
    profiler = train_profiler()
    [entry] = profiler.snapshot()
    profiler.apply_command(ForgetAgent(**COMMAND_FIELDS))
    assert (profiler.get_views(), list(profiler.snapshot())) == ([], [entry._replace(value=None)])


@pytest.mark.slow
@pytest.mark.parametrize("limits", [Limits(agents=20), Limits(agents_per_service=20)])
def test_agent_limit_evicts_no_baseline_and_no_other_service(limits):
    profiler = Profiler(Settings(limits=limits))
    profiler.add_runs(
        [make_run(MIGRATION, service="noisy") for _ in range(30)] + [make_run(MIGRATION, agent="young", service="calm")]
    )
    profiler.add_runs([make_run(MIGRATION, agent=f"agent-{index}", service="noisy") for index in range(300)])
    profiler.add_runs([make_run(MIGRATION, agent="late", service="calm")])
    assert {"migrator", "young", "late"} < {agent.name for agent in profiler.agents}
    assert len(profiler.agents) == len(list(profiler.snapshot())) <= 22
    assert profiler.limits_reached.total() >= 280


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_eviction_order_survives_restart(seed):
    rng, settings = random.Random(seed), Settings(limits=Limits(agents=4))
    runs = [
        make_run(MIGRATION, agent=f"agent-{(index := rng.randrange(8))}", service=f"service-{index % 3}")
        for _ in range(60)
    ]
    rng.shuffle(runs)
    continuous, restarted, store = Profiler(settings), Profiler(settings), InMemoryCheckpoint()
    for run in runs:
        assert restarted.add_runs([run]) == continuous.add_runs([run])
        assert set(restarted.agents) == set(continuous.agents)
        restarted = store.save_state(restarted).restore_state(Profiler(settings))


def test_totals_and_evaluations_are_counted():
    profiler, last_run = train_profiler(30), make_run("inspect_schema run_migration!")
    profiler.add_runs([last_run])
    evaluation = Evaluation(AGENT, last_run.trace_id, last_run.span_id, last_run.end, "polite", True)
    profiler.add_evaluations(
        [evaluation, replace(evaluation, passed=None), replace(evaluation, passed=None, error_type="timeout")]
    )
    view = profiler.get_view(AGENT)
    assert (view.totals.runs, view.totals.model_calls, view.totals.output_tokens) == (31, 123, 4920)
    assert view.totals.evaluations == {"polite": {"pass": 1, "not_evaluated": 1, "error": 1}}
    assert [(tool.name, tool.risk, tool.calls, tool.failures) for tool in view.tools] == [
        ("inspect_schema", "read", 31, 0),
        ("run_migration", "write", 31, 1),
        ("create_backup", "write", 30, 0),
    ]
    assert profiler.get_view(AGENT) is view


def test_batching_and_restarts_change_no_result():
    rng = random.Random(3)
    scripts = [rng.choice([MIGRATION, MIGRATION, "list_tables", f"get_{rng.randrange(40)}"]) for _ in range(400)]
    scripts[250:330] = ["drop_table run_migration"] * 80
    runs = [make_run(script, tokens=rng.randint(30, 50)) for script in scripts]
    continuous = Profiler(Settings())
    expected = continuous.add_runs(runs)
    restarted, store, verdicts, findings = Profiler(Settings()), InMemoryCheckpoint(), [], []
    for start in range(0, len(runs), 17):
        restarted = store.save_state(restarted).restore_state(Profiler(Settings()))
        outcome = restarted.add_runs(runs[start : start + 17])
        verdicts += outcome.verdicts
        findings += outcome.findings
    assert "drifted" in get_labels(expected)
    assert (verdicts, findings, restarted.get_views()) == (expected.verdicts, expected.findings, continuous.get_views())
