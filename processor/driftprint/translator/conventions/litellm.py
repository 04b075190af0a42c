"""LiteLLM's `otel` callback, which keeps the vendor fingerprint on a child of the model span."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField
from driftprint.translator.conventions.gen_ai import CAPTURE_VARIABLE

CONVENTION = Convention(
    fields={},
    overrides=(
        RoleOverride(name_pattern="raw_gen_ai_request", required_field=SemanticField.FINGERPRINT, role=SpanRole.MODEL),
    ),
    span_name_prefixes=("raw_gen_ai_request",),
    capture_advice={"litellm": f"set {CAPTURE_VARIABLE}=span_only"},
)
