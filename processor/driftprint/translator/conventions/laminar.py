"""Laminar, including browser-use. Its model spans follow gen_ai."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("lmnr.span.type",),
        SemanticField.CONVERSATION: ("lmnr.association.properties.session_id",),
        SemanticField.ARGUMENTS: ("lmnr.span.input",),
        SemanticField.RESULT_OR_ERROR: ("lmnr.span.output",),
    },
    overrides=(
        RoleOverride("lmnr", r"agent\.run", role=SpanRole.AGENT, ignores_name=True),
        # Any function under `@observe`. The outermost one names the run.
        RoleOverride("lmnr", kind_pattern="DEFAULT", role=SpanRole.WORKFLOW),
    ),
    argument_envelopes={"lmnr.span.input": ("action", "params")},
    markers=("lmnr.span.type",),
    capture_advice={"lmnr": "unset LMNR_TRACE_CONTENT, and ignore_input and ignore_output in @observe"},
)
