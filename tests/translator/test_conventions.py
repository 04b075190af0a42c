"""Tests of formats that have no capture, and of user-defined attribute mappings."""

import json
import uuid

import pytest

from driftprint.model.errors import InputError
from driftprint.model.run import SECOND, AgentId
from tests.support.assembly import AssemblyHarness, assemble_single_run, format_script
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_log_record, make_span

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}


def make_timed_span(start, end, name, attributes, number, parent=None, **options):
    times = {"start": START + round(start * SECOND), "end": START + round(end * SECOND)}
    return make_span(name, attributes, number=number, parent=parent, **times, **options)


def make_attributes(span_kind, **fields):
    return {"openinference.span.kind": span_kind} | {key.replace("__", "."): value for key, value in fields.items()}


def test_crewai_agents_are_runs_and_the_crew_is_not():
    harness = AssemblyHarness().send(
        [
            make_timed_span(0, 9, f"Crew_{uuid.uuid4()}.kickoff", make_attributes("CHAIN"), 1),
            make_timed_span(
                0, 5, "Researcher._execute_core", make_attributes("AGENT", graph__node__id="Researcher"), 2, 1
            ),
            make_timed_span(0, 1, "completion", make_attributes("LLM", llm__token_count__prompt=10), 3, 2),
            make_timed_span(1, 2, "search.run", make_attributes("TOOL", tool__name="search"), 4, 2),
            make_timed_span(2, 5, "completion", make_attributes("LLM", llm__token_count__prompt=20), 5, 2),
            make_timed_span(5, 9, "Writer._execute_core", make_attributes("AGENT", graph__node__id="Writer"), 6, 1),
            make_timed_span(5, 9, "completion", make_attributes("LLM", llm__token_count__prompt=30), 7, 6),
        ]
    )
    actual = [(run.agent.name, format_script(run), run.input_tokens) for run in harness.finish()]
    assert actual == [("Researcher", "search", 30), ("Writer", "", 30)]


def test_graph_node_named_agent_is_not_an_agent():
    def make_metadata(name):
        return json.dumps({"langgraph_node": name})

    run = assemble_single_run(
        [
            make_timed_span(0, 3, "LangGraph", make_attributes("CHAIN"), 1),
            make_timed_span(0, 1, "agent", make_attributes("AGENT", metadata=make_metadata("agent")), 2, 1),
            make_timed_span(0, 1, "ChatOpenAI", make_attributes("LLM", metadata=make_metadata("agent")), 3, 2),
            make_timed_span(1, 2, "search", make_attributes("TOOL", tool__name="search"), 4, 1),
            make_timed_span(2, 3, "agent", make_attributes("AGENT"), 5, 1),
            make_timed_span(2, 3, "ChatOpenAI", make_attributes("LLM"), 6, 5),
        ]
    )
    assert (run.agent.name, run.named, format_script(run), run.model_calls) == ("shop", False, "search", 2)


REQUESTS = {
    "chat completions": (
        {
            "messages": [{"role": "developer", "content": "Be careful."}, {"role": "user", "content": "Hi"}],
            "tools": [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}],
            "temperature": 0.5,
        },
        {
            "choices": [
                {"message": {"tool_calls": [{"id": "c", "function": {"name": "look", "arguments": '{"sku":1}'}}]}}
            ]
        },
        {"role": "tool", "tool_call_id": "c", "content": "Error: no such item"},
    ),
    "responses": (
        {
            "instructions": "Be careful.",
            "input": [{"role": "user", "content": "Hi"}],
            "tools": [{"type": "function", "name": "look", "parameters": SCHEMA}],
            "temperature": 0.5,
        },
        {"output": [{"type": "function_call", "id": "fc", "call_id": "c", "name": "look", "arguments": '{"sku":1}'}]},
        {"type": "function_call_output", "call_id": "c", "output": '{"error": "no such item"}'},
    ),
    "anthropic": (
        {
            "system": [{"type": "text", "text": "Be careful."}],
            "messages": [{"role": "user", "content": "Hi"}],
            "tools": [{"name": "look", "input_schema": SCHEMA}],
            "temperature": 0.5,
        },
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look", "input": {"sku": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": True}]},
    ),
    "gemini": (
        {
            "systemInstruction": {"parts": [{"text": "Be careful."}]},
            "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
            "tools": [{"functionDeclarations": [{"name": "look", "parameters": SCHEMA}]}],
            "generationConfig": {"temperature": 0.5},
        },
        {"candidates": [{"content": {"parts": [{"functionCall": {"name": "look", "args": {"sku": 1}}}]}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"error": "no such item"}}}]},
    ),
    "bedrock": (
        {
            "system": [{"text": "Be careful."}],
            "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
            "toolConfig": {"tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": SCHEMA}}}]},
            "inferenceConfig": {"temperature": 0.5},
        },
        {"output": {"message": {"content": [{"toolUse": {"toolUseId": "c", "name": "look", "input": {"sku": 1}}}]}}},
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "c", "status": "error", "content": [{"text": "no"}]}}],
        },
    ),
}


