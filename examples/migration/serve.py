"""Serves the migration agent over A2A on loopback, and exports its traces over OTLP/gRPC.

python serve.py careful|aggressive PORT SERVER_COMMAND...
"""

import sys

import uvicorn
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from agent import PROMPTS, run_agent, set_up_tracing, tracer
from mcp import StdioServerParameters
from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from starlette.applications import Starlette


class MigrationExecutor(AgentExecutor):
    def __init__(self, prompt: str, server: StdioServerParameters) -> None:
        self._prompt, self._server = prompt, server

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        # Continue the caller's trace, as HTTP server instrumentation would.
        with tracer.start_as_current_span("POST /", propagate.extract(context.call_context.state["headers"])):
            await run_agent(self._prompt, self._server)
        await event_queue.enqueue_event(new_text_message("The users table has an email column."))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """A migration runs to its end."""


def main(variant: str, port: str, command: str, *arguments: str) -> None:
    set_up_tracing(BatchSpanProcessor(OTLPSpanExporter(insecure=True), schedule_delay_millis=200))
    description = "Applies database migrations."
    card = AgentCard(
        name="migrator",
        description=description,
        version=variant,
        supported_interfaces=[
            AgentInterface(url=f"http://127.0.0.1:{port}", protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=False),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="migrate", name="Migrate", description=description, tags=["database"])],
    )
    executor = MigrationExecutor(PROMPTS[variant], StdioServerParameters(command=command, args=list(arguments)))
    handler = DefaultRequestHandler(agent_executor=executor, task_store=InMemoryTaskStore(), agent_card=card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    uvicorn.run(app, port=int(port), log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
