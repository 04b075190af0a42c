"""Tests of malformed and unusual attribute values, taken from public bug reports."""

import json
import uuid
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, TracesData

from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.run import SECOND
from driftprint.translator import request_translator
from driftprint.translator.batch import encode_spans
from driftprint.translator.otlp.encoding import encode_delimited, encode_tag
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.support.assembly import AssemblyHarness, assemble_single_run, format_script
from tests.support.runs import START
from tests.support.spans import (
    make_agent_spans,
    make_any_value,
    make_log_record,
    make_logs_request,
    make_span,
    make_trace_request,
)

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}


def set_attribute(span, key, value):
    """Set attribute `key` of `span`, or remove it if `value` is `None`."""
    other_pairs = [pair for pair in span.attributes if pair.key != key]
    span.ClearField("attributes")
    span.attributes.extend(
        other_pairs if value is None else [*other_pairs, KeyValue(key=key, value=make_any_value(value))]
    )
    return span


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (120, 120),
        ("120", 120),
        (120.0, 120),
        ("120.0", 120),
        (0, 0),
        (None, None),
        ("n/a", None),
        (-1, None),
        (float("nan"), None),
        (float("inf"), None),
        (True, None),
        ([120], None),
        (2**63 - 1, None),
    ],
)
def test_token_count_is_coerced_or_unknown(value, expected):
    run = assemble_single_run(
        [make_span("chat", CHAT | {"gen_ai.usage.input_tokens": value, "gen_ai.usage.output_tokens": 5})]
    )
    assert (run.input_tokens, run.output_tokens) == (expected, 5)


def test_one_streamed_call_without_usage_leaves_the_sum_unknown():
    spans = make_agent_spans("look")
    set_attribute(spans[2], "gen_ai.usage.output_tokens", None)
    run = assemble_single_run(spans)
    assert (run.input_tokens, run.output_tokens, run.turn_output_tokens) == (1000, None, (40, None))


def test_cached_and_reasoning_tokens_are_part_of_the_totals():
    usage = {"input_tokens": 900, "cache_read.input_tokens": 800, "output_tokens": 50, "reasoning.output_tokens": 30}
    run = assemble_single_run(
        [make_span("chat", CHAT | {f"gen_ai.usage.{key}": value for key, value in usage.items()})]
    )
    assert (run.input_tokens, run.output_tokens, run.reasoning_tokens) == (900, 50, 30)


