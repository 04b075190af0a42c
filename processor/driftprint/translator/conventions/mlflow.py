"""MLflow Tracing's OTLP export. Every value is JSON, so strings are quoted."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.KIND: ("mlflow.spanType",),
        SemanticField.PROVIDER: ("mlflow.llm.provider",),
        SemanticField.RESOLVED_MODEL: ("mlflow.llm.model",),
        SemanticField.TOOLS: ("mlflow.chat.tools",),
        SemanticField.INPUT: ("mlflow.spanInputs",),
        SemanticField.OUTPUT: ("mlflow.spanOutputs",),
        SemanticField.USAGE: ("mlflow.chat.tokenUsage",),
        SemanticField.ARGUMENTS: ("mlflow.spanInputs",),
        SemanticField.RESULT: ("mlflow.spanOutputs",),
    },
    roles={SpanRole.MODEL: ("chat_model",)},
    conditional_fields={
        "mlflow.spanType": {SemanticField.PARAMETERS: "invocation_params", SemanticField.CALL_ID: "tool_call_id"}
    },
    markers=("mlflow.spanType",),
)
