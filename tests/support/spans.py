"""OTLP requests for scripted runs, built with the stock protobuf classes.

`request(agent_spans("look save+notify apply!"))` is one run in the gen_ai conventions: three turns, the second
parallel, the third failed, and then an answer.
"""

import json
from itertools import count

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from driftprint.model.run import SECOND
from tests.support.runs import START

_numbers = count(1)


def make_any_value(value):
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case str():
            return AnyValue(string_value=value)
        case bytes():
            return AnyValue(bytes_value=value)
        case dict():
            return AnyValue(kvlist_value={"values": make_key_values(value)})
    return AnyValue(array_value={"values": [make_any_value(item) for item in value]})


def make_key_values(attributes):
    return [KeyValue(key=key, value=make_any_value(value)) for key, value in attributes.items() if value is not None]


def make_span(name, attributes=None, *, trace=1, number=1, parent=None, start=START, end=None, failed=False, events=()):
    """Ids are small numbers, `None` leaves an attribute out, and `events` are (name, attributes) pairs."""
    return Span(
        trace_id=trace.to_bytes(16, "big"),
        span_id=number.to_bytes(8, "big"),
        parent_span_id=parent.to_bytes(8, "big") if parent else b"",
        name=name,
        start_time_unix_nano=start,
        end_time_unix_nano=start + SECOND if end is None else end,
        attributes=make_key_values(attributes or {}),
        status=Status(code=Status.STATUS_CODE_ERROR) if failed else None,
        events=[Span.Event(name=event, attributes=make_key_values(fields)) for event, fields in events],
    )


def make_agent_spans(
    script,
    *,
    agent="migrator",
    trace=None,
    start=None,
    model="gpt-4o-mini",
    parameters=None,
    prompt=None,
    tools=None,
    resolved_model=None,
    vendor_fingerprint=None,
    tokens=40,
    input_tokens=500,
    conversation=None,
    content=False,
    question="Migrate the users table.",
    answer="The migration is done.",
    arguments=None,
    results=None,
    attributes=None,
):
    """Return one run's spans, children first. `start` defaults to one minute after the previous trace.

    `tools` holds names or whole definitions. `content` records `question`, `answer`, and each tool's entry in
    `arguments` and `results`. `tokens` is the output of each model call, and `attributes` go on the agent's span.
    """
    trace = next(_numbers) + 2**64 if trace is None else trace
    now = start = START + trace % 2**20 * 60 * SECOND if start is None else start
    request_attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": model,
        **{f"gen_ai.request.{name}": value for name, value in (parameters or {}).items()},
        "gen_ai.system_instructions": prompt and json.dumps([_make_text_part(prompt)]),
        "gen_ai.tool.definitions": tools and json.dumps([_make_tool_definition(tool) for tool in tools]),
        "gen_ai.response.model": resolved_model,
        "openai.response.system_fingerprint": vendor_fingerprint,
    }
    spans, history = [], [{"role": "user", "parts": [_make_text_part(question)]}]

    def add_span(name, fields, begin, end, failed=False):
        number = len(spans) + 2
        spans.append(make_span(name, fields, trace=trace, number=number, parent=1, start=begin, end=end, failed=failed))

    for turn, step in enumerate([*script.split(), ""]):
        calls = {f"call_{trace:x}_{turn}_{n}": name for n, name in enumerate(step.split("+")) if name}
        parts = [_make_tool_call_part(call_id, name.rstrip("!"), arguments) for call_id, name in calls.items()]
        reply = {"role": "assistant", "parts": parts or [_make_text_part(answer)]}
        response_attributes = {
            "gen_ai.response.id": f"chatcmpl-{trace:x}-{turn}",
            "gen_ai.response.finish_reasons": ["tool_calls" if calls else "stop"],
            "gen_ai.usage.input_tokens": None if tokens is None else input_tokens,
            "gen_ai.usage.output_tokens": tokens,
            "gen_ai.input.messages": json.dumps(history) if content else None,
            "gen_ai.output.messages": json.dumps([reply]) if content else None,
        }
        add_span(f"chat {model}", request_attributes | response_attributes, now, now := now + SECOND)
        history.append(reply)
        for part in parts:
            result = (results or {}).get(part["name"], {"ok": True})
            tool_attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": part["name"],
                "gen_ai.tool.call.id": part["id"],
                "gen_ai.tool.call.arguments": json.dumps(part["arguments"]) if content else None,
                "gen_ai.tool.call.result": json.dumps(result) if content else None,
            }
            add_span(
                f"execute_tool {part['name']}",
                tool_attributes,
                now + 1,
                now + SECOND // 10,
                calls[part["id"]].endswith("!"),
            )
            response = {"type": "tool_call_response", "id": part["id"], "response": result}
            history.append({"role": "tool", "parts": [response]})
        now += SECOND // 5
    agent_attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": agent,
        "gen_ai.conversation.id": conversation,
    }
    return [
        *spans,
        make_span(f"invoke_agent {agent}", agent_attributes | (attributes or {}), trace=trace, start=start, end=now),
    ]


def make_trace_request(spans, *, service="shop", resource=None, scope="scripted", scope_version=""):
    """Return a serialized `ExportTraceServiceRequest`."""
    scope_spans = {"scope": {"name": scope, "version": scope_version}, "spans": spans}
    resource_spans = {"resource": _make_resource(service, resource), "scope_spans": [scope_spans]}
    return ExportTraceServiceRequest(resource_spans=[resource_spans]).SerializeToString()


def make_log_record(event, attributes=None, *, body=None, trace=1, number=1, time=START):
    return LogRecord(
        event_name=event,
        trace_id=trace.to_bytes(16, "big") if trace else b"",
        span_id=number.to_bytes(8, "big") if number else b"",
        time_unix_nano=time,
        attributes=make_key_values(attributes or {}),
        body=None if body is None else make_any_value(body),
    )


def make_logs_request(records, *, service="shop", resource=None):
    """Return a serialized `ExportLogsServiceRequest`."""
    resource_logs = {"resource": _make_resource(service, resource), "scope_logs": [{"log_records": records}]}
    return ExportLogsServiceRequest(resource_logs=[resource_logs]).SerializeToString()


def write_requests(path, requests):
    """Write a trace file as the Collector's file exporter does with `format: proto`."""
    path.write_bytes(b"".join(len(body).to_bytes(4, "big") + body for body in requests))
    return path


def _make_resource(service, attributes):
    return {"attributes": make_key_values({"service.name": service} | (attributes or {}))}


def _make_text_part(text):
    return {"type": "text", "content": text}


def _make_tool_call_part(call_id, name, arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": (arguments or {}).get(name, {"table": "t"})}


def _make_tool_definition(tool):
    if isinstance(tool, dict):
        return {"type": "function"} | tool
    parameters = {"type": "object", "properties": {"table": {"type": "string"}}}
    return {"type": "function", "name": tool, "description": f"Runs {tool}.", "parameters": parameters}
