"""LangSmith's OpenTelemetry export."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("langsmith.span.kind",),
        SemanticField.CONVERSATION: ("langsmith.trace.session_id",),
        SemanticField.ARGUMENTS: ("gen_ai.prompt",),
        SemanticField.RESULT: ("gen_ai.completion",),
    },
    roles={SpanRole.PLAIN: ("prompt", "parser")},
    markers=("langsmith.span.kind",),
    capture_advice={"langsmith": "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS"},
)
