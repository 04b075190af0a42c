"""The interface of an adapter, which rewrites one product's spans and log events as gen_ai spans."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from hashlib import blake2s
from typing import Any, NamedTuple

from msgspec import json

from driftprint.translator.batch import SessionEventKind
from driftprint.translator.scalars import SPAN_ID_BYTES, TRACE_ID_BYTES

_MAX_DURATION_MILLISECONDS = 7 * 86_400_000
_REDACTED = ("<REDACTED>", "[REDACTED]")

Attributes = dict[str, Any]


@dataclass(frozen=True)
class TelemetryRecord:
    """A decoded span or log record. A log record has its event name, and its span as `parent_id`."""

    name: str
    attributes: Attributes
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    start_time: int
    end_time: int
    failed: bool = False
    events: list[Attributes] = field(default_factory=list)
    is_annotation: bool = False
    """Whether the output only adds details to the call that is its parent or has its call id."""
    session_event: SessionEventKind | None = None

    def get_text(self, *keys: str) -> str:
        """Return the first nonempty string among the attributes `keys`."""
        return next((value for key in keys if type(value := self.attributes.get(key)) is str and value), "")

    def get_count(self, key: str) -> int | None:
        value = self.attributes.get(key)
        if type(value) is str:
            return int(value) if value.isdecimal() and len(value) < 16 else None
        return int(value) if isinstance(value, int | float) and 0 <= value < 10**15 else None

    @property
    def reports_failure(self) -> bool:
        return self.failed or self.attributes.get("success") in (False, "false")

    def rewrite(self, attributes: Attributes, **changes: Any) -> TelemetryRecord:
        """Return an output record. Without `attributes`, it is relevant only as a parent."""
        return replace(self, attributes=attributes, **changes)

    def to_session_event(self, session_id: str, kind: SessionEventKind) -> TelemetryRecord:
        """Move an output record to the pseudo-trace of its session. `parent_id` keeps any real trace id."""
        return replace(
            self, trace_id=derive_id(session_id, TRACE_ID_BYTES), parent_id=self.trace_id, session_event=kind
        )

    def with_duration(self) -> TelemetryRecord:
        """Return a log record that starts `duration_ms` before it was written."""
        milliseconds = min(self.get_count("duration_ms") or 0, _MAX_DURATION_MILLISECONDS)
        return replace(self, start_time=max(self.end_time - milliseconds * 10**6, 1))


class CodingAgentAdapter(NamedTuple):
    product: str
    """The name of the library, and of the agent unless the resource names one."""
    scope_pattern: re.Pattern[bytes]
    adapt_span: Callable[[TelemetryRecord], Iterable[TelemetryRecord]]
    adapt_log: Callable[[TelemetryRecord], Iterable[TelemetryRecord]]
    capture_advice: str
    is_named_after_service: bool = False
    """Whether `service.name` is the product's name unless a host application sets its own."""
    has_service_version: bool = True
    """Whether `service.version` is the product's version."""


def derive_id(source: str | bytes, size: int = SPAN_ID_BYTES) -> bytes:
    return blake2s(source.encode() if isinstance(source, str) else source, digest_size=size).digest()


def describe_run(conversation_id: str, agent: str = "", prompt: str = "") -> Attributes:
    attributes = _describe_operation("invoke_agent", conversation_id, agent)
    if prompt and prompt not in _REDACTED:
        messages = [{"role": "user", "parts": [{"type": "text", "content": prompt}]}]
        attributes["gen_ai.input.messages"] = json.encode(messages).decode()
    return attributes


def describe_model_call(
    conversation_id: str,
    agent: str = "",
    *,
    model: str = "",
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    reasoning_tokens: int | None = None,
    finish_reason: str = "",
) -> Attributes:
    """Describe a model call without its prompt and tools, which differ between machines and projects."""
    return _describe_operation("chat", conversation_id, agent) | {
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": input_tokens,
        "gen_ai.usage.output_tokens": output_tokens,
        "gen_ai.usage.reasoning.output_tokens": reasoning_tokens,
        "gen_ai.response.finish_reason": finish_reason,
    }


def describe_tool_call(
    conversation_id: str, agent: str = "", *, name: str, call_id: str = "", arguments: str = ""
) -> Attributes:
    return _describe_operation("execute_tool", conversation_id, agent) | {
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": arguments,
    }


def _describe_operation(operation: str, conversation_id: str, agent: str) -> Attributes:
    return {"gen_ai.operation.name": operation, "gen_ai.conversation.id": conversation_id, "gen_ai.agent.name": agent}