def test_langfuse_cached_and_reasoning_tokens_are_added_to_the_totals():
    usage = {"input": 100, "input_cache_read": 800, "output": 20, "output_reasoning": 30, "total": 950}
    fields = {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": json.dumps(usage)}
    run = assemble_single_run([make_span("ChatOpenAI", fields)])
    assert (run.input_tokens, run.output_tokens, run.reasoning_tokens) == (900, 50, 30)


def test_failed_model_call_is_counted_without_tokens():
    spans = make_agent_spans("look", trace=7, start=START)
    failed_call = make_span("chat", CHAT, trace=7, number=50, parent=1, start=START - 1, end=START - 1, failed=True)
    run = assemble_single_run([failed_call, *spans])
    assert (run.model_calls, run.input_tokens, format_script(run)) == (3, 1000, "look")


@pytest.mark.parametrize("end", [0, START - SECOND, 2**64 - 1])
def test_invalid_end_time_is_repaired(end):
    spans = make_agent_spans("look save", start=START)
    spans[1].end_time_unix_nano = spans[-1].end_time_unix_nano = end
    run = assemble_single_run(spans)
    assert format_script(run) == "look save"
    assert 3 * SECOND < run.end - run.start < 4 * SECOND


def test_truncated_json_loses_only_that_value():
    spans = make_agent_spans("look save", content=True)
    system = {"role": "system", "parts": [{"type": "text", "content": "Be careful."}]}
    messages = json.dumps([system, {"role": "user", "parts": [{"type": "text", "content": "x" * 100}]}])
    set_attribute(spans[0], "gen_ai.input.messages", messages[:-40])
    set_attribute(spans[0], "gen_ai.output.messages", '[{"role": "assistant", "parts": [{"type": "tool_c')
    set_attribute(spans[1], "gen_ai.tool.call.arguments", '{"table": "us')
    set_attribute(spans[1], "gen_ai.tool.call.result", '{"rows": [1, 2')
    run = assemble_single_run(spans)
    look, save = run.path.calls
    assert (look.name, look.arguments, save.arguments) == ("look", None, ("table",))
    assert look.result != "text"
    assert [bool(setup.prompt) for setup in run.configuration.request_configs] == [True]


@pytest.mark.parametrize("invalid_bytes", [b"\xff\xfe\xfd\xfc\xfb\xfa", b"\xed\xa0\xbd\xed\xa0\xbd", b"\\ud83d"])
@pytest.mark.parametrize("field", ["question", "answer", "prompt", "conversation"])
def test_invalid_unicode_loses_at_most_that_value(field, invalid_bytes):
    body = make_trace_request(make_agent_spans("look save", content=True, **{field: "Say MARKER."})).replace(
        b"MARKER", invalid_bytes
    )
    (run,) = AssemblyHarness().receive(Signal.TRACES, body).finish()
    assert (format_script(run), run.input_tokens, run.path.calls[0].arguments) == ("look save", 1500, ("table",))


def test_an_attribute_without_a_value_does_not_shift_the_others():
    spans = make_agent_spans("look")
    for span in spans:
        span.attributes.insert(0, KeyValue(key="empty"))
    assert format_script(assemble_single_run(spans)) == "look"


@pytest.mark.parametrize("keyless_value", ["text", None])
@pytest.mark.parametrize("order", [1, -1])
def test_a_missing_value_and_another_spans_missing_key_do_not_cancel_out(keyless_value, order):
    spans = make_agent_spans("look save", content=True)
    first_span, second_span = spans[:2][::order]
    first_span.attributes.insert(0, KeyValue(key="empty"))
    second_span.attributes.insert(0, KeyValue(value=make_any_value(keyless_value) if keyless_value else {}))
    run, expected = assemble_single_run(spans), assemble_single_run(make_agent_spans("look save", content=True))
    assert (run.path, run.configuration, run.input_tokens) == (
        expected.path,
        expected.configuration,
        expected.input_tokens,
    )


def test_a_missing_value_and_a_missing_key_in_one_span_do_not_cancel_out():
    spans = make_agent_spans("look save", content=True)
    for span in spans:
        span.attributes.insert(0, KeyValue(key="empty"))
        span.attributes.append(KeyValue(value=make_any_value("text")))
    run, expected = assemble_single_run(spans), assemble_single_run(make_agent_spans("look save", content=True))
    assert (run.path, run.configuration, run.input_tokens) == (
        expected.path,
        expected.configuration,
        expected.input_tokens,
    )


@pytest.mark.parametrize("carrier", ["span", "root", "event", "log"])
def test_keyless_value_never_replaces_a_missing_value(carrier):
    translator, details = RequestTranslator(Settings(), b"key"), "gen_ai.client.inference.operation.details"
    attributes = ({} if carrier == "root" else CHAT) | {"gen_ai.conversation.id": "one"}
    record = make_log_record(details, attributes) if carrier == "log" else make_span("chat", attributes)
    if carrier == "event":
        record = make_span("chat", CHAT, events=[(details, attributes)])

    def translate_conversation_ids():
        signal, body = (
            (Signal.LOGS, make_logs_request([record]))
            if carrier == "log"
            else (Signal.TRACES, make_trace_request([record]))
        )
        return [span.conversation_id for span in translator.translate(signal, body).spans]

    assert translate_conversation_ids() == ["one"]
    pairs = (record.events[0] if carrier == "event" else record).attributes
    pairs[-1].ClearField("value")
    pairs.append(KeyValue(value=make_any_value("a secret")))
    assert translate_conversation_ids() == [None]


def test_keyless_value_never_replaces_a_missing_resource_value():
    traces = TracesData.FromString(make_trace_request(make_agent_spans("look"), resource={"service.version": "1"}))
    pairs = traces.resource_spans[0].resource.attributes
    pairs.insert(0, KeyValue(value=make_any_value("a secret")))
    pairs.insert(0, KeyValue(key="service.namespace"))
    batch = RequestTranslator(Settings(), b"key").translate(Signal.TRACES, traces.SerializeToString())
    origin = batch.spans[0].interned.metadata.origin
    assert (origin.service, origin.namespace, origin.runtime_attributes) == (
        "shop",
        "default",
        (("service.version", "1"),),
    )


def test_resource_encoded_in_two_parts_is_merged():
    [first] = TracesData.FromString(make_trace_request(make_agent_spans("look"))).resource_spans
    second = ResourceSpans(resource={"attributes": [KeyValue(key="service.version", value=make_any_value("1"))]})
    body = encode_delimited(encode_tag(1), first.SerializeToString() + second.SerializeToString())
    origin = RequestTranslator(Settings(), b"key").translate(Signal.TRACES, body).spans[0].interned.metadata.origin
    assert (origin.service, origin.runtime_attributes) == ("shop", (("service.version", "1"),))


@pytest.mark.parametrize("kinds", list(permutations([Span.SPAN_KIND_CLIENT, Span.SPAN_KIND_INTERNAL, 0])))
@pytest.mark.parametrize("pods", [None, "aaa", "abc"])
def test_spans_that_differ_only_in_kind_get_distinct_metadata(kinds, pods):
    spans = [make_span("invoke_agent billing", {"gen_ai.operation.name": "invoke_agent"}, trace=n) for n in (1, 2, 3)]
    for span, kind in zip(spans, kinds, strict=True):
        span.kind = kind
    separate_requests = [
        make_trace_request([span], resource={"k8s.pod.name": pod}) for span, pod in zip(spans, pods or "", strict=False)
    ]
    translator = RequestTranslator(Settings(), b"key")
    translated = [
        span
        for body in separate_requests or [make_trace_request(spans)]
        for span in translator.translate(Signal.TRACES, body).spans
    ]
    assert [span.interned.metadata.is_remote for span in translated] == [
        kind == Span.SPAN_KIND_CLIENT for kind in kinds
    ]


def test_structured_message_keeps_its_role_if_a_member_has_no_value():
    message = make_any_value({"role": "system", "parts": [{"type": "text", "content": "Be brief."}]})
    message.kvlist_value.values.insert(0, KeyValue(key="name"))
    call = make_span("chat", CHAT)
    call.attributes.append(KeyValue(key="gen_ai.input.messages", value={"array_value": {"values": [message]}}))
    assert assemble_single_run([call]).configuration.request_configs[0].prompt


def test_oversized_id_is_hashed_next_to_an_empty_id():
    spans = make_agent_spans("look")
    spans[0].span_id, spans[1].span_id = b"a secret" + spans[0].span_id, b""
    assert b"a secret" not in encode_spans(
        RequestTranslator(Settings(), b"key").translate(Signal.TRACES, make_trace_request(spans))
    )


def test_a_trace_whose_id_is_too_long_keeps_its_plain_spans():
    spans = [
        *make_agent_spans("look", trace=7),
        make_span("GET", {"padding": "x" * request_translator.SMALL_REQUEST_BYTES}, trace=7, number=99),
    ]
    for span in spans:
        span.trace_id = span.trace_id.hex().encode()
    assert len(RequestTranslator(Settings(), b"key").translate(Signal.TRACES, make_trace_request(spans)).spans) == len(
        spans
    )


@pytest.mark.parametrize("field", ["trace_id", "span_id", "parent_span_id"])
def test_text_in_an_oversized_id_is_not_stored(field):
    spans = make_agent_spans("look save")
    for span in spans:
        if getattr(span, field):
            setattr(span, field, b"a secret" + getattr(span, field))
    assert b"a secret" not in encode_spans(
        RequestTranslator(Settings(), b"key").translate(Signal.TRACES, make_trace_request(spans))
    )
    assert format_script(assemble_single_run(spans)) == "look save"


@pytest.mark.parametrize("empty_count", range(1, 12))
def test_missing_values_do_not_shift_into_the_next_span(empty_count):
    spans = make_agent_spans("look")
    spans[0].attributes.extend(KeyValue(key=f"empty.{number}") for number in range(empty_count))
    assert format_script(assemble_single_run(spans)) == "look"


def test_chunk_size_does_not_change_the_result(monkeypatch):
    body = make_trace_request(
        [span for number in range(20) for span in make_agent_spans("look save!", trace=number + 1)]
    )
    expected = RequestTranslator(Settings(), b"key").translate(Signal.TRACES, body)
    monkeypatch.setattr(request_translator, "CHUNK_BYTES", 1000)
    assert RequestTranslator(Settings(), b"key").translate(Signal.TRACES, body) == expected


def test_input_truncated_by_the_attribute_limit_leaves_tool_calls_unknown():
    fields = {"llm.request.type": "chat", "gen_ai.request.model": "gpt-4o"}
    for number in range(63):
        fields[f"gen_ai.prompt.{number}.role"] = "user" if number else "system"
        fields[f"gen_ai.prompt.{number}.content"] = "Be careful."
    run = assemble_single_run([make_span("openai.chat", fields)])
    assert run.path.turns is None
    assert run.configuration.request_configs[0].prompt


@pytest.mark.parametrize("source", ["message", "event", "error.type"])
def test_pause_for_approval_is_not_a_failure(source):
    *spans, _, root = make_agent_spans("look drop!")
    root.status.code = 2
    for span in spans[-1], root:
        if source == "message":
            span.status.message = "GraphInterrupt((Interrupt(value='May I?'),))"
        elif source == "event":
            span.events.extend(
                make_span("", events=[("exception", {"exception.type": "langgraph.errors.GraphInterrupt"})]).events
            )
        else:
            set_attribute(span, "error.type", "GraphInterrupt")
    run = assemble_single_run([*spans, root])
    assert (format_script(run), run.path.ending) == ("look drop", "paused")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('error tool "drop" requires confirmation, please approve or reject', ("look drop", "paused")),
        ("connection refused", ("look drop!", "tool_call")),
    ],
)
def test_go_error_is_a_pause_only_by_its_message(message, expected):
    *spans, _, root = make_agent_spans("look drop!")
    spans[-1].status.message = message
    set_attribute(spans[-1], "error.type", "*errors.errorString")
    run = assemble_single_run([*spans, root])
    assert (format_script(run), run.path.ending) == expected


