"""Claude Code, and the Claude Agent SDK, which runs it."""

import re
from collections.abc import Iterator

from msgspec import json

from driftprint.translator.batch import SessionEventKind
from driftprint.translator.coding_agents.adapter import (
    Attributes,
    CodingAgentAdapter,
    TelemetryRecord,
    derive_id,
    describe_model_call,
    describe_run,
    describe_tool_call,
)

_PRODUCT = "claude-code"
_SUB_AGENT_TOOLS = ("Agent", "Task")
_SUB_AGENT_SOURCE = re.compile(r"agent[.:](?:\w+[.:])?(.+)")
_CONVERSATION_SOURCE = re.compile(r"sdk|repl_main_thread.*|agent[.:].*|")
"""The query sources of the agent loop. Other calls, which write titles or summaries, use a model of their own."""
_TOOL_INPUT_HEADER = re.compile(r"^\[TOOL INPUT: [^\n]*\n")


def _adapt_span(span: TelemetryRecord) -> Iterator[TelemetryRecord]:
    conversation_id, host_agent = _get_conversation_id(span), span.get_text("gen_ai.agent.name")
    match span.name.removeprefix("claude_code."):
        case "interaction":
            # A root that is its own parent waits `straggler_seconds`, in which the log events add tool arguments.
            attributes = describe_run(conversation_id, host_agent, span.get_text("user_prompt"))
            yield span.rewrite(attributes, parent_id=span.parent_id or span.span_id)
        case "llm_request" if span.parent_id or _CONVERSATION_SOURCE.fullmatch(_get_query_source(span)):
            yield span.rewrite(_describe_request(span, host_agent), failed=span.reports_failure)
        case "tool":
            # The children move one level down, below a span that stands for the sub-agent if there is one.
            call_span_id, scope = derive_id(span.span_id), {}
            if span.get_text("tool_name") in _SUB_AGENT_TOOLS:
                name = _name_sub_agent(span.get_text("subagent_type"))
                scope = describe_run(conversation_id, name) | {"gen_ai.operation.name": "invoke_workflow"}
            yield span.rewrite(_describe_tool(span, host_agent), span_id=call_span_id)
            yield span.rewrite(scope, parent_id=call_span_id)
        case "tool.execution" | "tool.blocked_on_user":
            yield span.rewrite({})
            if span.reports_failure or span.get_text("decision") == "reject":
                ids = {"span_id": derive_id(span.span_id), "parent_id": derive_id(span.parent_id)}
                yield span.rewrite(_describe_tool(span), failed=True, is_annotation=True, **ids)


def _adapt_log(record: TelemetryRecord) -> Iterator[TelemetryRecord]:
    record, conversation_id = record.with_duration(), _get_conversation_id(record)
    match record.name.removeprefix("claude_code."):
        case "user_prompt":
            event = record.rewrite(describe_run(conversation_id, prompt=record.get_text("prompt")))
        case "subagent_completed" if record.get_text("agent_id"):
            event = record.rewrite(describe_run(conversation_id), start_time=record.end_time)  # An empty next prompt.
        case "api_request" | "api_error" as event_name:
            event = record.rewrite(_describe_request(record), failed=event_name == "api_error")
        case "tool_result":
            event = record.rewrite(_describe_tool(record), failed=record.reports_failure)
            if record.trace_id:
                yield event.rewrite(event.attributes, is_annotation=True)
        case _:
            return
    kind = SessionEventKind.TRACED_LOG if record.trace_id else SessionEventKind.LOG
    yield event.to_session_event(conversation_id + record.get_text("agent_id"), kind)


def _describe_request(record: TelemetryRecord, host_agent: str = "") -> Attributes:
    source, input_tokens = _get_query_source(record), record.get_count("input_tokens")
    if input_tokens is not None:
        input_tokens += (record.get_count("cache_read_tokens") or 0) + (record.get_count("cache_creation_tokens") or 0)
    match = _SUB_AGENT_SOURCE.fullmatch(source)
    sub_agent_type = record.get_text("agent.name") or (match[1] if match else "")
    return describe_model_call(
        _get_conversation_id(record),
        _name_sub_agent(sub_agent_type) if sub_agent_type or record.get_text("agent_id") else host_agent,
        model=record.get_text("model", "gen_ai.request.model") if _CONVERSATION_SOURCE.fullmatch(source) else "",
        input_tokens=input_tokens,
        output_tokens=record.get_count("output_tokens"),
        finish_reason=record.get_text("stop_reason"),
    )


def _describe_tool(record: TelemetryRecord, host_agent: str = "") -> Attributes:
    arguments = _TOOL_INPUT_HEADER.sub("", record.get_text("tool_input"))
    if not arguments and (command := record.get_text("full_command")):
        arguments = json.encode({"command": command}).decode()
    return describe_tool_call(
        _get_conversation_id(record),
        host_agent,
        name=record.get_text("tool_name", "gen_ai.tool.name") or "unnamed",
        call_id=record.get_text("tool_use_id", "gen_ai.tool.call.id"),
        arguments=arguments,
    )


def _get_conversation_id(record: TelemetryRecord) -> str:
    return record.get_text("session.id") or record.trace_id.hex() or record.get_text("prompt.id")


def _get_query_source(record: TelemetryRecord) -> str:
    return record.get_text("query_source", "query_source_safe")


def _name_sub_agent(agent_type: str) -> str:
    return f"{_PRODUCT}:{agent_type or 'subagent'}"


ADAPTER = CodingAgentAdapter(
    _PRODUCT,
    re.compile(rb"com\.anthropic\.claude_code.*"),
    _adapt_span,
    _adapt_log,
    "set OTEL_LOG_TOOL_DETAILS=1 and send logs too",
    is_named_after_service=True,
)
