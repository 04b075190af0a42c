"""Determines whether only the current configuration of an agent answers requests.

kagent's `Ready` condition cannot tell: it is true while any old pod is available, and an edit of a ModelConfig or
ConfigMap leaves the agent's generation unchanged. A workload whose configuration changed must have a new revision.
"""

from typing import NamedTuple

from driftprint.analysis.admission.kagent.manifest_set import ManifestSet
from driftprint.analysis.admission.kagent.resolver import AgentManifest
from driftprint.analysis.admission.kagent.v1alpha3 import EGRESS
from driftprint.analysis.admission.manifests import V1ALPHA3_GROUP, KubernetesResource, ResourceMap, ResourceReference
from driftprint.detection.fingerprint.canonical import encode_canonical_json
from driftprint.detection.fingerprint.hash_key import HashKey
from driftprint.server.controller.status import WorkloadState

_CLIENT_SIDE_PATHS = ("tools", "timeout", "headersFrom", "allowedHeaders")
"""Components under the prefix of an MCPServer that configure the agent, not the server."""


class Workload(NamedTuple):
    state: WorkloadState
    pending_reason: str | None


def inspect_workloads(manifests: ManifestSet, agent: ResourceReference, key: HashKey) -> dict[str, Workload]:
    """Return the workloads of `agent`, of its sub-agents and of the MCP servers that run in the cluster."""
    resources = manifests.resources
    is_v1alpha3 = agent.group == V1ALPHA3_GROUP
    # In v1alpha3, sub-agents are compiled into their parent, and egress policies apply without a new revision.
    tree = {agent: manifests.resolve_agent(agent)} if is_v1alpha3 else manifests.resolve_tree(agent)
    workloads = {}
    for reference, manifest in tree.items():
        servers = {prefix: item for prefix, item in manifest.servers.items() if item.kind == "MCPServer"}
        excluded = (f"{EGRESS}.",) if is_v1alpha3 else (*servers, *manifest.sub_agents)
        components = _merge_layers(manifest)
        configs = {reference: {name: value for name, value in components.items() if not name.startswith(excluded)}}
        for prefix, server in servers.items():
            client_side = tuple(prefix + path for path in _CLIENT_SIDE_PATHS)
            configs[server] = {
                name.removeprefix(prefix): value
                for name, value in components.items()
                if name.startswith(prefix) and not name.startswith(client_side)
            }
        for workload, config in configs.items():
            revision, pending_reason = _inspect_revision(resources, workload)
            digest = key.apply_to_hash(encode_canonical_json(config))
            state = WorkloadState(digest, revision and key.apply_to_hash(revision))
            workloads[str(workload)] = Workload(state, pending_reason)
    return workloads


def find_pending_rollout(workloads: dict[str, Workload], recorded: dict[str, WorkloadState]) -> str | None:
    """Return why the rollout is incomplete, if it is. `recorded` are the states after the last complete one."""
    for name, (state, pending_reason) in workloads.items():
        if pending_reason:
            return f"{name}: {pending_reason}."
        if (
            (old := recorded.get(name))
            and old.config != state.config
            and state.revision
            and old.revision == state.revision
        ):
            return f"{name} still runs the revision from before the change. If kagent does not replace it, restart it."
    return None


def _merge_layers(manifest: AgentManifest) -> dict[str, str]:
    return {name: value for components in manifest.layers.values() for name, value in components.items()}


def _inspect_revision(resources: ResourceMap, workload: ResourceReference) -> tuple[str | None, str | None]:
    """Return the desired revision, if the workload exposes one, and the reason why it does not yet serve alone."""
    if (resource := resources.get(workload)) is None:
        return None, "it does not exist"
    status = resource.get("status") or {}
    conditions = {condition["type"]: condition["status"] for condition in status.get("conditions") or ()}
    if not _is_observed(resource):
        return None, "kagent has not observed its latest generation"
    if unmet := [name for name in ("Accepted", "Ready") if conditions.get(name) != "True"]:
        return None, f"its condition {unmet[0]} is not True"
    if workload.group == V1ALPHA3_GROUP:
        revision = status.get("desiredRevision")
        is_prepared = revision and revision == status.get("latestSuccessfulRevision")
        return revision, None if is_prepared else "its desired revision is not prepared"
    if workload.kind == "SandboxAgent":
        return None, None
    if (deployment := resources.get(workload._replace(kind="Deployment", group="apps"))) is None:
        return None, "it has no Deployment"
    counts = deployment["status"]
    has_old_pods = counts.get("replicas", 0) > counts.get("updatedReplicas", 0) or counts.get("terminatingReplicas")
    if has_old_pods or not _is_observed(deployment):
        return deployment["revision"], "its Deployment still has old pods"
    return deployment["revision"], None if counts.get("availableReplicas") else "its Deployment has no available pod"


def _is_observed(resource: KubernetesResource) -> bool:
    return bool((resource.get("status") or {}).get("observedGeneration") == resource["metadata"]["generation"])
