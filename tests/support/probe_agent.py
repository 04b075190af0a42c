"""An agent on loopback that speaks A2A, with the official SDK, and OpenAI-compatible and plain JSON."""

import asyncio
import secrets
import socket
import threading
import time
from typing import NamedTuple

import httpx
import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.programs import wait_until
from tests.support.spans import make_agent_spans, make_trace_request

CONCISE_PROMPT = "You name capitals. Answer in two sentences, and end with [DONE]"
EDITED_PROMPT = "You name capitals. Answer in three sentences, and finish with [END]"
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima"}
EVAL_SET = """
prompts:
  - prompt: What is the capital of France?
    checks: [{type: contains, text: Paris}]
  - prompt: What is the capital of Japan?
    checks: [{type: contains, text: Tokyo}]
  - What is the capital of Peru?
checks:
  - {type: sentences, min: 2, max: 2}
  - {type: ends_with, token: "[DONE]"}
  - {type: length, min: 20, max: 300}
"""


class AgentRequest(NamedTuple):
    prompt: str
    headers: dict
    conversation_id: str | None


class ScriptedAgent(AgentExecutor):
    """Its attributes can be changed while it runs.

    `script` gives the tool calls in its telemetry, which it sends to `otlp_url`, the base URL of an OTLP/HTTP receiver.
    """

    def __init__(self, system_prompt=CONCISE_PROMPT, otlp_url=None, *, binding="JSONRPC", version="1.0", card_url=None):
        self.system_prompt = system_prompt
        self.otlp_url = otlp_url
        self.script = "lookup_capital"
        self.continues_trace = True
        self.is_hanging = False
        self.is_failing = False
        self.requests = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        interface = AgentInterface(url=card_url or self.url, protocol_binding=binding, protocol_version=version)
        card = AgentCard(
            name="geographer",
            description="Names capitals.",
            version="1",
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[AgentSkill(id="capitals", name="Capitals", description="Names capitals.", tags=["geography"])],
            supported_interfaces=[interface],
            capabilities=AgentCapabilities(streaming=True),
        )
        handler = DefaultRequestHandler(agent_executor=self, task_store=InMemoryTaskStore(), agent_card=card)
        routes = [
            Route("/v1/chat/completions", self._complete_chat, methods=["POST"]),
            Route("/ask", self._answer_json, methods=["POST"]),
            *create_agent_card_routes(card),
            *create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True),
            *create_rest_routes(handler),
        ]
        self._server = uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_config=None, ws="none"))
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],), daemon=True)

    def __enter__(self):
        self._thread.start()
        wait_until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self.is_hanging = False
        self._server.should_exit = True
        self._thread.join()

    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(task := new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        headers = context.call_context.state["headers"]
        answer = await self._run_agent(context.get_user_input(), headers, task.context_id)
        if self.is_failing:
            await updater.failed()
        else:
            await updater.add_artifact([new_text_part(answer)])
            await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def _complete_chat(self, request):
        answer = await self._run_agent((await request.json())["messages"][-1]["content"], request.headers, None)
        return JSONResponse({"choices": [{"message": {"role": "assistant", "content": answer}}]})

    async def _answer_json(self, request):
        body = await request.json()
        return JSONResponse({"output": [await self._run_agent(body["input"], request.headers, body.get("session"))]})

    async def _run_agent(self, prompt, headers, conversation_id):
        self.requests.append(AgentRequest(prompt, dict(headers), conversation_id))
        while self.is_hanging:
            await asyncio.sleep(0.05)
        capital = next((capital for country, capital in CAPITALS.items() if country in prompt), "unknown")
        sentences = [f"The capital is {capital}.", "It is the seat of government.", "Many people visit it."]
        sentence_count = 2 if "two sentences" in self.system_prompt else 3
        answer = " ".join([*sentences[:sentence_count], self.system_prompt.split()[-1]])
        if self.otlp_url:
            await self._export_run(answer, headers, conversation_id)
        return answer

    async def _export_run(self, answer, headers, conversation_id):
        trace_id, parent_id = secrets.token_hex(16), ""
        if self.continues_trace:
            _, trace_id, parent_id, _ = headers["traceparent"].split("-")
        spans = make_agent_spans(
            self.script,
            agent="geographer",
            trace=int(trace_id, 16),
            start=time.time_ns() - 10**10,
            prompt=self.system_prompt,
            conversation=conversation_id,
            content=True,
            answer=answer,
        )
        spans[-1].parent_span_id = bytes.fromhex(parent_id)
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
            headers = {"content-type": "application/x-protobuf"}
            response = await client.post(
                f"{self.otlp_url}/v1/traces", content=make_trace_request(spans), headers=headers
            )
            response.raise_for_status()
