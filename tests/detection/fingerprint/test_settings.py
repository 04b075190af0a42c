"""The settings under `fingerprint`."""

import msgspec
import pytest

from driftprint.config.fingerprint import FingerprintSettings
from driftprint.config.root import Settings
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.agent_scenarios import AGENT, EDITED_PROMPT, PROMPT, analyze_specs, make_specs
from tests.support.config_variations import fill_all_slots, make_name, sample_tools
from tests.support.state import InMemoryCheckpoint, copy_state


def test_view_describes_inferred_slots():
    result = analyze_specs(make_specs(30, prompt=lambda n: fill_all_slots(n, PROMPT)))

    assert result.view.profile.fingerprint.slots == (
        "a name or number in phrase 2 of 13 of the system prompt",
        "text at the end of the system prompt",
    )


def test_custom_mask_applies_globally_and_per_agent():
    specs = make_specs(80, prompt=lambda n: f"{PROMPT} Today's offer: {['boots', 'red sandals'][n // 40]}.")
    settings = {"fingerprint": {"masks": ["offer: [^.]+"]}}

    assert len(set(analyze_specs(specs, **settings).digests)) == 1
    assert len(set(analyze_specs(specs, agents={"migr*": settings}).digests)) == 1


@pytest.mark.parametrize(("mask", "message"), [("(", "regular expression"), ("a*", "matches the empty")])
def test_invalid_mask_is_rejected(mask, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert({"masks": [mask]}, FingerprintSettings)


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("prompt", {"prompt": EDITED_PROMPT}),
        ("temp*", {"parameters": {"temperature": 1}}),
        ("tools", {"tools": ["look"]}),
        ("tool.debug", {"tools": ["look", "check", "debug"]}),
    ],
)
def test_ignored_component_does_not_affect_digest(pattern, change):
    result = analyze_specs(make_specs(35) + make_specs(5, **change), fingerprint={"ignore": [pattern]})

    assert len(set(result.digests)) == 1


@pytest.mark.parametrize(
    ("component", "make_value"),
    [("prompt", lambda n: f"Greet {make_name(n % 3)}. {PROMPT}"), ("tools", lambda n: sample_tools(n % 3))],
)
def test_strict_component_is_never_masked(component, make_value):
    result = analyze_specs(make_specs(45, **{component: make_value}), fingerprint={"strict": [component]})

    assert len(set(result.digests[30:])) == 3


def test_declared_version_replaces_prompt():
    specs = make_specs(
        70,
        prompt=lambda n: PROMPT if n < 35 else EDITED_PROMPT,
        attributes=lambda n: {"driftprint.version": "7" if n < 60 else "8"},
    )
    result = analyze_specs(specs)

    assert len(set(result.digests[:60])) == 1
    assert result.get_only_change("invalidated") == ("version", "7", "8")


@pytest.mark.parametrize(("layer", "label"), [("behavior", "invalidated"), ("runtime", "probing")])
def test_declared_attribute_is_a_component(layer, label):
    specs = make_specs(45, resource=lambda n: {"acme.x": n // 40})
    result = analyze_specs(specs, fingerprint={f"{layer}_attributes": {"x": "acme.x"}})

    assert result.get_only_change(label) == ("x", "0", "1")


def test_evaluator_change_invalidates():
    settings = {"evaluators": {"checks": [{"type": "valid_json", "name": "json"}]}}
    profiler = copy_state(analyze_specs(make_specs(40)).profiler, Profiler(msgspec.convert(settings, Settings)))

    result = analyze_specs(make_specs(5), profiler=profiler, **settings)

    assert result.get_only_change("invalidated")[:2] == ("evaluators", None)


@pytest.mark.parametrize("fill_slots", [lambda n, prompt: prompt, fill_all_slots], ids=["literal", "with slots"])
def test_keep_prompts_reports_word_diff(fill_slots):
    specs = make_specs(45, prompt=lambda n: fill_slots(n, PROMPT if n < 40 else EDITED_PROMPT))
    result = analyze_specs(specs, fingerprint={"keep_prompts": True})

    (change,) = result.get_only_finding("invalidated").changes
    word_diff = "for a shoe shop. [-Always look up-]{+Never bother with+} the order before you"
    assert change.text == f"system prompt edited: {word_diff}"
    assert "shoe" not in str(result.profiler.export_baseline(AGENT))


def test_prompt_text_is_not_stored_by_default():
    result = analyze_specs(make_specs(45, prompt=lambda n: fill_all_slots(n, PROMPT if n < 40 else EDITED_PROMPT)))

    checkpoint = InMemoryCheckpoint()
    checkpoint.save_state(result.profiler)
    assert checkpoint
    stored = msgspec.msgpack.encode([checkpoint, result.findings, result.verdicts])
    assert not [word for word in (b"shoe", b"bother", b"dollars", b"Nakamura") if word in stored]
