"""Matches the candidate's agents with the baseline's."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from driftprint.analysis.diff.inputs import AgentSample, DiffInput
from driftprint.model.run import AgentId

type SamplePair = tuple[AgentSample | None, AgentSample | None]
type _KeyFunction = Callable[[AgentSample], Hashable]


def match_agents(baseline: DiffInput, candidate: DiffInput) -> Iterator[SamplePair]:
    """Yield matched pairs, then each unmatched agent paired with `None`.

    Agents match by namespace and name, then by name alone, since a CI job rarely runs in the baseline's namespace.
    If each input has exactly one top-level agent, those two match regardless of their names.
    """
    old, new = dict(baseline), dict(candidate)
    key_functions: list[_KeyFunction] = [lambda sample: sample.agent, lambda sample: sample.agent.name]
    if all(sum(not sample.is_sub_agent for sample in samples.values()) == 1 for samples in (old, new)):
        key_functions.append(lambda sample: sample if sample.is_sub_agent else None)
    for get_key in key_functions:
        old_index, new_index = _index_unique_keys(old, get_key), _index_unique_keys(new, get_key)
        yield from ((old.pop(agent), new.pop(new_index[key])) for key, agent in old_index.items() if key in new_index)
    yield from ((sample, None) for sample in old.values())
    yield from ((None, sample) for sample in new.values())


def _index_unique_keys(samples: DiffInput, get_key: _KeyFunction) -> dict[Hashable, AgentId]:
    key_counts = Counter(map(get_key, samples.values()))
    return {get_key(sample): agent for agent, sample in samples.items() if key_counts[get_key(sample)] == 1}
