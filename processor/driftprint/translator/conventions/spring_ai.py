"""Spring AI's observations. Its chat clients, advisors and tools all have the operation `framework`."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("spring.ai.kind",),
        SemanticField.TOOL: ("spring.ai.tool.definition.name",),
        SemanticField.CALL_ID: ("spring.ai.tool.call.id",),
        SemanticField.TOOLS: ("spring.ai.model.request.tool.names",),
        SemanticField.TOOL_SCHEMA: ("spring.ai.tool.definition.schema",),
        SemanticField.CONVERSATION: ("spring.ai.chat.client.conversation.id",),
        SemanticField.ARGUMENTS: ("spring.ai.tool.call.arguments",),
        SemanticField.JSON_OR_ERROR: ("spring.ai.tool.call.result",),
    },
    roles={SpanRole.TOOL: ("tool_call",), SpanRole.PLAIN: ("advisor",)},
    overrides=(RoleOverride(kind_pattern="chat_client", role=SpanRole.AGENT, ignores_name=True),),
    markers=("spring.ai.kind",),
    capture_advice={"org.springframework": "set spring.ai.tools.observations.include-content=true"},
)
