"""Joins tool spans to their run by time, for libraries that lose the context and start a new trace for each tool."""

from collections.abc import Iterator
from itertools import islice, takewhile
from operator import itemgetter

from msgspec.structs import replace

from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from driftprint.pipeline.assembly.invocation import SPAN_SORT_KEY, AgentInvocation
from driftprint.pipeline.assembly.stage_output import RunFragment
from driftprint.pipeline.state import StateEntry, StateMap, StateReader, StateTable
from driftprint.translator.attribute_index import has_detached_tools
from driftprint.translator.batch import Span, SpanRole

MAX_HELD_TOOLS = 2_000
MAX_HELD_RUNS = 200
_MAX_STEPS = 200
_MAX_COMPETING_RUNS = 16

_SpanKey = tuple[bytes, bytes]
TOOL_TABLE = StateTable("link.detached_tools", tuple[bytes, bytes], tuple[int, Span])
"""The deadline and the span of each tool call, by trace id and span id."""
RUN_TABLE = StateTable("link.runs_without_tools", tuple[bytes, bytes], tuple[int, list[Span]])
"""The deadline of each run, and its agent span followed by its model spans."""


def may_have_detached_tools(invocation: AgentInvocation) -> bool:
    """Return whether `invocation` is a top-level agent with only model calls, from a library that detaches tools."""
    if not (has_detached_tools(invocation.root.interned.metadata.origin.library) and invocation.is_agent):
        return False
    caller = invocation.caller
    return (
        0 < len(invocation.steps) <= _MAX_STEPS
        and not (invocation.sub_invocations or invocation.caller_tool_span or invocation.agent_override)
        and not (caller and (caller.agent_span or caller.agent_override or caller.steps))
        and not any(step.tool_call or step.tool_requests for step in invocation.steps)
    )


def build_fragment(invocation: AgentInvocation) -> RunFragment:
    """Return the fragment for an invocation that `may_have_detached_tools`: its agent span, then its model spans."""
    span, caller = invocation.primary_span, invocation.caller
    conversation_id = span.conversation_id or invocation.conversation_id or (caller.conversation_id if caller else None)
    return RunFragment([replace(span, conversation_id=conversation_id), *invocation.steps])


class DetachedToolJoiner:
    def __init__(self, settings: Settings) -> None:
        self._tool_timeout = round(settings.telemetry.timeout_seconds * SECOND)
        self._run_timeout = round(settings.telemetry.straggler_seconds * SECOND)
        self._tools: StateMap[_SpanKey, tuple[int, Span]] = StateMap(TOOL_TABLE)
        self._runs: StateMap[_SpanKey, tuple[int, list[Span]]] = StateMap(RUN_TABLE)

    @property
    def open_run_count(self) -> int:
        return len(self._runs)

    def hold_fragment(self, fragment: RunFragment, now: int) -> bool:
        """Keep `fragment` and return true if it is a detached tool span, or a run that starts with its agent span."""
        span = fragment.steps[0]
        key = span.trace_id, span.span_id
        if span.interned.role is SpanRole.AGENT:
            self._runs[key] = now + self._run_timeout, fragment.steps
        elif span.tool_call and len(fragment.steps) == 1 and has_detached_tools(span.interned.metadata.origin.library):
            self._tools[key] = now + self._tool_timeout, span
        else:
            return False
        return True

    def pop_due_invocations(self, now: int) -> Iterator[AgentInvocation]:
        """Yield the runs whose deadline has passed, with their tool spans. Then drop the expired tool spans."""
        while self._runs and (len(self._runs) > MAX_HELD_RUNS or next(iter(self._runs.values()))[0] <= now):
            agent_span, *steps = spans = self._runs.pop_oldest()[1]
            steps += [self._tools.pop(key)[1] for key in self._find_tool_keys(spans)]
            yield AgentInvocation(agent_span, agent_span, True, steps=sorted(steps, key=SPAN_SORT_KEY))
        while self._tools and (len(self._tools) > MAX_HELD_TOOLS or next(iter(self._tools.values()))[0] <= now):
            self._tools.pop_oldest()

    def iter_held_runs(self) -> Iterator[tuple[str, int, int]]:
        """Yield the service, start time and deadline of each held run."""
        for deadline, (span, *_) in self._runs.values():
            yield span.interned.metadata.origin.service, span.start_time, deadline

    def snapshot(self) -> Iterator[StateEntry]:
        yield from self._tools.snapshot()
        yield from self._runs.snapshot()

    def restore(self, read_table: StateReader) -> None:
        self._tools.restore(read_table, sort_key=itemgetter(0))
        self._runs.restore(read_table, sort_key=itemgetter(0))

    def _find_tool_keys(self, spans: list[Span]) -> list[_SpanKey]:
        """Return the tools that fit the run in `spans`, unless they follow a model call of another run more closely."""
        other_runs = [other for _, other in islice(self._runs.values(), _MAX_COMPETING_RUNS)]
        keys = []
        for key, (_, tool) in self._tools.items():
            if (delay := _measure_delay(tool, spans)) is not None:
                other_delays = (_measure_delay(tool, other) for other in other_runs)
                if all(other_delay is None or other_delay >= delay for other_delay in other_delays):
                    keys.append(key)
        return keys


def _measure_delay(tool: Span, spans: list[Span]) -> int | None:
    """Return the time from the run's preceding model call to `tool`, or `None` if `tool` does not fit a gap."""
    agent_span = spans[0]
    if not agent_span.start_time <= tool.start_time <= tool.end_time <= agent_span.end_time:
        return None
    earlier_calls = list(takewhile(lambda call: call.start_time < tool.end_time, spans[1:]))
    if not earlier_calls or tool.interned.metadata.origin != agent_span.interned.metadata.origin:
        return None
    delay = tool.start_time - earlier_calls[-1].end_time
    return delay if delay >= 0 else None
