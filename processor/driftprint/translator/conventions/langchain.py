"""LangChain's run metadata, which LangSmith, Langfuse and OpenLLMetry each copy under a prefix."""

from driftprint.translator.convention import Convention, SemanticField

_PREFIXES = ("langsmith.metadata.", "langfuse.observation.metadata.", "traceloop.association.properties.")


def _prefix_keys(*names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names for prefix in _PREFIXES)


CONVENTION = Convention(
    fields={
        SemanticField.ENCLOSING_AGENT: _prefix_keys("lc_agent_name"),
        SemanticField.NODE: _prefix_keys("langgraph_node"),
        SemanticField.PROVIDER: _prefix_keys("ls_provider"),
        SemanticField.MODEL: _prefix_keys("ls_model_name"),
        SemanticField.CALL_ID: _prefix_keys("tool_call_id", "lc_tool_call_id"),
        SemanticField.CONVERSATION: _prefix_keys("thread_id", "session_id", "conversation_id"),
    },
    parameter_prefixes=("langsmith.metadata.", *_prefix_keys("ls_")),
)
