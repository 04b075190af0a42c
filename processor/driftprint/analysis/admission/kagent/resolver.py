"""What both kagent APIs share: references, models, prompts, MCP servers and sub-agents."""

import re
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
from msgspec import Struct

from driftprint.analysis.admission.kagent.defaults import remove_defaults
from driftprint.analysis.admission.kagent.fields import extract_components, hash_text
from driftprint.analysis.admission.manifests import CORE_KINDS, ResourceMap, ResourceReference
from driftprint.detection.fingerprint.canonical import OFFERED, Components, compute_digest, encode_canonical_json
from driftprint.model.findings import Layer

_INCLUDE = re.compile(r'\binclude\s+"([^"]+)"')
_COMPUTED_INCLUDE = re.compile(r'\{\{[^{}]*?\binclude\b(?!\s+")')
_SERVER_COMMAND_PATHS = ("deployment.image", "deployment.cmd", "deployment.args")
_CONFIG_MAP_KEYS = ("configMap", "configMapRef", "configMapKeyRef", "endpointFrom")

type Fields = dict[str, Any]


class ResourceLink(Struct):
    name: str
    namespace: str = ""
    kind: str = ""
    type: str = "ConfigMap"
    key: str = ""
    alias: str = ""


@dataclass
class AgentManifest:
    """The fingerprint components of one agent, and the resources they come from."""

    layers: dict[Layer, dict[str, str]] = field(default_factory=lambda: {Layer.BEHAVIOR: {}, Layer.RUNTIME: {}})
    discovered_tools: dict[str, dict[str, str]] = field(default_factory=dict)
    """Behavior components from each MCP server's `status`, by component prefix. Only a cluster dump has them."""
    sub_agents: dict[str, ResourceReference] = field(default_factory=dict)
    servers: dict[str, ResourceReference] = field(default_factory=dict)
    resolved_references: set[ResourceReference] = field(default_factory=set)
    missing_references: set[ResourceReference] = field(default_factory=set)
    is_byo: bool = False
    """Whether the agent brings its own image, so that its prompt, model and tools are not in the manifests."""

    @property
    def digest(self) -> str:
        return compute_digest(self.layers[Layer.BEHAVIOR], self.layers[Layer.RUNTIME])

    def map_values(self, convert: Callable[[str, str], str]) -> AgentManifest:
        """Return a copy in which each component has the value `convert(name, value)`."""

        def convert_all(components: Components) -> Components:
            return {name: convert(name, value) for name, value in components.items()}

        return replace(
            self,
            layers={layer: convert_all(components) for layer, components in self.layers.items()},
            discovered_tools={server: convert_all(tools) for server, tools in self.discovered_tools.items()},
        )


