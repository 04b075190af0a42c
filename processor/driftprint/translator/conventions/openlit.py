"""OpenLIT, which lists the requested tools on the model span."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

_SCOPE, _AGENT = "openlit.instrumentation.", "invoke_agent .*"

CONVENTION = Convention(
    fields={
        SemanticField.REQUESTED_TOOLS: ("gen_ai.tool.name",),
        SemanticField.REQUESTED_TOOLS_MARKER: ("openlit.agent.version_hash",),
        SemanticField.ARGUMENTS: ("gen_ai.tool.args",),
    },
    conditional_fields={"gen_ai.agent.source": {SemanticField.HANDOFF: "gen_ai.agent.name"}},
    # A graph's nodes, a flow's methods and handoffs are all reported as agents.
    overrides=(
        RoleOverride(_SCOPE + "langgraph", _AGENT, role=SpanRole.PLAIN),
        RoleOverride(_SCOPE + "crewai", _AGENT, excluded_fields=(SemanticField.AGENT,), role=SpanRole.PLAIN),
        RoleOverride(_SCOPE + "openai_agents", _AGENT, required_field=SemanticField.HANDOFF, role=SpanRole.TOOL),
    ),
    capture_advice={"openlit": "pass capture_message_content=True to openlit.init"},
)
