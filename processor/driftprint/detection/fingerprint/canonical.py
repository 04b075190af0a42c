"""The canonical form of a fingerprint, its digest, and the diff of two canonical forms."""

import json
import re
from hashlib import sha256

from driftprint.model.findings import ComponentChange, Layer
from driftprint.model.views import FingerprintView

Components = dict[str, str]
"""Maps each component name of a layer to its value or hash."""

PROMPT, MODEL, PROVIDER, TOOLS, MCP, EVALUATORS = "prompt", "model", "provider", "tools", "mcp", "evaluators"
STEPS = "steps"
"""The component that hashes the assignment of values to the call sites of a graph."""
TOOL_PREFIX, MCP_PREFIX, SUB_AGENT_PREFIX = "tool.", "mcp.", "agent."

MASKED_VALUE = "*"
"""The value of a component that is set per request."""
OFFERED = "offered"
"""The value of `tool.NAME` and `mcp.NAME`."""
ABSENT = "none"
"""The value of a component that is known to be absent, as opposed to unknown."""
VALUE_SEPARATOR = " | "
"""Joins the values of a component that differs between call sites."""


def encode_canonical_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def compute_digest(behavior: Components, runtime: Components) -> str:
    document = encode_canonical_json({Layer.BEHAVIOR: behavior, Layer.RUNTIME: runtime})
    return "sha256:" + sha256(document.encode(errors="replace")).hexdigest()


def diff_fingerprints(old: FingerprintView, new: FingerprintView) -> tuple[ComponentChange, ...]:
    return (
        *diff_layers(Layer.BEHAVIOR, old.behavior, new.behavior),
        *diff_layers(Layer.RUNTIME, old.runtime, new.runtime),
    )


def diff_layers(layer: Layer, old: Components, new: Components) -> list[ComponentChange]:
    """Return the components that differ. An added or removed tool is one change, with its description and schema."""
    implied = tuple(f"{name}." for name in old.keys() ^ new.keys() if OFFERED in (old.get(name), new.get(name)))
    changes = []
    for component in sorted(old.keys() | new.keys()):
        before, after = old.get(component), new.get(component)
        if before != after and (OFFERED in (before, after) or not component.startswith(implied)):
            before, after = _subtract_values(before, after), _subtract_values(after, before)
            changes.append(ComponentChange(layer, component, before, after, _describe_change(component, before, after)))
    return [change for change in changes if change.component != STEPS] or changes


def _subtract_values(values: str | None, others: str | None) -> str | None:
    """Return the joined `values` that are not among the joined `others`, or all `values` if none would remain."""
    if values is None or others is None:
        return values
    excluded = others.split(VALUE_SEPARATOR)
    return VALUE_SEPARATOR.join(value for value in values.split(VALUE_SEPARATOR) if value not in excluded) or values


def _describe_change(component: str, before: str | None, after: str | None) -> str:
    if component == STEPS:
        return "the steps of the graph are configured differently"
    if OFFERED in (before, after):
        kind, _, name = component.partition(".")
        return f"{'MCP server' if kind == MCP else kind} {name} {'added' if after == OFFERED else 'removed'}"
    name = re.sub(r"^tool\.(.*)\.(description|schema)$", r"\2 of tool \1", component)
    name = re.sub(r"^agent\.", "sub-agent ", "system prompt" if name == PROMPT else name)
    return f"{name}: {_format_value(before)} → {_format_value(after)}"


def _format_value(value: str | None) -> str:
    if value is None or value == MASKED_VALUE:
        return "set per request" if value else "unset"
    return re.sub(r"\b([\da-f]{12})[\da-f]{4,}(?:@[\da-f]{8})?\b", r"\1", value)
