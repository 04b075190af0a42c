"""Connects to a live MCP server."""

import os
import shlex
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Tool

from driftprint.analysis.http_headers import parse_headers
from driftprint.model.errors import InputError

_MAX_PAGES = 1000


@asynccontextmanager
async def connect_to_server(server: str, headers: list[str], timeout: float) -> AsyncIterator[Client]:
    """Connect to `server`, a streamable HTTP URL or the command line of a stdio server."""
    try:
        async with AsyncExitStack() as stack:
            if server.startswith(("http://", "https://")):
                http_client = await stack.enter_async_context(
                    httpx2.AsyncClient(headers=parse_headers(headers), timeout=timeout)
                )
                transport = streamable_http_client(server, http_client=http_client)
            else:
                transport = stdio_client(_parse_command_line(server))
            client = Client(transport, read_timeout_seconds=timeout, validate_tool_results=False)
            yield await stack.enter_async_context(client)
    except* (InputError, MCPError, OSError, ValueError, httpx2.HTTPError, httpx2.InvalidURL) as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = str(error) or type(error).__name__
        raise InputError(cause if isinstance(error, InputError) else f"cannot use the MCP server: {cause}") from None


async def list_tools(client: Client) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            return tools
    raise InputError(f"the MCP server lists more than {_MAX_PAGES:,} pages of tools")


def _parse_command_line(command_line: str) -> StdioServerParameters:
    try:
        command, *arguments = shlex.split(command_line)
    except ValueError:
        raise InputError("--server must be a URL or a non-empty command line with balanced quotes") from None
    return StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