def test_an_mcp_result_that_is_an_error_is_a_failure():
    def make_result(is_error):
        return {"content": [{"type": "text", "text": '{"rows": []}'}], "isError": is_error}

    run = assemble_single_run(
        make_agent_spans("look save", content=True, results={"look": make_result(False), "save": make_result(True)})
    )
    assert (format_script(run), run.path.calls[0].result) == ("look save!", "object:rows")


def test_ids_in_names_do_not_make_new_tools_or_agents():
    runs = [
        assemble_single_run(make_agent_spans(f"fetch_{uuid.uuid4()}", agent=f"worker-{uuid.uuid4().hex}"))
        for _ in range(2)
    ]
    assert {(run.agent.name, format_script(run)) for run in runs} == {("worker-<id>", "fetch_<id>")}


def test_name_lengths_are_bounded():
    run = assemble_single_run(
        make_agent_spans("t" * 100_000, agent="g" * 100_000, model="m" * 100_000, conversation="c" * 100_000)
    )
    assert len(repr(run)) < 2_000


@pytest.mark.parametrize("placeholder", ["<elided>", "__REDACTED__", "[]", ""])
def test_placeholder_is_not_a_prompt(placeholder):
    run = assemble_single_run([make_span("chat", CHAT | {"gen_ai.system_instructions": placeholder})])
    assert run.configuration.request_configs[0].prompt is None


