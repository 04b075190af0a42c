import json

import pytest

from driftprint.analysis.probe.calls import create_call_id
from driftprint.analysis.recording.session import SessionRecorder
from driftprint.config.root import Settings


def make_call(request_id, name="search", **params):
    return "client", {"id": request_id, "method": "tools/call", "params": {"name": name, **params}}


def make_response(request_id, text="ok", **fields):
    return "server", {"id": request_id, "result": {"content": [{"type": "text", "text": text}], **fields}}


def record_spans(*messages):
    spans = []
    session = SessionRecorder(None, Settings().telemetry.probe_marker, spans.append)
    for now, (sender, message) in enumerate(messages, 1):
        (session.add_client_message if sender == "client" else session.add_server_message)(message, now)
    session.end_run(100)
    return [span | {item["key"]: item["value"]["stringValue"] for item in span["attributes"]} for span in spans]


def test_responses_are_matched_by_id_and_not_confused_with_the_servers_requests():
    *calls, root = record_spans(
        make_call(1, "first"),
        make_call("1", "second"),
        ("server", {"id": 1, "method": "elicitation/create", "params": {}}),
        ("client", {"id": 1, "result": {"action": "accept"}}),
        make_response("1", "b"),
        make_response(1, "a"),
    )
    results = [(call["name"], json.loads(call["gen_ai.tool.call.result"])["content"][0]["text"]) for call in calls]
    assert results == [("execute_tool second", "b"), ("execute_tool first", "a")]
    assert {call["parentSpanId"] for call in calls} == {root["spanId"]}
    assert (root["startTimeUnixNano"], root["endTimeUnixNano"]) == ("1", "6")


@pytest.mark.parametrize(
    ("ending", "error_type"),
    [
        (make_response(1, isError=True), "tool_error"),
        (("server", {"id": 1, "error": {"code": -32602, "message": "Unknown tool"}}), "-32602"),
        (("client", {"method": "notifications/cancelled", "params": {"requestId": 1}}), "cancelled"),
        (make_response(2), "no_response"),
    ],
)
def test_call_without_a_successful_result_is_a_failure(ending, error_type):
    call, _ = record_spans(make_call(1), ending)
    assert call["error.type"] == error_type


def test_call_that_is_repeated_with_requested_input_counts_once():
    needs_input = "server", {"id": 1, "result": {"resultType": "input_required"}}
    call, _ = record_spans(make_call(1), needs_input, make_call(2), make_response(2))
    assert "error.type" not in call


def test_only_a_probes_call_stays_in_the_callers_trace():
    probe_id, other_id = create_call_id(Settings()).hex, "1" * 32
    calls = [make_call(id_, _meta={"traceparent": f"00-{id_}-{'2' * 16}-01"}) for id_ in (probe_id, other_id)]
    probe_call, other_call, root = record_spans(*calls, make_response(probe_id), make_response(other_id))
    assert probe_call["traceId"] == probe_id
    assert other_call["traceId"] == root["traceId"] != other_id


def test_malformed_messages_and_a_session_without_calls_record_nothing():
    messages = [None, 7, {"id": [], "method": "tools/call", "params": {"name": "a"}}, {"result": {"tools": [1, {}]}}]
    assert record_spans(*((sender, message) for message in messages for sender in ("client", "server"))) == []
