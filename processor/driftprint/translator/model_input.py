"""The texts of a model call's input, for finding where an argument's value came from."""

from collections.abc import Iterator
from typing import Any

from msgspec import json

from driftprint.translator.message_lists import JsonMessageList
from driftprint.translator.model_requests import MODEL_ROLES, SYSTEM_ROLES, USER_ROLES, ModelRequest, find_results
from driftprint.translator.model_responses import ModelResponse
from driftprint.translator.request_config import extract_text
from driftprint.translator.scalars import JSON_ERRORS

_MAX_REQUEST_DISTANCE = 64


class ModelInput:
    """The lowercase texts of a model's input. Results and tool requests are parsed only as far as a search gets."""

    def __init__(self, request: ModelRequest) -> None:
        self._messages = messages = request.messages or JsonMessageList([])
        self._roles = list(map(messages.get_role, messages.items))
        self._results: dict[int, list[tuple[str, str]]] = {}
        self.prompts = [text.lower() for text in (request.prompt, request.config and request.config.prompt) if text]
        self.requests: list[str] = []
        for role, item in zip(self._roles, messages.items, strict=True):
            if role in SYSTEM_ROLES:
                self.prompts.append((messages.get_prompt(item) or "").lower())
            elif role in USER_ROLES and not find_results(role, message := messages.parse_message(item)):
                self.requests += filter(None, [(extract_text(message) or "").lower()])

    def iter_results(self) -> Iterator[tuple[str, str, int]]:
        """Yield the text, the call id and the message index of each result, oldest first."""
        for index, role in enumerate(self._roles):
            if role not in MODEL_ROLES:
                if index not in self._results:
                    results = find_results(role, self._messages.parse_message(self._messages.items[index]))
                    self._results[index] = [
                        (encode_text(value).decode(errors="replace").lower(), call_id) for call_id, value, _ in results
                    ]
                yield from ((text, call_id, index) for text, call_id in self._results[index])

    def find_tool(self, call_id: str, result_index: int) -> str | None:
        """Return the name in the nearest request with `call_id` before the message at `result_index`."""
        for index in reversed(range(max(result_index - _MAX_REQUEST_DISTANCE, 0), result_index)):
            if self._roles[index] in MODEL_ROLES:
                response = ModelResponse()
                response.read(self._messages.parse_message(self._messages.items[index]))
                if names := [name for other_id, name, _ in response.tool_calls if other_id == call_id]:
                    return names[0]
        return None


def encode_text(content: Any) -> bytes:
    if type(content) is bytes:
        return content
    try:
        return content.encode(errors="replace") if type(content) is str else json.encode(content)
    except JSON_ERRORS:
        return b""
