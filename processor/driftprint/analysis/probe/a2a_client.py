"""Calls an agent over A2A 1.0 or 0.3, with the JSON-RPC or the HTTP+JSON binding."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote
from uuid import UUID, uuid4

import httpx
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.helpers import get_data_parts, get_text_parts
from a2a.types import AgentCard, GetTaskRequest, Message, Part, Role, SendMessageRequest, Task, TaskState
from a2a.utils.constants import TransportProtocol
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError
from google.protobuf.json_format import ParseError

from driftprint.analysis.probe.endpoint import Reply
from driftprint.analysis.probe.transport import CallError, CallErrorKind, build_trace_headers, get_encoded_path

POLL_INTERVAL_SECONDS = 0.5
_CARD_PATH = "/.well-known/agent-card.json"
_RUNNING_STATES = TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING
_PAUSED_STATES = TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED


class A2aClient:
    def __init__(self, http_client: httpx.AsyncClient, url: httpx.URL) -> None:
        self._http_client = http_client
        self._url = url.copy_with(path=get_encoded_path(url).removesuffix(_CARD_PATH) or "/")
        self._base_path = get_encoded_path(self._url).rstrip("/")
        self._client: Client | None = None
        self._connection_lock = asyncio.Lock()

    async def send_prompt(self, prompt: str, call_id: UUID) -> Reply:
        context = ClientCallContext(service_parameters=build_trace_headers(call_id))
        try:
            async with self._connection_lock:
                client = self._client = self._client or await self._connect()
            # An agent that assigns context ids itself rejects the message without running it.
            try:
                result = await _send_message(client, prompt, str(call_id), context)
            except InvalidParamsError:
                result = await _send_message(client, prompt, "", context)
            return await _wait_for_reply(client, result, context)
        except InternalError:
            raise CallError(CallErrorKind.FAILED, "A2A InternalError") from None
        except (A2AError, ParseError, ValueError, LookupError, TypeError, AttributeError) as error:
            # The SDK raises the built-in types for a response of the wrong shape.
            raise CallError(CallErrorKind.INVALID, f"no valid A2A response ({type(error).__name__})") from None

    async def _connect(self) -> Client:
        card = await self._fetch_card()
        for interface in card.supported_interfaces:
            interface.url = str(self._resolve_interface_url(interface.url))
        bindings: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
        if not any(interface.protocol_binding in bindings for interface in card.supported_interfaces):
            raise CallError(CallErrorKind.UNREACHABLE, f"the agent card offers neither {' nor '.join(bindings)}")
        config = ClientConfig(streaming=False, httpx_client=self._http_client, supported_protocol_bindings=bindings)
        return ClientFactory(config).create(card)

    async def _fetch_card(self) -> AgentCard:
        """Return the card below the URL, or else the one at its root."""
        resolver = A2ACardResolver(self._http_client, str(self._url.copy_with(raw_path=b"/", fragment=None)))
        for path in dict.fromkeys([self._base_path + _CARD_PATH, _CARD_PATH]):
            try:
                return await resolver.get_agent_card(path, {"params": self._url.params})
            except CallError as error:
                if error.status not in (404, 405):
                    raise
        raise CallError(CallErrorKind.UNREACHABLE, f"no agent card at {_CARD_PATH}; for another API, set --protocol")

    def _resolve_interface_url(self, advertised_url: str) -> httpx.URL:
        """Use only the path of `advertised_url`, and only if it is below the user's URL.

        A card often names an internal address. It may also name production, or another agent of the same gateway.
        """
        with suppress(httpx.InvalidURL):
            path = get_encoded_path(httpx.URL(advertised_url))
            if path.startswith(self._base_path + "/") and ".." not in unquote(path):
                return self._url.copy_with(path=path)
        return self._url


async def _send_message(client: Client, prompt: str, context_id: str, context: ClientCallContext) -> Message | Task:
    message = Message(message_id=str(uuid4()), context_id=context_id, role=Role.ROLE_USER, parts=[Part(text=prompt)])
    [response] = [item async for item in client.send_message(SendMessageRequest(message=message), context=context)]
    return response.message if response.HasField("message") else response.task


async def _wait_for_reply(client: Client, result: Message | Task, context: ClientCallContext) -> Reply:
    if isinstance(result, Message):
        return Reply(_join_parts(result.parts))
    while result.status.state in _RUNNING_STATES:
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        result = await client.get_task(GetTaskRequest(id=result.id), context=context)
    status_text = _join_parts(result.status.message.parts)
    if result.status.state in _PAUSED_STATES:
        return Reply(status_text, is_paused=True)
    if result.status.state != TaskState.TASK_STATE_COMPLETED:
        raise CallError(CallErrorKind.FAILED, f"the task ended in {TaskState.Name(result.status.state)}")
    artifact_text = "\n".join(filter(None, (_join_parts(artifact.parts) for artifact in result.artifacts)))
    history = (_join_parts(message.parts) for message in reversed(result.history) if message.role == Role.ROLE_AGENT)
    return Reply(artifact_text or status_text or next(history, ""))


def _join_parts(parts: Iterable[Part]) -> str:
    """Return the text parts, which are chunks if the agent streams, or else the data parts as JSON."""
    # Agents built on ADK mark their reasoning with a metadata key.
    parts = [
        part for part in parts if not any(key.endswith("thought") and value for key, value in part.metadata.items())
    ]
    return "".join(get_text_parts(parts)) or "\n".join(
        json.dumps(data, ensure_ascii=False) for data in get_data_parts(parts)
    )
