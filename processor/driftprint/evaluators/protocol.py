"""The messages of version 1.1 of the agentevals protocol. Plug-ins import these types."""

from typing import Annotated, Any, ClassVar, Literal, Protocol

from msgspec import Meta, Struct

from driftprint.config.evaluators import RequiredInput


class InvocationToolCall(Struct):
    name: str
    args: dict[str, Any]
    id: str | None = None


class InvocationToolResponse(Struct):
    name: str
    output: str
    """`response` as text."""
    response: Any
    status: str | None = None
    id: str | None = None


class IntermediateSteps(Struct):
    tool_calls: list[InvocationToolCall]
    tool_responses: list[InvocationToolResponse]


class Invocation(Struct):
    """The run to evaluate."""

    invocation_id: str
    user_content: str
    final_response: str | None
    intermediate_steps: IntermediateSteps
    performance_metrics: dict[str, float | None]
    trace_id: str
    span_id: str


class ProviderRequest(Struct):
    metric_name: str
    threshold: float
    config: dict[str, Any]
    invocations: list[Invocation]
    expected_invocations: None = None
    protocol_version: str = "1.1"


class Result(Struct):
    score: Annotated[float, Meta(ge=0, le=1)]
    status: Literal["PASSED", "FAILED", "NOT_EVALUATED"] | None = None
    """If `None`, `score` is compared with the threshold."""
    details: dict[str, Any] | None = None


class Evaluator(Protocol):
    """The class that an entry point names. It is instantiated once, in a subprocess."""

    needs: ClassVar[tuple[RequiredInput, ...]]
    """The inputs without which a run is not evaluated."""

    def __init__(self, config: dict[str, Any]) -> None: ...

    def evaluate(self, invocation: Invocation) -> Result: ...


class PluginReady(Struct, tag=True):
    """Reports that the plug-in's evaluator has been instantiated."""

    needs: tuple[RequiredInput, ...]


class PluginResult(Struct, tag=True):
    result: Result


class PluginFailure(Struct, tag=True):
    exception: Annotated[str, Meta(pattern=r"^\w{1,80}$")]
    """The class name of the exception."""
