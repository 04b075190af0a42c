"""A set of resources, in which each agent is resolved once."""

from driftprint.analysis.admission.kagent.resolver import AgentManifest
from driftprint.analysis.admission.kagent.v1alpha2 import V1Alpha2Resolver
from driftprint.analysis.admission.kagent.v1alpha3 import V1Alpha3Resolver
from driftprint.analysis.admission.manifests import AGENT_KINDS, V1ALPHA3_GROUP, ResourceMap, ResourceReference
from driftprint.model.errors import InputError

_MAX_DELEGATION_DEPTH = 32


class ManifestSet:
    def __init__(self, resources: ResourceMap) -> None:
        self.resources = resources
        self._resolved_agents: dict[ResourceReference, AgentManifest] = {}
        self._resolution_stack: list[ResourceReference] = []

    @property
    def agents(self) -> set[ResourceReference]:
        return {reference for reference in self.resources if reference.kind in AGENT_KINDS}

    def resolve_agent(self, agent: ResourceReference) -> AgentManifest:
        """Resolve `agent`, which may also be an AgentTemplate that serves as a sub-agent."""
        if agent in self._resolution_stack or len(self._resolution_stack) > _MAX_DELEGATION_DEPTH:
            chain = " → ".join(reference.name for reference in [*self._resolution_stack, agent])
            raise InputError(f"agent references form a cycle or are over {_MAX_DELEGATION_DEPTH} levels deep: {chain}")
        if agent not in self._resolved_agents:
            resolver_type = V1Alpha3Resolver if agent.group == V1ALPHA3_GROUP else V1Alpha2Resolver
            self._resolution_stack.append(agent)
            try:
                self._resolved_agents[agent] = resolver_type(self.resources, agent, self.resolve_agent).resolve()
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(f"{agent} or a resource that it references is invalid: {error}") from None
            finally:
                self._resolution_stack.pop()
        return self._resolved_agents[agent]

    def resolve_tree(self, agent: ResourceReference) -> dict[ResourceReference, AgentManifest]:
        """Resolve `agent` and all its direct and indirect sub-agents."""
        manifests, pending = {}, [agent]
        while pending:
            if (reference := pending.pop()) not in manifests:
                manifests[reference] = self.resolve_agent(reference)
                pending += manifests[reference].sub_agents.values()
        return manifests
