"""Builds the OTLP/JSON that `record` writes, in the gen_ai conventions."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

CONTENT_ATTRIBUTE = "driftprint.recording.has_content"
_STATUS_ERROR = 2

type JsonObject = dict[str, Any]


class SpanIds(NamedTuple):
    """In hexadecimal."""

    trace_id: str
    span_id: str
    parent_id: str = ""


def build_agent_span(ids: SpanIds, start: int, end: int, agent: str, mcp_tools: Sequence[JsonObject]) -> JsonObject:
    definitions = [
        {"type": "function", "name": tool["name"], "parameters": tool.get("inputSchema")}
        | {key: tool[key] for key in ("description", "annotations") if key in tool}
        for tool in mcp_tools
    ]
    attributes = {"gen_ai.tool.definitions": json.dumps(definitions) if definitions else None}
    return _build_span(ids, start, end, "invoke_agent", agent, {"gen_ai.agent.name": agent} | attributes)


def build_tool_span(
    ids: SpanIds, start: int, end: int, agent: str, tool: str, arguments: object, result: object, error_type: str | None
) -> JsonObject:
    attributes = {
        "gen_ai.agent.name": agent,
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
        "gen_ai.tool.call.result": (result if isinstance(result, str) else json.dumps(result)) if result else None,
        "error.type": error_type,
    }
    span = _build_span(ids, start, end, "execute_tool", tool, attributes)
    return span | {"status": {"code": _STATUS_ERROR}} if error_type else span


def encode_trace_request(spans: Sequence[JsonObject], service: str) -> bytes:
    """Return one line of JSON, whose resource says that the spans hold content."""
    attributes = [
        *_encode_attributes({"service.name": service}),
        {"key": CONTENT_ATTRIBUTE, "value": {"boolValue": True}},
    ]
    scope_spans = [{"scope": {"name": "driftprint.record"}, "spans": spans}]
    request = {"resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": scope_spans}]}
    return json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _build_span(
    ids: SpanIds, start: int, end: int, operation: str, target: str, attributes: Mapping[str, str | None]
) -> JsonObject:
    return {
        "traceId": ids.trace_id,
        "spanId": ids.span_id,
        "parentSpanId": ids.parent_id,
        "name": f"{operation} {target}",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(end),
        "attributes": _encode_attributes({"gen_ai.operation.name": operation, **attributes}),
    }


def _encode_attributes(attributes: Mapping[str, str | None]) -> list[JsonObject]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items() if value is not None]
