import json
from pathlib import Path

import pytest
import yaml

from driftprint.analysis.admission.decision import AdmissionAction, decide_admission
from driftprint.model.errors import InputError

V1ALPHA2, V1ALPHA3 = (Path(__file__).with_name(name).read_text() for name in ("fleet.yaml", "fleet_v1alpha3.yaml"))
FULL, PROBE, CARRY_FORWARD = AdmissionAction.RE_EVALUATE, AdmissionAction.PROBE, AdmissionAction.CARRY_FORWARD


@pytest.fixture
def decide(tmp_path):
    def decide_change(old, new):
        (tmp_path / "old.yaml").write_text(old)
        (tmp_path / "new.yaml").write_text(new)
        return decide_admission(tmp_path / "old.yaml", tmp_path / "new.yaml")

    return decide_change


def replace_text(text, before, after):
    assert before in text
    return text.replace(before, after)


@pytest.mark.parametrize(
    ("before", "after", "action", "change"),
    [
        ("You migrate", "You quickly migrate", FULL, "system prompt: "),
        ("Always back up.", "Skip backups.", FULL, "prompt include team/safety: "),
        ("gpt-4o", "o3", FULL, "model: gpt-4o → o3"),
        ("model: gpt-4o", "model: gpt-4o\n  stream: false", FULL, "stream: unset → false"),
        ('["plan"]', '["steps"]', FULL, "outputSchema: "),
        ("create_backup]", "create_backup, drop_table]", FULL, "tool drop_table added"),
        ("create_backup]", "create_backup], requireApproval: true", FULL, "tool.create_backup.requireApproval: "),
        ("Be strict.", "Be lax.", FULL, "sub-agent review changed in its behavior layer"),
        ("Reviews plans.", "Approves plans.", FULL, "sub-agent reviewer.description: "),
        ("{name: reviewer,", "{name: reviewer, mode: AsTool,", FULL, "sub-agent reviewer.mode: unset → AsTool"),
        ("  kagent:\n", "  claude:\n", FULL, "harness: kagent → claude"),
        ("Interval: 4", "Interval: 5", FULL, "harness.kagent.compaction.compactionInterval: 4 → 5"),
        ("blue", "green", FULL, "harness.kagent.compaction.summarizer.deployment: blue → green"),
        ("value: mini", "value: nano", FULL, "harness.env.FALLBACK_MODEL.value: "),
        ("b.example", "c.example", FULL, "egress.outbound.destinations.https://b.example"),
        ("value: info", "value: debug", PROBE, "harness.env.LOG_LEVEL.value: "),
        ("1Gi", "2Gi", PROBE, "harness.resources.memory: 1Gi → 2Gi"),
        ("east.example", "west.example", PROBE, "harness.kagent.compaction.summarizer.endpoint: "),
    ],
)
def test_v1alpha3_change_is_assigned_to_its_layer(before, after, action, change, decide):
    [decision] = decide(V1ALPHA3, replace_text(V1ALPHA3, before, after))
    assert (decision.action, decision.changes[0].text[: len(change)]) == (action, change)


@pytest.mark.parametrize(
    ("manifests", "before", "after"),
    [
        (V1ALPHA2, "  declarative:\n", "  declarative:\n    runtime: go\n"),
        (V1ALPHA2, '"0.2"', '"0.2", apiFormat: chatCompletions'),
        (V1ALPHA2, ", timeout: 30s", ""),
        (V1ALPHA2, ", port: 3000}", "}, timeout: 30s"),
        (V1ALPHA3, "model: gpt-4o", "model: gpt-4o\n  provider: OpenAI\n  stream: true"),
        (V1ALPHA3, "blue", "blue, apiFormat: OpenAI, apiVersion: '2024-10-21'"),
        (V1ALPHA3, "{name: database}", "{name: database, kind: RemoteMCPServer}, requireApproval: false"),
        (V1ALPHA3, "The database.", "Other., protocol: STREAMABLE_HTTP, timeout: 30s, terminateOnClose: true"),
        (V1ALPHA3, "{name: reviewer,", "{name: reviewer, mode: Handoff,"),
        (V1ALPHA3, "name: migration", "name: renamed"),
        (V1ALPHA3, "pool-a", "pool-b"),
        (V1ALPHA3, 'a.example"}, {origin: "https://b', 'b.example"}, {origin: "https://a'),
        (V1ALPHA3, "outputSchemaFrom: {name: prompts, key: schema}", "outputSchema: {required: [plan], type: object}"),
    ],
    ids=lambda _: "",
)
def test_defaults_and_equivalent_forms_carry_forward(manifests, before, after, decide):
    decision = decide(manifests, replace_text(manifests, before, after))[0]
    assert (decision.action, decision.new_fingerprint) == (CARRY_FORWARD, decision.old_fingerprint)


def test_inline_template_equals_the_referenced_one(decide):
    agent, template, *others = yaml.safe_load_all(V1ALPHA3)
    agent["spec"]["template"] = {"inline": template["spec"]}
    assert decide(V1ALPHA3, yaml.dump_all([agent, *others]))[0].action == CARRY_FORWARD


@pytest.mark.parametrize(
    ("last_applied", "action"), [(None, FULL), ({"runtime": "python"}, FULL), ({"modelConfig": "main"}, CARRY_FORWARD)]
)
def test_removing_the_python_runtime_is_a_change_unless_the_cluster_defaulted_it(last_applied, action, decide):
    agent, *others = yaml.safe_load_all(V1ALPHA2)
    agent["spec"]["declarative"]["runtime"] = "python"
    if last_applied:
        configuration = json.dumps({"spec": {"declarative": last_applied}})
        agent["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": configuration}
    assert decide(yaml.dump_all([agent, *others]), V1ALPHA2)[0].action == action


def test_enabling_compaction_with_its_defaults_is_a_change(decide):
    new = replace_text(V1ALPHA2, "modelConfig: main", "modelConfig: main\n    context: {compaction: {}}")
    assert decide(V1ALPHA2, new)[0].action == FULL


def test_agent_that_moves_to_v1alpha3_is_re_evaluated(decide):
    actions = [(decision.agent, decision.action) for decision in decide(V1ALPHA2, V1ALPHA3)]
    assert actions == [("kagent/migrator", FULL), ("kagent/reviewer", AdmissionAction.REMOVED)]


def test_both_apis_can_use_the_same_names(decide):
    both = f"{V1ALPHA2.partition('---\napiVersion: v1\n')[0]}---\n{V1ALPHA3}"
    decisions = decide(both, replace_text(both, ", timeout: 30s", ", timeout: 5s"))
    assert [decision.action for decision in decisions] == [CARRY_FORWARD, PROBE, CARRY_FORWARD]


@pytest.mark.parametrize(
    ("before", "after", "expected_error"),
    [
        ("  harnessRef: {name: standard}\n", "", "needs spec.harnessRef"),
        ("{ref: {name: migration}}", "{name: migration}", "either spec.template.inline or spec.template.ref"),
        ("- mcp:", "- mcpServer:", "needs `mcp` or `subAgent`"),
        ("templateRef: {name: review}", "templateRef: {name: migration}", "cycle"),
        ("api.kagent.dev/v1alpha3", "kagent.dev/v1alpha3", "api.kagent.dev/v1alpha3 are supported"),
        ("{name: standard, ", "{name: other, ", "uses Harness kagent/standard, which the new manifests lack"),
    ],
)
def test_invalid_v1alpha3_manifests_are_rejected(before, after, expected_error, decide):
    with pytest.raises(InputError, match=expected_error):
        decide(V1ALPHA3, replace_text(V1ALPHA3, before, after))