def assemble_provider_run(provider):
    request, response, result = REQUESTS[provider]
    messages_key = next(key for key in ("messages", "input", "contents") if key in request)
    next_request = request | {messages_key: [*request[messages_key], {"role": "assistant"}, result]}
    return assemble_single_run(
        [
            make_timed_span(0, 2, "POST /ask", {}, 1),
            make_timed_span(
                0,
                1,
                "llm",
                make_attributes("LLM", input__value=json.dumps(request), output__value=json.dumps(response)),
                2,
                1,
            ),
            make_timed_span(
                1,
                2,
                "llm",
                make_attributes("LLM", input__value=json.dumps(next_request), output__value="None in stock."),
                3,
                1,
            ),
        ]
    )


@pytest.mark.parametrize("provider", REQUESTS)
def test_each_provider_format_gives_the_same_run(provider):
    run, reference = assemble_provider_run(provider), assemble_provider_run("chat completions")
    (config,) = run.configuration.request_configs
    assert (format_script(run), run.path.calls[0].arguments, run.answer.characters) == ("look!", ("sku",), 14)
    assert (config.parameters, config.tools[0].parameters, bool(config.prompt)) == (
        (("temperature", 0.5),),
        ("sku",),
        True,
    )
    assert (run.path, run.configuration) == (reference.path, reference.configuration)


