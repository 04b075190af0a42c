"""The Vercel AI SDK up to version 6. Later ones follow the conventions."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, SemanticField

_GENERATE, _STREAM = ("ai.generatetext", "ai.generateobject"), ("ai.streamtext", "ai.streamobject")

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("ai.operationId",),
        SemanticField.AGENT: ("ai.telemetry.functionId",),
        SemanticField.TOOL: ("ai.toolCall.name",),
        SemanticField.PROVIDER: ("ai.model.provider",),
        SemanticField.MODEL: ("ai.model.id",),
        SemanticField.RESOLVED_MODEL: ("ai.response.model",),
        SemanticField.FINISH_REASON: ("ai.response.finishReason",),
        SemanticField.TOOLS: ("ai.prompt.tools",),
        SemanticField.RESPONSE_ID: ("ai.response.id",),
        SemanticField.CALL_ID: ("ai.toolCall.id",),
        SemanticField.CONVERSATION: tuple(
            f"ai.telemetry.metadata.{stem}{suffix}"
            for stem in ("conversation", "session", "thread", "chat")
            for suffix in ("Id", "_id")
        ),
        SemanticField.INPUT_TOKENS: ("ai.usage.inputTokens", "ai.usage.promptTokens"),
        SemanticField.OUTPUT_TOKENS: ("ai.usage.outputTokens", "ai.usage.completionTokens"),
        SemanticField.REASONING_TOKENS: ("ai.usage.reasoningTokens",),
        SemanticField.INPUT: ("ai.prompt.messages",),
        SemanticField.OUTPUT: ("ai.response.toolCalls",),
        SemanticField.ANSWER: ("ai.response.text", "ai.response.object"),
        SemanticField.ARGUMENTS: ("ai.toolCall.args", "ai.toolCall.input"),
        SemanticField.RESULT: ("ai.toolCall.result", "ai.toolCall.output"),
    },
    roles={
        SpanRole.AGENT: (*_GENERATE, *_STREAM),
        SpanRole.MODEL: (*(f"{name}.dogenerate" for name in _GENERATE), *(f"{name}.dostream" for name in _STREAM)),
        SpanRole.TOOL: ("ai.toolcall",),
    },
    parameter_prefixes=("ai.settings.",),
    markers=("ai.operationId",),
    capture_advice=dict.fromkeys(("ai$", "gen_ai$"), "set recordInputs and recordOutputs to true"),
)
