"""Resolves an agent name from the command line to an `AgentId`."""

from collections.abc import Iterable
from difflib import get_close_matches

from driftprint.analysis.source import FleetSource
from driftprint.detection.signature.path_format import format_list
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId


def find_agent(name: str, known_agents: Iterable[AgentId]) -> AgentId:
    """Resolve `name`, which is either `namespace/name` or a name that only one namespace has."""
    agents = sorted(set(known_agents))
    matches = _match_agents(name, agents)
    if len(matches) == 1:
        return matches[0]
    if matches:
        candidates = format_list(map(_qualify_name, matches))
        raise InputError(f"Agent name {name} is ambiguous: it matches {candidates}. Include the namespace.")
    if suggestions := get_close_matches(name, [*map(str, agents), *(agent.name for agent in agents)], 1):
        hint = f"Did you mean {suggestions[0]}?"
    elif len(agents) > 1:
        hint = f"Known agents: {format_list(map(str, agents), 8)}."
    else:
        hint = "`driftprint agents` lists the known agents."
    raise InputError(f"There is no agent called {name}. {hint}")


def find_stored_agent(name: str, source: FleetSource) -> AgentId:
    """Resolve `name`, falling back to the history for forgotten agents and those newer than the last checkpoint."""
    agents = [view.agent for view in source.get_views()]
    if not _match_agents(name, agents):
        rows = source.history.count_calls().select("agent", "namespace").unique()
        agents += (AgentId(*row) for row in rows.iter_rows())
    return find_agent(name, agents)


def _match_agents(name: str, agents: list[AgentId]) -> list[AgentId]:
    qualified_matches = [agent for agent in agents if _qualify_name(agent) == name]
    return qualified_matches or [agent for agent in agents if agent.name == name]


def _qualify_name(agent: AgentId) -> str:
    return f"{agent.namespace}/{agent.name}"
