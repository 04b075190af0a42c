"""Google's Gemini CLI. A headless run has one trace per call, so its spans become session events like its logs."""

import re
from collections.abc import Iterator

from msgspec import json

from driftprint.translator.batch import SessionEventKind
from driftprint.translator.coding_agents.adapter import (
    CodingAgentAdapter,
    TelemetryRecord,
    describe_model_call,
    describe_run,
    describe_tool_call,
)
from driftprint.translator.scalars import parse_json

_PRODUCT = "gemini-cli"
_SUB_AGENT_PROMPT_ID = re.compile(r"(.*[^#])#\d+")


def _adapt_span(span: TelemetryRecord) -> Iterator[TelemetryRecord]:
    conversation_id = span.get_text("gen_ai.conversation.id")
    agent_id = _get_agent_id(span.get_text("gen_ai.prompt.name"))
    if span.name == "user_prompt":
        event = span.rewrite(describe_run(conversation_id))
    elif span.name == "llm_call" and (model := span.get_text("gen_ai.request.model")):
        attributes = describe_model_call(
            conversation_id,
            f"{_PRODUCT}:subagent" if agent_id else "",
            model=model,
            input_tokens=span.get_count("gen_ai.usage.input_tokens"),
            output_tokens=span.get_count("gen_ai.usage.output_tokens"),
        )
        event = span.rewrite(attributes)
    elif span.name == "tool_call" and (name := span.get_text("gen_ai.tool.name")):
        request = parse_json(span.get_text("gen_ai.input.messages"))
        arguments = json.encode(request["args"]).decode() if type(request) is dict and "args" in request else ""
        failed = span.failed or span.get_text("gen_ai.output.messages").startswith('{"status":"error"')
        event = span.rewrite(describe_tool_call(conversation_id, name=name, arguments=arguments), failed=failed)
    else:
        return
    yield event.to_session_event(conversation_id, SessionEventKind.SPAN)


def _adapt_log(record: TelemetryRecord) -> Iterator[TelemetryRecord]:
    record, conversation_id = record.with_duration(), record.get_text("session.id")
    agent_id = _get_agent_id(record.get_text("prompt_id"))
    match record.name.removeprefix("gemini_cli."):
        case "user_prompt":
            event = record.rewrite(describe_run(conversation_id, prompt=record.get_text("prompt")))
        case "agent.start":
            agent_id = record.get_text("agent_id")
            event = record.rewrite(describe_run(conversation_id, f"{_PRODUCT}:{record.get_text('agent_name')}"))
        case "agent.finish":
            agent_id = record.get_text("agent_id")
            event = record.rewrite(describe_run(conversation_id), start_time=record.end_time)  # An empty next prompt.
        case "api_response" | "api_error" as event_name:
            # Utility calls, such as those of the model router, use a model of their own.
            is_utility, response = record.get_text("role").startswith("utility"), record.get_text("response_text")
            is_final = not is_utility and response.endswith("]") and '"functionCall"' not in response
            attributes = describe_model_call(
                conversation_id,
                f"{_PRODUCT}:subagent" if agent_id else "",
                model="" if is_utility else record.get_text("model"),
                input_tokens=record.get_count("input_token_count"),
                output_tokens=record.get_count("output_token_count"),
                reasoning_tokens=record.get_count("thoughts_token_count"),
                finish_reason="stop" if is_final else "",
            )
            event = record.rewrite(attributes, failed=event_name == "api_error")
        case "tool_call":
            name, arguments = record.get_text("function_name") or "unnamed", record.get_text("function_args")
            attributes = describe_tool_call(conversation_id, name=name, arguments=arguments)
            event = record.rewrite(attributes, failed=record.reports_failure)
        case _:
            return
    yield event.to_session_event(agent_id or conversation_id, SessionEventKind.LOG)


def _get_agent_id(prompt_id: str) -> str:
    """Return the id of the sub-agent that `prompt_id` belongs to, or an empty string for the main agent."""
    match = _SUB_AGENT_PROMPT_ID.fullmatch(prompt_id[-200:])
    return match[1] if match else ""


ADAPTER = CodingAgentAdapter(
    _PRODUCT,
    re.compile(rb"gemini-cli"),
    _adapt_span,
    _adapt_log,
    "set `telemetry.logPrompts` to true in settings.json and send logs too",
    has_service_version=False,
)