@pytest.mark.parametrize(
    ("reason", "ending"),
    [
        (["length"], "length"),
        ('["MAX_TOKENS"]', "length"),
        ("end_turn", "answer"),
        (["tool-calls"], "tool_call"),
        (["FinishReason.SAFETY"], "content_filter"),
        (["something new"], "answer"),
    ],
)
def test_finish_reason_is_normalized(reason, ending):
    assert (
        assemble_single_run([make_span("chat", CHAT | {"gen_ai.response.finish_reasons": reason})]).path.ending
        == ending
    )


def test_credentials_in_a_server_address_are_dropped():
    run = assemble_single_run(
        [make_span("chat", CHAT | {"server.address": "https://me:secret@llm.example.com/v1?key=secret"})]
    )
    assert run.turn_vendors[0].server == "llm.example.com"


def test_driftprint_evaluation_events_are_ignored():
    harness = AssemblyHarness().send(make_agent_spans("look", trace=1))
    harness.send_logs(
        [make_log_record("gen_ai.evaluation.result", {"gen_ai.evaluation.name": "driftprint.conformance"})]
    )
    assert (bool(harness.batch), harness.batch.ignored_count) == (False, 1)


def test_unrelated_spans_are_counted_and_dropped():
    traffic = [make_span("GET", {"url.path": "/cart"}, trace=500 + number) for number in range(200)]
    harness = AssemblyHarness().send([*make_agent_spans("look"), *traffic])
    assert (harness.batch.analyzed_count, harness.batch.ignored_count, len(harness.batch.spans)) == (4, 200, 4)
    assert not harness.send(traffic).batch


