from itertools import permutations

import pytest

from driftprint.model.run import SECOND
from tests.pipeline.assembly.helpers import make_evaluation_record, make_standalone_calls, split_into_traces
from tests.support.assembly import AssemblyHarness, format_script
from tests.support.runs import START
from tests.support.spans import make_agent_spans


def test_an_evaluation_is_matched_by_response_id():
    harness = AssemblyHarness().send(make_agent_spans("look", trace=1)).advance_clock(3)
    harness.send_logs(
        [make_evaluation_record(trace=0, number=0, fields={"gen_ai.response.id": "chatcmpl-1-1"})]
    ).advance_clock(12)
    assert [(span.agent, span.trace_id) for span in harness.evaluations] == [
        (harness.runs[0].agent, harness.runs[0].trace_id)
    ]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_calls_join_in_any_order_and_across_long_tools_and_restarts(order):
    harness, spans = AssemblyHarness(), make_standalone_calls("look notify+save")
    for index in order:
        harness.send([spans[index]]).advance_clock(300).restart()
    (run,) = harness.runs
    assert (format_script(run), run.model_calls, run.trace_id) == ("look notify+save", 3, spans[0].trace_id)
    assert harness.pipeline.open_run_count == 0
    assert not {table for table, _ in harness.stored} & {"link.chains", "assembly.traces"}


def test_a_replayed_history_and_a_shared_conversation_join_nothing():
    first, (second,) = make_standalone_calls("look"), make_standalone_calls("")
    history = next(pair for pair in first[1].attributes if pair.key == "gen_ai.input.messages").value.string_value
    replayed = history[:-1] + ', {"role": "assistant", "parts": []}, {"role": "user", "parts": []}]'
    next(pair for pair in second.attributes if pair.key == "gen_ai.input.messages").value.string_value = replayed
    for span in *first, second:
        span.attributes.add(key="gen_ai.conversation.id").value.string_value = "one"
    assert [format_script(run) for run in AssemblyHarness().send([*first, second]).finish()] == ["look", ""]


def test_reused_call_ids_join_the_nearest_call():
    spans = [
        *make_standalone_calls("look", trace=1, start=START),
        *make_standalone_calls("save", trace=1, start=START + 60 * SECOND),
    ]
    assert [(format_script(run), run.model_calls) for run in AssemblyHarness().send(spans).finish()] == [
        ("look", 2),
        ("save", 2),
    ]


def test_calls_of_different_services_are_not_linked():
    first, second = make_standalone_calls("look")
    assert len(AssemblyHarness().send([first], service="a").send([second], service="b").finish()) == 2


def test_a_standalone_tool_span_is_linked_by_call_id_or_ignored():
    spans = split_into_traces(make_agent_spans("look!", content=True), name_prefixes=("chat", "execute_tool"))
    unmatched = split_into_traces(make_agent_spans("save"), name_prefixes=("execute_tool",))
    assert [format_script(run) for run in AssemblyHarness().send(spans + unmatched).finish()] == ["look!"]


def test_a_tool_request_without_a_result_is_emitted_after_the_timeout():
    harness = AssemblyHarness().send(make_standalone_calls("look")[:1]).advance_clock(800)
    assert not harness.runs
    assert [(format_script(run), run.path.ending) for run in harness.advance_clock(200).runs] == [("look", "tool_call")]
