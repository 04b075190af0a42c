"""`api.kagent.dev/v1alpha3`, the API of kagent 1.x, in which an Agent pairs a template with a Harness."""

import json

import msgspec

from driftprint.analysis.admission.kagent.fields import hash_text
from driftprint.analysis.admission.kagent.resolver import AgentResolver, Fields, ResourceLink, pop_list, pop_mapping
from driftprint.detection.fingerprint.canonical import OFFERED, encode_canonical_json

EGRESS = "egress"
_HARNESS_TYPES = ("kagent", "codex", "claude", "byo")


class V1Alpha3Resolver(AgentResolver):
    def _add_agent(self, spec: Fields) -> None:
        if self._agent.kind == "AgentTemplate":
            self._add_template(spec, self._agent.name)
            return
        source, harness = pop_mapping(spec, "template"), pop_mapping(spec, "harnessRef")
        if not harness or (source.get("inline") is None) == (source.get("ref") is None):
            raise ValueError("it needs spec.harnessRef, and either spec.template.inline or spec.template.ref")
        if source.get("ref") is None:
            self._add_template(pop_mapping(source, "inline"), self._agent.name)
        else:
            template = self._find_resource(("AgentTemplate",), _get_name(source["ref"]))
            if template in self._resources:
                self._add_template(self._read_spec(template), template.name)
            else:
                self._behavior["template"] = template.name
        self._add_harness(_get_name(harness))
        for link in pop_list(spec, "egressPolicyRefs", ResourceLink):
            self._add_egress_policy(link)
        self._add_components(spec)

    def _add_template(self, template: Fields, name: str) -> None:
        variables = {"Description": template.get("description"), "AgentTemplateName": name}
        self._add_prompt(template, "systemPrompt", variables)
        schema = template.pop("outputSchema", None)
        if source := template.pop("outputSchemaFrom", None):
            schema = json.loads(self._read_entry(source, "outputSchema") or "null")
        if schema is not None:
            self._behavior["outputSchema"] = hash_text(
                encode_canonical_json(msgspec.to_builtins(schema, str_keys=True))
            )
        for tool in map(dict, pop_list(template, "tools", dict)):
            if binding := pop_mapping(tool, "subAgent"):
                prefix = self._bind_sub_agent(binding)
            elif binding := pop_mapping(tool, "mcp"):
                prefix = self._bind_server(binding)
            else:
                raise ValueError("each of its tools needs `mcp` or `subAgent`")
            self._add_components(tool | binding, prefix)
        self._add_components(template)

    def _bind_sub_agent(self, binding: Fields) -> str:
        """Move the known fields of `binding` into components, and return their prefix."""
        component = f"agent.{_get_name(binding)}"
        del binding["name"]
        self._behavior[component] = OFFERED
        self._behavior[f"{component}.description"] = hash_text(str(binding.pop("description", "")))
        template = self._find_resource(("AgentTemplate",), _get_name(binding.pop("templateRef", None)))
        if template in self._resources:
            self._add_sub_agent(template, f"{component}.")
        else:
            self._behavior[f"{component}.template"] = template.name
        return f"{component}."

    def _bind_server(self, binding: Fields) -> str:
        """Move the known fields of `binding` into components, and return their prefix."""
        server = self._find_link(("RemoteMCPServer",), msgspec.convert(binding.pop("server", None), ResourceLink))
        tool_names = pop_list(binding, "tools", str)
        requires_approval = binding.pop("requireApproval", False)
        prefix = self._add_server(server, tool_names, tool_names if requires_approval else [])
        if requires_approval and not tool_names:
            self._behavior[f"{prefix}requireApproval"] = "true"
        return prefix

    def _add_harness(self, name: str) -> None:
        harness = self._find_resource(("Harness",), name)
        spec = self._read_spec(harness)
        harness_type = next((key for key in _HARNESS_TYPES if spec.get(key) is not None), None)
        self._behavior["harness"] = harness_type or name
        self._manifest.is_byo = harness_type == "byo"
        self._add_components(spec, "harness.")

    def _add_egress_policy(self, link: ResourceLink) -> None:
        policy = self._find_link(("EgressPolicy",), link)
        spec = self._read_spec(policy)
        spec["destinations"] = {str(item.get("origin")): item for item in pop_list(spec, "destinations", dict)}
        self._add_components(spec, self._add_dependency(EGRESS, policy))


def _get_name(link: object) -> str:
    return msgspec.convert(link, ResourceLink).name
