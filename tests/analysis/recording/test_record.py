"""Runs `driftprint record` as a process, in front of plain programs and of the official MCP SDK's server."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from mcp import Client, StdioServerParameters

from driftprint.analysis.diff.files import diff_files
from driftprint.analysis.diff.results import DiffResult
from driftprint.analysis.offline import read_runs_with_content
from driftprint.config.root import Settings
from driftprint.translator.otlp.signal import Signal
from tests.support.mock_backend import UNAVAILABLE, MockBackend, MockResponse
from tests.support.programs import DRIFTPRINT, ROOT, run_driftprint, wait_until
from tests.support.spans import write_requests

pytestmark = pytest.mark.slow

DATABASE = [sys.executable, str(ROOT / "examples/migration/database.py")]
CAREFUL_CALLS = [
    ("inspect_schema", {"table": "users"}),
    ("inspect_schema", {"table": "missing"}),
    ("create_backup", {"table": "users"}),
]
CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_user","arguments":{"id":7}}}\n'
RESPONDING_SERVER = ["sh", "-c", """while read line; do echo '{"id":1,"result":{"content":[]}}'; done"""]
SIGNAL_SERVER = """
import os, signal, sys, threading
numbers = signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
def report_signals():
    while True:
        os.write(1, b"%d\\n" % signal.sigwait(numbers))
