"""Commands that record and reuse tool calls over MCP: `record`, `freeze` and `replay`."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from driftprint.cli.console import print_error
from driftprint.cli.options import ConfigOption, HeaderOption, JsonOption, TraceFilesArgument
from driftprint.model.errors import InputError, require_extra
from driftprint.model.text import escape_nonprintable, format_count

app = typer.Typer()

_INITIAL_ENVIRONMENT = dict(os.environ)
"""Without the variables that `main` sets for this process."""

AgentFilterOption = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Use only this agent's runs.")]
TraceFilterOption = Annotated[str | None, typer.Option("--trace", metavar="ID", help="Use only this trace.")]


@app.command("record", context_settings={"allow_interspersed_args": False})
def record_server(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The stdio MCP server to run.")],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE|URL", help="A file to append to, or an OTLP endpoint.")
    ] = "recording.jsonl",
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="The agent's name. The default is CLIENT-SERVER.")
    ] = None,
    idle_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, max=86_400, help="End a run after this long without a call.")
    ] = 300,
    config: ConfigOption = None,
) -> None:
    """Run an MCP server and record its tool calls as OTLP, with their arguments and results.

    Give this to the client as the server's command. Messages, signals and the exit code pass unchanged.
    """
    from driftprint.analysis.recording.proxy import exit_like_server
    from driftprint.analysis.recording.recorder import record_session
    from driftprint.analysis.recording.sinks import EndpointSink, FileSink
    from driftprint.config.load import load_settings

    if output == "-":
        raise InputError("--output cannot be - while stdout carries MCP. Pass a file name or a URL.")
    settings = load_settings(config)
    sink = (
        EndpointSink(output, settings, print_error)
        if "://" in output
        else FileSink(Path(output).expanduser(), print_error)
    )
    exit_like_server(record_session(command, _INITIAL_ENVIRONMENT, sink, settings, agent, idle_timeout, print_error))


@app.command("freeze")
def serve_recording(
    files: TraceFilesArgument,
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve over HTTP instead of stdio.")] = None,
    agent: AgentFilterOption = None,
    trace: TraceFilterOption = None,
    config: ConfigOption = None,
) -> None:
    """Serve a recording's tool results over MCP. A changed agent then gets the same results."""
    require_extra("mcp", "mcp", "This command")
    import asyncio

    from driftprint.analysis.recording.mock_tools import MockTools
    from driftprint.analysis.recording.reader import read_recording
    from driftprint.analysis.recording.server import create_server, open_listener, serve_http, serve_stdio
    from driftprint.config.load import load_settings

    if not http and Path("-") in files:
        raise InputError("FILE cannot be - while stdin carries MCP. Pass a file name, or use --http.")
    tools = MockTools(read_recording(files, load_settings(config), print_error, agent, trace))
    if tools.missing_result_count:
        print_error(f"The recording lacks the result of {format_count(tools.missing_result_count, 'call')}.")
    server = create_server(tools, on_miss=print_error)
    contents = f"{format_count(tools.call_count, 'recorded call')} of {format_count(len(tools.definitions), 'tool')}"
    if http:
        listener, url = open_listener(http, print_error)
        print(f"Serving {contents} at {url}", file=sys.stderr, flush=True)
        asyncio.run(serve_http(server, listener))
    else:
        print(f"Serving {contents} over stdio", file=sys.stderr)
        asyncio.run(serve_stdio(server))


@app.command("replay")
def replay_recording(
    files: TraceFilesArgument,
    server: Annotated[str, typer.Option(metavar="URL|COMMAND", help="The MCP server's URL, or its command line.")],
    allow_writes: Annotated[bool, typer.Option("--allow-writes", help="Also replay calls that write.")] = False,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="Replay this tool's calls, even if destructive.")
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Skip these tools, such as another server's.")
    ] = None,
    header: HeaderOption = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0.1, help="The timeout for each response.")] = 60,
    agent: AgentFilterOption = None,
    trace: TraceFilterOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Replay a recording's tool calls on a live MCP server. Reports those whose response changed.

    Only reads are replayed unless more is allowed. Exits with 0 if nothing changed, 1 if an outcome or a result's shape
    did, and 3 if no call could be replayed.
    """
    require_extra("mcp", "mcp", "This command")
    import asyncio

    import msgspec

    from driftprint.analysis.recording.client import connect_to_server
    from driftprint.analysis.recording.reader import read_recording
    from driftprint.analysis.recording.replay import ReplayPolicy, ReplayResult, get_exit_code, replay_calls
    from driftprint.config.load import load_settings

    settings = load_settings(config)
    recording = read_recording(files, settings, print_error, agent, trace)
    policy = ReplayPolicy(settings, allow_writes, allow or (), skip or ())
    result_counts = Counter[ReplayResult]()

    async def print_replayed_calls() -> None:
        async with connect_to_server(server, header or [], timeout) as client:
            async for call in replay_calls(recording, client, policy):
                result_counts[call.result] += 1
                print(msgspec.json.encode(call).decode() if as_json else escape_nonprintable(str(call)), flush=True)

    asyncio.run(print_replayed_calls())
    if not as_json:
        print(", ".join(f"{result_counts[result]:,} {result}" for result in ReplayResult))
    raise typer.Exit(get_exit_code(result_counts.keys()))
