"""Logfire's extensions to gen_ai. Span names are templates, and attributes have no prefix."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

_SCOPE = "logfire.openai_agents"
_STREAM_NAME = "streaming response from "

CONVENTION = Convention(
    fields={SemanticField.INPUT: ("request_data",), SemanticField.OUTPUT: ("response_data",)},
    conditional_fields={
        "agent_trace_id": {SemanticField.CONVERSATION: "group_id"},
        "handoffs": {SemanticField.AGENT: "name"},
        "mcp_data": {SemanticField.TOOL: "name", SemanticField.ARGUMENTS: "input", SemanticField.RESULT: "output"},
        "from_agent": {SemanticField.HANDOFF: "to_agent"},
        "model_config": {SemanticField.TOOLS: "tools", SemanticField.OUTPUT: "output"},
        "raw_input": {SemanticField.PARAMETERS: "response", SemanticField.OUTPUT: "response"},
    },
    overrides=(
        RoleOverride(_SCOPE, "Turn .*", role=SpanRole.PLAIN),
        RoleOverride(_SCOPE, required_field=SemanticField.HANDOFF, role=SpanRole.TOOL),
        # A streamed call is a request span without a response, and a later log span that repeats the request.
        RoleOverride("logfire.", _STREAM_NAME + ".*", role=SpanRole.MODEL),
        RoleOverride(
            "logfire.",
            r"(?:Chat Completion|Completion|Responses API|Message) with .*",
            excluded_fields=(SemanticField.OUTPUT, SemanticField.INPUT_TOKENS, SemanticField.RESPONSE_ID),
            excludes_errors=True,
            role=SpanRole.PLAIN,
        ),
    ),
    span_name_prefixes=(_STREAM_NAME,),
)
