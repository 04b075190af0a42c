import pytest

from driftprint.model.run import SECOND
from tests.pipeline.assembly.helpers import SCRIPT, make_timed_span, reparent_spans
from tests.support.assembly import AssemblyHarness, assemble_single_run, format_script
from tests.support.runs import START
from tests.support.spans import make_agent_spans


def test_a_sub_agent_is_a_run_and_a_step():
    parent = make_timed_span(0, 10, "invoke_agent pipeline", 1)
    draft = reparent_spans(1, make_agent_spans("look", agent="draft", trace=1, start=START + 1), 100)
    check = reparent_spans(1, make_agent_spans("", agent="check", trace=1, start=START + 5 * SECOND), 200)
    runs = AssemblyHarness().send([*draft, *check, parent]).finish()
    assert [(run.agent.name, format_script(run)) for run in runs] == [
        ("pipeline", "draft check"),
        ("draft", "look"),
        ("check", ""),
    ]
    assert runs[0].sub_runs == tuple((run.agent, run.configuration) for run in runs[1:])


def test_a_model_call_inside_a_tool_counts_as_usage_but_not_as_a_turn():
    spans = [
        make_timed_span(0, 1, "chat", 2, 1),
        make_timed_span(1, 3, "execute_tool summarize", 3, 1),
        make_timed_span(1, 2, "chat", 4, 3),
    ]
    run = assemble_single_run(
        [*spans, make_timed_span(3, 4, "chat", 5, 1), make_timed_span(0, 4, "invoke_agent helper", 1)]
    )
    assert (run.model_calls, run.input_tokens, len(run.path.turns), len(run.turn_input_tokens)) == (3, 30, 2, 2)


def test_orphan_spans_are_assigned_by_timestamp():
    spans = make_agent_spans(SCRIPT)
    for number, span in enumerate(spans[:-1]):
        span.parent_span_id = (500 + number).to_bytes(8)
    assert (assemble_single_run(spans).agent.name, format_script(assemble_single_run(spans))) == ("migrator", SCRIPT)


def test_an_mcp_server_alone_has_no_runs():
    assert (
        AssemblyHarness()
        .send([make_timed_span(0, 1, "tools/call look", 1, None, {"mcp.method.name": "tools/call"})])
        .finish()
        == []
    )


def test_deep_chains_and_cycles_of_parents():
    chain = [make_timed_span(0, 1, "step", number, number - 1) for number in range(2, 5_000)]
    cycle = [make_timed_span(0, 1, "chat", 6_000, 6_001), make_timed_span(0, 1, "chat", 6_001, 6_000)]
    run = assemble_single_run(
        [make_timed_span(0, 1, "invoke_agent deep", 1), *chain, make_timed_span(0, 1, "chat", 5_000, 4_999), *cycle]
    )
    assert (run.agent.name, run.model_calls) == ("deep", 2)


def test_a_tool_that_uses_function_calling_is_not_a_sub_agent():
    request = {
        "gen_ai.output.messages": '[{"role":"assistant","parts":[{"type":"tool_call","id":"x","name":"Invoice"}]}]'
    }
    run = assemble_single_run(
        [
            make_timed_span(0, 5, "invoke_agent clerk", 1),
            make_timed_span(0, 1, "chat", 2, 1),
            make_timed_span(1, 4, "execute_tool extract", 3, 1),
            make_timed_span(1, 2, "chat", 4, 3, request),
            make_timed_span(2, 3, "chat", 5, 3, request),
            make_timed_span(4, 5, "chat", 6, 1),
        ]
    )
    assert (format_script(run), run.model_calls) == ("extract", 4)


@pytest.mark.parametrize("root_parent", [1, 2, 3])
def test_a_parent_cycle_through_the_agent_span_gives_its_run(root_parent):
    spans = make_agent_spans("look save")
    spans[-1].parent_span_id = root_parent.to_bytes(8)
    (run,) = AssemblyHarness().send(spans).advance_clock(11).runs
    assert (run.agent.name, format_script(run)) == ("migrator", "look save")
