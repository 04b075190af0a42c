"""Binds an attestation to the behavior-critical layer of an agent's manifests.

The subject lists every component. `kubectl apply` changes one resource at a time, and each intermediate step can be
admitted because it moves some components to their attested values.
"""

from pathlib import Path

from driftprint.analysis.admission.attestation import (
    StatementSubject,
    VerificationError,
    VerificationPolicy,
    verify_statement,
)
from driftprint.analysis.admission.envelope import DsseEnvelope, PublicKey, verify_envelope
from driftprint.analysis.admission.kagent.fields import hash_text
from driftprint.analysis.admission.kagent.manifest_set import ManifestSet
from driftprint.analysis.admission.manifests import ResourceReference, fill_namespace, read_resources
from driftprint.detection.fingerprint.canonical import Components, encode_canonical_json
from driftprint.detection.fingerprint.hash_key import HashKey, find_key_mismatches
from driftprint.detection.signature.path_format import format_list
from driftprint.model.errors import InputError
from driftprint.model.findings import Layer

_UNREAD_KINDS = ("Secret", "Service")
"""The controller cannot read these, so they are not attested."""


def collect_behavior(manifests: ManifestSet, agent: ResourceReference, key: HashKey) -> Components:
    """Return the keyed behavior components of `agent` and, each under its own prefix, of all its sub-agents."""
    components = {}
    for reference, manifest in manifests.resolve_tree(agent).items():
        links = {prefix + Layer.BEHAVIOR: str(sub_agent) for prefix, sub_agent in manifest.sub_agents.items()}
        for name, value in (manifest.layers[Layer.BEHAVIOR] | links).items():
            components[name if reference == agent else f"{reference}: {name}"] = key.apply_to_hash(hash_text(value))
    return components


def build_manifest_subject(path: Path, agent_name: str, key: HashKey) -> StatementSubject:
    """Return the subject for `agent_name`, which is `NAMESPACE/NAME`, as the manifests at `path` define it."""
    namespace, _, name = agent_name.partition("/")
    resources = fill_namespace(read_resources(path), namespace)
    manifests = ManifestSet({item: resource for item, resource in resources.items() if item.kind not in _UNREAD_KINDS})
    agents = [agent for agent in manifests.agents if (agent.namespace, agent.name) == (namespace, name)]
    if len(agents) != 1:
        raise InputError(f"{path} contains {len(agents)} agents that match --agent {agent_name} (NAMESPACE/NAME)")
    missing = {item for manifest in manifests.resolve_tree(agents[0]).values() for item in manifest.missing_references}
    if names := sorted(str(item) for item in missing if item.kind not in _UNREAD_KINDS):
        raise InputError(f"{path} lacks {format_list(names)}, which {agents[0]} uses. An attestation covers them all.")
    components = collect_behavior(manifests, agents[0], key)
    return StatementSubject({"sha256": hash_text(encode_canonical_json(components))}, agent_name, components)


def verify_change(
    envelope: DsseEnvelope, keys: list[PublicKey], agent: ResourceReference, before: Components, after: Components
) -> None:
    """Raise `VerificationError` unless `envelope` attests the new value of every component that differs."""
    if not (key := next((key for key in keys if verify_envelope(envelope, key) is not None), None)):
        raise VerificationError("none of controller.attestation_keys signed it")
    statement, _ = verify_statement(envelope, key, VerificationPolicy(require_healthy=True), "the attestation")
    subjects = {subject.name: subject.annotations for subject in statement.subject[1:]}
    if not (attested := subjects.get(f"{agent.namespace}/{agent.name}")):
        raise VerificationError(f"it was not made with --manifests and --agent {agent.namespace}/{agent.name}")
    if find_key_mismatches(attested, after):
        raise VerificationError("it was made under a fingerprint.key other than the controller's")
    changed = (name for name in sorted(before.keys() | after.keys()) if before.get(name) != after.get(name))
    if unattested := [name for name in changed if attested.get(name) != after.get(name)]:
        raise VerificationError(f"it attests other values of {format_list(unattested)}")
