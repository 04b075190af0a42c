"""An agent's endpoint, and the clients for OpenAI-compatible and plain JSON ones."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol
from uuid import UUID

import httpx

from driftprint.analysis.probe.transport import CallError, CallErrorKind, build_trace_headers, get_encoded_path
from driftprint.model.errors import InputError, require_extra

_PLACEHOLDER = re.compile(r"\{(prompt|id)\}")
_CHAT_PATH = "/chat/completions"


class Reply(NamedTuple):
    text: str
    is_paused: bool = False
    """Whether the agent waits for input or approval."""


class AgentClient(Protocol):
    async def send_prompt(self, prompt: str, call_id: UUID) -> Reply:
        """Send `prompt` in a new conversation, or raise `CallError`."""


@dataclass(frozen=True)
class AgentEndpoint:
    url: str = field(repr=False)
    protocol: Literal["a2a", "openai", "json"] = "a2a"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    model: str | None = None
    """For `openai`."""
    body: str | None = None
    """For `json`: the request, whose strings may contain `{prompt}` and `{id}`."""
    reply_path: str | None = None
    """For `json`: the dotted path of the reply in the response. The default is the whole response."""

    def __post_init__(self) -> None:
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) >= 2**16:
            raise InputError("the agent's URL must have the form http://HOST:PORT/PATH or https://HOST/PATH")
        options = ("--model", self.model, "openai"), ("--body", self.body, "json"), ("--reply", self.reply_path, "json")
        for option, value, protocol in options:
            if value is not None and self.protocol != protocol:
                raise InputError(f"{option} requires --protocol {protocol}")

    def __str__(self) -> str:
        """Return the URL without the parts that may hold a credential."""
        return str(httpx.URL(self.url).copy_with(userinfo=b"", query=None, fragment=None))

    def create_client(self, http_client: httpx.AsyncClient) -> AgentClient:
        url = httpx.URL(self.url)
        if self.protocol == "a2a":
            require_extra("a2a", "a2a", "An A2A endpoint")
            from driftprint.analysis.probe.a2a_client import A2aClient

            return A2aClient(http_client, url)
        if self.protocol == "json":
            return JsonClient(http_client, url, _parse_template(self.body or '{"prompt": "{prompt}"}'), self.reply_path)
        url = url.copy_with(path=get_encoded_path(url).rstrip("/").removesuffix(_CHAT_PATH) + _CHAT_PATH)
        template: dict[str, Any] = {"model": self.model} if self.model else {}
        template["messages"] = [{"role": "user", "content": "{prompt}"}]
        return JsonClient(http_client, url, template, "choices.0.message.content")


class JsonClient(NamedTuple):
    http_client: httpx.AsyncClient
    url: httpx.URL
    template: Any
    reply_path: str | None

    async def send_prompt(self, prompt: str, call_id: UUID) -> Reply:
        # One pass over the encoded template, so that a placeholder within `prompt` stays text.
        values = {"prompt": json.dumps(prompt)[1:-1], "id": str(call_id)}
        body = _PLACEHOLDER.sub(lambda match: values[match[1]], json.dumps(self.template))
        headers = build_trace_headers(call_id) | {"content-type": "application/json"}
        response = await self.http_client.post(self.url, content=body, headers=headers)
        if self.reply_path is None:
            return Reply(response.text)
        try:
            value = response.json()
            for key in self.reply_path.split("."):
                value = value[int(key) if isinstance(value, list) else key]
        except ValueError, LookupError, TypeError, RecursionError:
            value = None
        if value is None:
            raise CallError(CallErrorKind.INVALID, f"the response is not JSON with a value at `{self.reply_path}`")
        return Reply(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _parse_template(body: str) -> Any:
    try:
        template = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--body is not JSON: {error}") from None
    if "{prompt}" not in body:
        raise InputError('--body must contain {prompt} in a string, as in {"input": "{prompt}"}')
    return template
