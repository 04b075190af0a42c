"""Decides for each agent how much testing a change of manifests requires."""

import re
from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from pathlib import Path

from msgspec import Struct

from driftprint.analysis.admission.kagent.defaults import inherit_runtime
from driftprint.analysis.admission.kagent.manifest_set import ManifestSet
from driftprint.analysis.admission.kagent.resolver import AgentManifest
from driftprint.analysis.admission.manifests import ResourceReference, fill_namespace, read_resources
from driftprint.config.fingerprint import FingerprintSettings
from driftprint.detection.fingerprint.canonical import OFFERED, diff_layers
from driftprint.detection.fingerprint.hash_key import HashKey
from driftprint.model.errors import ExitCode, InputError
from driftprint.model.findings import ComponentChange, Layer
from driftprint.model.run import DEFAULT_NAMESPACE, AgentId


class AdmissionAction(StrEnum):
    RE_EVALUATE = "full_re_evaluation"
    PROBE = "probe"
    CARRY_FORWARD = "carry_forward"
    REMOVED = "removed"

    @property
    def label(self) -> str:
        return "full re-evaluation" if self is AdmissionAction.RE_EVALUATE else self.replace("_", " ")


_SHA256 = re.compile(r"[\da-f]{64}")
_REASONS = {
    AdmissionAction.RE_EVALUATE: "The behavior-critical layer changed, so the old profile no longer applies.",
    AdmissionAction.PROBE: "Only the runtime layer changed. 10 to 30 runs will show whether its behavior holds.",
    AdmissionAction.CARRY_FORWARD: "Nothing in its fingerprint changed.",
    AdmissionAction.REMOVED: "It is not in the new manifests.",
}


class AdmissionDecision(Struct, frozen=True, rename={"action": "answer"}):
    agent: str
    action: AdmissionAction
    reason: str
    old_fingerprint: str | None
    new_fingerprint: str | None
    changes: tuple[ComponentChange, ...] = ()
    notes: tuple[str, ...] = ()
    """Parts of the configuration that the manifests do not contain."""


def decide_admission(
    old_path: Path, new_path: Path, settings: FingerprintSettings | None = None
) -> list[AdmissionDecision]:
    old_resources, new_resources = read_resources(old_path), read_resources(new_path)
    namespaces = {reference.namespace for reference in (*old_resources, *new_resources)} - {""}
    # Manifests in git often omit the namespace, while a cluster dump includes it.
    namespace = namespaces.pop() if len(namespaces) == 1 else DEFAULT_NAMESPACE
    old_resources, new_resources = fill_namespace(old_resources, namespace), fill_namespace(new_resources, namespace)
    applied = {key: inherit_runtime(old_resources.get(key, {}), resource) for key, resource in new_resources.items()}
    before, after = ManifestSet(old_resources), ManifestSet(applied)
    if not after.agents:
        raise InputError(f"{new_path} contains no kagent Agent")
    # An agent that moves to the other API or kind is new, and not also removed.
    names = {(agent.namespace, agent.name) for agent in after.agents}
    agents = after.agents | {agent for agent in before.agents if (agent.namespace, agent.name) not in names}
    comparator = _ManifestComparator(before, after, HashKey(settings or FingerprintSettings()))
    return [comparator.decide_action(agent) for agent in sorted(agents)]


def select_action(changes: Sequence[ComponentChange]) -> AdmissionAction:
    if any(change.layer == Layer.BEHAVIOR for change in changes):
        return AdmissionAction.RE_EVALUATE
    return AdmissionAction.PROBE if changes else AdmissionAction.CARRY_FORWARD


def apply_key(manifest: AgentManifest, key: HashKey) -> AgentManifest:
    """Return `manifest` with keyed hashes, so that the output cannot confirm a guess at a secret."""
    return manifest.map_values(lambda _, value: key.apply_to_hash(value) if _SHA256.fullmatch(value) else value)


