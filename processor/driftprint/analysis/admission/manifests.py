"""Reads Kubernetes resources from YAML or JSON files, either source manifests or `kubectl` output."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from driftprint.analysis.admission.file_io import read_small_file
from driftprint.model.errors import InputError
from driftprint.receiver.files.reader import list_files

AGENT_KINDS = ("Agent", "SandboxAgent")
CORE_KINDS = ("ConfigMap", "Secret")
V1ALPHA2_GROUP = "kagent.dev"
V1ALPHA3_GROUP = "api.kagent.dev"
_KAGENT_KINDS = (
    *AGENT_KINDS,
    "AgentTemplate",
    "Harness",
    "EgressPolicy",
    "ModelConfig",
    "RemoteMCPServer",
    "MCPServer",
)
_AGENT_VERSIONS = (f"{V1ALPHA2_GROUP}/v1alpha2", f"{V1ALPHA3_GROUP}/v1alpha3")
_SUFFIXES = (".yaml", ".yml", ".json")
_JSON_PREFIX = re.compile(r'\s*(\[\s*)?\{\s*"')
_MAX_VALUES = 2_000_000
"""Per file, counted with YAML aliases expanded."""

KubernetesResource = dict[str, Any]


class ResourceReference(NamedTuple):
    kind: str
    namespace: str
    name: str
    group: str = ""
    """The API group. Both kagent APIs can be installed at once, and they share the names of several kinds."""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


type ResourceMap = Mapping[ResourceReference, KubernetesResource]


def read_documents(file: Path) -> list[Any]:
    data = read_small_file(file)
    try:
        text = data.decode(json.detect_encoding(data))
        documents = [json.loads(text)] if _JSON_PREFIX.match(text) else list(yaml.safe_load_all(text))
    except yaml.MarkedYAMLError as error:
        # The exception's message quotes the line, which may belong to a Secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ". Render templates first, with `helm template`" if _is_template(text, error) else ""
        raise InputError(f"{file}{line}: not YAML: {error.problem}{hint}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{file}: not YAML or JSON: {error}") from None
    except RecursionError:
        raise InputError(f"{file}: nested too deeply") from None
    _check_size(documents, file)
    return documents


def _is_template(text: str, error: yaml.MarkedYAMLError) -> bool:
    offset = error.problem_mark.index if error.problem_mark else 0
    return "{{" in text[text.rfind("\n", 0, offset) + 1 : offset + 2]


def read_resources(path: Path) -> ResourceMap:
    """Return the resources that can affect an agent. The namespace is empty if a manifest omits it."""
    resources: dict[ResourceReference, KubernetesResource] = {}
    for file in list_files([path]):
        if file != path and file.suffix.lower() not in _SUFFIXES:
            continue
        for resource in _filter_resources(read_documents(file)):
            reference = _parse_reference(resource, file)
            if resources.setdefault(reference, resource) != resource:
                raise InputError(f"{file}: {reference} is defined twice. Render overlays first: `kubectl kustomize`")
    return resources


def fill_namespace(resources: ResourceMap, namespace: str) -> dict[ResourceReference, KubernetesResource]:
    return {key._replace(namespace=key.namespace or namespace): resource for key, resource in resources.items()}


def _filter_resources(documents: list[Any]) -> Iterator[KubernetesResource]:
    for document in documents:
        match document:
            case [*items] | {"items": [*items]}:
                yield from _filter_resources(items)
            case {"kind": "ConfigMap" | "Secret"} | {"spec": {"declarative": _} | {"byo": _} | {"harnessRef": _}}:
                yield document
            case {"kind": kind} if kind in _KAGENT_KINDS and "kagent.dev/" in str(document.get("apiVersion")):
                yield document


def _parse_reference(resource: KubernetesResource, file: Path) -> ResourceReference:
    """Return the reference to `resource`. A malformed agent is an error, or it would be reported as removed."""
    match resource:
        case {"kind": kind, "metadata": {"name": name} as metadata} if name:
            group = "" if kind in CORE_KINDS else str(resource.get("apiVersion")).partition("/")[0]
            reference = ResourceReference(kind, str(metadata.get("namespace") or ""), str(name), group)
        case _:
            raise InputError(f"{file}: a {resource.get('kind', 'resource')} has no metadata.name or no kind")
    if kind not in (*_KAGENT_KINDS, *CORE_KINDS):
        raise InputError(f"{file}: {reference} has the spec of an agent, but its kind is not Agent")
    if kind in (*AGENT_KINDS, "AgentTemplate") and (version := resource.get("apiVersion")) not in _AGENT_VERSIONS:
        raise InputError(f"{file}: {reference} is {version}, and only {' and '.join(_AGENT_VERSIONS)} are supported")
    return reference


def _check_size(documents: list[Any], file: Path) -> None:
    pending: list[Any] = [documents]
    count = 0
    while pending:
        container = pending.pop()
        count += len(container)
        if count > _MAX_VALUES:
            raise InputError(f"{file}: more than {_MAX_VALUES:,} values")
        children = container.values() if isinstance(container, dict) else container
        pending += [child for child in children if isinstance(child, dict | list)]
