"""Tests of calls whose parent span or service does not identify their run."""

import pytest

from driftprint.model.run import SECOND
from tests.support.assembly import AssemblyHarness
from tests.support.runs import START
from tests.support.spans import make_span


def make_timed_span(name, start, end, number, parent=None, *, trace=1, response_id=None, output_tokens=None):
    attributes = {
        "gen_ai.operation.name": None if name == "request" else name.split()[0],
        "gen_ai.response.id": response_id,
        "gen_ai.usage.output_tokens": output_tokens,
    }
    times = {"start": START + start * SECOND, "end": START + end * SECOND}
    return make_span(name, attributes, trace=trace, number=number, parent=parent, **times)


def count_model_calls(harness):
    return {run.agent.name: run.model_calls for run in harness.finish()}


def test_separate_call_beside_an_agent_with_its_own_calls_is_not_reassigned():
    spans = [
        make_timed_span("request", 0, 9, 1),
        make_timed_span("invoke_agent helper", 1, 8, 2, 1),
        make_timed_span("chat", 2, 5, 3, 2, response_id="a"),
        make_timed_span("chat", 3, 4, 4, 1, response_id="b"),
    ]
    assert count_model_calls(AssemblyHarness().send(spans)) == {"helper": 1, "shop": 1}


def test_sibling_call_outside_the_agents_interval_is_not_reassigned():
    spans = [
        make_timed_span("request", 0, 9, 1),
        make_timed_span("invoke_agent helper", 1, 5, 2, 1),
        make_timed_span("chat", 2, 3, 3, 1),
        make_timed_span("chat", 6, 7, 4, 1),
    ]
    assert count_model_calls(AssemblyHarness().send(spans)) == {"helper": 1, "shop": 1}


@pytest.mark.parametrize("order", [1, -1], ids=["mirror first", "run first"])
@pytest.mark.parametrize(("mirror_tokens", "expected"), [(7, {"helper": 1}), (8, {"helper": 1, "gateway": 1})])
def test_gateway_mirror_is_dropped_if_id_time_and_tokens_match(order, mirror_tokens, expected):
    mirror = [make_timed_span("chat", 1, 2, 1, trace=2, response_id="a", output_tokens=mirror_tokens)]
    call = make_timed_span("chat", 1, 2, 2, 1, response_id="a", output_tokens=7)
    harness = AssemblyHarness()
    for spans, service in [(mirror, "gateway"), ([call, make_timed_span("invoke_agent helper", 0, 3, 1)], "shop")][
        ::order
    ]:
        harness.send(spans, service=service).advance_clock(3)
    assert count_model_calls(harness) == expected
