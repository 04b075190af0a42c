"""Repeats a recording's tool calls on a live MCP server, without a model, and compares the responses."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any

from mcp import Client, MCPError, types
from msgspec import Struct

from driftprint.analysis.recording.client import list_tools
from driftprint.analysis.recording.reader import RecordedRun
from driftprint.analysis.recording.shapes import find_shape_differences
from driftprint.config.root import Settings
from driftprint.detection.signature.risk import find_tool_definition, find_tool_risk
from driftprint.model.action import Action, Risk
from driftprint.model.configuration import ToolDefinition
from driftprint.model.content import ToolPayload
from driftprint.model.errors import ExitCode, InputError
from driftprint.model.run import Run
from driftprint.translator.actions.extractor import ActionExtractor
from driftprint.translator.tool_payloads import unwrap_result

_MAX_DIFFERENCES = 5


class ReplayResult(StrEnum):
    SAME = "same"
    CHANGED = "changed"
    SKIPPED = "skipped"


class ReplayedCall(Struct, frozen=True):
    agent: str
    trace_id: str
    index: int
    tool: str
    result: ReplayResult
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.result:8} {self.trace_id[:8]} tool #{self.index}: {self.tool}{self.reason and ': '}{self.reason}"


@dataclass(frozen=True)
class ReplayPolicy:
    """Decides which calls may be replayed. Reads are always allowed."""

    settings: Settings
    allow_writes: bool = False
    allowed_tools: Collection[str] = ()
    skip_patterns: Collection[str] = ()
    """Glob patterns for tools that this server does not provide, such as the agent's own."""

    def get_denial_reason(self, name: str, actions: Sequence[Action], run: Run, tool: types.Tool) -> str | None:
        if name in self.allowed_tools:
            return None
        risks = self._find_risks(name, run, tool)
        # The highest risk applies, because a call cannot be undone.
        if actions and actions[0].risk is Risk.DESTRUCTIVE:
            return f"{actions[0].name} is destructive; allow it with --allow {name}"
        # A write through an unclassified tool stays unclassified, since it may be a program that can do anything.
        if actions and actions[0].risk and (risks or actions[0].risk is Risk.READ):
            risks.add(actions[0].risk)
        if not risks or Risk.DESTRUCTIVE in risks:
            return f"it is {'destructive' if risks else 'unclassified'}; allow it with --allow {name}"
        return "it writes; allow it with --allow-writes" if Risk.WRITE in risks and not self.allow_writes else None

    def _find_risks(self, name: str, run: Run, tool: types.Tool) -> set[Risk]:
        """Return the risks implied by the name, the recorded annotations and the live annotations."""
        hints = tool.annotations or types.ToolAnnotations()
        live_definition = ToolDefinition(name, read_only=hints.read_only_hint, destructive=hints.destructive_hint)
        settings = self.settings.get_agent_settings(run.agent).risk
        risks = (
            find_tool_risk(name, settings, definition)
            for definition in (None, find_tool_definition(name, run.configuration), live_definition)
        )
        return set(filter(None, risks))


async def replay_calls(
    recording: list[RecordedRun], client: Client, policy: ReplayPolicy
) -> AsyncIterator[ReplayedCall]:
    live_tools = await list_tools(client)
    recorded_names = {payload.name for _, content in recording for payload in content.tool_payloads}
    if not recorded_names & live_tools.keys():
        raise InputError(f"the MCP server offers none of the recorded tools: {', '.join(sorted(recorded_names)[:20])}")
    extractor = ActionExtractor(policy.settings.actions, hash_key=b"")
    for run, content in recording:
        extractor.declare_tools(tool for config in run.configuration.request_configs for tool in config.tools or ())
        for index, payload in enumerate(content.tool_payloads):
            actions = extractor.extract_actions(payload.name, payload.arguments or {}) or ()
            if any(fnmatchcase(payload.name, pattern) for pattern in policy.skip_patterns):
                outcome = ReplayResult.SKIPPED, "by --skip"
            elif not (tool := live_tools.get(payload.name)):
                outcome = ReplayResult.CHANGED, "the server does not offer it; if it never did, use --skip"
            elif denial_reason := policy.get_denial_reason(payload.name, actions, run, tool):
                outcome = ReplayResult.SKIPPED, denial_reason
            elif payload.arguments is None:
                outcome = ReplayResult.SKIPPED, "its arguments were not recorded"
            else:
                outcome = await _replay_call(payload, client)
            yield ReplayedCall(str(run.agent), run.trace_id.hex(), index, payload.name, *outcome)


def get_exit_code(results: Collection[ReplayResult]) -> ExitCode:
    if ReplayResult.CHANGED in results:
        return ExitCode.DRIFT
    return ExitCode.OK if ReplayResult.SAME in results else ExitCode.INSUFFICIENT_EVIDENCE


async def _replay_call(payload: ToolPayload, client: Client) -> tuple[ReplayResult, str]:
    try:
        response = await client.call_tool(payload.name, payload.arguments)
    except MCPError as error:
        if error.code == types.CONNECTION_CLOSED:
            raise
        if error.code == types.REQUEST_TIMEOUT:
            return ReplayResult.CHANGED, "it timed out"
        response = types.CallToolResult(content=[], is_error=True)
    if payload.failed is not None and payload.failed != response.is_error:
        return ReplayResult.CHANGED, "it succeeded and now fails" if response.is_error else "it failed and now succeeds"
    if response.is_error and payload.failed:
        return ReplayResult.SAME, "it still fails"
    if payload.result is None and payload.failed is None:
        return ReplayResult.SKIPPED, "its outcome was not recorded"
    if payload.result is None:
        return ReplayResult.SAME, ""
    differences_by_form = [find_shape_differences(payload.result, form) for form in _get_result_forms(response)]
    if differences_by_form and all(differences_by_form):
        return ReplayResult.CHANGED, "; ".join(differences_by_form[0][:_MAX_DIFFERENCES])
    return ReplayResult.SAME, ""


def _get_result_forms(response: types.CallToolResult) -> list[Any]:
    """Return each form in which an agent may have recorded `response`.

    These are the structured content, the joined text, and a list, which servers send as one text block for each item.
    """
    texts = [block.text for block in response.content if isinstance(block, types.TextContent)]
    forms = [unwrap_result(form)[0] for form in (response.structured_content, "\n".join(texts)) if form]
    return [*forms, [unwrap_result(text)[0] for text in texts]] if texts and not response.structured_content else forms
