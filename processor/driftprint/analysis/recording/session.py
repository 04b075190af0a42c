"""Turns the messages of an MCP session into spans: one for each tool call, below one for the run."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from driftprint.translator.otlp.span_writer import JsonObject, SpanIds, build_agent_span, build_tool_span

MAX_PENDING_REQUESTS = 10_000
_TRACEPARENT = re.compile(r"00-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")


@dataclass
class _OpenRun:
    ids: SpanIds
    agent: str
    start: int
    end: int


@dataclass
class _PendingCall:
    ids: SpanIds
    agent: str
    start: int
    params: JsonObject


class SessionRecorder:
    """Does no I/O and is told the time. A message that it does not understand is ignored."""

    def __init__(self, agent: str | None, probe_marker: bytes, on_span: Callable[[JsonObject], None]) -> None:
        self._agent, self._probe_marker, self._on_span = agent, probe_marker, on_span
        self._client_name = self._server_name = ""
        self._tools: dict[str, JsonObject] = {}
        self._pending_calls: dict[object, _PendingCall] = {}
        self._run: _OpenRun | None = None

    @property
    def idle_since(self) -> int | None:
        """The end of the open run's last call, or `None` if there is no such run or a call is in progress."""
        return self._run.end if self._run and not self._pending_calls else None

    def add_client_message(self, message: object, now: int) -> None:
        match message:
            case {"params": {"clientInfo": {"name": str(name)}}}:
                self._client_name = name
            case {"params": {"_meta": {"io.modelcontextprotocol/clientInfo": {"name": str(name)}}}}:
                self._client_name = name
        match message:
            case {"method": "tools/call", "id": str() | int() as request_id, "params": {"name": str()} as params}:
                self._start_call(request_id, params, now)
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as request_id}}:
                self._end_call(request_id, now, error_type="cancelled")

    def add_server_message(self, message: object, now: int) -> None:
        match message:
            case {"result": {"serverInfo": {"name": str(name)}}}:
                self._server_name = name
            case {"result": {"_meta": {"io.modelcontextprotocol/serverInfo": {"name": str(name)}}}}:
                self._server_name = name
        match message:
            case {"id": str() | int() as request_id, "result": {"resultType": "input_required"}}:
                self._pending_calls.pop(request_id, None)  # The client repeats the call with the input.
            case {"id": str() | int() as request_id, "result": dict(result)} if request_id in self._pending_calls:
                error_type = "tool_error" if result.get("isError") else None
                # A call that becomes a task has no result yet.
                fields = {key: result[key] for key in ("content", "structuredContent") if key in result}
                self._end_call(request_id, now, fields and fields | {"isError": bool(error_type)}, error_type)
            case {"id": str() | int() as request_id, "error": dict(error)}:
                self._end_call(request_id, now, error.get("message"), str(error.get("code", "_OTHER")))
            case {"result": {"tools": list(tools)}}:
                for tool in tools:
                    if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                        self._tools[tool["name"]] = tool

    def end_run(self, now: int) -> None:
        for request_id in list(self._pending_calls):
            self._end_call(request_id, now, error_type="no_response")
        if run := self._run:
            self._on_span(build_agent_span(run.ids, run.start, run.end, run.agent, list(self._tools.values())))
        self._run = None

    def _start_call(self, request_id: object, params: JsonObject, now: int) -> None:
        self._end_call(request_id, now, error_type="no_response")
        if len(self._pending_calls) >= MAX_PENDING_REQUESTS:
            self._end_call(next(iter(self._pending_calls)), now, error_type="no_response")
        agent = self._agent or "-".join(filter(None, (self._client_name, self._server_name))) or "mcp"
        if not (parent := self._find_probe_context(params)):
            self._run = self._run or _OpenRun(SpanIds(secrets.token_hex(16), secrets.token_hex(8)), agent, now, now)
            parent, agent = self._run.ids, self._run.agent
        ids = SpanIds(parent.trace_id, secrets.token_hex(8), parent.span_id)
        self._pending_calls[request_id] = _PendingCall(ids, agent, now, params)

    def _end_call(self, request_id: object, now: int, result: object = None, error_type: str | None = None) -> None:
        if call := self._pending_calls.pop(request_id, None):
            name, arguments = call.params["name"], call.params.get("arguments") or {}
            self._on_span(build_tool_span(call.ids, call.start, now, call.agent, name, arguments, result, error_type))
            if self._run and self._run.ids.trace_id == call.ids.trace_id:
                self._run.end = now

    def _find_probe_context(self, params: JsonObject) -> SpanIds | None:
        """A call that a probe caused stays in the probe's trace, so that it is not analyzed as live traffic."""
        match params:
            case {"_meta": {"traceparent": str(header)}} if ids := _TRACEPARENT.fullmatch(header):
                return SpanIds(ids[1], ids[2]) if ids[1].startswith(self._probe_marker.hex()) else None
        return None
