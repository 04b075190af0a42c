from driftprint.model.run import SECOND
from tests.support.assembly import AssemblyHarness, format_script
from tests.support.runs import START
from tests.support.spans import make_agent_spans


def test_runs_of_a_conversation_are_joined():
    harness = AssemblyHarness(telemetry={"unit": "conversation", "conversation_timeout_seconds": 600})
    for minute, script, conversation in [(0, "look", "a"), (1, "x", "b"), (2, "save", "a"), (3, "y", None)]:
        harness.send(
            make_agent_spans(script, conversation=conversation, start=START + minute * 60 * SECOND)
        ).advance_clock(60).restart()
    assert [format_script(run) for run in harness.runs] == ["y"]
    joined = harness.advance_clock(700).finish()[0]
    assert (format_script(joined), joined.model_calls, joined.output_tokens) == ("look save", 4, 160)
    assert len(joined.turn_output_tokens) == len(joined.path.turns)
    assert len(harness.runs) == 3


def test_a_long_timestamp_gap_splits_a_conversation():
    harness = AssemblyHarness(telemetry={"unit": "conversation"})
    for hour in (0, 5):
        harness.send(make_agent_spans("look", conversation="a", start=START + hour * 3_600 * SECOND))
    assert [format_script(run) for run in harness.finish()] == ["look", "look"]