def get_exit_code(decisions: list[AdmissionDecision]) -> ExitCode:
    actions = {decision.action for decision in decisions}
    if AdmissionAction.RE_EVALUATE in actions:
        return ExitCode.DRIFT
    return ExitCode.INSUFFICIENT_EVIDENCE if AdmissionAction.PROBE in actions else ExitCode.OK


class _ManifestComparator:
    def __init__(self, before: ManifestSet, after: ManifestSet, key: HashKey) -> None:
        self._before, self._after, self._key = before, after, key
        self._get_changes = cache(self._compute_changes)

    def decide_action(self, agent: ResourceReference) -> AdmissionDecision:
        name = str(AgentId(agent.name, agent.namespace))
        old_digest = self._resolve_agent(self._before, agent).digest if agent in self._before.resources else None
        if agent not in self._after.resources:
            return AdmissionDecision(name, AdmissionAction.REMOVED, _REASONS[AdmissionAction.REMOVED], old_digest, None)
        new = self._resolve_agent(self._after, agent)
        if old_digest is None:
            reason = "It is new, so it has no profile."
            return AdmissionDecision(name, AdmissionAction.RE_EVALUATE, reason, None, new.digest)
        changes = self._get_changes(agent)
        action = select_action(changes)
        return AdmissionDecision(name, action, _REASONS[action], old_digest, new.digest, changes, build_notes(new))

    def _resolve_agent(self, manifests: ManifestSet, agent: ResourceReference) -> AgentManifest:
        return apply_key(manifests.resolve_agent(agent), self._key)

    def _compute_changes(self, agent: ResourceReference) -> tuple[ComponentChange, ...]:
        """Return the agent's changes, with those of each sub-agent summarized as one change for each layer."""
        old, new = self._resolve_agent(self._before, agent), self._resolve_agent(self._after, agent)
        _check_references(agent, old, new, "new")
        _check_references(agent, new, old, "old")
        changes = diff_manifests(old, new)
        for prefix, sub_agent in new.sub_agents.items():
            if old.sub_agents.get(prefix) == sub_agent:
                changes = [change for change in changes if change.component != prefix + change.layer]
                for layer in sorted({change.layer for change in self._get_changes(sub_agent)}):
                    text = f"sub-agent {sub_agent.name} changed in its {layer} layer"
                    changes.append(ComponentChange(layer, prefix + layer, None, None, text))
        return tuple(sorted(changes, key=lambda change: change.layer))


def _check_references(agent: ResourceReference, manifest: AgentManifest, other: AgentManifest, other_name: str) -> None:
    """Reject a resource that `manifest` resolves and `other` lacks, since all its fields would appear changed."""
    for reference in sorted(manifest.resolved_references):
        # An unresolved MCP server reference without a kind is recorded as an `MCPServer`.
        if {reference, reference._replace(kind=reference.kind.removeprefix("Remote"))} & other.missing_references:
            raise InputError(
                f"{agent} uses {reference}, which the {other_name} manifests lack. Include it in both or neither."
            )


def diff_manifests(old: AgentManifest, new: AgentManifest) -> list[ComponentChange]:
    before, after = dict(old.layers[Layer.BEHAVIOR]), dict(new.layers[Layer.BEHAVIOR])
    for server in old.discovered_tools.keys() & new.discovered_tools.keys():
        before |= old.discovered_tools[server]
        after |= new.discovered_tools[server]
    behavior = diff_layers(Layer.BEHAVIOR, before, after)
    runtime = diff_layers(Layer.RUNTIME, old.layers[Layer.RUNTIME], new.layers[Layer.RUNTIME])
    added_or_removed = tuple(f"{change.component}." for change in behavior if OFFERED in (change.before, change.after))
    return [*behavior, *(change for change in runtime if not change.component.startswith(added_or_removed))]


def build_notes(manifest: AgentManifest) -> tuple[str, ...]:
    notes = [
        f"{reference} is not in the manifests, so a change inside it would not show."
        for reference in manifest.missing_references
    ]
    if manifest.is_byo:
        notes.append("It brings its own image, so its prompt, model and tools show only in its telemetry.")
    return tuple(sorted(notes))
