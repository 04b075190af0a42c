"""Computes the fingerprint of each run of one agent, and learns which parts of its configuration vary."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec import Struct, field
from msgspec.structs import replace

from driftprint.config.root import AgentSettings
from driftprint.detection.fingerprint import token_patterns
from driftprint.detection.fingerprint.call_config import CallConfig, ComponentFilter, ComponentFilterState
from driftprint.detection.fingerprint.canonical import (
    ABSENT,
    EVALUATORS,
    MCP,
    MCP_PREFIX,
    PROMPT,
    SUB_AGENT_PREFIX,
    TOOLS,
    compute_digest,
)
from driftprint.detection.fingerprint.hash_key import HashKey
from driftprint.detection.fingerprint.matching import VersionMatcher
from driftprint.detection.fingerprint.prompt_template import PromptTemplate
from driftprint.detection.fingerprint.template_registry import TemplateRegistry, TemplateRegistryState
from driftprint.detection.fingerprint.version import LayerVersion, ObservedConfig, VersionTrackerState
from driftprint.detection.fingerprint.version_tracker import VersionTracker
from driftprint.model.configuration import Configuration, PromptSummary
from driftprint.model.run import AgentId, Run
from driftprint.model.views import FingerprintView

CONFIG_CACHE_SIZE = 48
DYNAMIC_TOOLS_CACHE_SIZE = 6
"""Replaces `CONFIG_CACHE_SIZE` if tools are selected per request. Such configurations are large and rarely recur."""
MAX_SUB_AGENTS = 16

type _ComponentItems = tuple[tuple[str, str], ...]
type _ObservedLayers = tuple[ObservedConfig, ObservedConfig]
"""The behavior-critical layer and the runtime layer."""


@dataclass(frozen=True, slots=True, eq=False)
class Fingerprint:
    behavior: LayerVersion
    runtime: LayerVersion
    digest: str


class FingerprinterState(Struct, forbid_unknown_fields=True):
    component_filter: ComponentFilterState = field(default_factory=ComponentFilterState)
    template_registry: TemplateRegistryState = field(default_factory=TemplateRegistryState)
    behavior: VersionTrackerState = field(default_factory=VersionTrackerState)
    runtime: VersionTrackerState = field(default_factory=VersionTrackerState)
    sub_agents: list[tuple[AgentId, FingerprinterState]] = []


class Fingerprinter:
    def __init__(
        self,
        settings: AgentSettings,
        state: FingerprinterState | None = None,
        *,
        is_sub_agent: bool = False,
        get_agent_settings: Callable[[AgentId], AgentSettings] | None = None,
    ) -> None:
        self.state = state = state or FingerprinterState()
        self.key = HashKey(settings.fingerprint)
        _apply_token_key(state, get_token_key_id(settings))
        self._keeps_text = settings.fingerprint.keep_prompts
        self.component_filter = component_filter = ComponentFilter(settings.fingerprint, state.component_filter)
        self.template_registry = TemplateRegistry(
            state.template_registry, infer_slots=not component_filter.is_strict(PROMPT)
        )
        matcher = VersionMatcher(component_filter, self.template_registry)
        self.behavior = VersionTracker(state.behavior, component_filter, matcher)
        self.runtime = VersionTracker(state.runtime, component_filter, matcher)
        self._get_agent_settings = get_agent_settings or (lambda _: settings)
        self.sub_agents: dict[str, Fingerprinter] = {
            agent.name: Fingerprinter(self._get_agent_settings(agent), sub_state, is_sub_agent=True)
            for agent, sub_state in state.sub_agents
        }
        self._ignores_prompt = component_filter.is_ignored(PROMPT)
        self._evaluator_hash = None if is_sub_agent else settings.evaluators.compute_bundle_hash() or ABSENT
        self._exact_cache: dict[Configuration, tuple[list[PromptTemplate], _ObservedLayers]] = {}
        self._masked_cache: dict[object, _ObservedLayers] = {}
        """Keyed by a configuration without its slot values, for those that differ in every run."""
        self._last_runtime: tuple[_ComponentItems, ObservedConfig] = (), ObservedConfig({})
        self._fingerprint_cache: dict[tuple[LayerVersion, LayerVersion], Fingerprint] = {}
        self._fingerprint_epoch = 0

    def observe_run(self, run: Run) -> Fingerprint:
        """Learn from `run`, and return its fingerprint. The same object is returned until a version is modified."""
        sub_agents = tuple(self._observe_sub_agents(run)) if run.sub_runs else ()
        return self._observe_configuration(run.configuration, run.start, sub_agents)

    def reclassify_run(self, run: Run, original: Fingerprint) -> Fingerprint:
        """Return the fingerprint that an observed run has, given all that was learned since it got `original`."""
        prompts = self._get_prompts(run.configuration)
        templates = [self.template_registry.find_template(prompt) if prompt else None for prompt in prompts]
        behavior, runtime = self._get_layers(run.configuration, templates, ())
        return self._get_fingerprint(
            self.behavior.reclassify_config(behavior, original.behavior),
            self.runtime.reclassify_config(runtime, original.runtime),
        )

    def delete_prompt_text(self) -> bool:
        """Delete stored text unless `fingerprint.keep_prompts` allows it, and return whether there was any."""
        had_text = False
        for template in () if self._keeps_text else self.state.template_registry.templates.values():
            had_text, template.text = had_text or template.text is not None, None
        return any([had_text, *(sub_agent.delete_prompt_text() for sub_agent in self.sub_agents.values())])

    def get_oldest_fingerprint(self) -> Fingerprint:
        trackers = self.state.behavior, self.state.runtime
        return self._get_fingerprint(*(min(tracker.versions, key=lambda version: version.id) for tracker in trackers))

    def build_view(self, fingerprint: Fingerprint) -> FingerprintView:
        behavior, runtime = fingerprint.behavior, fingerprint.runtime
        slots = self.describe_slots(behavior)
        return FingerprintView(fingerprint.digest, self.key.apply_to_layer(behavior.layer), dict(runtime.layer), slots)

    def describe_slots(self, version: LayerVersion) -> tuple[str, ...]:
        """Return a description of each masked component and of each slot in the prompts of `version`."""
        slots = ["the tool list" if name == TOOLS else name for name in self.state.component_filter.masked]
        for template in self.get_templates(version):
            slots += token_patterns.describe_slots(template.pattern)
        return tuple(dict.fromkeys(slots))

    def get_templates(self, version: LayerVersion) -> list[PromptTemplate]:
        get_template = self.template_registry.get_template
        return [template for site in version.call_sites if (template := get_template(site.config.prompt))]

    def _get_fingerprint(self, behavior: LayerVersion, runtime: LayerVersion) -> Fingerprint:
        if (epoch := self.behavior.epoch + self.runtime.epoch) != self._fingerprint_epoch:
            self._fingerprint_cache.clear()
            self._fingerprint_epoch = epoch
        fingerprint = self._fingerprint_cache.get((behavior, runtime))
        if fingerprint is None:
            digest = compute_digest(self.key.apply_to_layer(behavior.layer), runtime.layer)
            fingerprint = self._fingerprint_cache[behavior, runtime] = Fingerprint(behavior, runtime, digest)
        return fingerprint

    def _observe_configuration(
        self, configuration: Configuration, time: int, sub_agents: _ComponentItems
    ) -> Fingerprint:
        cached = None if sub_agents else self._exact_cache.get(configuration)
        templates, (behavior, runtime) = cached or self._parse_configuration(configuration, time, sub_agents)
        run_number = self.state.behavior.run_count + 1
        for template in templates:
            template.run_count += 1
            template.last_run, template.last_seen = run_number, time
        version = self.behavior.observe_config(behavior)
        if self.component_filter.changed:
            self._normalize_versions()
            _, (behavior, _) = self._parse_configuration(configuration, time, sub_agents)
            version = self.behavior.reclassify_config(behavior, version)
        return self._get_fingerprint(version, self.runtime.observe_config(runtime))

    def _parse_configuration(
        self, configuration: Configuration, time: int, sub_agents: _ComponentItems
    ) -> tuple[list[PromptTemplate], _ObservedLayers]:
        """Learn from the prompts of `configuration`, and return their distinct templates and its layers."""
        registry, run_number = self.template_registry, self.state.behavior.run_count + 1
        prompts = self._get_prompts(configuration)
        by_prompt = {
            prompt: registry.observe_prompt(prompt, run_number, time, is_entry_point=prompt == prompts[0])
            for prompt in dict.fromkeys(prompts)
            if prompt
        }
        if registry.replaced_digests:
            self._normalize_versions()
            by_prompt = {prompt: template and registry.find_template(prompt) for prompt, template in by_prompt.items()}
        if registry.changed:
            registry.changed = False
            self._exact_cache.clear()
        templates = [by_prompt[prompt] if prompt else None for prompt in prompts]
        result = list(dict.fromkeys(filter(None, templates))), self._get_layers(configuration, templates, sub_agents)
        # The registry must observe every value of a text slot, and every prompt that may be truncated.
        if not sub_agents and all(t and token_patterns.TEXT_WILDCARD not in t.pattern for t in by_prompt.values()):
            self._put_in_cache(self._exact_cache, configuration, result)
        return result

    def _get_layers(
        self, configuration: Configuration, templates: list[PromptTemplate | None], sub_agents: _ComponentItems
    ) -> _ObservedLayers:
        masked = self.state.component_filter.masked
        requests = tuple(
            (
                template and template.digest,
                request.provider,
                request.model,
                tuple([p[0] if p[0] in masked else p for p in request.parameters]) if masked else request.parameters,
                request.tools,
            )
            for request, template in zip(configuration.request_configs, templates, strict=True)
        )
        key = requests, configuration.mcp_servers, configuration.declared, configuration.runtime, sub_agents
        if (layers := self._masked_cache.get(key)) is None:
            layers = self._build_layers(configuration, templates, sub_agents)
            self._put_in_cache(self._masked_cache, key, layers)
        return layers

    def _build_layers(
        self, configuration: Configuration, templates: list[PromptTemplate | None], sub_agents: _ComponentItems
    ) -> _ObservedLayers:
        component_filter = self.component_filter
        configs = [
            component_filter.build_call_config(request, template.digest if template else None)
            for request, template in zip(configuration.request_configs, templates, strict=True)
        ]
        servers = (name for name in configuration.mcp_servers if not component_filter.is_ignored(MCP_PREFIX + name))
        configs += [CallConfig({MCP: name}) for name in servers]
        items = *configuration.declared, *sub_agents, (EVALUATORS, self._evaluator_hash)
        libraries = [value for name, value in configuration.runtime if name.startswith("instrumentation")]
        has_prompts, has_tools = any(templates), any(config.tools is not None for config in configs)
        telemetry_key = " ".join(map(str, (has_prompts, has_tools, *libraries)))
        if configuration.runtime != self._last_runtime[0]:
            runtime = ObservedConfig(component_filter.filter_components(configuration.runtime))
            self._last_runtime = configuration.runtime, runtime
        return ObservedConfig(component_filter.filter_components(items), configs, telemetry_key), self._last_runtime[1]

    def _put_in_cache[Key, Value](self, cache: dict[Key, Value], key: Key, value: Value) -> None:
        if len(cache) >= (DYNAMIC_TOOLS_CACHE_SIZE if self.component_filter.dynamic_tools else CONFIG_CACHE_SIZE):
            cache.clear()
        cache[key] = value

    def _get_prompts(self, configuration: Configuration) -> list[PromptSummary | None]:
        """Return the prompt of each request, or `None` for all if it is ignored or a declared version replaces it."""
        has_version = configuration.declared and any(name == "version" for name, _ in configuration.declared)
        if has_version or self._ignores_prompt:
            return [None] * len(configuration.request_configs)
        prompts = [request.prompt for request in configuration.request_configs]
        # A run that was journaled before `fingerprint.keep_prompts` was disabled still has its text.
        return prompts if self._keeps_text else [replace(p, text=None) if p and p.text else p for p in prompts]

    def _normalize_versions(self) -> None:
        self.behavior.normalize_versions(self.template_registry.replaced_digests)
        self.component_filter.changed = False
        self.template_registry.replaced_digests.clear()
        self._exact_cache.clear()
        self._masked_cache.clear()

    def _observe_sub_agents(self, run: Run) -> Iterator[tuple[str, str]]:
        """Learn from the sub-agents of `run`, and yield a component for each that has an established version."""
        for agent, configuration in dict(run.sub_runs).items():
            component = SUB_AGENT_PREFIX + agent.name
            if (sub_agent := self.sub_agents.get(agent.name)) is None:
                if len(self.sub_agents) >= MAX_SUB_AGENTS or self.component_filter.is_ignored(component):
                    continue
                sub_agent = Fingerprinter(self._get_agent_settings(agent), is_sub_agent=True)
                self.sub_agents[agent.name] = sub_agent
                self.state.sub_agents.append((agent, sub_agent.state))
            version = sub_agent._observe_configuration(configuration, run.start, ()).behavior
            if version.established:
                version.stable_digest = version.stable_digest or compute_digest(version.layer, {})
                yield component, version.stable_digest


def get_token_key_id(settings: AgentSettings) -> str | None:
    return HashKey(settings.fingerprint).id if settings.fingerprint.is_key_configured else None


def _apply_token_key(state: FingerprinterState, token_key_id: str | None) -> None:
    """After a change of the token key, make the prompts that have slots unknown and learn them again."""
    registry = state.template_registry
    if registry.token_key_id == token_key_id:
        return
    registry.token_key_id = token_key_id
    stale = {
        digest for digest, template in registry.templates.items() if token_patterns.has_wildcards(template.pattern)
    }
    for digest in stale:
        del registry.templates[digest]
    for site in (site for version in state.behavior.versions for site in version.call_sites):
        site.alternative_configs = [config for config in site.alternative_configs if config.prompt not in stale]
        if site.config.prompt in stale:
            del site.config.components[PROMPT]
            state.behavior.restart_learning()


def compute_final_digests(runs: list[Run], settings: AgentSettings) -> list[str]:
    """Return the digest of each of one agent's `runs`, which must be in order, after learning from all of them."""
    fingerprinter = Fingerprinter(settings)
    observed = [(run, fingerprinter.observe_run(run)) for run in runs]
    return [fingerprinter.reclassify_run(run, original).digest for run, original in observed]
