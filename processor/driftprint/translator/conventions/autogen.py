"""AutoGen's own spans, which follow the conventions but report a local agent with the client span kind."""

from driftprint.translator.convention import Convention, RoleOverride

CONVENTION = Convention(
    fields={},
    overrides=(RoleOverride("autogen-core", "invoke_agent .*", is_remote=False),),
    capture_advice={"autogen-core": "add an instrumentor for the model's client library, with content capture on"},
)
