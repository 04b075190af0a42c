"""Tests that names and ids are stored in clear only if they are declared or are identifiers."""

import json

import pytest

from driftprint.model.run import UNKNOWN_TOOL
from tests.support.assembly import AssemblyHarness, assemble_single_run, format_script
from tests.support.spans import make_agent_spans, make_span

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
INVENTED_NAMES = [
    "Delete the account of Jane Roe",
    "send_the_refund_to_jane_roe",
    "请删除张三的账户然后发邮件通知他的经理",
]


def make_tool_span(name, attributes=None, **options):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name} | (attributes or {})
    return make_span("execute_tool", attributes, number=2, parent=1, **options)


def assemble_tool_call(tool_span, **sections):
    harness = AssemblyHarness(**sections).send([tool_span, make_span("invoke_agent helper")])
    (run,) = harness.finish()
    return run.path.calls[0], b"".join(harness.journal)


@pytest.mark.parametrize(
    "conversation_id",
    [
        *("conv-42", "7", "default", "thread_Ab3dE9fG", "session-1790000000000", "1234567890123456789"),
        *("123e4567-e89b-12d3-a456-426614174000", "chat:00000000-0000-4000-8000-000000000123", "00001234567890ab"),
    ],
)
def test_opaque_conversation_id_is_kept(conversation_id):
    assert (
        assemble_single_run(make_agent_spans("look", conversation=conversation_id)).conversation_id == conversation_id
    )


@pytest.mark.parametrize(
    "conversation_id",
    [
        *("jane@example.com", "jane7%40example.com", "+15551234567", "whatsapp:+4915112345678", "555-123-4567"),
        *("(555) 123 4567", "user_5551234567", "4111111111111111", "Jane Roe", "jane.roe", "Where is order 5?"),
    ],
)
@pytest.mark.parametrize("carrier", ["model span", "plain root"])
def test_personal_conversation_id_is_replaced_by_a_stable_hash(conversation_id, carrier):
    harness = AssemblyHarness()
    for trace, value in enumerate([conversation_id, conversation_id, "other@example.com"], 1):
        attributes = {"session.id": value}
        root = make_span("POST", attributes if carrier == "plain root" else {}, trace=trace)
        call = make_span(
            "chat", CHAT | (attributes if carrier == "model span" else {}), trace=trace, number=2, parent=1
        )
        harness.send([call, root])
    first, second, third = (run.conversation_id for run in harness.finish())
    assert first == second != third
    assert first.startswith("hash:")
    assert conversation_id.encode() not in b"".join(harness.journal)


@pytest.mark.parametrize("name", INVENTED_NAMES)
def test_failed_tool_span_with_a_free_text_name_is_unknown(name):
    call, journal = assemble_tool_call(make_tool_span(name, failed=True))
    assert (call.name, call.failed) == (UNKNOWN_TOOL, True)
    assert name.encode() not in journal


@pytest.mark.parametrize("name", INVENTED_NAMES)
def test_requested_tool_with_a_free_text_name_is_unknown(name):
    response = [
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": name, "arguments": {"id": 1}}]}
    ]
    harness = AssemblyHarness().send([make_span("chat", CHAT | {"gen_ai.output.messages": json.dumps(response)})])
    assert format_script(harness.finish()[0]) == f"{UNKNOWN_TOOL}!"
    assert name.encode() not in b"".join(harness.journal)


def test_successful_tool_with_a_sentence_as_its_name_is_hashed_unless_allowed():
    span = make_tool_span("Wipe my disk, please")
    call, journal = assemble_tool_call(span)
    assert (call.name[:5], call.failed, b"Wipe" in journal) == ("hash:", False, False)
    assert (
        assemble_tool_call(span, telemetry={"allowed_names": ["Wipe my disk, please"]})[0].name
        == "Wipe my disk, please"
    )


@pytest.mark.parametrize("name", ["get_my_orders", "mcp__github__add_comment_to_pending_review", "删除账户", "db.drop"])
def test_failed_tool_with_a_function_name_is_kept(name):
    assert assemble_tool_call(make_tool_span(name, failed=True))[0].name == name


def test_tool_name_with_spaces_is_kept_once_it_has_succeeded_or_is_declared():
    name = "Delegate work to coworker"
    assert assemble_tool_call(make_tool_span(name, {"tool.parameters": "{}"}, failed=True))[0].name == name
    harness = AssemblyHarness()
    for trace, failed in (1, False), (2, True):
        harness.send([make_tool_span(name, trace=trace, failed=failed), make_span("invoke_agent helper", trace=trace)])
    assert list(map(format_script, harness.finish())) == [name, f"{name}!"]


@pytest.mark.parametrize(
    ("error", "expected_name"),
    [
        ("Error: drop_all is not a valid tool, try one of [look].", UNKNOWN_TOOL),
        ("Unknown tool name: 'drop_all'", UNKNOWN_TOOL),
        ("Tool 'drop_all' not found.", UNKNOWN_TOOL),
        ("AI_NoSuchToolError", UNKNOWN_TOOL),
        ("Table 'users' not found", "drop_all"),
    ],
)
@pytest.mark.parametrize("carrier", ["status", "result"])
def test_error_text_identifies_a_nonexistent_tool(error, expected_name, carrier):
    span = make_tool_span("drop_all", {"gen_ai.tool.call.result": error} if carrier == "result" else {}, failed=True)
    span.status.message = error if carrier == "status" else ""
    call, _ = assemble_tool_call(span)
    assert (call.name, call.failed) == (expected_name, True)


@pytest.mark.parametrize(
    ("script", "tools", "expected"),
    [
        ("look drop_all!", ["look"], f"look {UNKNOWN_TOOL}!"),
        ("look drop_all!", ["look", "drop_all"], "look drop_all!"),
        ("look drop_all!", ["look", "db__drop_all"], "look drop_all!"),
        ("look drop_all!", ["look", "drop_all_rows"], f"look {UNKNOWN_TOOL}!"),
        ("look drop_all", ["look"], "look drop_all"),
        ("save drop_all!", ["look"], "save drop_all!"),
        ("look drop_all!", None, "look drop_all!"),
    ],
)
def test_failed_call_is_unknown_if_a_complete_tool_list_lacks_it(script, tools, expected):
    assert format_script(assemble_single_run(make_agent_spans(script, tools=tools))) == expected


def assemble_named_root(name, kind, **sections):
    root = make_span(name, {"openinference.span.kind": kind})
    harness = AssemblyHarness(**sections).send([make_span("chat", CHAT, number=2, parent=1), root])
    return harness.finish()[0].agent.name, b"".join(harness.journal)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(
            (name, "CHAIN")
            for name in ("cancel order", "refund for Jane Roe", "Email Jane Roe", "hello", "我的余额是多少")
        ),
        *(
            (name, kind)
            for name in ("Where is my order", "Refund order 5?", "jane@example.com")
            for kind in ("CHAIN", "AGENT")
        ),
    ],
)
def test_root_span_named_after_the_request_does_not_name_the_agent(name, kind):
    agent_name, journal = assemble_named_root(name, kind)
    assert (agent_name, name.encode() in journal) == ("shop", False)
    assert assemble_named_root(name, kind, telemetry={"allowed_names": [name]})[0] == name


@pytest.mark.parametrize("name", ["support-bot", "answer_question", "Customer service", "Weather Report", "POST /chat"])
def test_root_span_named_after_a_component_names_the_agent(name):
    assert assemble_named_root(name, "CHAIN")[0] == name
