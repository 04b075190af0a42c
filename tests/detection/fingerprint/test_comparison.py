import pytest

from driftprint.config.root import Settings
from driftprint.detection.fingerprint.comparison import compare_fingerprints
from tests.support.agent_scenarios import AGENT, EDITED_PROMPT, PROMPT, analyze_specs, make_specs
from tests.support.config_variations import GRAPH_NODES, fill_all_slots, sample_graph_path


def list_changed_components(before, after, use_export=False):
    results = analyze_specs(before), analyze_specs(after)
    old_runs, new_runs = ([verdict.run for verdict in result.verdicts] for result in results)
    old_input = results[0].profiler.export_baseline(AGENT) if use_export else old_runs
    old, new, changes, incomparable = compare_fingerprints(old_input, new_runs, Settings())
    assert not incomparable
    assert (old.digest != new.digest) == bool(changes)
    return [change.component for change in changes]


@pytest.mark.slow
@pytest.mark.parametrize(("before_count", "use_export"), [(40, False), (40, True), (8, False)])
@pytest.mark.parametrize("after_count", [1, 40])
@pytest.mark.parametrize(("prompt", "expected"), [(PROMPT, []), (EDITED_PROMPT, ["prompt"])], ids=["same", "edited"])
def test_edit_is_a_change_and_slot_values_are_not(before_count, use_export, after_count, prompt, expected):
    before = make_specs(before_count, prompt=lambda n: fill_all_slots(n, PROMPT))
    after = make_specs(after_count, prompt=lambda n: fill_all_slots(n + 99, prompt))

    assert list_changed_components(before, after, use_export) == expected


def test_single_runs_are_compared_in_both_layers():
    before = make_specs(1, resource={"service.version": "1"})
    after = make_specs(1, model="o3", resource={"service.version": "2"})

    assert list_changed_components(before, after) == ["model", "service.version"]


def test_component_unknown_in_one_set_is_not_a_change():
    assert list_changed_components(make_specs(5, prompt=None, tools=None), make_specs(5)) == []


def test_change_to_one_graph_node_is_reported():
    nodes = GRAPH_NODES | {"write": GRAPH_NODES["write"] | {"model": "o3"}}
    before, after = make_specs(30, steps=sample_graph_path), make_specs(30, steps=lambda n: sample_graph_path(n, nodes))

    assert list_changed_components(before, after) == ["model"]
