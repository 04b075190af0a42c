"""`kagent.dev/v1alpha2`, the API of kagent 0.x, in which an Agent holds its own behavior and deployment."""

import msgspec

from driftprint.analysis.admission.kagent.fields import hash_text
from driftprint.analysis.admission.kagent.resolver import (
    AgentResolver,
    Fields,
    ResourceLink,
    copy_mapping,
    pop_list,
    pop_mapping,
)
from driftprint.analysis.admission.manifests import AGENT_KINDS

_LINK_FIELDS = (*ResourceLink.__struct_fields__, "apiGroup")


class V1Alpha2Resolver(AgentResolver):
    def _add_agent(self, spec: Fields) -> None:
        spec.pop("provider", None)  # The organization on the agent's A2A card, not the model provider.
        is_declarative = bool(copy_mapping(self._resources[self._agent], "spec").get("declarative"))
        declarative, byo = pop_mapping(spec, "declarative"), pop_mapping(spec, "byo")
        if not is_declarative and not byo:
            raise ValueError("it has neither spec.declarative nor spec.byo")
        self._manifest.is_byo = not is_declarative
        if is_declarative:
            self._add_model(declarative.pop("modelConfig", None) or "default-model-config")
            self._add_prompt(declarative, "systemMessage", {"Description": spec.get("description")})
            for tool in pop_list(declarative, "tools", dict):
                self._add_tool(dict(tool))
            if copy_mapping(declarative, "context").get("compaction") is not None:
                self._behavior["context.compaction"] = "true"
        self._add_components(spec | byo | declarative)

    def _add_tool(self, tool: Fields) -> None:
        tool.pop("type", None)
        server = pop_mapping(tool, "mcpServer")
        if agent := pop_mapping(tool, "agent"):
            reference = self._find_link(AGENT_KINDS, msgspec.convert(agent, ResourceLink))
            prefix = self._add_dependency("agent", reference)
            if reference in self._resources and reference.kind in AGENT_KINDS:
                self._add_sub_agent(reference, prefix)
                # The calling agent's model sees this description as a tool description.
                description = self._read_spec(reference).get("description")
                self._behavior[f"{prefix}description"] = hash_text(str(description or ""))
        else:
            reference = self._find_link(("MCPServer", "RemoteMCPServer"), msgspec.convert(server, ResourceLink))
            tool_names, approved_names = pop_list(server, "toolNames", str), pop_list(server, "requireApproval", str)
            prefix = self._add_server(reference, tool_names, approved_names)
            tool |= {key: node for key, node in server.items() if key not in _LINK_FIELDS}
        self._add_components(tool, prefix)