def test_invalid_otlp_body_is_rejected():
    with pytest.raises(InputError, match="not an OTLP traces request"):
        RequestTranslator(Settings(), b"").translate(Signal.TRACES, b"<html>gen_ai.</html>")


WORDS = st.sampled_from(
    """role system user tool assistant parts content type text tool_call tool_calls tool_call_response id name function
    arguments args kwargs data messages tools parameters properties required enum choices message usage input output
    finish_reason model config isError status value json annotations metadata function_response toolUse input_str
    tool_call_id constructor temperature stop reasoning system_fingerprint generations toolName""".split()  # noqa: SIM905
)
VALUES = st.recursive(
    WORDS | st.integers(-5, 5) | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=14,
)
CONTENT_KEYS = (
    *("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions", "gen_ai.tool.definitions"),
    *("gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "llm.invocation_parameters", "metadata"),
    *("langfuse.observation.usage_details", "model_request_parameters", "gen_ai.response.finish_reasons"),
    *("gen_ai.request.temperature", "gen_ai.response.id", "gen_ai.response.model", "tool.parameters"),
)


@pytest.mark.slow
@given(VALUES, st.booleans(), st.booleans())
def test_arbitrary_content_values_do_not_prevent_a_run(value, as_json, keep_content):
    value = json.dumps(value) if as_json else value
    spans = make_agent_spans("look", trace=1)
    for span in spans:
        for key in CONTENT_KEYS:
            set_attribute(span, key, value)
    records = [
        make_log_record(f"gen_ai.{event}", body=value, number=2)
        for event in ("system.message", "tool.message", "choice")
    ]
    (run,) = AssemblyHarness(keep_content).send_logs(records).send(spans).restart().finish()
    assert (run.model_calls, run.input_tokens) == (2, 1000)


@pytest.mark.slow
@pytest.mark.parametrize("opener", ["[", '{"content":', '{"function":'])
def test_deep_nesting_loses_only_that_value(opener):
    closer = "]" if opener == "[" else "}"
    for depth in (200, 900, 3_000):
        spans = make_agent_spans("look")
        for span in spans:
            for key in CONTENT_KEYS:
                set_attribute(span, key, opener * depth + "1" + closer * depth)
        assert assemble_single_run(spans).model_calls == 2