threading.Thread(target=report_signals, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "recording.jsonl"


def build_command(output, server, *options):
    return [*DRIFTPRINT, "record", "--output", str(output), *options, "--", *server]


@contextmanager
def start_proxy(output, server, *options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(build_command(output, server, *options), start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def send_call(process):
    process.stdin.write(CALL)
    process.stdin.flush()
    assert process.stdout.readline()


def call_tools(command, calls, **options):
    async def run_session():
        async with Client(StdioServerParameters(command=command[0], args=command[1:]), **options) as client:
            tools = (await client.list_tools()).tools
            return tools, [await client.call_tool(name, arguments) for name, arguments in calls]

    return asyncio.run(run_session())


def read_runs(path):
    return list(read_runs_with_content([path], Settings(), pytest.fail))


def test_bytes_stderr_environment_and_exit_code_pass_unchanged(recording):
    data = b"\xff\x00\r\n" + CALL + b"[" * 100_000 + b"\n" + random.Random(0).randbytes(3 * 2**20) + b"no newline"
    server = ["sh", "-c", r'cat; printf "\377 %s" "${OPENBLAS_NUM_THREADS-unset}" "$@" >&2; exit 42', "sh", "--help"]
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    process = subprocess.run(build_command(recording, server), input=data, capture_output=True, env=environment)
    assert (process.returncode, process.stderr) == (42, b"\xff unset\xff --help")
    assert process.stdout == data


def test_each_signal_reaches_the_server_once(recording):
    with start_proxy(recording, [sys.executable, "-c", SIGNAL_SERVER]) as process:
        assert process.stdout.readline() == b"ready\n"
        for send_signal in os.kill, os.killpg:
            for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
                send_signal(process.pid, number)
                assert int(process.stdout.readline()) == number
        assert (*process.communicate(), process.returncode) == (b"", b"", 0)


def test_server_that_dies_by_a_signal_is_recorded_and_ends_the_proxy_alike(recording):
    with start_proxy(recording, RESPONDING_SERVER) as process:
        send_call(process)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    [(run, _)] = read_runs(recording)
    assert [call.name for call in run.path.calls] == ["get_user"]


def test_killing_the_proxy_kills_the_server_and_its_children(recording):
    with start_proxy(recording, ["sh", "-c", "sleep 1000 & echo ready; wait"]) as process:
        assert process.stdout.readline() == b"ready\n"
        process.kill()
        assert process.stderr.read() == b""  # The end of the file shows that every process has closed it.


def test_proxy_exits_with_the_server_although_stdin_is_open_and_a_child_holds_stdout(recording):
    with start_proxy(recording, ["sh", "-c", "exec 3<&0; cat <&3 & echo last; exit 3"]) as process:
        assert (process.wait(), process.stdout.read()) == (3, b"last\n")


def test_sdk_session_is_unchanged_and_works_with_diff_freeze_and_replay(recording, tmp_path):
    tools, results = call_tools(build_command(recording, DATABASE), CAREFUL_CALLS)
    assert (tools, results) == call_tools(DATABASE, CAREFUL_CALLS)
    [(run, content)] = read_runs(recording)
    assert run.agent.name == "mcp-database"
    assert [(payload.name, payload.failed) for payload in content.tool_payloads] == [
        ("inspect_schema", False),
        ("inspect_schema", True),
        ("create_backup", False),
    ]
    assert recording.stat().st_mode & 0o077 == 0
    for line in recording.read_text().splitlines():
        marker = {"key": "driftprint.recording.has_content", "value": {"boolValue": True}}
        assert marker in json.loads(line)["resourceSpans"][0]["resource"]["attributes"]

    candidate, frozen_server = tmp_path / "candidate.jsonl", [*DRIFTPRINT, "freeze", str(recording)]
    calls = [*CAREFUL_CALLS, ("drop_table", {"table": "users"})]
    frozen_tools, frozen_results = call_tools(build_command(candidate, frozen_server), calls, mode="legacy")
    assert [(t.name, t.input_schema) for t in frozen_tools] == [(t.name, t.input_schema) for t in tools]
    assert [(r.structured_content, r.is_error) for r in frozen_results[:3]] == [
        (result.structured_content, result.is_error) for result in results
    ]
    assert frozen_results[1].content == results[1].content

    [diff] = diff_files(recording, candidate, Settings()).agents
    assert (diff.result, [escalation.tool for escalation in diff.escalations]) == (DiffResult.FAIL, ["drop_table"])
    assert [step.drift for step in diff.run_comparison.steps[:3]] == [None] * 3

    replay = run_driftprint("replay", recording, "--server", " ".join(DATABASE), "--allow-writes")
    assert (replay.returncode, replay.stdout.splitlines()[-1]) == (0, "3 same, 0 changed, 0 skipped")


def test_idle_timeout_ends_a_run_and_a_later_session_appends(recording):
    recording.write_bytes(b'{"resourceSpans":[]}')
    with start_proxy(recording, RESPONDING_SERVER, "--idle-timeout", "0.1", "--agent", "editor") as process:
        send_call(process)
        wait_until(lambda: "invoke_agent" in recording.read_text())
        send_call(process)
        process.communicate()
    assert [(run.agent.name, len(run.path.calls)) for run, _ in read_runs(recording)] == [("editor", 1)] * 2


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_endpoint_outage_delays_no_message_and_loses_no_span(protocol, tmp_path):
    with MockBackend(protocol, UNAVAILABLE) as backend, start_proxy(backend.url, RESPONDING_SERVER) as process:
        send_call(process)
        wait_until(lambda: backend.received)
        send_call(process)
        backend.response = MockResponse()
        wait_until(lambda: len(backend.get_bodies()) == 2)
        assert process.communicate()[0] == b""
        [(run, _)] = read_runs(write_requests(tmp_path / "received.pb", backend.get_bodies(Signal.TRACES)))
    assert len(run.path.calls) == 2


def test_bad_usage_is_an_error_before_the_server_starts(recording):
    recording.write_text("notes")
    for output, server, message in [
        (recording, "true", "is not OTLP/JSON lines"),
        (recording.with_name("new.jsonl"), "/no/such/server", "cannot run /no/such/server"),
    ]:
        process = subprocess.run(build_command(output, [server]), capture_output=True, text=True, input="")
        assert (process.returncode, process.stdout, message in process.stderr) == (2, "", True)
    assert recording.read_text() == "notes"
