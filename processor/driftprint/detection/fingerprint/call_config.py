"""The components of one model call, and the filter that ignores or masks components."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from driftprint.config.fingerprint import FingerprintSettings
from driftprint.detection.fingerprint.canonical import (
    MASKED_VALUE,
    MCP,
    MODEL,
    OFFERED,
    PROMPT,
    PROVIDER,
    TOOL_PREFIX,
    TOOLS,
    Components,
    encode_canonical_json,
)
from driftprint.model.configuration import RequestConfig, ToolDefinition

COMMONLY_DYNAMIC = frozenset({TOOLS, "max_tokens", "seed"})
"""Components that applications often set per request."""
MASKING_WINDOW_RUNS = 100
MIN_VALUES_TO_MASK, MIN_DYNAMIC_VALUES_TO_MASK = 5, 3
MAX_UNMATCHED_VALUES = 8


class CallConfig(Struct, array_like=True, forbid_unknown_fields=True):
    """The configuration of a model call or MCP server. A missing component is unknown, and matches any value."""

    components: Components
    tools: frozenset[str] | None = None
    parameters: frozenset[str] = frozenset()
    """The names in `components` that are generation parameters."""

    @property
    def prompt(self) -> str | None:
        return self.components.get(PROMPT)

    @property
    def is_mcp_server(self) -> bool:
        return MCP in self.components

    def find_differences(self, other: CallConfig, *, dynamic_tools: bool) -> list[str]:
        """Return the components that both know and that differ. With `dynamic_tools`, skip the tool list."""
        other_components = other.components
        names = [name for name, value in self.components.items() if other_components.get(name, value) != value]
        if not dynamic_tools and None not in (self.tools, other.tools) and self.tools != other.tools:
            names.append(TOOLS)
        return names

    def get_all_components(self) -> Components:
        return self.components | {TOOL_PREFIX + name: OFFERED for name in self.tools or ()}

    def get_value(self, component: str) -> str:
        return ",".join(sorted(self.tools or ())) if component == TOOLS else self.components[component]

    def has_component(self, component: str) -> bool:
        """Return whether the generation parameter or `tool.NAME` is present."""
        return component in self.parameters or component.removeprefix(TOOL_PREFIX) in (self.tools or ())

    def merge_unknown(self, other: CallConfig) -> bool:
        """Add the components that only `other` has, and return whether there were any."""
        tools = self.tools if other.tools is None else other.tools | (self.tools or frozenset())
        if tools == self.tools and other.components.keys() <= self.components.keys():
            return False
        self.components, self.tools = other.components | self.components, tools
        self.parameters |= other.parameters
        return True

    def copy_without(self, component: str) -> CallConfig:
        """Return a copy that lacks the generation parameter or `tool.NAME`."""
        removed = component, f"{component}.description", f"{component}.schema"
        components = {name: value for name, value in self.components.items() if name not in removed}
        tools = self.tools and frozenset(name for name in self.tools if TOOL_PREFIX + name != component)
        return CallConfig(components, tools, self.parameters - {component})

    def copy(self) -> CallConfig:
        return CallConfig(dict(self.components), self.tools, self.parameters)


class ComponentFilterState(Struct, forbid_unknown_fields=True):
    masked: list[str] = []
    unmatched_values: dict[str, dict[str, int]] = {}
    """For each component, the values that belong to no version, with the number of the last run that had each."""


class ComponentFilter:
    """Drops the components in `fingerprint.ignore`, and masks those that are inferred to be set per request."""

    def __init__(self, settings: FingerprintSettings, state: ComponentFilterState) -> None:
        self.state = state
        self.dynamic_tools = TOOLS in state.masked
        """Whether the tool list is selected per request."""
        self.changed = False
        """Set when another component is masked. The caller resets it."""
        self._strict_patterns = settings.strict
        prefixes = ["tool" if pattern == TOOLS else pattern for pattern in settings.ignore]
        self._ignored_patterns = [*prefixes, *(f"{prefix}.*" for prefix in prefixes)]
        self._get_tool_components = lru_cache(maxsize=256)(self._build_tool_components)

    def is_ignored(self, component: str) -> bool:
        """Return whether `fingerprint.ignore` matches `component` or a component that contains it."""
        return any(fnmatchcase(component, pattern) for pattern in self._ignored_patterns)

    def is_strict(self, component: str) -> bool:
        return any(fnmatchcase(component, pattern) for pattern in self._strict_patterns)

    def filter_components(self, items: Iterable[tuple[str, str | None]]) -> Components:
        """Return the `items` that are neither unknown nor ignored."""
        has_patterns = bool(self._ignored_patterns)
        return {
            name: value for name, value in items if value is not None and not (has_patterns and self.is_ignored(name))
        }

    def build_call_config(self, request: RequestConfig, prompt_digest: str | None) -> CallConfig:
        parameters = self.filter_components(
            (name, value if isinstance(value, str) else encode_canonical_json(value))
            for name, value in request.parameters
        )
        items = (PROVIDER, request.provider), (MODEL, request.model), (PROMPT, prompt_digest)
        config = CallConfig(self.filter_components(items) | parameters, None, frozenset(parameters))
        if request.tools is not None:
            tools = {t.name: parts for t in request.tools if (parts := self._get_tool_components(t)) is not None}
            config.tools = frozenset(tools)
            for parts in tools.values():
                config.components |= parts
        self.apply_masks(config)
        return config

    def apply_masks(self, config: CallConfig) -> None:
        for component in self.state.masked:
            if component in config.components:
                config.components[component] = MASKED_VALUE
                config.parameters -= {component}

    def record_unmatched_value(self, component: str, value: str, run_number: int) -> None:
        """Record a value that belongs to no version, and mask `component` once it has had enough recent ones."""
        previous = self.state.unmatched_values.get(component, {})
        values = {
            known: last_run for known, last_run in previous.items() if run_number - last_run <= MASKING_WINDOW_RUNS
        }
        values[value] = run_number
        self.state.unmatched_values[component] = dict(list(values.items())[-MAX_UNMATCHED_VALUES:])
        is_often_dynamic = component in COMMONLY_DYNAMIC or component.startswith(TOOL_PREFIX)
        if len(values) >= (MIN_DYNAMIC_VALUES_TO_MASK if is_often_dynamic else MIN_VALUES_TO_MASK):
            self.mask_component(component)

    def discard_unmatched_values(self, config: CallConfig) -> None:
        """Stop counting the values of `config` toward masking, because they now belong to a version."""
        for component, values in self.state.unmatched_values.items():
            if component == TOOLS or component in config.components:
                values.pop(config.get_value(component), None)

    def mask_component(self, component: str) -> None:
        """Mask `component`, unless it is strict or is the prompt, model or provider."""
        if component in (PROMPT, MODEL, PROVIDER, *self.state.masked) or self.is_strict(component):
            return
        self.state.masked.append(component)
        self.state.unmatched_values.pop(component, None)
        self.dynamic_tools |= component == TOOLS
        self.changed = True

    def _build_tool_components(self, tool: ToolDefinition) -> Components | None:
        name = TOOL_PREFIX + tool.name
        parts = (f"{name}.description", tool.description), (f"{name}.schema", tool.schema)
        return None if self.is_ignored(name) else self.filter_components(parts)
