"""The defaults of kagent's CRDs, which occur in `kubectl get` output but usually not in source manifests."""

import json
from contextlib import suppress
from typing import Any

from driftprint.analysis.admission.manifests import KubernetesResource

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_DEFAULTS: dict[str, object] = {
    "Agent.type": "Declarative",
    "SandboxAgent.type": "Declarative",
    "SandboxAgent.platform": "agent-sandbox",
    "declarative.runtime": "go",
    "declarative.stream": False,
    "declarative.shareTools": False,
    "declarative.executeCodeBlocks": False,
    "context.compaction.compactionInterval": 5,
    "context.compaction.overlapSize": 2,
    "tools.isolateSessions": False,
    "subAgent.mode": "Handoff",
    "outputSchemaStrict": False,
    "gitRefs.ref": "main",
    "ModelConfig.stream": True,
    "openAI.apiFormat": "chatCompletions",
    "azureOpenAI.apiFormat": "chatCompletions",
    "foundry.apiFormat": "OpenAI",
    "foundry.apiVersion": "2024-10-21",
    "sapAICore.resourceGroup": "default",
    "guardrail.trace": "disabled",
    "cacheTTL": "5m",
    "promptCaching": False,
    "RemoteMCPServer.protocol": "STREAMABLE_HTTP",
    "RemoteMCPServer.terminateOnClose": True,
    "RemoteMCPServer.timeout": "30s",
    "MCPServer.timeout": "30s",
    "MCPServer.deployment.port": 3000,
    "expirationSeconds": 900,
    "ports.protocol": "TCP",
    "fileKeyRef.optional": False,
    "azureDisk.fsType": "ext4",
    "azureDisk.readOnly": False,
    "iscsi.iscsiInterface": "default",
    "rbd.keyring": "/etc/ceph/keyring",
    "rbd.pool": "rbd",
    "rbd.user": "admin",
    "scaleIO.fsType": "xfs",
    "scaleIO.storageMode": "ThinProvisioned",
}
"""Each key is the end of a path that starts with the kind and omits `spec` and list indexes."""


def remove_defaults(node: Any, path: tuple[str, ...]) -> Any:
    """Return a copy of `node` without the fields that have their default. An output schema is the user's own data."""
    if isinstance(node, list):
        return [remove_defaults(item, path) for item in node]
    if not isinstance(node, dict) or path[-1] == "outputSchema":
        return node
    children = ((key, (*path, str(key)), child) for key, child in node.items())
    return {key: remove_defaults(child, path) for key, path, child in children if not _is_default(path, child)}


def inherit_runtime(old: KubernetesResource, new: KubernetesResource) -> KubernetesResource:
    """Return `new` with the `runtime` that it would have once applied over `old`.

    kagent 0.9 defaults it to `python`, and `kubectl apply` keeps a stored value that no manifest has ever set.
    """
    with suppress(LookupError, TypeError, ValueError):
        if "runtime" not in json.loads(old["metadata"]["annotations"][_LAST_APPLIED])["spec"]["declarative"]:
            declarative = {"runtime": old["spec"]["declarative"]["runtime"]} | new["spec"]["declarative"]
            return {**new, "spec": new["spec"] | {"declarative": declarative}}
    return new


def _is_default(path: tuple[str, ...], value: object) -> bool:
    return any(_DEFAULTS.get(".".join(path[-length:])) == value for length in (1, 2, 3)) and value is not None
