"""Genkit, which has no gen_ai attributes. Requests, responses and usage are JSON."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

_SCOPE = "genkit"

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("genkit:metadata:subtype", "genkit:type"),
        SemanticField.NAME: ("genkit:name",),
        SemanticField.STATUS: ("genkit:state",),
        SemanticField.CONVERSATION: ("genkit:sessionId", "genkit:metadata:agent:sessionId"),
        SemanticField.INPUT: ("genkit:input",),
        SemanticField.OUTPUT: ("genkit:output",),
        SemanticField.ARGUMENTS: ("genkit:input",),
        SemanticField.RESULT: ("genkit:output",),
    },
    overrides=(
        RoleOverride(_SCOPE, kind_pattern="model", role=SpanRole.MODEL, is_named_after_model=True),
        RoleOverride(_SCOPE, kind_pattern=r"tool(?:\.v\d+)?", role=SpanRole.TOOL),
        RoleOverride(_SCOPE, kind_pattern="flow", role=SpanRole.WORKFLOW),
        # Each turn is another nested `generate`, and only the outermost workflow span is a run.
        RoleOverride(_SCOPE, "generate", role=SpanRole.WORKFLOW, ignores_name=True),
    ),
    markers=("genkit:type",),
    capture_advice={_SCOPE: "do not strip genkit:input and genkit:output before export"},
)
