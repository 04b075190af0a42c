import asyncio
import json
import subprocess
from functools import partial

import httpx
import pytest
from mcp import Client, StdioServerParameters

from driftprint.analysis.recording.mock_tools import MockTools
from driftprint.analysis.recording.server import create_server
from driftprint.model.errors import InputError
from tests.support.programs import DRIFTPRINT, find_free_address, run_driftprint
from tests.support.spans import make_agent_spans

make_captured_spans = partial(make_agent_spans, content=True)
TABLE_ARGUMENTS = {"table": "t"}


def run_session(server, *calls, **options):
    """Return the tools that `server` lists, and the result of each call."""

    async def call_tools():
        async with Client(server, **options) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, [await client.call_tool(*call) for call in calls]

    return asyncio.run(call_tools())


def get_responses(recording, *calls):
    _, results = run_session(create_server(MockTools(recording), lambda _: None), *calls)
    return [(result.is_error, result.content[0].text) for result in results]


@pytest.mark.parametrize("result", [{"columns": ["id", "näme"]}, [1, 2], "plain text"])
def test_call_returns_its_recorded_result(result, make_recording):
    [(failed, text)] = get_responses(
        make_recording(make_captured_spans("look", results={"look": result})), ("look", TABLE_ARGUMENTS)
    )
    assert not failed
    assert text == result or json.loads(text) == result


def test_text_that_a_server_wrapped_as_structured_content_is_served_in_both_forms(make_recording):
    recording = make_recording(make_captured_spans("look", results={"look": {"result": "two rows"}}))
    _, [result] = run_session(create_server(MockTools(recording), pytest.fail), ("look", TABLE_ARGUMENTS))
    assert (result.content[0].text, result.structured_content) == ("two rows", {"result": "two rows"})


def test_arguments_match_after_canonicalization(make_recording):
    recording = make_recording(
        make_captured_spans("look", arguments={"look": {"a": 2.0, "b": {"y": 1, "x": 0}, "c": None}})
    )
    assert get_responses(recording, ("look", {"b": {"x": 0, "y": 1}, "a": 2})) == [(False, '{"ok": true}')]


def test_repeated_call_returns_results_in_recorded_order(make_recording):
    results = get_responses(make_recording(make_captured_spans("apply! apply")), *[("apply", TABLE_ARGUMENTS)] * 3)
    assert [failed for failed, _ in results] == [True, False, False]


@pytest.mark.parametrize(
    ("call", "expected_error"),
    [
        (("look", {"table": "other"}), "has 1 other call of look, and the nearest differs in: table"),
        (("drop_table", TABLE_ARGUMENTS), "has no result of drop_table"),
        (("invented", {}), "has no tool named invented"),
    ],
)
def test_unrecorded_call_returns_a_tool_error(call, expected_error, make_recording):
    recording = make_recording(make_captured_spans("look", tools=["look", "drop_table"]))
    assert get_responses(recording, call) == [(True, f"This call was not recorded: the recording {expected_error}.")]


def test_input_schema_is_recorded_or_inferred(make_recording):
    tools, _ = run_session(
        create_server(MockTools(make_recording(make_captured_spans("look", tools=["drop_table"]))), pytest.fail)
    )
    assert tools["drop_table"].description == "Runs drop_table."
    assert tools["drop_table"].input_schema == {"type": "object", "properties": {"table": {"type": "string"}}}
    assert tools["look"].input_schema == {"type": "object", "properties": {"table": {}}}


def test_recording_is_filtered_by_agent_or_trace(make_recording):
    runs = make_captured_spans("look", agent="a", trace=0xAB << 120), make_captured_spans("save", agent="b")
    assert list(MockTools(make_recording(*runs, agent="b")).definitions) == ["save"]
    assert list(MockTools(make_recording(*runs, trace="AB")).definitions) == ["look"]
    with pytest.raises(InputError, match="The agents are: a, b"):
        make_recording(*runs, agent="c")


@pytest.mark.slow
def test_recording_without_content_is_rejected(write_recording):
    process = run_driftprint("freeze", write_recording(make_agent_spans("look")), input="")
    assert process.returncode == 2
    assert "content capture" in process.stderr


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.slow
def test_serves_over_stdio(mode, write_recording):
    command, *arguments = *DRIFTPRINT, "freeze", str(write_recording(make_captured_spans("look")))
    _, [result] = run_session(
        StdioServerParameters(command=command, args=arguments), ("look", TABLE_ARGUMENTS), mode=mode
    )
    assert result.structured_content == {"ok": True}


@pytest.mark.slow
def test_serves_over_http_and_matches_its_own_replay(write_recording):
    file, address = write_recording(make_captured_spans("look")), find_free_address()
    url = f"http://{address}/mcp"
    with subprocess.Popen(
        [*DRIFTPRINT, "freeze", file, "--http", address], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stderr.readline() == f"Serving 1 recorded call of 1 tool at {url}\n"
            for mode in "auto", "legacy":
                assert run_session(url, ("look", TABLE_ARGUMENTS), mode=mode)[1][0].structured_content == {"ok": True}
            assert httpx.post(url, json={}, headers={"Host": "elsewhere.example"}, timeout=60).status_code == 421
            process = run_driftprint("replay", file, "--server", url, "--header", "X-Team: data", "--json")
            assert (process.returncode, json.loads(process.stdout)["result"]) == (0, "same")
        finally:
            server.terminate()
