"""Arize's OpenInference, which also covers Agno, CrewAI, DSPy, LlamaIndex, smolagents and others."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

_SCOPE = "openinference.instrumentation."
_MESSAGE = (
    r"\.(?P<index>\d+)\.message\."
    r"(?:tool_calls\.(?P<call>\d+)\.tool_call\.(?:function\.)?|contents\.\d+\.message_content\.(?=text))?(?P<member>\w+)"
)

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("openinference.span.kind",),
        SemanticField.AGENT: ("agent.name",),
        SemanticField.NAME: ("graph.node.id",),
        SemanticField.TOOL: ("tool.name",),
        SemanticField.TOOL_SCHEMA: ("tool.parameters",),
        SemanticField.PROVIDER: ("llm.provider", "llm.system"),
        SemanticField.RESOLVED_MODEL: ("llm.model_name",),
        SemanticField.FINGERPRINT: ("llm.system_fingerprint", "llm.openai.system_fingerprint"),
        SemanticField.FINISH_REASON: ("llm.finish_reason",),
        SemanticField.CALL_ID: ("tool.id", "tool_call.id"),
        SemanticField.INPUT_TOKENS: ("llm.token_count.prompt",),
        SemanticField.CACHE_READ_TOKENS: ("llm.token_count.prompt_details.cache_read",),
        SemanticField.CACHE_WRITE_TOKENS: ("llm.token_count.prompt_details.cache_write",),
        SemanticField.OUTPUT_TOKENS: ("llm.token_count.completion",),
        SemanticField.REASONING_TOKENS: ("llm.token_count.completion_details.reasoning",),
        SemanticField.METADATA: ("metadata",),
        SemanticField.INPUT: ("input.value",),
        SemanticField.PARAMETERS: ("llm.invocation_parameters",),
        SemanticField.OUTPUT: ("output.value",),
        SemanticField.ARGUMENTS: ("input.value",),
        SemanticField.RESULT: ("output.value",),
    },
    roles={
        SpanRole.MODEL: ("llm",),
        SpanRole.TOOL: ("tool",),
        SpanRole.AGENT: ("agent",),
        SpanRole.WORKFLOW: ("chain",),
        SpanRole.PLAIN: ("embedding", "retriever", "reranker", "guardrail", "evaluator"),
    },
    overrides=(
        # Any LangChain runnable with "agent" in its name has the kind AGENT.
        RoleOverride(
            _SCOPE + "langchain", r"Runnable.*|\w*OutputParser", "AGENT", role=SpanRole.WORKFLOW, ignores_name=True
        ),
        # Any traced method of a model's class has the kind LLM.
        RoleOverride(_SCOPE + "llama_index", r"\w+\._(?:prepare|validate)_\w+", role=SpanRole.PLAIN),
        *(RoleOverride(_SCOPE + library, reports_requested_model=True) for library in ("agno", "dspy", "smolagents")),
    ),
    indexed_patterns={
        SemanticField.INPUT: r"llm\.input_messages" + _MESSAGE,
        SemanticField.OUTPUT: r"llm\.output_messages" + _MESSAGE,
        SemanticField.TOOLS: r"llm\.tools\.(?P<index>\d+)\.tool\.(?P<member>json_schema)",
    },
    markers=("openinference.span.kind",),
    detached_tool_scopes=(_SCOPE + "smolagents",),
    capture_advice={"openinference": "unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS"},
)
