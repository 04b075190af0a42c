"""OpenAI's Codex CLI.

A turn has hundreds of internal spans. Only the calls are kept, under aliases of the turn span that are derived from
the turn id and the conversation id.
"""

import re
from collections.abc import Iterator

from driftprint.translator.batch import SessionEventKind
from driftprint.translator.coding_agents.adapter import (
    CodingAgentAdapter,
    TelemetryRecord,
    derive_id,
    describe_model_call,
    describe_run,
    describe_tool_call,
)

_SUB_AGENT = "codex:subagent"
_ROOT_AGENT_NAMES = ("", "/root")
_NONZERO_EXIT = re.compile(r"(?m)^(?:Process exited with code|Exit code:) -?[1-9]")
_OUTPUT_HEADER_LENGTH = 200


def _adapt_span(span: TelemetryRecord) -> Iterator[TelemetryRecord]:
    match span.name:
        case "session_task.turn":
            thread_id = span.get_text("thread.id", "conversation.id")
            is_sub_agent = any(event.get("child_thread_id") == thread_id for event in span.events)
            # A root that is its own parent waits `straggler_seconds`, in which the log events add tool arguments.
            yield span.rewrite(describe_run(thread_id, _SUB_AGENT if is_sub_agent else ""), parent_id=span.span_id)
            for alias in thread_id, span.get_text("turn.id"):
                yield span.rewrite({}, span_id=derive_id(alias), parent_id=span.span_id)
        case "try_run_sampling_request":
            attributes = describe_model_call("", model=span.get_text("model"))
            yield span.rewrite(attributes, parent_id=derive_id(span.get_text("turn_id")))
        case "receiving_stream":
            yield span.rewrite({})
        case "handle_responses" if (input_tokens := span.get_count("gen_ai.usage.input_tokens")) is not None:
            usage = describe_model_call(
                "",
                input_tokens=input_tokens,
                output_tokens=span.get_count("gen_ai.usage.output_tokens"),
                reasoning_tokens=span.get_count("codex.usage.reasoning_output_tokens"),
            )
            yield span.rewrite(usage, is_annotation=True)
    for event in span.events:
        if event.get("event.name") == "codex.tool_result":
            yield _adapt_tool_result(span.rewrite(event, span_id=derive_id(str(event.get("call_id")))))


def _adapt_log(record: TelemetryRecord) -> Iterator[TelemetryRecord]:
    conversation_id = record.get_text("conversation.id")
    if record.name == "codex.user_prompt":
        event = record.rewrite(describe_run(conversation_id, prompt=record.get_text("prompt")))
    elif record.name == "codex.tool_result":
        # Model events have no duration, so calls are ordered by their end.
        event = _adapt_tool_result(record)
        if record.trace_id:
            yield event.rewrite(event.attributes, is_annotation=True)
    elif record.get_text("event.kind") == "response.completed" and record.get_count("output_token_count"):
        attributes = describe_model_call(
            conversation_id,
            model=record.get_text("model"),
            input_tokens=record.get_count("input_token_count"),
            output_tokens=record.get_count("output_token_count"),
            reasoning_tokens=record.get_count("reasoning_token_count"),
        )
        event = record.rewrite(attributes)
    else:
        return
    kind = SessionEventKind.TRACED_LOG if record.trace_id else SessionEventKind.LOG
    yield event.to_session_event(conversation_id, kind)


def _adapt_tool_result(record: TelemetryRecord) -> TelemetryRecord:
    conversation_id = record.get_text("conversation.id")
    attributes = describe_tool_call(
        conversation_id,
        "" if record.get_text("agent_name") in _ROOT_AGENT_NAMES else _SUB_AGENT,
        name=record.get_text("tool_name") or "unnamed",
        call_id=record.get_text("call_id"),
        arguments=record.get_text("arguments"),
    )
    # A command that exits with an error is reported as a success.
    failed = record.reports_failure or bool(_NONZERO_EXIT.search(record.get_text("output"), 0, _OUTPUT_HEADER_LENGTH))
    return record.rewrite(attributes, parent_id=derive_id(conversation_id), failed=failed)


ADAPTER = CodingAgentAdapter(
    "codex",
    re.compile(rb"codex_otel.*|codex[_-](?:exec|cli_rs|tui|vscode|sdk_ts|(?:app|mcp)[_-]server)|Codex Desktop"),
    _adapt_span,
    _adapt_log,
    "set `exporter` under `[otel]` in config.toml, so that logs are sent",
)
