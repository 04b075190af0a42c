"""Converts profiles to and from a Kubernetes resource whose `spec` is the API's agent-profile.json."""

import re
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from driftprint.analysis.admission.manifests import read_documents
from driftprint.analysis.profile_document import AgentIdentity, AgentProfileDocument
from driftprint.model.errors import InputError
from driftprint.model.run import DEFAULT_NAMESPACE

API_VERSION = "driftprint.dev/v1alpha1"
KIND = "AgentProfile"
SCHEMA_VERSION = 1

_DNS_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_SAFE_PLAIN_SCALAR = re.compile(r"[A-Za-z][\w ./:-]+")


class _KubernetesDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Kubernetes parses more plain scalars as numbers and booleans than PyYAML does, such as `12e3` and `y`.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _SAFE_PLAIN_SCALAR.fullmatch(text) else '"')


_KubernetesDumper.add_representer(str, _KubernetesDumper.represent_text)


def render_resource(profile: AgentProfileDocument) -> str:
    spec = msgspec.json.decode(msgspec.json.encode(profile))
    resource = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": _build_resource_name(profile.agent)},
        "spec": spec,
    }
    return yaml.dump(resource, Dumper=_KubernetesDumper, sort_keys=False, allow_unicode=True, width=120)


def read_profile(file: Path) -> dict[str, Any]:
    """Return the validated document of an AgentProfile resource or agent-profile.json, including unknown fields."""
    match read_documents(file):
        case [{"kind": "AgentProfile", "spec": dict(document)}] | [{"schema_version": _} as document]:
            _restore_nulls(document, inspect.type_info(AgentProfileDocument))
            parse_profile(document, str(file))
            return dict(msgspec.to_builtins(document, str_keys=True))
    raise InputError(f"{file}: expected one AgentProfile from `driftprint profile`, or an agent-profile.json")


def parse_profile(document: dict[str, Any], source: str) -> AgentProfileDocument:
    version = document.get("schema_version")
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise InputError(f"{source}: schema_version {version} requires a newer Driftprint")
    try:
        profile = msgspec.convert(document, AgentProfileDocument)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: not a valid profile: {error}") from None
    if not re.fullmatch("sha256:[0-9a-f]{64}", profile.fingerprint.sum):
        raise InputError(f"{source}: not a valid profile: fingerprint.sum {profile.fingerprint.sum!r} is not SHA-256")
    return profile


def _restore_nulls(node: object, node_type: inspect.Type) -> None:
    """Restore the null fields of `node`, which `kubectl apply` drops."""
    if isinstance(node_type, inspect.CollectionType) and isinstance(node, list):
        for item in node:
            _restore_nulls(item, node_type.item_type)
    elif isinstance(node_type, inspect.StructType) and isinstance(node, dict):
        for field in node_type.fields:
            if isinstance(field.type, inspect.UnionType) and field.type.includes_none:
                node.setdefault(field.encode_name, None)
            _restore_nulls(node.get(field.encode_name), field.type)


def _build_resource_name(agent: AgentIdentity) -> str:
    parts = [agent.name] if agent.namespace == DEFAULT_NAMESPACE else [agent.name, agent.namespace]
    return ".".join(part if _DNS_LABEL.fullmatch(part) else _sanitize_name(part) for part in parts)


def _sanitize_name(name: str) -> str:
    """Convert `name` to a DNS label. The hash suffix distinguishes `helm_agent` from `Helm Agent`."""
    words = re.findall("[a-z0-9]+", name.lower()[:54])
    return "-".join([*words, sha256(name.encode(errors="replace")).hexdigest()[:8]])
