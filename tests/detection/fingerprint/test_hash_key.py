"""Keyed hashes: no output confirms a guess, and another key is never reported as a change."""

import re

import msgspec
import pytest

from driftprint.config.root import Settings
from driftprint.detection.fingerprint.comparison import compare_fingerprints
from driftprint.model.commands import ImportBaseline
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.agent_scenarios import AGENT, EDITED_PROMPT, PROMPT, analyze_specs, make_specs
from tests.support.config_variations import SLOT_FILLERS, fill_all_slots, sample_graph_path
from tests.support.state import copy_state

TOOL = {"name": "look", "description": "Finds an order.", "parameters": {"properties": {"id": {"enum": ["481516"]}}}}
VARIATIONS = {
    "literal": {},
    "graph": {"steps": sample_graph_path},
    "sub-agent": {"sub_agent": {"prompt": "You check stock."}},
    **{name: {"prompt": lambda n, fill=fill: fill(n, PROMPT)} for name, fill in SLOT_FILLERS.items()},
}


def make_settings(key):
    return msgspec.convert({"fingerprint": {"key": key}}, Settings)


def analyze_with_key(specs, key, profiler=None):
    return analyze_specs(specs, profiler=profiler, fingerprint={"key": key})


def export_with_key(key, **overrides):
    return analyze_with_key(make_specs(45, **overrides), key).profiler.export_baseline(AGENT)


def import_with_key(baseline, key):
    profiler = Profiler(make_settings(key))
    (finding,) = profiler.apply_command(ImportBaseline(agent=AGENT, time=0, reason="", baseline=baseline)).findings
    return profiler, finding


def test_outputs_under_two_keys_share_no_hash_or_token():
    def make_spec(index, suffix):
        tool = TOOL | {"description": TOOL["description"] + suffix}
        return {
            "steps": [{"prompt": fill_all_slots(index, PROMPT + suffix)}, {"prompt": f"The code is 481516.{suffix}"}],
            "tools": [tool],
            "parameters": {"stop_sequences": f"END{suffix}"},
            "sub_agent": {"prompt": f"You check stock.{suffix}"},
        }

    def collect_hashes(generated_key):
        result = analyze_with_key([make_spec(n, " Be kind." * (n >= 40)) for n in range(55)], generated_key)
        baseline, changes = result.profiler.export_baseline(AGENT), result.get_only_finding("invalidated").changes
        assert {"prompt", "stop_sequences", "tool.look.description"} <= {change.component for change in changes}
        fingerprints = [profile.fingerprint for profile in result.view.profiles]
        output = [result.digests, fingerprints, [f.changes for f in result.findings], baseline.masks]
        return set(re.findall(r"[\da-f]{12,}|(?:[\da-f]{4} ){2}", msgspec.json.encode(output).decode()))

    first, second = (collect_hashes(Settings().with_default_key(secret).fingerprint.key) for secret in (b"a", b"b"))

    assert len(first) > 10
    assert not first & second


def test_shared_key_gives_equal_digests_whatever_was_generated():
    settings = [make_settings("shared").with_default_key(secret) for secret in (b"a", b"b")]
    first, second = (analyze_with_key(make_specs(3), each.fingerprint.key).digests for each in settings)

    assert first == second != analyze_with_key(make_specs(3), "other").digests


@pytest.mark.parametrize("key", ["", "driftprint"])
def test_public_key_is_replaced_globally_and_per_agent(key):
    section = {"fingerprint": {"key": key}}
    settings = msgspec.convert(section | {"agents": {"*": section}}, Settings).with_default_key(b"secret")

    expected = Settings().with_default_key(b"secret").fingerprint.secret
    assert settings.fingerprint.secret == settings.get_agent_settings(AGENT).fingerprint.secret == expected


@pytest.mark.slow
@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.parametrize("transfer", ["restart", "import"])
def test_new_key_invalidates_nothing_and_later_change_is_detected(variation, transfer):
    specs = make_specs(140, **VARIATIONS[variation])
    old = analyze_with_key(specs[:60], "")
    if transfer == "restart":
        profiler = copy_state(old.profiler, Profiler(make_settings("new")))
    else:
        profiler, _ = import_with_key(old.profiler.export_baseline(AGENT), "new")

    result = analyze_with_key(specs[60:], "new", profiler)

    assert result.findings == []
    assert len(set(result.digests[40:])) == 1
    assert result.view.profile.fingerprint.digest == result.digests[-1] != old.digests[-1]
    edited = analyze_with_key(make_specs(30, prompt="Answer in verse."), "new", profiler)
    assert "invalidated" in edited.labels


def test_edit_of_literal_prompt_is_detected_across_key_change():
    profiler = copy_state(analyze_with_key(make_specs(40), "old").profiler, Profiler(make_settings("new")))

    result = analyze_with_key(make_specs(5, prompt=EDITED_PROMPT), "new", profiler)

    assert result.get_only_change("invalidated")[0] == "prompt"


def test_import_under_another_key_says_so_and_compares_other_components():
    profiler, finding = import_with_key(export_with_key("old"), "new")

    result = analyze_with_key(make_specs(20, model="o3", prompt=EDITED_PROMPT), "new", profiler)

    assert "cannot be compared" in finding.explanation
    assert result.get_only_change("invalidated") == ("model", "gpt-4o-mini", "o3")


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["export, runs", "runs, export", "export, export"])
@pytest.mark.parametrize("key", ["old", "new"])
@pytest.mark.parametrize("fill_slots", [lambda n, prompt: prompt, fill_all_slots], ids=["literal", "with slots"])
def test_comparison_reports_prompt_edit_only_under_same_key(inputs, key, fill_slots):
    baseline = export_with_key("old", prompt=lambda n: fill_slots(n, PROMPT), tools=["look"])
    specs = make_specs(45, prompt=lambda n: fill_slots(n, EDITED_PROMPT), model="o3", tools=["look"])
    candidate = analyze_with_key(specs, key)
    runs = [verdict.run for verdict in candidate.verdicts]
    before, after = {
        "export, runs": (baseline, runs),
        "runs, export": (runs, baseline),
        "export, export": (baseline, candidate.profiler.export_baseline(AGENT)),
    }[inputs]

    comparison = compare_fingerprints(before, after, make_settings(key))

    changed = [change.component for change in comparison.changes]
    assert changed == (["model", "prompt"] if key == "old" else ["model"])
    assert ("prompt" in comparison.incomparable) == (key == "new")
