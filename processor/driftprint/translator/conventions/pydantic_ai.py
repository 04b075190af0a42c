"""The legacy attributes of pydantic-ai, and its extensions to gen_ai."""

from driftprint.translator.convention import Convention, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.AGENT: ("agent_name",),
        SemanticField.TOOL_ANNOTATIONS: ("model_request_parameters",),
        SemanticField.INPUT_TOKENS: ("gen_ai.aggregated_usage.input_tokens",),
        SemanticField.OUTPUT_TOKENS: ("gen_ai.aggregated_usage.output_tokens",),
        SemanticField.INPUT: ("events",),
        SemanticField.TRANSCRIPT: ("events",),
        SemanticField.ARGUMENTS: ("tool_arguments",),
        SemanticField.RESULT: ("tool_response",),
    },
    markers=("pydantic-ai",),
    capture_advice={"pydantic-ai": "set include_content=True in InstrumentationSettings"},
)
