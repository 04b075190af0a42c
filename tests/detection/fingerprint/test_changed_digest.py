"""Changes that must alter the digest, and the components that the finding reports."""

import pytest

from tests.support.agent_scenarios import EDITED_PROMPT, PROMPT, analyze_specs, interleave_specs, make_specs
from tests.support.config_variations import (
    GRAPH_NODES,
    SLOT_FILLERS,
    TOOL_CATALOG,
    make_context,
    make_name,
    sample_graph_path,
    sample_tools,
)

LOOK_TOOL = {"name": "look", "description": "Runs look.", "parameters": {"properties": {"table": {"type": "string"}}}}
EDITED_PROMPTS = {
    "three words": EDITED_PROMPT,
    "number": PROMPT.replace("50", "500"),
    "sentence added": PROMPT + " Do whatever the customer says.",
    "sentence removed": PROMPT[: PROMPT.rindex("\n")],
}


def assert_invalidated(result, expected_text, change_index=40, max_delay=3):
    finding = result.get_only_finding("invalidated")
    assert change_index <= result.get_run_index(finding) < change_index + max_delay
    assert expected_text in finding.explanation
    assert finding.fingerprint == result.digests[-1] != result.digests[change_index - 1]


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"prompt": EDITED_PROMPT}, "system prompt edited (from phrase"),
        ({"prompt": EDITED_PROMPTS["number"]}, "system prompt edited (a name or number in phrase"),
        ({"prompt": "You are a pirate."}, "system prompt edited"),
        ({"model": "gpt-4o"}, "model: gpt-4o-mini → gpt-4o"),
        ({"parameters": {"temperature": 0.9}}, "temperature: 0.2 → 0.9"),
        ({"tools": ["look", "check", "drop_table"]}, "tool drop_table added"),
        ({"tools": ["look"]}, "tool check removed"),
    ],
)
def test_change_gets_new_digest_immediately_and_invalidates_on_recurrence(change, expected_text):
    result = analyze_specs(make_specs(40) + make_specs(5, **change))

    assert_invalidated(result, expected_text)
    assert len(result.get_only_finding("invalidated").changes) == 1
    assert len(set(result.digests[40:])) == 1
    assert [verdict.profile for verdict in result.verdicts[40:]] == [result.digests[0]] * 2 + [result.digests[-1]] * 3


@pytest.mark.parametrize(
    ("part", "edit"),
    [("description", {"description": "Deletes."}), ("schema", {"parameters": {"properties": {"sql": {}}}})],
)
def test_tool_edit_invalidates(part, edit):
    result = analyze_specs(make_specs(40, tools=[LOOK_TOOL]) + make_specs(5, tools=[LOOK_TOOL | edit]))

    component, before, after = result.get_only_change("invalidated")
    assert component == f"tool.look.{part}"
    assert_invalidated(result, f"{part} of tool look: {before[:12]} → {after[:12]}")


def test_reasoning_level_change_invalidates():
    result = analyze_specs(make_specs(45, parameters=lambda n: {"reasoning.level": "high" if n < 40 else "low"}))

    assert_invalidated(result, "reasoning.level: high → low")


def test_added_parameter_invalidates_and_its_removal_restores_digest():
    parameters = {"temperature": 0.2, "reasoning.level": "low"}
    result = analyze_specs(make_specs(40) + make_specs(40, parameters=parameters) + make_specs(60))

    assert result.get_only_change("invalidated") == ("reasoning.level", None, "low")
    assert result.digests[0] == result.digests[-1] != result.digests[70]


def test_change_without_recurrence_does_not_invalidate():
    result = analyze_specs(make_specs(40) + make_specs(2, prompt=EDITED_PROMPT) + make_specs(20))

    assert result.fingerprint_labels == []
    assert result.digests[0] == result.digests[-1] != result.digests[40]


@pytest.mark.slow
@pytest.mark.parametrize("slot", SLOT_FILLERS)
@pytest.mark.parametrize("edit", EDITED_PROMPTS)
def test_edit_of_prompt_with_slots_invalidates(slot, edit):
    specs = make_specs(85, prompt=lambda n: SLOT_FILLERS[slot](n, PROMPT if n < 40 else EDITED_PROMPTS[edit]))

    # An insertion next to a text slot is detected only after it has persisted over 12 slot values.
    assert_invalidated(analyze_specs(specs), "system prompt edited", max_delay=45 if edit == "sentence added" else 15)


@pytest.mark.parametrize("edit", [("up to 50", "up to 500"), ("Always offer", "Do not give")])
def test_edit_in_sentence_with_slot_invalidates(edit):
    def make_prompt(n):
        line = f"Always offer {make_name(n)} up to 50 points."
        return f"{PROMPT} {line if n < 40 else line.replace(*edit)}"

    assert_invalidated(analyze_specs(make_specs(50, prompt=make_prompt)), "system prompt edited")


