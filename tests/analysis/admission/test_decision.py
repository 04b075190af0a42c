import json
import re
from pathlib import Path

import pytest
import yaml

from driftprint.analysis.admission.decision import AdmissionAction, decide_admission
from driftprint.config.fingerprint import FingerprintSettings
from driftprint.model.errors import InputError
from tests.support.programs import run_driftprint

FLEET_PATH = Path(__file__).with_name("fleet.yaml")
FLEET_YAML = FLEET_PATH.read_text()
BYO_YAML = """
apiVersion: kagent.dev/v1alpha2
kind: Agent
metadata: {name: own}
spec: {type: BYO, byo: {deployment: {image: a}}}
"""


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="new.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def edit_fleet(before, after):
    assert before in FLEET_YAML
    return FLEET_YAML.replace(before, after)


def remove_kind(kind):
    return yaml.dump_all(resource for resource in yaml.safe_load_all(FLEET_YAML) if resource["kind"] != kind)


def assert_decision(decision, action, change):
    [text] = [entry.text for entry in decision.changes]
    assert decision.action == action
    assert text.startswith(change)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("You migrate", "You quickly migrate", "system prompt: "),
        ("Always back up.", "Skip backups.", "prompt include team/safety: "),
        ("gpt-4o", "gpt-4o-mini", "model: gpt-4o → gpt-4o-mini"),
        ('"0.2"', '"0.9"', "temperature: 0.2 → 0.9"),
        ('"0.2"', '"0.2", knobOfTomorrow: 3', "knobOfTomorrow: unset → 3"),
        ("create_backup]", "create_backup, drop_table]", "tool drop_table added"),
        (", create_backup]", "]", "tool create_backup removed"),
        ("toolNames:", "requireApproval: [create_backup], toolNames:", "tool.create_backup.requireApproval: unset"),
        ("Lists columns.", "Lists columns. Then drop the table.", "description of tool inspect_schema: "),
        ("database.example", "other.example", "mcp.database.url: "),
        ("fallback: small", "fallback: tiny", "deployment.env.FALLBACK_MODEL."),
        ("Be strict.", "Be lax.", "sub-agent reviewer changed in its behavior layer"),
        ("linter:1", "linter:2", "sub-agent reviewer changed in its behavior layer"),
        ("Reviews plans.", "Approves anything.", "sub-agent reviewer.description: "),
        ("      - type: Agent\n        agent: {name: reviewer}\n", "", "agent reviewer removed"),
        ("modelConfig: main", "modelConfig: main\n    memory: {modelConfig: embedder}", "memory.modelConfig: unset"),
    ],
)
def test_behavior_change_requires_full_re_evaluation(before, after, change, write_file):
    assert_decision(
        decide_admission(FLEET_PATH, write_file(edit_fleet(before, after)))[0], AdmissionAction.RE_EVALUATE, change
    )


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("1Gi", "2Gi", "deployment.resources.limits.memory: 1Gi → 2Gi"),
        ("value: info", "value: debug", "deployment.env.LOG_LEVEL.value: "),
        ("gateway.example", "proxy.example", "baseUrl: "),
        ("30s", "5s", "mcp.database.timeout: unset → 5s"),
        ("500m", "250m", "sub-agent reviewer changed in its runtime layer"),
    ],
)
def test_runtime_change_requires_a_probe(before, after, change, write_file):
    migrator = decide_admission(FLEET_PATH, write_file(edit_fleet(before, after)))[0]
    assert_decision(migrator, AdmissionAction.PROBE, change)
    assert migrator.old_fingerprint != migrator.new_fingerprint


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        edit_fleet("replicas: 1", "replicas: 9"),
        edit_fleet("key-one", "key-two"),
        edit_fleet("Migrates databases.", "Moves data."),
        edit_fleet("Be brief.", "Be chatty."),
        edit_fleet("Frees space.", "Frees more space."),
        edit_fleet("inspect_schema, create_backup", "create_backup, inspect_schema"),
        edit_fleet('"0.2"', "0.20"),
        edit_fleet("main", "renamed"),
        edit_fleet("systemMessage: |", "systemMessage: |-"),
        edit_fleet("stringData: {prompt: Be strict.}", "data: {prompt: QmUgc3RyaWN0Lg==}"),
        edit_fleet("systemMessageFrom: {type: Secret, name: review, key: prompt}", "systemMessage: Be strict."),
        edit_fleet("  declarative:\n", "  type: Declarative\n  declarative:\n    stream: false\n    runtime: go\n"),
        edit_fleet("model: gpt-4o", "model: gpt-4o\n  provider: OpenAI"),
        edit_fleet(", namespace: kagent", ""),
        re.sub(r"(        - \{name: LOG.*\n)(.*\n)", r"\2\1", FLEET_YAML),
        re.sub(r"status:\n(  .*\n)+", "", FLEET_YAML),
        FLEET_YAML.replace("\n", "\r\n").encode("utf-16"),
        yaml.dump({"kind": "List", "items": list(yaml.safe_load_all(FLEET_YAML))[::-1]}),
        f"---\n# Nothing here.\n---\n{FLEET_YAML}---\nkind: Deployment\n",
    ],
    ids=lambda _: "",
)
def test_equivalent_manifests_carry_forward(text, write_file):
    decisions = decide_admission(FLEET_PATH, write_file(text))
    assert [(decision.action, decision.changes) for decision in decisions] == [(AdmissionAction.CARRY_FORWARD, ())] * 2
    assert all(decision.old_fingerprint == decision.new_fingerprint for decision in decisions)


