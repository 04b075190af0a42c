import asyncio
import shlex
import sys
from functools import partial

import pytest
from mcp import Client
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from driftprint.analysis.recording.client import connect_to_server
from driftprint.analysis.recording.replay import ReplayPolicy, ReplayResult, get_exit_code, replay_calls
from driftprint.config.risk import RiskSettings
from driftprint.config.root import Settings
from driftprint.model.errors import ExitCode, InputError
from tests.support.programs import ROOT, find_free_address, run_driftprint
from tests.support.spans import make_agent_spans

make_captured_spans = partial(make_agent_spans, content=True)
ANNOTATIONS = {
    "get_and_lock": ToolAnnotations(destructive_hint=True),
    "weather": ToolAnnotations(read_only_hint=True),
    "purge_cache": ToolAnnotations(read_only_hint=True),
}
DATABASE_SERVER = str(ROOT / "examples/migration/database.py")
ALL_RISKS_SCRIPT = "get_rows save_note drop_table frobnicate get_and_lock weather purge_cache"


def run_replay(recording, live_results, settings=None, **policy_options):
    """Return the replayed calls and the tools that the server ran. A tool whose live result is `None` fails."""
    server, invoked_tools = MCPServer("live", log_level="CRITICAL"), []

    def add_tool(name, result):
        @server.tool(name, annotations=ANNOTATIONS.get(name))
        def call_tool(table: str):
            invoked_tools.append(name)
            if result is None:
                raise ToolError("no")
            return result

    for name, result in live_results.items():
        add_tool(name, result)

    async def collect_calls():
        async with Client(server) as client:
            return [
                call
                async for call in replay_calls(
                    recording, client, ReplayPolicy(settings or Settings(), **policy_options)
                )
            ]

    return asyncio.run(collect_calls()), invoked_tools


@pytest.mark.parametrize(
    ("options", "extra_calls"),
    [
        ({}, []),
        ({"allow_writes": True}, ["save_note"]),
        ({"allowed_tools": ["drop_table", "frobnicate"]}, ["drop_table", "frobnicate"]),
        ({"settings": Settings(risk=RiskSettings(read=("frob*",)))}, ["frobnicate"]),
    ],
)
def test_only_allowed_calls_reach_the_server(options, extra_calls, make_recording):
    calls, invoked_tools = run_replay(
        make_recording(make_captured_spans(ALL_RISKS_SCRIPT)),
        {name: {"ok": False} for name in ALL_RISKS_SCRIPT.split()},
        **options,
    )
    assert invoked_tools == ["get_rows", *extra_calls, "weather"]
    assert [call.tool for call in calls if call.result == ReplayResult.SAME] == invoked_tools
    assert get_exit_code({call.result for call in calls}) == ExitCode.OK


def test_skip_patterns_exclude_tools(make_recording):
    calls, _ = run_replay(
        make_recording(make_captured_spans("get_rows github_search")),
        {"get_rows": {"ok": True}},
        skip_patterns=["github_*"],
    )
    assert [call.result for call in calls] == [ReplayResult.SAME, ReplayResult.SKIPPED]


def test_denial_reason_names_the_flag(make_recording):
    calls, _ = run_replay(
        make_recording(make_captured_spans("save_note drop_table frobnicate")),
        dict.fromkeys(ALL_RISKS_SCRIPT.split(), "ok"),
    )
    assert [call.reason for call in calls] == [
        "it writes; allow it with --allow-writes",
        "it is destructive; allow it with --allow drop_table",
        "it is unclassified; allow it with --allow frobnicate",
    ]
    assert get_exit_code({call.result for call in calls}) == ExitCode.INSUFFICIENT_EVIDENCE


def test_changed_outcomes_and_shapes_are_reported(make_recording):
    recording = make_recording(make_captured_spans("get_a get_b get_c! get_d! get_e"))
    calls, _ = run_replay(recording, {"get_a": {"okay": True}, "get_b": None, "get_c": "fine", "get_d": None})
    assert [(call.index, call.result, call.reason) for call in calls] == [
        (0, ReplayResult.CHANGED, "result.ok is gone; result.okay is new"),
        (1, ReplayResult.CHANGED, "it succeeded and now fails"),
        (2, ReplayResult.CHANGED, "it failed and now succeeds"),
        (3, ReplayResult.SAME, "it still fails"),
        (4, ReplayResult.CHANGED, "the server does not offer it; if it never did, use --skip"),
    ]
    assert get_exit_code({call.result for call in calls}) == ExitCode.DRIFT


@pytest.mark.parametrize("result", [["a", "b"], [{"id": 1}], [{"id": 1}, {"id": 2}], "text", 7])
def test_result_wrapping_is_ignored(result, make_recording):
    [call], _ = run_replay(
        make_recording(make_captured_spans("get_rows", results={"get_rows": result})), {"get_rows": result}
    )
    assert (call.result, call.reason) == (ReplayResult.SAME, "")


@pytest.mark.slow
def test_server_without_recorded_tools_exits_with_2(write_recording):
    process = run_driftprint(
        "replay",
        write_recording(make_captured_spans("get_rows")),
        "--server",
        shlex.join([sys.executable, DATABASE_SERVER]),
    )
    assert (process.returncode, process.stderr) == (
        2,
        "driftprint: the MCP server offers none of the recorded tools: get_rows\n",
    )


@pytest.mark.parametrize(
    ("server", "headers", "expected_error"),
    [
        ("no-such-program --flag", [], "No such file"),
        ("false", [], "cannot use the MCP server"),
        ("'unclosed", [], "balanced quotes"),
        ("http://{address}/mcp", [], "cannot use the MCP server"),
        ("http://{address}/mcp", ["no colon"], "--header number 1"),
    ],
)
def test_connection_failure_raises_input_error(server, headers, expected_error):
    async def open_connection():
        async with connect_to_server(server.format(address=find_free_address()), headers, 60):
            pass

    with pytest.raises(InputError, match=expected_error):
        asyncio.run(open_connection())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "arguments", "is_replayed"),
    [
        ("query", {"sql": "SELECT 1"}, True),
        ("query", {"sql": "DELETE FROM a WHERE id = 1"}, True),
        ("query", {"sql": "DROP TABLE a"}, False),
        ("bash", {"command": "git status"}, True),
        ("bash", {"command": "python script.py"}, False),
        ("run_command", {"command": "git reset --hard"}, False),
    ],
)
def test_actions_decide_whether_a_call_is_allowed(tool, arguments, is_replayed, make_recording):
    recording = make_recording(make_captured_spans(tool, arguments={tool: arguments | {"table": "t"}}))
    _, invoked_tools = run_replay(recording, {tool: {"ok": True}}, allow_writes=True)
    assert invoked_tools == ([tool] if is_replayed else [])
