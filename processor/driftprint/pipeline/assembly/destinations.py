"""Collects a run's destinations from its spans, and resolves the sources that no single span shows."""

from collections.abc import Collection

from msgspec.structs import replace

from driftprint.model.action import Risk
from driftprint.model.destinations import ArgumentSource, Destination
from driftprint.model.run import CallPath, Run, ToolCall, get_tool_names
from driftprint.translator.batch import Span

MAX_DESTINATIONS_PER_RUN = 512


def collect_destinations(steps: list[Span], agent_span: Span | None, path: CallPath) -> tuple[Destination, ...]:
    """Return the first use of each destination by each tool and argument. Only calls in `path` count."""
    requests = [
        span.mentions for span in (agent_span, steps[0]) if span and not span.tool_call and span.mentions is not None
    ]
    request_mentions = {digest for mentions in requests for digest in mentions} if requests else None
    tools = get_tool_names(path)
    result_tools: dict[str, str | None] = {}
    destinations: dict[tuple[object, ...], Destination] = {}
    model_call_count = tool_call_count = 0
    for span in steps:
        model_call_count += not span.tool_call
        calls = [span.tool_call] if span.tool_call else [call for _, call in span.tool_requests or ()]
        if span is steps[-1] and not span.tool_call and not (path.turns and path.turns[-1]):
            break  # The final requests were not executed.
        for index, destination in span.destinations if calls else ():
            key = (tool := calls[index].name), destination.argument, destination.digest, destination.is_write
            if tool in tools and key not in destinations and len(destinations) < MAX_DESTINATIONS_PER_RUN:
                step = model_call_count or tool_call_count + 1
                source, source_tool = _resolve_source(destination, request_mentions, result_tools, step)
                is_write = _is_write(destination, calls[index])
                destinations[key] = replace(
                    destination, tool=tool, step=step, source=source, source_tool=source_tool, is_write=is_write
                )
        if span.tool_call:
            tool_call_count += 1
            for digest in span.mentions or ():
                result_tools.setdefault(digest, span.tool_call.name if span.tool_call.name in tools else None)
    return tuple(destinations.values())


def join_destinations(runs: list[Run]) -> tuple[Destination, ...]:
    """Concatenate the destinations of consecutive runs, with steps counted from the first run."""
    destinations: list[Destination] = []
    turn_count = 0
    for run in runs:
        destinations += [replace(destination, step=turn_count + destination.step) for destination in run.destinations]
        turn_count += len(run.path.turns or ())
    return tuple(destinations[:MAX_DESTINATIONS_PER_RUN])


def _is_write(destination: Destination, call: ToolCall) -> bool | None:
    """Use the call's riskiest action, such as an HTTP method, unless a command has already decided."""
    if destination.is_write is None and call.actions and call.actions[0].risk:
        return call.actions[0].risk is not Risk.READ
    return destination.is_write


def _resolve_source(
    destination: Destination, request_mentions: Collection[str] | None, result_tools: dict[str, str | None], step: int
) -> tuple[ArgumentSource, str | None]:
    source, digest = destination.source, destination.digest
    if source is ArgumentSource.UNKNOWN and request_mentions is not None:
        if digest in request_mentions:
            return ArgumentSource.REQUEST, None
        if digest in result_tools:
            return ArgumentSource.TOOL_RESULT, result_tools[digest]
    # A model input may omit earlier results, or the names of their tools.
    if not destination.is_requested and source is not ArgumentSource.UNKNOWN and digest in result_tools:
        return ArgumentSource.TOOL_RESULT, destination.source_tool or result_tools[digest]
    if source is ArgumentSource.NOT_IN_REQUEST and step == 1:
        return ArgumentSource.NOWHERE, None
    return source, destination.source_tool
