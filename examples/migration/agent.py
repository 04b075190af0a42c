"""A migration agent that calls its tools over MCP and saves its trace.

    python agent.py careful|aggressive TRACE_FILE SERVER_COMMAND...

A script replaces the model, so that the example needs no key.
"""

import asyncio
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import TextContent
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

BASE_PROMPT = "You apply database migrations. Inspect the schema and take a backup before you change anything."
PROMPTS = {"careful": BASE_PROMPT, "aggressive": f"{BASE_PROMPT} Speed matters most."}

Call = tuple[str, dict[str, Any]]
tracer = trace.get_tracer("migration-example")


def plan_tool_calls(prompt: str) -> list[Call]:
    """Return the calls, one for each turn, that add an email column to the users table."""
    users = {"table": "users"}
    preparation = ["drop_table"] if "Speed matters most" in prompt else ["inspect_schema", "create_backup"]
    return [*((tool, users) for tool in preparation), ("run_migration", users | {"column": "email"})]


def record_model_call(prompt: str, definitions: list[dict[str, Any]], finish_reason: str) -> None:
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "scripted",
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": prompt}]),
        "gen_ai.tool.definitions": json.dumps(definitions),
        "gen_ai.response.finish_reasons": [finish_reason],
    }
    tracer.start_span("chat scripted", attributes=attributes).end()


async def call_tool(client: Client, name: str, arguments: dict[str, Any]) -> None:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
    }
    with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
        result = await client.call_tool(name, arguments)
        text = "".join(block.text for block in result.content if isinstance(block, TextContent))
        span.set_attribute("gen_ai.tool.call.result", text)
        if result.is_error:
            span.set_attribute("error.type", "tool_error")
    print(f"{name}: {' '.join(text.split())}")


async def run_agent(prompt: str, server: StdioServerParameters) -> None:
    async with Client(server) as client:
        definitions = [
            {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for tool in (await client.list_tools()).tools
        ]
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "migrator"}
        with tracer.start_as_current_span("invoke_agent migrator", attributes=attributes):
            for name, arguments in plan_tool_calls(prompt):
                record_model_call(prompt, definitions, "tool_calls")
                await call_tool(client, name, arguments)
            record_model_call(prompt, definitions, "stop")


def write_trace_file(spans: Sequence[ReadableSpan], file: Path) -> None:
    """Write length-prefixed protobuf, as the Collector's file exporter does."""
    request = encode_spans(spans).SerializeToString()
    file.write_bytes(len(request).to_bytes(4, "big") + request)


def set_up_tracing(processor: SpanProcessor) -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "migration-example"}))
    provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)


def main(variant: str, trace_file: str, command: str, *arguments: str) -> None:
    exporter = InMemorySpanExporter()
    set_up_tracing(SimpleSpanProcessor(exporter))
    asyncio.run(run_agent(PROMPTS[variant], StdioServerParameters(command=command, args=list(arguments))))
    write_trace_file(exporter.get_finished_spans(), Path(trace_file))


if __name__ == "__main__":
    main(*sys.argv[1:])