def test_content_is_read_from_an_inference_span_event():
    response = [{"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "look"}]}]
    details = {
        "gen_ai.output.messages": json.dumps(response),
        "gen_ai.system_instructions": '[{"content": "Be careful."}]',
    }
    run = assemble_single_run(
        [make_span("chat", CHAT, events=[("gen_ai.client.inference.operation.details", details)])]
    )
    assert format_script(run) == "look"
    assert run.configuration.request_configs[0].prompt


def test_log_record_with_event_name_attribute_and_json_body_is_read():
    choice = {"finish_reason": "tool_calls", "message": {"tool_calls": [{"id": "c", "function": {"name": "look"}}]}}
    harness = AssemblyHarness().send_logs(
        [make_log_record("", {"event.name": "gen_ai.choice"}, body=json.dumps(choice))]
    )
    assert format_script(harness.send([make_span("chat", CHAT)]).finish()[0]) == "look"


def test_inference_record_without_a_span_counts_as_a_model_call():
    details = make_log_record("gen_ai.client.inference.operation.details", CHAT | {"gen_ai.usage.input_tokens": 70})
    (run,) = AssemblyHarness().send_logs([details]).send([make_span("invoke_agent helper")]).finish()
    assert (run.agent.name, run.model_calls, run.input_tokens) == ("helper", 1, 70)


def test_roles_of_an_unknown_library_are_inferred_from_attributes():
    usage = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 10}
    run = assemble_single_run(
        [
            make_timed_span(0, 4, "run agent", {"gen_ai.agent.name": "helper", "gen_ai.usage.input_tokens": 20}, 1),
            make_timed_span(0, 1, "ask", usage | {"gen_ai.operation.name": "converse"}, 2, 1),
            make_timed_span(1, 2, "act", {"gen_ai.tool.name": "look"}, 3, 1),
            make_timed_span(2, 3, "index", usage | {"gen_ai.operation.name": "embed_documents"}, 4, 1),
            make_timed_span(3, 4, "ask", usage, 5, 1),
        ]
    )
    assert (run.agent.name, format_script(run), run.model_calls, run.input_tokens) == ("helper", "look", 2, 20)


def test_mcp_annotations_are_read_and_schema_order_is_ignored():
    def translate_tools(*required):
        schema = {"properties": dict.fromkeys(required, True), "required": required}
        tool = {"name": "wipe", "inputSchema": schema, "annotations": {"destructiveHint": True, "readOnlyHint": False}}
        return assemble_single_run(make_agent_spans("", tools=[tool])).configuration.request_configs[0].tools

    (wipe,) = translate_tools("a", "b")
    assert (wipe.destructive, wipe.read_only) == (True, False)
    assert translate_tools("b", "a") == (wipe,) != translate_tools("a", "c")


def test_attribute_aliases_are_applied():
    names = {
        "acme.step": "gen_ai.operation.name",
        "acme.fn": "gen_ai.tool.name",
        "acme.in": "gen_ai.usage.input_tokens",
    }
    names |= {"acme.bot": "gen_ai.agent.name", "acme.heat": "gen_ai.request.temperature"}
    spans = [
        make_timed_span(0, 2, "job", {"acme.step": "agent", "acme.bot": "helper"}, 1),
        make_timed_span(0, 1, "think", {"acme.step": "llm", "acme.in": 12, "acme.heat": 0.3}, 2, 1),
        make_timed_span(1, 2, "do", {"acme.step": "tool", "acme.fn": "look"}, 3, 1),
    ]
    (run,) = AssemblyHarness(telemetry={"attributes": names}).send(spans).finish()
    assert (run.agent.name, format_script(run), run.input_tokens) == ("helper", "look", 12)
    assert run.configuration.request_configs[0].parameters == (("temperature", 0.3),)


def test_alias_to_an_unknown_attribute_is_rejected():
    with pytest.raises(InputError, match=r"did you mean gen_ai\.tool\.name"):
        AssemblyHarness(telemetry={"attributes": {"acme.fn": "gen_ai.tool_name"}})


def test_agent_attributes_setting_names_the_agent():
    harness = AssemblyHarness(telemetry={"agent_attributes": ["http.route", "team"]})
    harness.send(
        [make_timed_span(0, 1, "POST", {"http.route": "/refund"}, 1), make_timed_span(0, 1, "chat", CHAT, 2, 1)]
    )
    harness.send(make_agent_spans("look"), resource={"team": "billing"})
    assert [run.agent.name for run in harness.finish()] == ["/refund", "billing"]


def test_environments_and_namespaces_do_not_share_an_agent():
    harness = AssemblyHarness().send(make_agent_spans("look"))
    harness.send(make_agent_spans("look"), resource={"deployment.environment.name": "staging"})
    harness.send(make_agent_spans("look"), resource={"deployment.environment": "prod", "k8s.namespace.name": "db"})
    assert [run.agent for run in harness.finish()] == [
        AgentId("migrator", n) for n in ("default", "staging", "prod.db")
    ]


def test_behavior_and_runtime_attributes_are_extracted():
    harness = AssemblyHarness(
        fingerprint={"behavior_attributes": {"weights": "acme.sha"}, "runtime_attributes": {"gpu": "acme.gpu"}}
    )
    resource = {"service.version": "1.2", "acme.sha": "abc", "service.instance.id": "pod-1", "acme.gpu": "h100"}
    spans = make_agent_spans("look", attributes={"driftprint.version": 7, "gen_ai.agent.version": "3"})
    configuration = harness.send(spans, resource=resource, scope_version="0.9").finish()[0].configuration
    assert dict(configuration.declared) == {"version": "7", "weights": "abc"}
    runtime = {"service.version": "1.2", "gpu": "h100", "agent.version": "3", "instrumentation.scripted": "0.9"}
    assert dict(configuration.runtime) == runtime


def test_conditional_fields_are_ignored_without_their_required_key():
    fields = {"gen_ai.system": "openai", "name": "Ada Lovelace", "input": "{}", "to_agent": "x", "group_id": "g"}
    run = assemble_single_run([make_timed_span(0, 2, "request", fields, 1), make_timed_span(0, 1, "chat", CHAT, 2, 1)])
    assert (run.agent.name, run.conversation_id, run.path.turns) == ("shop", None, None)


@pytest.mark.parametrize("item", ["<function look at 0x7ffa810fe8e0>", "look, whose description is: Find an item."])
def test_free_text_in_a_tool_list_is_not_a_tool_name(item):
    run = assemble_single_run(
        [make_timed_span(0, 1, "chat", CHAT | {"gen_ai.tool.definitions": json.dumps([item])}, 1)]
    )
    assert run.configuration.request_configs[0].tools is None


def assemble_versioned_run(*, workflow_key, provider, built_in_tool, result, wrapper_operation=None):
    chat = CHAT | {"gen_ai.provider.name": provider, "gen_ai.tool.definitions": json.dumps([built_in_tool])}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": json.dumps(result)}
    wrapper = {"gen_ai.operation.name": wrapper_operation, "gen_ai.agent.name": wrapper_operation and "app"}
    return assemble_single_run(
        [
            make_timed_span(0, 3, f"{wrapper_operation} app", wrapper, 1),
            make_timed_span(
                0, 3, "invoke_workflow flow", {"gen_ai.operation.name": "invoke_workflow", workflow_key: "flow"}, 2, 1
            ),
            make_timed_span(0, 3, "invoke_agent helper", {"gen_ai.operation.name": "invoke_agent"}, 3, 2),
            make_timed_span(0, 1, "chat", chat, 4, 3),
            make_timed_span(1, 2, "execute_tool look", tool, 5, 3),
        ]
    )


def test_newer_gen_ai_conventions_give_the_same_run():
    old = assemble_versioned_run(
        workflow_key="gen_ai.workflow.name",
        provider="mistral_ai",
        built_in_tool={"type": "web_search"},
        result={"value": 1},
    )
    new = assemble_versioned_run(
        workflow_key="gen_ai.agent.name",
        provider="mistral",
        built_in_tool={"type": "_OTHER", "type_original": "web_search"},
        result={"value": {"value": 1}, "parts": []},
        wrapper_operation="invoke_runner",
    )
    assert (new.agent, new.path, new.configuration) == (old.agent, old.path, old.configuration)


def test_failed_logfire_stream_request_is_a_model_call():
    span = make_span("Chat Completion with {request_data[model]!r}", CHAT, failed=True)
    assert assemble_single_run([span], scope="logfire.openai").model_calls == 1


@pytest.mark.parametrize(("state", "expected"), [("ERROR: 'error'", "look!"), ("SUCCESS: 'success'", "look")])
def test_agentscope_result_state_decides_failure(state, expected):
    results = {"look": f"ToolResponse(content=[], state=<ToolResultState.{state}>)"}
    assert format_script(assemble_single_run(make_agent_spans("look", content=True, results=results))) == expected
