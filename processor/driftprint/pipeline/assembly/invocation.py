"""The spans of one run."""

from operator import attrgetter

from msgspec import Struct

from driftprint.model.run import Run
from driftprint.translator.batch import Span, SpanRole

SPAN_SORT_KEY = attrgetter("start_time", "end_time", "span_id")


class AgentInvocation(Struct, eq=False):
    root: Span
    agent_span: Span | None = None
    """The agent span, or a workflow span in its role. Client instrumentation emits neither."""
    is_agent: bool = False
    """Whether `agent_span` has the agent role rather than the workflow role."""
    has_all_ancestors: bool = True
    caller: AgentInvocation | None = None
    caller_tool_span: Span | None = None
    """The tool span of `caller` that encloses this invocation."""

    steps: list[Span] = []
    """The deduplicated model and tool spans, ordered by start time."""
    nested_model_calls: list[Span] = []
    """Model calls made by tools. They count as usage, but not as turns."""
    log_records: tuple[Span, ...] = ()
    """Log records that describe a complete model call and have no model span as their parent."""
    duplicate_agent_spans: tuple[Span, ...] = ()
    sub_invocations: list[AgentInvocation] = []
    has_orphans: bool = False
    """Whether it includes spans with missing parents, assigned to it by their timestamps."""

    # Collected from the spans that have no role of their own.
    paused: bool = False
    conversation_id: str | None = None
    segment: str | None = None
    agent_override: str | None = None
    mcp_servers: tuple[str, ...] = ()

    run: Run | None = None

    @property
    def name(self) -> str | None:
        return self.agent_span.interned.metadata.name if self.agent_span else None

    @property
    def primary_span(self) -> Span:
        """The span whose ids identify the run."""
        return self.agent_span or self.steps[0]

    @property
    def interval(self) -> tuple[int, int]:
        """The start and end times. The last step supplies the end if the agent span is missing or has no duration."""
        span = self.agent_span or self.steps[0]
        if self.steps and not (self.agent_span and span.end_time > span.start_time):
            return span.start_time, max(span.end_time, self.steps[-1].end_time)
        return span.start_time, span.end_time

    @property
    def is_server_side(self) -> bool:
        """Whether it consists only of an MCP server's spans for another agent's tool calls."""
        if self.agent_span or not self.steps[0].interned.metadata.is_mcp:
            return False
        step_metadata = (step.interned.metadata for step in self.steps)
        return all(item.is_mcp and not item.is_remote and item.role is SpanRole.TOOL for item in step_metadata)


def get_service(span: Span) -> str:
    return span.interned.metadata.origin.service


def is_same_agent_name(first: str | None, second: str | None) -> bool:
    """Compare names, treating `-` as `_`, because some runtimes convert names to identifiers."""
    return first == second or bool(first and second and first.replace("-", "_") == second.replace("-", "_"))
