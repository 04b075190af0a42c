"""Decides whether a conflicting run is a new candidate, amends a recent version, or shows a dynamic component."""

from driftprint.detection.fingerprint.call_config import COMMONLY_DYNAMIC, CallConfig, ComponentFilter
from driftprint.detection.fingerprint.canonical import MODEL, PROMPT, SUB_AGENT_PREFIX, TOOL_PREFIX
from driftprint.detection.fingerprint.matching import VersionMatch, VersionMatcher
from driftprint.detection.fingerprint.version import CallSite, LayerVersion, ObservedConfig, VersionTrackerState

LEARNING_RUNS = 30
"""During an agent's first runs, up to this many, the digest of a version follows what is learned about it."""
WARMUP_RUNS = 15
"""Until some version has this many runs, configurations that alternate are treated as branches of one version."""
MIN_RECURRENCES, MIN_SLOT_LIKE_RECURRENCES = 3, 12
AMENDMENT_WINDOW_RUNS = 100


class VersionPolicy:
    def __init__(self, state: VersionTrackerState, component_filter: ComponentFilter, matcher: VersionMatcher) -> None:
        self._state, self._filter, self._matcher = state, component_filter, matcher

    def set_candidate_criteria(self, candidate: LayerVersion, match: VersionMatch, observed: ObservedConfig) -> None:
        """Set `candidate.min_runs` and `candidate.mergeable` from the conflicts in `match`."""
        state = self._state
        edits = [(site.config, observed.call_configs[index]) for index, site in match.edited_sites.items()]
        differing = {component for edit in edits for component in self._matcher.find_differences(*edit)}
        changed = match.changed_components
        candidate.min_runs = MIN_RECURRENCES
        if changed and not edits and all(name.startswith(SUB_AGENT_PREFIX) for name in changed):
            candidate.min_runs = 1  # The sub-agent's version has already recurred.
        if changed or any(map(self._filter.is_strict, differing)):
            return
        is_slot_like = differing == {PROMPT} and all(self._matcher.is_possible_slot(*edit) for edit in edits)
        if not state.warmed_up:
            candidate.min_runs = WARMUP_RUNS if differing & {PROMPT, *COMMONLY_DYNAMIC} else WARMUP_RUNS // 2
        elif is_slot_like or (differing == {PROMPT} and self._is_short_lived(match.version)):
            candidate.min_runs = MIN_SLOT_LIKE_RECURRENCES
        may_be_dynamic = is_slot_like or differing <= COMMONLY_DYNAMIC
        candidate.mergeable = not state.warmed_up or (may_be_dynamic and state.learned_run_count <= LEARNING_RUNS)

    def is_amendment(self, match: VersionMatch) -> bool:
        """Return whether the conflicts in `match` belong to the same change that created `match.version`.

        One change can edit several call sites, and each run shows only those on its path.
        """
        version = match.version
        max_idle_runs = AMENDMENT_WINDOW_RUNS if version.established else WARMUP_RUNS
        return (
            version.base_id is not None
            and not version.mergeable
            and not match.changed_components
            and version.run_count <= AMENDMENT_WINDOW_RUNS
            and self._state.run_count - version.last_run <= max_idle_runs
            and all(site.confirmation_count < MIN_RECURRENCES for site in match.edited_sites.values())
        )

    def replace_config(self, site: CallSite, config: CallConfig) -> None:
        """Give `site` a copy of `config`. Keep the old prompt and tools where `config` does not show them."""
        old, new = site.config, config.copy()
        site.alternative_configs = [c for c in site.alternative_configs if not self._matcher.is_equivalent(c, config)]
        site.add_alternative(old)
        if old.prompt and not new.prompt:
            new.components[PROMPT] = old.prompt
        if new.tools is None or self._filter.dynamic_tools:
            tool_components = {name: value for name, value in old.components.items() if name.startswith(TOOL_PREFIX)}
            new.merge_unknown(CallConfig(tool_components, old.tools))
        site.config = new
        site.absent_components = [name for name in site.absent_components if not config.has_component(name)]

    def record_unmatched_values(self, match: VersionMatch, observed: ObservedConfig) -> None:
        """Report the values in which an unmatched call differs from a call site with the same prompt and model."""
        for config, matched_site in zip(observed.call_configs, match.call_sites, strict=True):
            if matched_site is not None:
                continue
            for site in match.version.call_sites:
                differing = self._matcher.find_differences(config, site.config)
                if PROMPT in differing or MODEL in differing or site.config.is_mcp_server:
                    continue
                for component in differing:
                    for source in (config,) if self._state.warmed_up else (site.config, config):
                        value = source.get_value(component)
                        self._filter.record_unmatched_value(component, value, self._state.run_count)

    def normalize_call_sites(self, version: LayerVersion, replaced_digests: dict[str, str]) -> None:
        """Apply the current masks and `replaced_digests`, and merge the call sites that become equivalent."""
        is_equivalent = self._matcher.is_equivalent
        distinct_sites: list[CallSite] = []
        for site in version.call_sites:
            for config in (site.config, *site.alternative_configs):
                self._filter.apply_masks(config)
                for _ in replaced_digests:  # Replacements can chain.
                    if config.prompt in replaced_digests:
                        config.components[PROMPT] = replaced_digests[config.components[PROMPT]]
            if duplicate := next((other for other in distinct_sites if is_equivalent(other.config, site.config)), None):
                duplicate.config.merge_unknown(site.config)
                duplicate.is_entry_point |= site.is_entry_point
            else:
                distinct_sites.append(site)
        version.call_sites = distinct_sites
        for site in distinct_sites:
            site.alternative_configs = [
                config for config in site.alternative_configs if not self._matcher.find_call_site(version, config)
            ]

    def merge_call_sites(self, source: LayerVersion, target: LayerVersion) -> bool:
        """Add the confirmed call sites of `source` to `target`. Return `False` if a strict component forbids it."""
        new_sites = [
            site
            for site in source.call_sites
            if site.confirmation_count and not self._matcher.find_call_site(target, site.config)
        ]
        pairs = [
            (new, known, self._matcher.find_differences(new.config, known.config))
            for new in new_sites
            for known in target.call_sites
        ]
        if any(self._filter.is_strict(component) for _, _, differing in pairs for component in differing):
            return False
        for new, known, differing in pairs:
            if new.is_entry_point and known.is_entry_point and COMMONLY_DYNAMIC.issuperset(differing):
                for component in differing:
                    self._filter.mask_component(component)
        for site in new_sites:
            target.add_call_site(site.config, is_entry_point=site.is_entry_point)
        self.normalize_call_sites(target, {})
        return True

    def _is_short_lived(self, version: LayerVersion) -> bool:
        """Return whether `version` appeared early and has few runs, as with a slot that is filled per session."""
        is_early = version.first_run - self._state.learning_start <= 2 * LEARNING_RUNS
        return version.base_id is not None and is_early and version.run_count < LEARNING_RUNS
