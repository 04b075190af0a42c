"""Serves mock tools over MCP."""

import json
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from driftprint.analysis.recording.mock_tools import MockTools, NotRecordedError
from driftprint.config.service import Address
from driftprint.model.content import ToolPayload
from driftprint.model.errors import InputError


def create_server(tools: MockTools, on_miss: Callable[[str], None]) -> Server[Any]:
    listing = types.ListToolsResult(tools=[_build_tool(tools, name) for name in tools.definitions])

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return listing

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return _build_result(tools.match_call(call.name, call.arguments or {}))
        except NotRecordedError as error:
            on_miss(message := f"This call was not recorded: {error}.")
            return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)

    return Server("driftprint-freeze", version=version("driftprint"), on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


def open_listener(host_port: str, on_warning: Callable[[str], None]) -> tuple[socket.socket, str]:
    """Bind to `host_port`, and return the socket and the URL of the MCP endpoint."""
    try:
        address = Address.parse(host_port)
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except (ValueError, OSError) as error:
        raise InputError(f"cannot listen on --http {host_port}: {error}") from error
    if not address.is_loopback:
        on_warning("Anyone who can reach this port can read the recorded results.")
    return listener, f"http://{address}/mcp"


async def serve_http(server: Server[Any], listener: socket.socket) -> None:
    """Serve streamable HTTP. On loopback, the SDK rejects other Host headers to prevent DNS rebinding."""
    app = server.streamable_http_app(host=listener.getsockname()[0], stateless_http=True)
    await uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).serve([listener])


def _build_tool(tools: MockTools, name: str) -> types.Tool:
    definition = tools.definitions[name]
    description = definition.get("description")
    tool = types.Tool(
        name=name,
        description=description if isinstance(description, str) else None,
        input_schema=tools.get_input_schema(name),
    )
    with suppress(ValueError):
        tool.annotations = types.ToolAnnotations.model_validate(definition.get("annotations"))
    return tool


def _build_result(payload: ToolPayload) -> types.CallToolResult:
    result = "The call failed when it was recorded." if payload.result is None else payload.result
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
    text = text.encode(errors="replace").decode()
    structured = json.loads(text) if isinstance(result, dict) and not payload.failed else None
    match structured:
        case {"result": str(wrapped_text), **other_fields} if not other_fields:
            text = wrapped_text  # MCP libraries wrap text only in the structured content.
    return types.CallToolResult(
        content=[types.TextContent(text=text)], structured_content=structured, is_error=bool(payload.failed)
    )
