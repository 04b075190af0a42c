"""Computes the changes between two fingerprints of one agent, using everything that is known about their versions."""

from msgspec.structs import replace

from driftprint.detection.fingerprint.canonical import (
    MCP_PREFIX,
    PROMPT,
    STEPS,
    SUB_AGENT_PREFIX,
    TOOL_PREFIX,
    VALUE_SEPARATOR,
    Components,
    diff_layers,
)
from driftprint.detection.fingerprint.fingerprinter import Fingerprint, Fingerprinter
from driftprint.detection.fingerprint.hash_key import HashKey, find_key_mismatches
from driftprint.detection.fingerprint.prompt_diff import EDIT_DESCRIPTION, format_word_diff
from driftprint.detection.fingerprint.token_patterns import describe_edit
from driftprint.detection.fingerprint.version import LayerVersion
from driftprint.model.findings import ComponentChange, Layer
from driftprint.model.views import FingerprintView


def diff_versions(
    fingerprinter: Fingerprinter, old: FingerprintView, old_behavior: LayerVersion | None, new: Fingerprint
) -> tuple[ComponentChange, ...]:
    """Return the changes from `old` to `new`. `old_behavior`, if still tracked, knows more than the digest covers."""
    key = fingerprinter.key
    if old_behavior:
        behavior_changes = _diff_behavior(fingerprinter, key, old_behavior, new.behavior)
    else:
        layers = old.behavior, key.apply_to_layer(new.behavior.layer)
        incomparable = find_key_mismatches(*layers)
        behavior_changes = [c for c in diff_layers(Layer.BEHAVIOR, *layers) if c.component not in incomparable]
    new_runtime = old.runtime | new.runtime.components
    return *behavior_changes, *diff_layers(Layer.RUNTIME, new_runtime | old.runtime, new_runtime)


def _diff_behavior(
    fingerprinter: Fingerprinter, key: HashKey, old: LayerVersion, new: LayerVersion
) -> list[ComponentChange]:
    dynamic_tools = fingerprinter.component_filter.dynamic_tools
    new_components = new.get_all_components(dynamic_tools=dynamic_tools)
    if STEPS in new_components and (edits := _pair_edited_sites(old, new, dynamic_tools=dynamic_tools)):
        # The joined values of all call sites can hide a change to one of them.
        pairs = [*edits, (old.components, new.components)]
    else:
        pairs = [(old.get_all_components(dynamic_tools=dynamic_tools), new_components)]
    changes = dict.fromkeys(
        change
        for before, after in (map(key.apply_to_layer, pair) for pair in pairs)
        for change in diff_layers(Layer.BEHAVIOR, _drop_unknown(before, after, new), _drop_unknown(after, before, old))
    )
    # An edit to a preamble has the same description at every call site that shares it.
    change_by_text = {_describe_details(fingerprinter, key, change) or change.text: change for change in changes}
    return [replace(change, text=text) for text, change in change_by_text.items()]


def _pair_edited_sites(
    old: LayerVersion, new: LayerVersion, *, dynamic_tools: bool
) -> list[tuple[Components, Components]]:
    replaced_sites = [
        site
        for site in old.call_sites
        if not any(other.accepts_config(site.config, dynamic_tools=dynamic_tools) for other in new.call_sites)
    ]
    return [
        (before.config.get_all_components(), after.config.get_all_components())
        for after in new.call_sites
        for before in replaced_sites
        if not after.config.is_mcp_server
        and any(before.accepts_config(config, dynamic_tools=dynamic_tools) for config in after.alternative_configs)
    ]


def _drop_unknown(components: Components, other: Components, other_version: LayerVersion) -> Components:
    """Return `components` without those that `other` lacks because `other_version` never reported their kind."""
    unknown_prefixes = [PROMPT, STEPS, SUB_AGENT_PREFIX]
    if all(site.config.tools is None for site in other_version.call_sites):
        unknown_prefixes.append(TOOL_PREFIX)
    if not any(site.config.is_mcp_server for site in other_version.call_sites):
        unknown_prefixes.append(MCP_PREFIX)
    return {
        name: value
        for name, value in components.items()
        if name in other or not (name.startswith(tuple(unknown_prefixes)) or name.endswith((".description", ".schema")))
    }


def _describe_details(fingerprinter: Fingerprinter, key: HashKey, change: ComponentChange) -> str | None:
    """Return a detailed description of a change to a prompt or sub-agent, and `None` for any other change."""
    before, after = ((value or "").split(VALUE_SEPARATOR)[0] for value in (change.before, change.after))
    if change.component == PROMPT:
        templates = {key.apply_to_hash(t.digest): t for t in fingerprinter.state.template_registry.templates.values()}
        old, new = templates.get(before), templates.get(after)
        if old and new:
            word_diff = old.text and new.text and format_word_diff(old.text, new.text)
            return EDIT_DESCRIPTION + (f": {word_diff}" if word_diff else describe_edit(old.pattern, new.pattern))
    name = change.component.removeprefix(SUB_AGENT_PREFIX)
    if name != change.component and (sub_agent := fingerprinter.sub_agents.get(name)):
        versions = {key.apply_to_hash(v.stable_digest): v for v in sub_agent.state.behavior.versions if v.stable_digest}
        is_tracked = {before, after} <= versions.keys()
        nested = _diff_behavior(sub_agent, key, versions[before], versions[after]) if is_tracked else []
        return f"sub-agent {name} changed" + (f" ({'; '.join(each.text for each in nested)})" if nested else "")
    return None
