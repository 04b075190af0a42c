"""Tests that JSON keys are stored only if they are schema names rather than data."""

import pytest

from tests.support.assembly import AssemblyHarness, assemble_single_run
from tests.support.spans import make_agent_spans


def make_tool_spans(arguments, result=None, **options):
    results = {"look": result or {"ok": True}}
    return make_agent_spans("look", content=True, arguments={"look": arguments}, results=results, **options)


def test_common_words_and_declared_keys_are_allowed_immediately():
    tool = {"name": "look", "parameters": {"properties": {"iata2code": {}}}}
    (call,) = assemble_single_run(
        make_tool_spans({"userId": 1, "iata2code": 2}, {"status": 1, "rows": []}, tools=[tool])
    ).path.calls
    assert (call.arguments, call.result) == (("iata2code", "userId"), "object:rows,status")


@pytest.mark.parametrize("key", ["Zanzibar", "ada@example.com", "MARKER_7f3a9c", "4111111111111111"])
def test_key_from_a_single_trace_is_never_stored(key):
    harness, spans = AssemblyHarness(), make_tool_spans({key: 1, "table": 2}, {key: 1})
    for _ in range(5):
        harness.send(spans).checkpoint()
    assert key.encode() not in b"".join([*harness.journal, *harness.stored.values()])
    (call,) = harness.finish()[0].path.calls
    assert (call.arguments, call.result) == (("*", "table"), "object:*")


def test_recurring_key_that_is_not_an_identifier_is_not_stored():
    harness = AssemblyHarness()
    for _ in range(10):
        harness.send(make_tool_spans({"ada@example.com": 1}))
    assert {run.path.calls[0].arguments for run in harness.finish()} == {("*",)}


def test_recurring_key_is_resolved_in_open_runs_and_after_a_restart():
    harness = AssemblyHarness()
    for _ in range(3):
        harness.send(make_tool_spans({"warehouse": 1}, {"pallets": 2}))
    harness.advance_clock(5).restart().send(make_tool_spans({"warehouse": 1}, {"pallets": 2}))
    assert b"warehouse" not in harness.journal[-1]
    assert len({run.path for run in harness.finish()}) == 1
    assert (harness.runs[3].path.calls[0].arguments, harness.runs[3].path.calls[0].result) == (
        ("warehouse",),
        "object:pallets",
    )


@pytest.mark.parametrize(
    ("result", "shape"),
    [
        ([1], "array"),
        ("done", "text"),
        (3, "text"),
        ('{"id": 1}', "object:id"),
        ({"output": []}, "empty"),
        ({f"k{n}": n for n in range(100)}, "object:*"),
    ],
)
def test_result_is_reduced_to_its_shape(result, shape):
    assert assemble_single_run(make_tool_spans({}, result)).path.calls[0].result == shape


@pytest.mark.parametrize("key", ["Margarethe", "alice", "john_smith", "JaneRoe", "okonkwo_balance"])
def test_recurring_personal_name_is_not_stored(key):
    harness = AssemblyHarness()
    for _ in range(10):
        harness.send(make_tool_spans({key: 1}, {key: 1, "total": 1})).advance_clock(5).checkpoint()
    assert key.encode() not in b"".join([*harness.journal, *harness.stored.values()])
    assert {(call.arguments, call.result) for run in harness.finish() for call in run.path.calls} == {
        (("*",), "object:*,total")
    }


@pytest.mark.parametrize("key", ["returncode", "stdout", "flight_number", "isRefundable", "address2", "x"])
def test_recurring_key_of_dictionary_words_is_stored(key):
    harness = AssemblyHarness()
    for _ in range(3):
        harness.send(make_tool_spans({}, {key: 1}))
    assert {run.path.calls[0].result for run in harness.finish()} == {f"object:{key}"}


def test_key_outside_the_dictionary_is_stored_once_declared_or_configured():
    tool = {"name": "look", "parameters": {"properties": {"kundennummer": {}}}}
    harness = AssemblyHarness(telemetry={"allowed_names": ["saldo"]})
    for tools in None, [tool]:
        harness.send(make_tool_spans({"kundennummer": 1}, {"saldo": 1}, tools=tools))
    assert {(call.arguments, call.result) for run in harness.finish() for call in run.path.calls} == {
        (("kundennummer",), "object:saldo")
    }
