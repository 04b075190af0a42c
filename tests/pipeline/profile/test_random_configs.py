"""Invariants of the profile stage under configurations that change at random."""

from random import Random

import pytest

from driftprint.config.root import Settings
from driftprint.detection.fingerprint.fingerprinter import compute_final_digests
from driftprint.model.configuration import Configuration, RequestConfig, ToolDefinition
from driftprint.model.run import AgentId
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.translator.prompt_digest import digest_prompt
from tests.support.agent_scenarios import AGENT, EDITED_PROMPT, PROMPT
from tests.support.config_variations import SLOT_FILLERS
from tests.support.runs import make_run
from tests.support.state import copy_state

RUN_COUNT = 200


def generate_random_runs(seed):
    random, current_values = Random(seed), {}
    change_probability = random.choice([0.01, 0.05, 0.3])

    def choose_value(key, options):
        if key not in current_values or random.random() < change_probability:
            current_values[key] = random.choice(options)
        return current_values[key]

    def make_request(step, index):
        fill_slots = choose_value((step, "slot"), [*SLOT_FILLERS.values(), lambda n, text: text, lambda n, text: ""])
        text = fill_slots(index, choose_value((step, "prompt"), [PROMPT, EDITED_PROMPT, "Be brief"]))
        text = text[: choose_value("limit", [9999, 256, 70])]
        prompt = digest_prompt(text, Settings().fingerprint) if choose_value("content", [1, 1, 0]) else None
        parameter_sets = [(), (("seed", index),), (("temperature", 1),), (("temperature", 0.5),)]
        parameters = choose_value((step, "parameters"), parameter_sets)
        names = choose_value((step, "tools"), ["", "ab", "abc", "bd"])
        tools = tuple(ToolDefinition(name, choose_value(name, ["x", "y", None])) for name in names) or None
        return RequestConfig(None, choose_value((step, "model"), ["m", "n", None]), parameters, prompt, tools)

    for index in range(RUN_COUNT):
        requests = tuple(make_request(step, index) for step in choose_value("path", ["", "a", "ab", "ba", "abc"]))
        runtime = choose_value("runtime", [(), *((("image", str(n)),) for n in range(40))])
        configuration = Configuration(requests, choose_value("mcp", [(), ("x",), ("y",)]), runtime=runtime)
        sub_runs = ()
        if choose_value("delegates", [0, 1]):
            sub_runs = ((AgentId("specialist"), Configuration((make_request("sub", index),))),)
        script = choose_value("script", ["look", "check"])
        yield make_run(script, minute=index, configuration=configuration, sub_runs=sub_runs)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_every_run_is_scored_and_restart_does_not_change_results(seed):
    runs = list(generate_random_runs(seed))
    continuous, stopped, restored = (Profiler(Settings()) for _ in range(3))
    expected, first = continuous.add_runs(runs), stopped.add_runs(runs[: RUN_COUNT // 2])
    copy_state(stopped, restored)
    second = restored.add_runs(runs[RUN_COUNT // 2 :])

    assert [v.fingerprint for v in first.verdicts + second.verdicts] == [v.fingerprint for v in expected.verdicts]
    assert first.findings + second.findings == expected.findings
    assert len(compute_final_digests(runs, Settings())) == len(expected.verdicts) == RUN_COUNT
    assert 1 <= len(continuous.get_view(AGENT).profiles) <= Settings().limits.profiles_per_agent
