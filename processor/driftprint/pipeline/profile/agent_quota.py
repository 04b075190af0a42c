"""Limits the number of tracked agents, so that a flood of names from one service evicts no baseline."""

from collections import Counter

from driftprint.config.limits import Limits
from driftprint.model.run import AgentId


class AgentQuota:
    """Only agents without a baseline are evictable, in LRU order."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._agent_count = 0
        self._counts_by_service: Counter[str] = Counter()
        self._evictable: dict[str, dict[AgentId, int]] = {}
        """For each service, its evictable agents with their sequence numbers, least recently used first."""
        self.last_sequence = 0

    def get_reached_limit(self, service: str) -> str | None:
        """Return the name of the limit that a new agent of `service` would exceed."""
        if self._counts_by_service[service] >= self._limits.agents_per_service:
            return "agents_per_service"
        return "agents" if self._agent_count >= self._limits.agents else None

    def find_evictable_agent(self, service: str) -> AgentId | None:
        """Select the agent to evict for a new one of `service`.

        At the global limit, it comes from the service with the largest number of evictable agents.
        """
        if self.get_reached_limit(service) == "agents" and self._evictable:
            return next(iter(min(self._evictable.values(), key=lambda lru: (-len(lru), next(iter(lru.values()))))))
        return next(iter(self._evictable.get(service, ())), None)

    def add_agent(self, service: str) -> None:
        self._agent_count += 1
        self._counts_by_service[service] += 1

    def record_use(self, agent: AgentId, service: str, sequence: int, *, is_evictable: bool) -> None:
        """Update the LRU order. `sequence` must not decrease, and is stored so that the order survives a restart."""
        self.last_sequence = sequence
        lru = self._evictable.setdefault(service, {})
        lru.pop(agent, None)
        if is_evictable:
            lru[agent] = sequence
        elif not lru:
            del self._evictable[service]

    def remove_agent(self, agent: AgentId, service: str) -> None:
        self.record_use(agent, service, self.last_sequence, is_evictable=False)
        self._agent_count -= 1
        self._counts_by_service[service] -= 1
        if not self._counts_by_service[service]:
            del self._counts_by_service[service]
