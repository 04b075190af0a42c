"""AG2, which follows gen_ai but repeats each call's usage on an additional span."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride

CONVENTION = Convention(
    fields={},
    overrides=(RoleOverride(name_pattern="record_usage .*", role=SpanRole.PLAIN),),
    capture_advice={"opentelemetry.instrumentation.ag2": "pass capture_content=True to TelemetryMiddleware"},
)
