from driftprint.model.run import SECOND
from tests.support.assembly import AssemblyHarness, format_script
from tests.support.runs import START
from tests.support.spans import make_span

SCOPE = "openinference.instrumentation.smolagents"


def make_timed_span(name, kind, start, end, trace, number=1, parent=None):
    times = {"start": START + round(start * SECOND), "end": START + round(end * SECOND)}
    return make_span(name, {"openinference.span.kind": kind}, trace=trace, number=number, parent=parent, **times)


def make_run_spans(trace, start):
    """Return a run with model calls from 0 to 2 and from 4 to 6 seconds after `start`."""
    calls = [
        make_timed_span("generate", "LLM", start + offset, start + offset + 2, trace, 2 + offset, 1)
        for offset in (0, 4)
    ]
    return [*calls, make_timed_span("CodeAgent.run", "AGENT", start, start + 7, trace)]


def test_concurrent_runs_each_get_the_tool_that_follows_their_model_call():
    tools = [make_timed_span("look", "TOOL", 2.1, 2.2, 11), make_timed_span("save", "TOOL", 3.1, 3.2, 12)]
    harness = AssemblyHarness().send(tools, scope=SCOPE).advance_clock(60).restart()
    harness.send([*make_run_spans(1, 0), *make_run_spans(2, 1)], scope=SCOPE).advance_clock(15).restart()
    assert list(map(format_script, harness.advance_clock(30).runs)) == ["look", "save"]


def test_tool_outside_the_run_or_from_another_service_is_not_joined_and_expires():
    harness = AssemblyHarness().send([make_timed_span("late", "TOOL", 8, 9, 11)], scope=SCOPE)
    harness.send([make_timed_span("other", "TOOL", 2.1, 2.2, 12)], scope=SCOPE, service="other")
    harness.send(make_run_spans(1, 0), scope=SCOPE).advance_clock(2_000).checkpoint()
    assert list(map(format_script, harness.runs)) == [""]
    assert not {table for table, _ in harness.stored} & {"link.detached_tools", "link.runs_without_tools"}