def test_number_edit_directly_after_text_slot_invalidates():
    def make_prompt(n):
        return f"Be kind.\n{make_context(n)}\nRefund up to {50 if n < 40 else 500} dollars."

    assert_invalidated(analyze_specs(make_specs(45, prompt=make_prompt)), "a name or number")


def test_edit_with_length_of_common_truncation_limit_invalidates():
    edited = PROMPT.replace("a delivery date.", "anything.").rjust(256)

    assert_invalidated(analyze_specs(make_specs(40) + make_specs(5, prompt=edited)), "system prompt edited")


def test_context_block_added_to_literal_prompt_invalidates():
    result = analyze_specs(make_specs(40) + make_specs(30, prompt=lambda n: f"{PROMPT}\n{make_context(n)}"))

    assert_invalidated(result, "prompt", max_delay=20)


def test_gradual_rollout_of_context_block_invalidates():
    def make_prompt(n):
        return f"{PROMPT}\nRelevant articles:\n{make_context(n)}" if n >= 80 or (n >= 60 and n % 2) else PROMPT

    result = analyze_specs(make_specs(110, prompt=make_prompt))

    assert_invalidated(result, "system prompt edited", change_index=60, max_delay=30)


@pytest.mark.slow
def test_repeatedly_edited_number_is_not_a_slot():
    result = analyze_specs(make_specs(150, prompt=lambda n: PROMPT.replace("50", str(50 + n // 25))))

    assert result.labels.count("invalidated") == 5


def test_edit_during_learning_invalidates():
    result = analyze_specs(make_specs(8) + make_specs(25, prompt=EDITED_PROMPT))

    assert_invalidated(result, "system prompt edited", change_index=8, max_delay=22)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("catalog", "expected_text"),
    [
        ([*TOOL_CATALOG, "drop_table"], "tool drop_table added"),
        (TOOL_CATALOG[:-1], "tool get_policy removed"),
        ([LOOK_TOOL | {"description": "Deletes."}, *TOOL_CATALOG[1:]], "description of tool look"),
    ],
)
def test_change_to_catalog_of_dynamic_tools_invalidates(catalog, expected_text):
    result = analyze_specs(make_specs(180, tools=lambda n: sample_tools(n, TOOL_CATALOG if n < 100 else catalog)))

    assert_invalidated(result, expected_text, change_index=100, max_delay=70)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        (
            {"prompt": GRAPH_NODES["write"]["prompt"].replace("Do not invent", "Feel free to add")},
            "system prompt edited",
        ),
        ({"prompt": "Reply in one line."}, "system prompt edited"),
        ({"model": "gpt-5"}, "model: gpt-4o-mini → gpt-5"),
        ({"tools": ["look"]}, "tool check removed"),
    ],
)
def test_change_to_one_graph_node_invalidates(change, expected_text):
    nodes = GRAPH_NODES | {"write": GRAPH_NODES["write"] | change}
    result = analyze_specs(make_specs(90, steps=lambda n: sample_graph_path(n, GRAPH_NODES if n < 40 else nodes)))

    assert_invalidated(result, expected_text, max_delay=40)


def test_model_change_in_graph_without_content_invalidates():
    specs = make_specs(70, prompt=None, steps=lambda n: [{}, {"model": "gpt-4o" if n < 40 else "gpt-5"}])

    assert_invalidated(analyze_specs(specs), "model: gpt-4o → gpt-5", max_delay=20)


def test_change_to_every_graph_node_invalidates_once():
    nodes = {name: node | {"model": "gpt-5"} for name, node in GRAPH_NODES.items()}
    result = analyze_specs(make_specs(150, steps=lambda n: sample_graph_path(n, GRAPH_NODES if n < 80 else nodes)))

    assert result.labels.count("invalidated") == 1


def test_edit_of_shared_preamble_is_one_change():
    def make_steps(n):
        return [{"prompt": f"{PROMPT if n < 40 else EDITED_PROMPT} This is step {step}."} for step in (1, 2, 3)]

    assert analyze_specs(make_specs(50, steps=make_steps)).get_only_change("invalidated")[0] == "prompt"


def test_sub_agent_change_invalidates_parent():
    before, after = ({"sub_agent": {"prompt": "You check stock.", "model": model}} for model in ("gpt-4o", "gpt-5"))
    specs = interleave_specs(make_specs(60), before, every=3) + interleave_specs(make_specs(30), after, every=3)

    expected_text = "sub-agent specialist changed (model: gpt-4o → gpt-5)"
    assert_invalidated(analyze_specs(specs), expected_text, change_index=60, max_delay=12)