class AgentResolver(ABC):
    def __init__(
        self,
        resources: ResourceMap,
        agent: ResourceReference,
        resolve_sub_agent: Callable[[ResourceReference], AgentManifest],
    ) -> None:
        self._resources, self._agent, self._resolve_sub_agent = resources, agent, resolve_sub_agent
        self._manifest = AgentManifest()
        self._behavior = self._manifest.layers[Layer.BEHAVIOR]

    def resolve(self) -> AgentManifest:
        self._add_agent(self._read_spec(self._agent))
        return self._manifest

    @abstractmethod
    def _add_agent(self, spec: Fields) -> None: ...

    def _read_spec(self, reference: ResourceReference) -> Fields:
        """Return a copy of the resource's `spec` without defaults, which is empty if the resource is missing."""
        return dict(remove_defaults(copy_mapping(self._resources.get(reference, {}), "spec"), (reference.kind,)))

    def _find_resource(self, kinds: tuple[str, ...], name: str, namespace: str = "") -> ResourceReference:
        """Return the reference of the first of `kinds` that exists, or else of the first kind."""
        namespace = namespace or self._agent.namespace
        references = [
            ResourceReference(kind, namespace, name, "" if kind in CORE_KINDS else self._agent.group) for kind in kinds
        ]
        if found := next((reference for reference in references if reference in self._resources), None):
            self._manifest.resolved_references.add(found)
            return found
        self._manifest.missing_references.add(references[0])
        return references[0]

    def _find_link(self, kinds: tuple[str, ...], link: ResourceLink) -> ResourceReference:
        namespace, _, name = link.name.rpartition("/")
        return self._find_resource((link.kind,) if link.kind else kinds, name, namespace or link.namespace)

    def _read_data(self, link: ResourceLink, namespace: str = "") -> dict[str, str] | None:
        """Return the entries of a ConfigMap or Secret, which kagent looks up only in the referrer's `namespace`."""
        reference = self._find_resource((link.kind or link.type,), link.name, namespace)
        if (resource := self._resources.get(reference)) is None:
            return None
        data = {str(key): str(text) for key, text in copy_mapping(resource, "data").items()}
        if reference.kind == "Secret":
            data = {key: b64decode(text).decode(errors="replace") for key, text in data.items()}
        other_data = copy_mapping(resource, "stringData") | copy_mapping(resource, "binaryData")
        return data | {str(key): str(text) for key, text in other_data.items()}

    def _read_entry(self, source: object, component: str) -> str:
        """Return the entry that `source` selects. If its resource is missing, the reference becomes a component."""
        link = msgspec.convert(source, ResourceLink)
        if (data := self._read_data(link)) is None:
            self._behavior[f"{component} source"] = f"{link.type}/{link.name}/{link.key}"
            return ""
        if link.key not in data:
            raise ValueError(f"{link.type} {link.name} has no key {link.key}")
        return data[link.key]

    def _add_components(
        self, fields: Fields, prefix: str = "", critical_paths: tuple[str, ...] = (), namespace: str = ""
    ) -> None:
        for layer, path, value in extract_components(self._resolve_links(fields, prefix, namespace), critical_paths):
            self._manifest.layers[layer][prefix + path] = value

    def _resolve_links(self, node: Any, path: str, namespace: str) -> Any:
        """Return `node` with a content hash in each ConfigMap reference. Nested model configs become components."""
        if isinstance(node, list):
            return [self._resolve_links(item, path, namespace) for item in node]
        if not isinstance(node, dict):
            return node
        resolved = {}
        for key, value in node.items():
            if key in ("modelConfig", "modelConfigRef") and value:
                self._add_model(value, path)
            elif key in _CONFIG_MAP_KEYS and value:
                data = self._read_data(link := msgspec.convert(value, ResourceLink), namespace)
                used = {name: text for name, text in (data or {}).items() if link.key in ("", name)}
                resolved[key] = value | {"content": hash_text(encode_canonical_json(used))}
            else:
                resolved[key] = self._resolve_links(value, f"{path}{key}.", namespace)
        return resolved

    def _add_model(self, source: object, prefix: str = "") -> None:
        link = msgspec.convert(source, ResourceLink) if isinstance(source, dict) else ResourceLink(str(source))
        reference = self._find_link(("ModelConfig",), link)
        if reference not in self._resources:
            self._behavior[f"{prefix}modelConfig"] = f"{link.namespace}/{link.name}".removeprefix("/")
            return
        spec = self._read_spec(reference)
        provider = str(spec.pop("provider", None) or "OpenAI")
        provider_key = next((key for key in spec if str(key).lower() == provider.lower()), "")
        parameters = copy_mapping(spec, provider_key)
        spec.pop(provider_key, None)
        # Foundry's `deployment` selects the model.
        self._add_components(parameters | spec | {"provider": provider}, prefix, ("deployment",), reference.namespace)

    def _add_prompt(self, fields: Fields, key: str, variables: dict[str, object]) -> None:
        """Move the prompt at `key` from `fields` into components. `variables` are available to its template."""
        prompt = str(fields.pop(key, None) or "")
        if source := fields.pop(f"{key}From", None):
            prompt = self._read_entry(source, "prompt")
        self._behavior["prompt"] = hash_text(prompt)
        if "promptTemplate" in fields:
            sources = copy_mapping(fields, "promptTemplate").get("dataSources") or []
            self._add_includes(prompt, msgspec.convert(sources, list[ResourceLink]))
            for name, value in variables.items():
                if f".{name}" in prompt or not prompt:
                    self._behavior[f"prompt .{name}"] = hash_text(str(value or ""))
            if fields.pop("promptTemplate") is not None and "{{" in prompt:
                self._behavior["prompt is a template"] = "true"

    def _add_includes(self, template: str, sources: list[ResourceLink]) -> None:
        """Add the entries that `template` includes, or all entries if its includes cannot be resolved statically."""
        included = set(_INCLUDE.findall(template))
        includes_all = not template or _COMPUTED_INCLUDE.search(template)
        for source in sources:
            alias, data = source.alias or source.name, self._read_data(source)
            if data is None:
                self._behavior[f"prompt source {alias}"] = source.name
            for key, text in (data or {}).items():
                if includes_all or f"{alias}/{key}" in included:
                    self._behavior[f"prompt include {alias}/{key}"] = hash_text(text)

    def _add_dependency(self, kind: str, reference: ResourceReference) -> str:
        """Add an MCP server, sub-agent or policy, and return the prefix of its components."""
        is_local = reference.namespace == self._agent.namespace
        component = f"{kind}.{reference.name if is_local else f'{reference.namespace}/{reference.name}'}"
        self._behavior[component] = OFFERED
        return f"{component}."

    def _add_sub_agent(self, reference: ResourceReference, prefix: str) -> None:
        self._manifest.sub_agents[prefix] = reference
        for layer, components in self._resolve_sub_agent(reference).layers.items():
            self._manifest.layers[layer][prefix + layer] = hash_text(encode_canonical_json(components))

    def _add_server(self, reference: ResourceReference, tool_names: list[str], approved_names: list[str]) -> str:
        """Add an MCP server, and return the prefix of its components. Empty `tool_names` select all its tools."""
        prefix = self._add_dependency("mcp", reference)
        self._manifest.servers[prefix] = reference
        self._add_components(self._read_spec(reference), prefix, _SERVER_COMMAND_PATHS, reference.namespace)
        self._behavior |= {f"tool.{name}": OFFERED for name in tool_names}
        self._behavior |= {f"tool.{name}.server": reference.name for name in tool_names}
        self._behavior |= {f"tool.{name}.requireApproval": "true" for name in approved_names}
        if not tool_names:
            self._behavior[f"{prefix}tools"] = "all"
        if discovered := copy_mapping(self._resources.get(reference, {}), "status").get("discoveredTools"):
            self._manifest.discovered_tools.setdefault(prefix, {}).update(
                (f"tool.{tool.get('name')}.description", hash_text(str(tool.get("description") or "")))
                for tool in msgspec.convert(discovered, list[dict[str, Any]])
                if not tool_names or tool.get("name") in tool_names
            )
        return prefix


def copy_mapping(parent: Fields, key: str) -> Fields:
    """Return a copy of the mapping at `key`, since YAML anchors let resources share it."""
    node = parent.get(key) or {}
    if not isinstance(node, dict):
        raise ValueError(f"`{key}` must be a mapping, got {type(node).__name__}")
    return dict(node)


def pop_list[T](parent: Fields, key: str, item_type: type[T]) -> list[T]:
    try:
        return [msgspec.convert(item, item_type) for item in msgspec.convert(parent.pop(key, None) or [], list)]
    except msgspec.ValidationError as error:
        raise ValueError(f"`{key}`: {error}") from None


def pop_mapping(parent: Fields, key: str) -> Fields:
    mapping = copy_mapping(parent, key)
    parent.pop(key, None)
    return mapping
