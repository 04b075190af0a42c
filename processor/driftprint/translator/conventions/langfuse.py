"""Langfuse's SDKs."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("langfuse.observation.type",),
        SemanticField.RESOLVED_MODEL: ("langfuse.observation.model.name",),
        SemanticField.STATUS: ("langfuse.observation.level",),
        SemanticField.CONVERSATION: ("langfuse.session.id",),
        SemanticField.INPUT: ("langfuse.observation.input",),
        SemanticField.PARAMETERS: ("langfuse.observation.model.parameters",),
        SemanticField.OUTPUT: ("langfuse.observation.output",),
        SemanticField.USAGE: ("langfuse.observation.usage_details",),
        SemanticField.ARGUMENTS: ("langfuse.observation.input",),
        SemanticField.RESULT: ("langfuse.observation.output",),
    },
    roles={SpanRole.MODEL: ("generation",), SpanRole.WORKFLOW: ("span",), SpanRole.PLAIN: ("event",)},
    markers=("langfuse.observation.",),
    capture_advice={"langfuse": "leave capture_input and capture_output on"},
)
