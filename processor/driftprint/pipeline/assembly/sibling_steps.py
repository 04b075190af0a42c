"""Reassigns calls that are siblings of their agent span because the instrumentation lost the span context."""

from bisect import bisect_right

from driftprint.pipeline.assembly.duplicates import is_duplicate_span
from driftprint.pipeline.assembly.invocation import SPAN_SORT_KEY, AgentInvocation, get_service
from driftprint.translator.batch import Span

_MAX_NEIGHBORS = 16


def reassign_sibling_steps(invocations: list[AgentInvocation]) -> None:
    """Move each step that is outside any agent to the sibling invocation that encloses it in time.

    An invocation that has calls of its own takes only their duplicates, because other calls may run beside it.
    """
    callers = {invocation.caller for invocation in invocations}
    siblings_by_caller: dict[AgentInvocation, list[AgentInvocation]] = {}
    for invocation in invocations:
        caller = invocation.caller
        if caller and caller.steps and not caller.is_agent and not invocation.caller_tool_span:
            siblings_by_caller.setdefault(caller, []).append(invocation)
    for caller, siblings in siblings_by_caller.items():
        siblings.sort(key=lambda sibling: SPAN_SORT_KEY(sibling.root))
        own_steps = {sibling: sorted(sibling.steps, key=SPAN_SORT_KEY) for sibling in siblings}
        empty_agents = {sibling for sibling in siblings if _is_empty_local_agent(sibling) and sibling not in callers}
        steps, caller.steps = caller.steps, []
        for step in steps:
            end = bisect_right(siblings, step.start_time, key=lambda sibling: sibling.root.start_time)
            owners = (
                sibling
                for sibling in reversed(siblings[max(end - _MAX_NEIGHBORS, 0) : end])
                if step.end_time <= sibling.root.end_time and get_service(step) == get_service(sibling.root)
                if sibling in empty_agents or _has_duplicate(own_steps[sibling], step)
            )
            next(owners, caller).steps.append(step)


def _is_empty_local_agent(invocation: AgentInvocation) -> bool:
    return invocation.is_agent and not invocation.steps and not invocation.root.interned.metadata.is_remote


def _has_duplicate(sorted_steps: list[Span], step: Span) -> bool:
    end = bisect_right(sorted_steps, step.start_time, key=lambda other: other.start_time)
    return any(is_duplicate_span(other, step) for other in sorted_steps[max(end - _MAX_NEIGHBORS, 0) : end])