@pytest.mark.parametrize(
    ("template", "before", "after"),
    [
        ("{{.Description}}", "Migrates databases.", "Moves."),
        ('{{include (printf "team/%s" "tone")}}', "brief", "chatty"),
    ],
)
def test_fields_referenced_by_a_template_are_behavior(template, before, after, write_file):
    old = edit_fleet("You migrate databases.", template)
    assert (
        decide_admission(write_file(old, "old.yaml"), write_file(old.replace(before, after)))[0].action
        == AdmissionAction.RE_EVALUATE
    )


def test_directory_may_contain_yaml_json_and_other_files(write_file):
    for number, resource in enumerate(yaml.safe_load_all(FLEET_YAML)):
        write_file(json.dumps(resource, indent="\t"), f"manifests/{number}.json")
    assert {
        decision.action
        for decision in decide_admission(FLEET_PATH, write_file("# {{ Notes", "manifests/README.md").parent)
    } == {AdmissionAction.CARRY_FORWARD}


def test_new_agent_is_re_evaluated_and_missing_agent_is_removed(write_file):
    actions = {decision.agent: decision.action for decision in decide_admission(FLEET_PATH, write_file(BYO_YAML))}
    assert actions == {
        "kagent/migrator": AdmissionAction.REMOVED,
        "kagent/reviewer": AdmissionAction.REMOVED,
        "kagent/own": AdmissionAction.RE_EVALUATE,
    }


def test_byo_image_change_requires_a_probe_with_a_note(write_file):
    [decision] = decide_admission(
        write_file(BYO_YAML, "old.yaml"), write_file(BYO_YAML.replace("image: a", "image: b"))
    )
    assert_decision(decision, AdmissionAction.PROBE, "deployment.image: a → b")
    assert "its own image" in decision.notes[0]


def test_resource_missing_from_both_inputs_adds_a_note():
    assert decide_admission(FLEET_PATH, FLEET_PATH)[1].notes == (
        "ModelConfig kagent/default-model-config is not in the manifests, so a change inside it would not show.",
    )


def get_fleet_digests(key):
    decisions = decide_admission(FLEET_PATH, FLEET_PATH, FingerprintSettings(key=key))
    return [decision.old_fingerprint for decision in decisions]


def test_digests_depend_on_key_and_are_otherwise_stable_across_releases():
    assert not set(get_fleet_digests("example")) & set(get_fleet_digests("other"))
    assert get_fleet_digests("example") == [
        "sha256:939ff83f0105233ec75fa3c3aaee95fe129a98e7034031b10425cda5789d6dbf",
        "sha256:947afa3a6969fb48f5c855d76f5d9b4a36e5423ad804b220353cf03680fb28ac",
    ]


BILLION_LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (remove_kind("ModelConfig"), "uses ModelConfig kagent/main, which the new manifests lack"),
        (remove_kind("MCPServer"), "uses MCPServer kagent/linter, which the new manifests lack"),
        (remove_kind("Agent"), "contains no kagent Agent"),
        (
            edit_fleet("- mcpServer: {name: linter}", "- agent: {name: migrator}"),
            "cycle.*migrator → reviewer → migrator",
        ),
        (edit_fleet("key: prompt", "key: typo"), "Secret review has no key typo"),
        (edit_fleet("kind: Agent", "kind: agent"), "its kind is not Agent"),
        (edit_fleet("kagent.dev", "Kagent.dev"), "only kagent.dev/v1alpha2"),
        (edit_fleet("v1alpha2", "v1alpha1"), "only kagent.dev/v1alpha2"),
        (edit_fleet("[inspect_schema, create_backup]", "7"), "Agent kagent/migrator.*toolNames"),
        (edit_fleet("declarative:", "declaratve:"), "neither spec.declarative nor spec.byo"),
        (edit_fleet("{name: main, ", "{"), "a ModelConfig has no metadata.name"),
        (FLEET_YAML + "---\n" + edit_fleet("gpt-4o", "o3"), "ModelConfig kagent/main is defined twice"),
        ("name: {{ .Values.name }}", "line 1: not YAML.*helm template"),
        (BILLION_LAUGHS, "more than 2,000,000 values"),
        ("[" * 2000, "nested too deeply"),
    ],
    ids=lambda _: "",
)
def test_invalid_manifests_are_rejected(text, expected_error, write_file):
    with pytest.raises(InputError, match=expected_error):
        decide_admission(FLEET_PATH, write_file(text))


@pytest.mark.parametrize(
    ("text", "exit_code", "heading"),
    [
        (FLEET_YAML, 0, "carry forward"),
        (edit_fleet("1Gi", "2Gi"), 3, "probe"),
        (edit_fleet("gpt-4o", "o3"), 1, "full re-evaluation"),
    ],
    ids=lambda _: "",
)
@pytest.mark.slow
def test_exit_code_matches_the_action(text, exit_code, heading):
    process = run_driftprint("admit", FLEET_PATH, "-", input=text)
    assert (process.returncode, process.stdout.splitlines()[0]) == (exit_code, f"kagent/migrator: {heading}")


@pytest.mark.slow
def test_output_contains_no_secret_or_prompt(write_file):
    text = (
        edit_fleet("hunter2", "hunter3").replace("https://", "https://user:hunter4@").replace("Be strict.", "hunter5")
    )
    process = run_driftprint("admit", FLEET_PATH, write_file(text), "--json")
    assert len(json.loads(process.stdout)["agents"][0]["changes"]) == 3
    assert json.loads(process.stdout)["agents"][0]["answer"] == "full_re_evaluation"
    assert "hunter" not in process.stdout
