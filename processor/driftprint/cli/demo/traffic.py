"""Sends the scripted agents' traces through the OpenTelemetry SDK, as an instrumented application would."""

import json
from datetime import UTC, datetime
from random import Random
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Span, StatusCode, set_span_in_context

from driftprint.cli.demo.agents import AGENTS, SHELL_COMMANDS, DemoPhase, RunScript, ScriptedAgent
from driftprint.model.run import SECOND

MAX_RUN_DURATION = 20 * SECOND


class TrafficGenerator:
    def __init__(self, endpoint: str) -> None:
        """Export to the gRPC receiver at `endpoint`, whose scheme is `http` for plaintext or `https` for TLS."""
        self._provider = TracerProvider(ALWAYS_ON, Resource({"service.name": "demo-shop", "service.version": "1.4.0"}))
        exporter = OTLPSpanExporter(endpoint, insecure=endpoint.startswith("http://"))
        self._provider.add_span_processor(
            BatchSpanProcessor(exporter, max_queue_size=20_000, schedule_delay_millis=200)
        )
        self._tracer = self._provider.get_tracer("driftprint.demo")
        self._rng = Random(7)

    def send_runs(self, phase: DemoPhase, end_time: int) -> None:
        """Send one run of each agent that ends before `end_time`."""
        for agent in AGENTS:
            self._record_run(agent, phase, end_time - MAX_RUN_DURATION)

    def flush(self) -> None:
        self._provider.force_flush()

    def close(self) -> None:
        self._provider.shutdown()

    def _record_run(self, agent: ScriptedAgent, phase: DemoPhase, now: int) -> None:
        script = agent.generate_script(phase, self._rng, datetime.fromtimestamp(now / SECOND, UTC))
        root = self._tracer.start_span(
            f"invoke_agent {agent.name}",
            start_time=now,
            attributes={
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": agent.name,
                "gen_ai.conversation.id": self._generate_id("conv_"),
            },
        )
        for turn_index, turn in enumerate([*script.turns.split(), ""]):
            calls = turn.split("+") if turn else []
            model = script.resolved_model.rsplit("-", 2)[0]
            attributes = self._build_chat_attributes(agent, script, model, turn_index, calls)
            now = self._record_child_span(root, f"chat {model}", now, self._add_jitter(1500), attributes)
            now = max([now, *(self._record_tool_call(root, agent, call, now) for call in calls)])
        root.end(now)

    def _build_chat_attributes(
        self, agent: ScriptedAgent, script: RunScript, model: str, turn_index: int, calls: list[str]
    ) -> dict[str, Any]:
        reasoning_tokens = self._add_jitter(script.reasoning_tokens)
        definitions = [_build_tool_definition(name, arguments) for name, arguments in agent.tools.items()]
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": model,
            "gen_ai.request.temperature": 0.2,
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": script.prompt}]),
            "gen_ai.tool.definitions": json.dumps(definitions),
            "gen_ai.response.id": self._generate_id("chatcmpl-"),
            "gen_ai.response.model": script.resolved_model,
            "gen_ai.response.finish_reasons": ["tool_calls" if calls else "stop"],
            "openai.response.system_fingerprint": self._rng.choice(script.vendor_fingerprints),
            "gen_ai.usage.input_tokens": 600 + self._add_jitter(80 + 250 * turn_index),
            "gen_ai.usage.output_tokens": reasoning_tokens + self._add_jitter(25 * len(calls) or script.answer_tokens),
            "gen_ai.usage.reasoning.output_tokens": reasoning_tokens,
        }

    def _record_tool_call(self, root: Span, agent: ScriptedAgent, call: str, start: int) -> int:
        if command := SHELL_COMMANDS.get(call):
            name, arguments = "bash", {"command": command}
        else:
            name = call.rstrip("!")
            arguments = {argument: self._generate_id("") for argument in agent.tools[name]}
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": self._generate_id("call_"),
            "gen_ai.tool.call.arguments": json.dumps(arguments),
        }
        if call.endswith("!"):
            attributes["error.type"] = "TimeoutError"
        return self._record_child_span(root, f"execute_tool {name}", start, self._add_jitter(300), attributes)

    def _record_child_span(
        self, root: Span, name: str, start: int, duration_ms: int, attributes: dict[str, Any]
    ) -> int:
        """Record a child span of `root` and return the start time of its successor."""
        span = self._tracer.start_span(name, set_span_in_context(root), attributes=attributes, start_time=start)
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR)
        end = start + duration_ms * SECOND // 1000
        span.end(end)
        return end + SECOND // 1000

    def _add_jitter(self, median: int) -> int:
        return round(median * self._rng.lognormvariate(0, 0.2))

    def _generate_id(self, prefix: str) -> str:
        return prefix + self._rng.randbytes(8).hex()


def _build_tool_definition(name: str, arguments: tuple[str, ...]) -> dict[str, Any]:
    schema = {"type": "object", "properties": {argument: {} for argument in arguments}}
    return {"type": "function", "name": name, "parameters": schema}
