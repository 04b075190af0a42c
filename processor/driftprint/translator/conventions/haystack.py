"""Haystack's own tracer."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("haystack.component.type",),
        SemanticField.NAME: ("haystack.component.name",),
        SemanticField.TOOL: ("haystack.tool.name",),
        SemanticField.TOOLS: ("haystack.agent.tools",),
        SemanticField.STATUS: ("haystack.tool.error",),
        SemanticField.INPUT: ("haystack.agent.step.llm.input", "haystack.component.input"),
        SemanticField.OUTPUT: ("haystack.agent.step.llm.output", "haystack.component.output"),
        SemanticField.ARGUMENTS: ("haystack.agent.step.tool.input",),
        SemanticField.RESULT_OR_ERROR: ("haystack.agent.step.tool.output",),
    },
    overrides=(
        RoleOverride(name_pattern=r"haystack\.agent\.run", role=SpanRole.AGENT),
        RoleOverride(name_pattern=r"haystack\.agent\.step\.llm", role=SpanRole.MODEL),
        RoleOverride(
            name_pattern=r"haystack\.component\.run", kind_pattern=r"(?!.*Image)\w*Generator", role=SpanRole.MODEL
        ),
    ),
    span_name_prefixes=("haystack.agent.",),
    markers=("haystack.",),
    capture_advice={"haystack": "set HAYSTACK_CONTENT_TRACING_ENABLED=true"},
)
