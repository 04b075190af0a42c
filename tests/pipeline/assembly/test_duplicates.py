import random

import pytest

from driftprint.model.run import SECOND
from tests.pipeline.assembly.helpers import (
    CHAT,
    make_standalone_calls,
    make_timed_span,
    split_into_traces,
)
from tests.support.assembly import AssemblyHarness, assemble_single_run, format_script
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_log_record


def test_sibling_spans_from_two_libraries_count_once():
    harness = AssemblyHarness().send(
        [
            make_timed_span(0, 1, "chat", 2, 1, {"gen_ai.response.id": "r"}),
            make_timed_span(1, 2, "execute_tool a", 3, 1),
        ]
    )
    harness.send(
        [
            make_timed_span(0.1, 0.9, "chat", 4, 1, {"gen_ai.response.id": "r"}),
            make_timed_span(1.1, 1.9, "execute_tool a", 5, 1),
        ],
        scope="sdk",
    )
    (run,) = harness.send([make_timed_span(0, 2, "invoke_agent helper", 1)]).finish()
    assert (run.model_calls, run.input_tokens, format_script(run)) == (1, 10, "a")


def test_parallel_calls_of_one_tool_or_model_are_not_merged():
    steps = [
        make_timed_span(0, 1, "chat", 2, 1),
        make_timed_span(0, 1, "chat", 3, 1),
        make_timed_span(1, 2, "execute_tool a", 4, 1),
    ]
    run = assemble_single_run(
        [*steps, make_timed_span(1, 2, "execute_tool a", 5, 1), make_timed_span(0, 2, "invoke_agent helper", 1)]
    )
    assert (run.model_calls, format_script(run)) == (2, "a+a")


def test_a_parent_span_with_token_totals_is_not_an_extra_call():
    outer = make_timed_span(0, 3, "chat", 1, None, {"gen_ai.usage.input_tokens": 20})
    run = assemble_single_run([make_timed_span(0, 1, "chat", 2, 1), make_timed_span(1.5, 3, "chat", 3, 1), outer])
    assert (run.model_calls, run.input_tokens) == (2, 20)


def test_a_gateway_span_is_merged_into_the_client_call():
    harness = AssemblyHarness().send([make_timed_span(0, 2, "POST /ask", 1), make_timed_span(0, 2, "chat", 2, 1)])
    (run,) = harness.send(
        [make_timed_span(0.1, 1.9, "chat", 3, 2, {"gen_ai.response.model": "m-1"})], service="gateway"
    ).finish()
    assert (run.agent.name, run.model_calls, run.turn_vendors[0].resolved_model) == ("shop", 1, "m-1")


def test_log_records_under_the_agent_span_are_not_counted_twice():
    event, response = "gen_ai.client.inference.operation.details", {"gen_ai.response.id": "chatcmpl-1-0"}
    totals = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 500}
    records = [
        make_log_record(event, CHAT | response | {"gen_ai.request.top_p": 0.5}),
        make_log_record(event, totals, time=START + 1),
    ]
    (run,) = AssemblyHarness().send_logs(records).send(make_agent_spans("", trace=1)).finish()
    assert (run.model_calls, run.input_tokens, run.configuration.request_configs[0].parameters) == (
        1,
        500,
        (("top_p", 0.5),),
    )


@pytest.mark.parametrize("content", [False, True])
def test_standalone_duplicates_from_a_second_library_are_dropped(content):
    harness = AssemblyHarness()
    for index, delay in enumerate([0, 120, -120]):
        options = {"trace": 50 + index, "start": START + index * 600 * SECOND, "content": content}
        both = [make_agent_spans("look", **options), split_into_traces(make_agent_spans("look", **options))]
        first, second = both[::-1] if delay < 0 else both
        harness.send(first).advance_clock(abs(delay)).restart().send(second).advance_clock(30)
    assert [run.agent.name for run in harness.finish()] == ["migrator"] * 3


@pytest.mark.parametrize("seed", range(6))
def test_standalone_spans_from_an_sdk_and_its_instrumentation_count_once(seed):
    options = {"trace": 9, "start": START}
    sent = [(span, "instrumentor") for span in make_standalone_calls("look save", **options)]
    sent += [(span, "sdk") for span in split_into_traces(make_agent_spans("look save", **options))]
    random.Random(seed).shuffle(sent)
    harness = AssemblyHarness()
    for span, scope in sent:
        harness.send([span], scope=scope).advance_clock(1)
    assert [(format_script(run), run.model_calls, run.input_tokens) for run in harness.finish()] == [
        ("look save", 3, 1500)
    ]
