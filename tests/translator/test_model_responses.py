"""Tests of usage counts and streamed responses."""

import json

import pytest

from tests.support.assembly import assemble_single_run, format_script
from tests.support.spans import make_span

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}


def assemble_response(response):
    return assemble_single_run([make_span("chat", CHAT | {"gen_ai.output.messages": json.dumps(response)})])


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"input_tokens": 900, "cache_read.input_tokens": 800}, 900),
        ({"input_tokens": 800, "cache_read.input_tokens": 800}, 800),
        ({"input_tokens": 4, "cache_read.input_tokens": 800}, 804),
        ({"input_tokens": 4, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 96}, 900),
        ({"input_tokens": 0, "cache_write.input_tokens": "96"}, 96),
        ({"cache_read.input_tokens": 800}, None),
    ],
)
def test_input_tokens_attribute_counts_the_whole_prompt(usage, expected):
    attributes = CHAT | {f"gen_ai.usage.{key}": count for key, count in usage.items()}
    assert assemble_single_run([make_span("chat", attributes)]).input_tokens == expected


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 500, "cache_read_input_tokens": 300, "cache_creation_input_tokens": 100},
        {"inputTokens": 500, "cacheReadInputTokens": 400},
        {"input_tokens": 900, "input_tokens_details": {"cached_tokens": 400}},
        {"prompt_tokens": 900, "cache_read_input_tokens": 400},
    ],
    ids=["anthropic", "bedrock", "openai", "litellm"],
)
def test_usage_object_counts_the_whole_prompt(usage):
    assert assemble_response({"role": "assistant", "content": "Done.", "usage": usage}).input_tokens == 900


def make_message(text, *call_ids):
    calls = [{"type": "tool_call", "id": call_id, "name": "look"} for call_id in call_ids]
    return {"role": "assistant", "parts": [{"type": "text", "content": text}, *calls]}


def test_chunks_followed_by_the_whole_response_count_once():
    run = assemble_response([make_message("It is "), make_message("ready."), make_message("It is ready.")])
    assert run.answer.characters == len("It is ready.")
    assert format_script(assemble_response([make_message("", "a"), make_message("", "a")])) == "look"
    assert format_script(assemble_response([make_message("", "a"), make_message("", "b")])) == "look+look"


def test_streamed_deltas_are_concatenated():
    text_deltas = [{"index": 0, "delta": {"content": text}} for text in ("It is ", "ready.")]
    assert assemble_response({"choices": text_deltas}).answer.characters == len("It is ready.")
    functions = [{"name": "look", "arguments": '{"tab'}, {"arguments": 'le": 1}'}]
    call_deltas = [{"delta": {"tool_calls": [{"index": 0, "function": function}]}} for function in functions]
    (call,) = assemble_response({"choices": call_deltas}).path.calls
    assert (call.name, call.arguments) == ("look", ("table",))
