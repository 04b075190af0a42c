"""Google ADK's legacy format, which kagent also writes."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField
from driftprint.translator.conventions.gen_ai import CAPTURE_VARIABLE

CONVENTION = Convention(
    fields={
        SemanticField.CONVERSATION: ("gcp.vertex.agent.session_id",),
        SemanticField.INPUT: ("gcp.vertex.agent.llm_request",),
        SemanticField.OUTPUT: ("gcp.vertex.agent.llm_response",),
        SemanticField.ARGUMENTS: ("gcp.vertex.agent.tool_call_args",),
        SemanticField.REQUESTED_ARGUMENTS: ("gcp.vertex.agent.tool_call_args",),
        SemanticField.CALL_ID: ("gen_ai.tool_call.id",),
        SemanticField.RESULT_OR_ERROR: ("gcp.vertex.agent.tool_response",),
    },
    roles={SpanRole.AGENT: ("agent_run",), SpanRole.MODEL: ("call_llm",)},
    overrides=(
        # ADK for Java writes a tool's attributes onto the model span that requested it.
        RoleOverride("gcp.vertex.agent", "call_llm", role=SpanRole.MODEL),
        # `tool_response [NAME]` reports the same call.
        RoleOverride("gcp.vertex.agent", r"tool_call \[.*", role=SpanRole.PLAIN),
        # kagent's transport span repeats the attributes of the agent.
        RoleOverride(name_pattern=r"a2a\.request", role=SpanRole.PLAIN),
    ),
    span_name_prefixes=("agent_run [",),
    markers=("gcp.vertex.agent",),
    capture_advice={"gcp.vertex.agent": f"set {CAPTURE_VARIABLE}=SPAN_ONLY"},
)
