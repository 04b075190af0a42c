import pytest

from driftprint.model.run import SECOND
from tests.pipeline.assembly.helpers import HOUR, make_timed_span
from tests.support.assembly import AssemblyHarness, assemble_single_run, format_script
from tests.support.spans import make_agent_spans, make_span


def test_call_ids_assign_a_tool_span_with_a_skewed_timestamp():
    spans = make_agent_spans("look save", content=True)
    spans[1].start_time_unix_nano += HOUR
    spans[1].end_time_unix_nano += HOUR
    run = assemble_single_run(spans)
    assert (format_script(run), run.path.ending) == ("look save", "answer")
    assert run.end - run.start < 5 * SECOND


def test_without_model_spans_tools_that_overlap_are_one_turn():
    tools = [
        make_timed_span(1, 3, "execute_tool b", 2, 1),
        make_timed_span(2, 4, "execute_tool a", 3, 1),
        make_timed_span(5, 6, "execute_tool c", 4, 1),
    ]
    run = assemble_single_run([*tools, make_timed_span(0, 7, "invoke_agent helper", 1)])
    assert (format_script(run), run.model_calls, run.input_tokens) == ("a+b c", None, None)


def test_a_remote_agent_has_unknown_tool_calls():
    remote = make_span("invoke_agent far", {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 9})
    remote.kind = 3
    run = assemble_single_run([remote])
    assert (format_script(run), run.input_tokens, run.model_calls) == (None, 9, None)


def test_content_is_unavailable_for_a_run_that_spans_a_restart():
    harness, split_spans = AssemblyHarness(keep_content=True), make_agent_spans("look", content=True)
    harness.send(split_spans[:2]).restart().send(split_spans[2:]).send(make_agent_spans("save", content=True)).finish()
    assert harness.contents[0] is None
    assert (harness.contents[1].question, harness.contents[1].tool_payloads[0].result) == (
        "Migrate the users table.",
        {"ok": True},
    )


def test_a_tool_request_that_a_framework_did_not_execute_is_not_counted():
    first_call, *_, root = make_agent_spans("drop_table", content=True)
    run = assemble_single_run([first_call, root])
    assert (format_script(run), run.path.ending) == ("", "tool_call")


def test_tool_calls_come_from_messages_under_client_instrumentation():
    spans = make_agent_spans("look notify+save", content=True)
    harness = (
        AssemblyHarness()
        .send([span for span in spans if span.name.startswith("chat")], scope="client")
        .send(spans[-1:])
    )
    assert [(run.agent.name, format_script(run)) for run in harness.advance_clock(11).runs] == [
        ("migrator", "look notify+save")
    ]


@pytest.mark.parametrize(("last", "script"), [("transfer_to_billing", "look transfer_to_billing"), ("save", "look")])
def test_only_a_handoff_counts_among_final_requests_without_spans(last, script):
    def make_tool_request(name):
        return {"gen_ai.output.messages": f'[{{"parts":[{{"type":"tool_call","id":"{name}","name":"{name}"}}]}}]'}

    spans = [
        make_timed_span(0, 1, "chat", 2, 1, make_tool_request("look")),
        make_timed_span(1, 2, "execute_tool look", 3, 1),
        make_timed_span(2, 3, "chat", 4, 1, make_tool_request(last)),
    ]
    assert format_script(assemble_single_run([make_timed_span(0, 3, "invoke_agent triage", 1), *spans])) == script
