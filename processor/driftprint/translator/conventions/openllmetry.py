"""Traceloop's OpenLLMetry, including the indexed keys of its older releases."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

_CREWAI = "opentelemetry.instrumentation.crewai"
_MESSAGE = r"\.(?P<index>\d+)\.(?:tool_calls\.(?P<call>\d+)\.(?:function\.)?)?(?P<member>\w+)"

CONVENTION = Convention(
    fields={
        SemanticField.OPERATION: ("llm.request.type", "traceloop.span.kind"),
        SemanticField.NAME: ("traceloop.entity.name",),
        SemanticField.FINGERPRINT: ("gen_ai.openai.system_fingerprint",),
        SemanticField.SERVER: ("gen_ai.openai.api_base",),
        SemanticField.FINISH_REASON: ("llm.response.finish_reason", "llm.response.stop_reason"),
        SemanticField.INPUT_TOKENS: ("llm.usage.prompt_tokens",),
        SemanticField.OUTPUT_TOKENS: ("llm.usage.completion_tokens",),
        SemanticField.REASONING_TOKENS: ("llm.usage.reasoning_tokens",),
        SemanticField.ARGUMENTS: ("traceloop.entity.input",),
        SemanticField.RESULT: ("traceloop.entity.output",),
    },
    roles={
        SpanRole.MODEL: ("completion",),
        SpanRole.WORKFLOW: ("workflow",),
        SpanRole.PLAIN: ("task", "execute_task", "rerank"),
    },
    overrides=(
        # A task is reported as an agent, and named by its description, which is text.
        RoleOverride(_CREWAI, r"(?s).*\.task", role=SpanRole.PLAIN),
        # Tools have no spans, so the tool calls of an agent span without children are unknown.
        RoleOverride(_CREWAI, r".*\.agent", is_remote=True),
    ),
    parameter_prefixes=("llm.request.", "llm."),
    indexed_patterns={
        SemanticField.INPUT: r"gen_ai\.prompt" + _MESSAGE,
        SemanticField.OUTPUT: r"gen_ai\.completion" + _MESSAGE,
        SemanticField.TOOLS: r"llm\.request\.functions\.(?P<index>\d+)\.(?P<member>\w+)",
    },
    markers=("traceloop.span.kind", "llm.request.type"),
    capture_advice={"opentelemetry.instrumentation.": "set TRACELOOP_TRACE_CONTENT=true"},
)
