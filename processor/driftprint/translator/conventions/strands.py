"""Strands Agents. Its content comes as span events, which are read for every library."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.PROMPT: ("system_prompt",),
        SemanticField.TOOLS: ("gen_ai.agent.tools",),
        SemanticField.TOOL_SCHEMA: ("gen_ai.tool.json_schema",),
        SemanticField.STATUS: ("gen_ai.tool.status", "tool.status"),
    },
    roles={SpanRole.WORKFLOW: ("invoke_graph", "invoke_swarm"), SpanRole.PLAIN: ("execute_event_loop_cycle",)},
    capture_advice={"strands": "set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_tool_definitions"},
)
