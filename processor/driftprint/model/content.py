"""A run's text, for evaluators and `freeze`. It is held in memory only: no stored value may refer to it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class ToolPayload:
    name: str
    call_id: str | None
    arguments: Any
    """`arguments` and `result` are parsed JSON, or `None` if they were not captured."""
    result: Any
    failed: bool | None


@dataclass(frozen=True, slots=True)
class RunContent:
    question: str | None
    answer: str | None
    tool_payloads: tuple[ToolPayload, ...]
    tool_definitions: tuple[dict[str, Any], ...]
    """Each has the key `name`, and optionally `description` and `parameters`."""
