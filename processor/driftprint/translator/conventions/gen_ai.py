"""OpenTelemetry's gen_ai conventions, legacy and current. These keys take precedence over all others."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, SemanticField

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

CONVENTION = Convention(
    fields={
        SemanticField.OPERATION: ("gen_ai.operation.name",),
        SemanticField.AGENT: ("gen_ai.agent.name",),
        SemanticField.NAME: ("gen_ai.workflow.name",),
        SemanticField.TOOL: ("gen_ai.tool.name",),
        SemanticField.HANDOFF: ("gen_ai.handoff.to_agent",),
        SemanticField.PROVIDER: ("gen_ai.provider.name", "gen_ai.system"),
        SemanticField.MODEL: ("gen_ai.request.model",),
        SemanticField.RESOLVED_MODEL: ("gen_ai.response.model",),
        SemanticField.FINGERPRINT: (
            "openai.response.system_fingerprint",
            "gen_ai.openai.response.system_fingerprint",
            "gen_ai.response.system_fingerprint",
            "gen_ai.system_fingerprint",
        ),
        SemanticField.SERVER: ("server.address",),
        SemanticField.FINISH_REASON: ("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason"),
        SemanticField.PROMPT: ("gen_ai.system_instructions",),
        SemanticField.TOOLS: ("gen_ai.tool.definitions",),
        SemanticField.ERROR: ("error.type",),
        SemanticField.RESPONSE_ID: ("gen_ai.response.id",),
        SemanticField.CALL_ID: ("gen_ai.tool.call.id",),
        SemanticField.CONVERSATION: ("gen_ai.conversation.id", "session.id"),
        SemanticField.INPUT_TOKENS: ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        SemanticField.CACHE_READ_TOKENS: (
            "gen_ai.usage.cache_read.input_tokens",
            "gen_ai.usage.cache_read_input_tokens",
            "gen_ai.usage.cache_read_tokens",
        ),
        SemanticField.CACHE_WRITE_TOKENS: (
            "gen_ai.usage.cache_write.input_tokens",
            "gen_ai.usage.cache_creation.input_tokens",
            "gen_ai.usage.cache_creation_input_tokens",
            "gen_ai.usage.cache_write_tokens",
        ),
        SemanticField.OUTPUT_TOKENS: ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        SemanticField.REASONING_TOKENS: ("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"),
        SemanticField.INPUT: ("gen_ai.input.messages", "gen_ai.prompt"),
        SemanticField.OUTPUT: ("gen_ai.output.messages", "gen_ai.completion"),
        SemanticField.ARGUMENTS: ("gen_ai.tool.call.arguments",),
        SemanticField.RESULT: ("gen_ai.tool.call.result",),
    },
    roles={
        SpanRole.MODEL: ("chat", "generate_content", "text_completion", "realtime_inference"),
        SpanRole.TOOL: ("execute_tool", "agent_handoff"),
        SpanRole.AGENT: ("invoke_agent",),
        SpanRole.WORKFLOW: ("invoke_workflow",),
        SpanRole.PLAIN: (
            "embeddings",
            "retrieval",
            "create_agent",
            "fetch_response",
            "plan",
            "agent_step",
            "invoke_runner",
        ),
    },
    parameter_prefixes=("gen_ai.request.", "gen_ai.openai.request."),
    span_name_prefixes=("invoke_agent ", "execute_tool "),
    markers=("gen_ai.",),
    capture_advice={
        "opentelemetry.instrumentation.genai": f"set {CAPTURE_VARIABLE}=SPAN_ONLY",
        "opentelemetry.util.genai": f"set {CAPTURE_VARIABLE}=SPAN_ONLY",
        "opentelemetry.instrumentation.google_genai": f"set {CAPTURE_VARIABLE}=SPAN_ONLY",
        "opentelemetry.instrumentation.openai_v2": f"set {CAPTURE_VARIABLE}=true and send logs too",
        "opentelemetry.instrumentation.openai_agents": "use opentelemetry-instrumentation-genai-openai-agents",
        # The Anthropic SDK's own span is inside that of the instrumentor, which records the content.
        "com.anthropic.sdk": f"set {CAPTURE_VARIABLE}=SPAN_ONLY, or your instrumentor's own switch",
        "agent_framework": "set ENABLE_SENSITIVE_DATA=true",
        "semantic_kernel": (
            "set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true and send logs too"
        ),
    },
)
