"""One version of a fingerprint layer. It is learned incrementally, because each run shows only a part of it."""

from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256

from msgspec import Struct

from driftprint.detection.fingerprint.call_config import CallConfig
from driftprint.detection.fingerprint.canonical import (
    ABSENT,
    MASKED_VALUE,
    MCP,
    MCP_PREFIX,
    OFFERED,
    STEPS,
    SUB_AGENT_PREFIX,
    TOOL_PREFIX,
    TOOLS,
    VALUE_SEPARATOR,
    Components,
    encode_canonical_json,
)
from driftprint.detection.fingerprint.presence_counter import PresenceCounter

MAX_CALL_SITES = 48
MAX_ALTERNATIVE_CONFIGS = 8


class CallSite(Struct, eq=False, forbid_unknown_fields=True):
    """A node of the agent's graph, or an MCP server that the agent uses."""

    id: str
    config: CallConfig
    is_entry_point: bool = False
    confirmation_count: int = 0
    """The weighted number of runs that showed `config`. It is 0 for a site just copied from the base version."""
    last_run: int = 0
    absent_components: list[str] = []
    """The generation parameters and tools that are known to be absent."""
    alternative_configs: list[CallConfig] = []
    """The configurations that other versions have at this call site."""
    telemetry_key: str = ""
    """The instrumentation and content capture under which `parameter_presence` was counted."""
    parameter_presence: PresenceCounter | None = None

    def accepts_config(self, config: CallConfig, *, dynamic_tools: bool) -> bool:
        return (
            self.config.is_mcp_server is config.is_mcp_server
            and not config.find_differences(self.config, dynamic_tools=dynamic_tools)
            and not any(map(config.has_component, self.absent_components))
        )

    def add_alternative(self, config: CallConfig) -> None:
        recent = self.alternative_configs[1 - MAX_ALTERNATIVE_CONFIGS :]
        self.alternative_configs = [*(other for other in recent if other != config), config.copy()]


class LayerVersion(Struct, eq=False, forbid_unknown_fields=True):
    id: int
    components: Components = {}
    """The components that belong to no call site."""
    call_sites: list[CallSite] = []
    layer: Components = {}
    """The input of the digest. It is frozen when learning ends, so that later observations leave the digest stable."""
    changed_components: Components = {}
    """Components that only some runs show, and that `layer` includes because they have changed."""
    base_id: int | None = None
    """The version from which this one was derived."""
    min_runs: int = 0
    """The value of `run_count` at which a candidate becomes established."""
    mergeable: bool = False
    """Whether it appeared during learning, and may be another branch of an existing version."""
    run_count: int = 0
    first_run: int = 0
    last_run: int = 0
    """The number of the last run that matched no other established version."""
    established: bool = False
    stable_digest: str | None = None
    """The identifier of a sub-agent's version in its parent. Unlike the digest, it is constant during learning."""
    last_call_site_id: int = 0
    call_site_presence: PresenceCounter | None = None
    tool_presence: PresenceCounter | None = None
    """Set only if the tool list is selected per request."""

    def add_call_site(self, config: CallConfig, *, is_entry_point: bool = False) -> CallSite:
        if len(self.call_sites) >= MAX_CALL_SITES:
            self.call_sites.remove(min(self.call_sites, key=lambda site: site.last_run))
        self.last_call_site_id += 1
        self.call_sites.append(CallSite(str(self.last_call_site_id), config.copy(), is_entry_point))
        return self.call_sites[-1]

    def get_call_site(self, site_id: str) -> CallSite | None:
        return next((site for site in self.call_sites if site.id == site_id), None)

    def create_successor(self, version_id: int, run_number: int) -> LayerVersion:
        """Return a candidate with a copy of this version's components and call sites, and no statistics."""
        call_sites = [
            CallSite(
                site.id,
                site.config.copy(),
                site.is_entry_point,
                last_run=site.last_run,
                absent_components=list(site.absent_components),
                alternative_configs=list(site.alternative_configs),
            )
            for site in self.call_sites
        ]
        return LayerVersion(
            version_id,
            dict(self.components),
            call_sites,
            changed_components=dict(self.changed_components),
            base_id=self.id,
            first_run=run_number,
            last_run=run_number,
            last_call_site_id=self.last_call_site_id,
        )

    def get_all_components(self, *, dynamic_tools: bool) -> Components:
        """Return every known component. Where call sites differ, the component joins their values."""
        configs = [site.config for site in self.call_sites]
        calls = [config.get_all_components() for config in configs if not config.is_mcp_server]
        values_by_name = defaultdict(set)
        for call in calls:
            for name, value in call.items():
                values_by_name[name].add(value)
        result = {name: VALUE_SEPARATOR.join(sorted(values)) for name, values in values_by_name.items()}
        result |= {MCP_PREFIX + config.components[MCP]: OFFERED for config in configs if config.is_mcp_server}
        if dynamic_tools and calls:
            result[TOOLS] = MASKED_VALUE
            calls = [
                {name: value for name, value in call.items() if not name.startswith(TOOL_PREFIX)} for call in calls
            ]
        if len(documents := sorted(set(map(encode_canonical_json, calls)))) > 1:
            result[STEPS] = sha256("\n".join(documents).encode(errors="replace")).hexdigest()[:32]
        return result | {name: value for name, value in self.components.items() if value != ABSENT}

    def refresh_layer(self, base: LayerVersion | None, *, dynamic_tools: bool) -> None:
        """Recompute `layer`. Sub-agents and dynamic tools are observed by chance, so only their changes count."""
        sampled = (SUB_AGENT_PREFIX, TOOL_PREFIX) if dynamic_tools else (SUB_AGENT_PREFIX,)
        known = self.get_all_components(dynamic_tools=dynamic_tools)
        if base:
            changed = {
                name: known[name]
                for name, value in base.get_all_components(dynamic_tools=dynamic_tools).items()
                if name.startswith(sampled) and known.get(name, value) != value
            }
            self.changed_components = base.changed_components | self.changed_components | changed
        self.layer = {name: value for name, value in known.items() if not name.startswith(sampled)}
        self.layer |= self.changed_components


@dataclass(slots=True, eq=False)
class ObservedConfig:
    """One layer of a run's configuration. The fields from `version` on cache its last match, valid during `epoch`."""

    components: Components
    call_configs: list[CallConfig] = field(default_factory=list)
    telemetry_key: str = ""
    version: LayerVersion | None = None
    matched_sites: list[tuple[CallSite, CallConfig]] = field(default_factory=list)
    site_ids: frozenset[str] = frozenset()
    is_unambiguous: bool = False
    """Whether it matches at most one established version."""
    epoch: int = -1


class VersionTrackerState(Struct, forbid_unknown_fields=True):
    versions: list[LayerVersion] = []
    run_count: int = 0
    last_version_id: int = 0
    warmed_up: bool = False
    current_id: int | None = None
    learning_start: int = 0
    """The value of `run_count` when learning last started."""

    @property
    def learned_run_count(self) -> int:
        return self.run_count - self.learning_start

    def restart_learning(self) -> None:
        self.learning_start, self.warmed_up = self.run_count, False
