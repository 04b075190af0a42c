"""Assigns each run to a version of one fingerprint layer, and establishes a candidate version once it recurs."""

from driftprint.detection.fingerprint.call_config import CallConfig, ComponentFilter
from driftprint.detection.fingerprint.canonical import Components
from driftprint.detection.fingerprint.component_changes import (
    detect_component_changes,
    record_offered_tools,
    record_parameters,
    split_versions,
)
from driftprint.detection.fingerprint.matching import VersionMatch, VersionMatcher
from driftprint.detection.fingerprint.presence_counter import PresenceCounter
from driftprint.detection.fingerprint.version import CallSite, LayerVersion, ObservedConfig, VersionTrackerState
from driftprint.detection.fingerprint.version_policy import LEARNING_RUNS, MIN_RECURRENCES, WARMUP_RUNS, VersionPolicy

CANDIDATE_TTL_RUNS = 500
MAX_VERSIONS, MAX_CANDIDATES = 24, 6
PRESENCE_CHECK_INTERVAL_RUNS = 5


class VersionTracker:
    def __init__(self, state: VersionTrackerState, component_filter: ComponentFilter, matcher: VersionMatcher) -> None:
        self.state = state
        self.merged_versions: dict[int, LayerVersion] = {}
        """Maps the id of a version that proved to be a duplicate to the version that absorbed it."""
        self.epoch = 0
        """Incremented whenever a cached match or digest may be stale."""
        self._filter, self._matcher = component_filter, matcher
        self._policy = VersionPolicy(state, component_filter, matcher)
        self._fast_path_config: ObservedConfig | None = None
        """The last run's configuration, if a repeat only increments its version's counts and `_fast_path_counters`."""
        self._fast_path_counters: list[PresenceCounter] = []

    def get_version(self, version_id: int | None) -> LayerVersion | None:
        return next((version for version in self.state.versions if version.id == version_id), None)

    def observe_config(self, observed: ObservedConfig) -> LayerVersion:
        """Record one run, and return its version."""
        state = self.state
        run_number = state.run_count = state.run_count + 1
        version = observed.version if observed.epoch == self.epoch else None
        if version and observed is self._fast_path_config:
            version.run_count, version.last_run = version.run_count + 1, run_number
            for counter in self._fast_path_counters:
                counter.pending_count += 1
            return version
        self._fast_path_config = None
        if version is None or (version.id != state.current_id and not observed.is_unambiguous):
            version = self._assign_version(observed)
        version.run_count += 1
        if observed.is_unambiguous:
            version.last_run = run_number
        if not version.established:
            version = self._update_candidate(version)
        is_current = observed.is_unambiguous and version.established
        if is_current:
            state.current_id = version.id
        state.warmed_up = state.warmed_up or min(version.run_count, state.learned_run_count) >= WARMUP_RUNS
        if version is observed.version:
            if observed.matched_sites and self._record_presence(version, observed):
                return self._split_on_component_changes(version)
            if is_current and state.warmed_up and version.run_count >= WARMUP_RUNS:
                self._enable_fast_path(version, observed)
        return version

    def reclassify_config(self, observed: ObservedConfig, original: LayerVersion) -> LayerVersion:
        """Return the version that a run assigned to `original` belongs to now, without recording the run."""
        while original.id in self.merged_versions:
            original = self.merged_versions[original.id]
        is_cached = observed.version is original and observed.epoch == self.epoch
        if is_cached or (original.established and self.get_version(original.id) is not original):
            return original
        matching = [match.version for match in self._match_versions(observed) if not match.conflict_count]
        if not matching or (original in matching and original.established):
            return original
        return min(matching, key=lambda version: (not version.established, abs(version.first_run - original.first_run)))

    def normalize_versions(self, replaced_digests: dict[str, str]) -> None:
        """Apply new masks and `replaced_digests`. Drop all candidates, and merge versions that become equal."""
        distinct_versions: list[LayerVersion] = []
        for version in self._rank_versions():
            if version.established:
                self._policy.normalize_call_sites(version, replaced_digests)
                if duplicate := self._find_duplicate(version, distinct_versions):
                    self._merge_version(version, duplicate)
                else:
                    distinct_versions.append(version)
                    self._mark_modified(version)
        self.state.versions = distinct_versions
        self.epoch += 1

    def _assign_version(self, observed: ObservedConfig) -> LayerVersion:
        state = self.state
        min_last_run = state.run_count - CANDIDATE_TTL_RUNS
        state.versions = [v for v in state.versions if v.established or v.last_run >= min_last_run]
        matches = self._match_versions(observed)
        exact_matches = [match for match in matches if not match.conflict_count]
        if matches:
            self._policy.record_unmatched_values((exact_matches or matches)[0], observed)
        match = exact_matches[0] if exact_matches else self._resolve_conflicts(matches, observed)
        observed.matched_sites = self._merge_observation(match, observed)
        observed.site_ids = frozenset(site.id for site, _ in observed.matched_sites)
        observed.is_unambiguous = sum(other.version.established for other in exact_matches) <= 1
        observed.version, observed.epoch = match.version, self.epoch
        return match.version

    def _match_versions(self, observed: ObservedConfig) -> list[VersionMatch]:
        return [self._matcher.match_version(version, observed) for version in self._rank_versions()]

    def _rank_versions(self) -> list[LayerVersion]:
        """Return the established versions and then the candidates, each with the most recently used first."""
        return sorted(self.state.versions, key=lambda version: (not version.established, -version.last_run))

    def _merge_observation(self, match: VersionMatch, observed: ObservedConfig) -> list[tuple[CallSite, CallConfig]]:
        """Add what `observed` shows for the first time to `match.version`, and return the call site of each call."""
        version, config_by_site = match.version, {}
        modified = not version.layer or not observed.components.keys() <= version.components.keys()
        version.components |= observed.components
        for index, config in enumerate(observed.call_configs):
            site = self._matcher.find_call_site(version, config) if modified else match.call_sites[index]
            if site is None:
                entry_point_count = sum(other.is_entry_point for other in version.call_sites)
                site = version.add_call_site(config, is_entry_point=index == 0 and entry_point_count != 1)
                modified = True
            elif config.prompt or not site.config.prompt or len(version.call_sites) == 1:
                modified |= site.config.merge_unknown(config)
            config_by_site[site] = config
        if modified:
            self._mark_modified(version)
        return list(config_by_site.items())

    def _resolve_conflicts(self, matches: list[VersionMatch], observed: ObservedConfig) -> VersionMatch:
        """Create or amend a version so that it matches `observed`, and return that match."""
        run_number = self.state.run_count
        if not matches:
            version = LayerVersion(self._allocate_id(), first_run=run_number, established=True)
            self._add_version(version)
            return self._matcher.match_version(version, observed)
        if match := next(filter(self._policy.is_amendment, matches), None):
            version = match.version
        else:
            match = min((m for m in matches if m.version.established), key=lambda m: m.conflict_count)
            version = match.version.create_successor(self._allocate_id(), run_number)
            self._policy.set_candidate_criteria(version, match, observed)
            self._add_version(version)
        version.components |= observed.components
        for index, edited in match.edited_sites.items():
            if site := version.get_call_site(edited.id):
                self._policy.replace_config(site, observed.call_configs[index])
        self._mark_modified(version, force_refresh=version.run_count <= LEARNING_RUNS)
        return self._matcher.match_version(version, observed)

    def _update_candidate(self, candidate: LayerVersion) -> LayerVersion:
        """Merge `candidate` into a version that it alternates with, or establish it once it has enough runs."""
        if candidate.mergeable and candidate.run_count > 1:
            for other in self._rank_versions():
                alternates = other.last_run > candidate.first_run and (other.established or other.run_count > 1)
                if other is not candidate and alternates and (other.mergeable or other.base_id is None):
                    return self._merge_candidate(candidate, other)
        if candidate.run_count >= candidate.min_runs:
            candidate.established = True
            base = self.get_version(candidate.base_id)
            for site in candidate.call_sites:
                self._filter.discard_unmatched_values(site.config)
                base_site = base.get_call_site(site.id) if base else None
                if base_site and not self._matcher.is_equivalent(base_site.config, site.config):
                    base_site.add_alternative(site.config)
            self.epoch += 1
        return candidate

    def _merge_candidate(self, candidate: LayerVersion, target: LayerVersion) -> LayerVersion:
        if not self._policy.merge_call_sites(candidate, target):
            candidate.mergeable = False
            return candidate
        self.state.versions.remove(candidate)
        self._merge_version(candidate, target)
        self._mark_modified(target)
        return target

    def _merge_version(self, source: LayerVersion, target: LayerVersion) -> None:
        target.run_count += source.run_count
        self.merged_versions[source.id] = target
        if self.state.current_id == source.id:
            self.state.current_id = target.id

    def _record_presence(self, version: LayerVersion, observed: ObservedConfig) -> bool:
        """Count the run's call sites, parameters and tools. Return whether a test for additions and removals is due."""
        presence = version.call_site_presence = version.call_site_presence or PresenceCounter()
        presence.record_members(observed.site_ids)
        has_varied = presence.has_varied
        for site, config in observed.matched_sites:
            site.last_run = self.state.run_count
            if site.confirmation_count < MIN_RECURRENCES:
                if observed.is_unambiguous:
                    site.confirmation_count += MIN_RECURRENCES
                elif not self._is_base_active(version):  # Otherwise the run may belong to the base version.
                    site.confirmation_count += 1
            has_varied |= record_parameters(site, config, observed.telemetry_key)
        if self._filter.dynamic_tools:
            record_offered_tools(version, observed.call_configs)
            has_varied = True
        return has_varied and version.established and version.run_count % PRESENCE_CHECK_INTERVAL_RUNS == 0

    def _is_base_active(self, version: LayerVersion) -> bool:
        base = self.get_version(version.base_id)
        return base is not None and self.state.run_count - base.last_run < WARMUP_RUNS

    def _enable_fast_path(self, version: LayerVersion, observed: ObservedConfig) -> None:
        """Enable the fast path for `observed` if none of the presence counters that it updates has ever varied."""
        sites = observed.matched_sites
        if (version.call_site_presence and version.call_site_presence.has_varied) or (
            sites and self._filter.dynamic_tools
        ):
            return
        counters = [site.parameter_presence for site, config in sites if config.parameters == site.config.parameters]
        constant = [
            counter for counter in (version.call_site_presence, *counters) if counter and not counter.has_varied
        ]
        if not sites or len(constant) > len(sites):
            self._fast_path_config, self._fast_path_counters = observed, constant

    def _split_on_component_changes(self, old: LayerVersion) -> LayerVersion:
        """Return the version that follows `old` if its presence counts show a change, and otherwise `old`."""
        state = self.state
        if not (changes := detect_component_changes(old)):
            return old
        new = old.create_successor(self._allocate_id(), state.run_count)
        split_versions(old, new, changes)
        if duplicate := self._find_duplicate(new, [version for version in state.versions if version.established]):
            new = duplicate
        else:
            self._add_version(new)
            self._mark_modified(new)
        new.established, new.last_run, state.current_id = True, state.run_count + 1, new.id
        self.epoch += 1
        return new

    def _add_version(self, version: LayerVersion) -> None:
        """Add `version`. At a limit, evict the least recently used, preferring a candidate that never recurred."""
        for established, limit in ((True, MAX_VERSIONS), (False, MAX_CANDIDATES)):
            group = [other for other in self.state.versions if other.established is established]
            if len(group) >= limit:
                self.state.versions.remove(min(group, key=lambda v: (not established and v.run_count > 1, v.last_run)))
        self.state.versions.append(version)

    def _mark_modified(self, version: LayerVersion, *, force_refresh: bool = False) -> None:
        self.epoch += 1
        if force_refresh or not version.established or self.state.learned_run_count <= LEARNING_RUNS:
            version.refresh_layer(self.get_version(version.base_id), dynamic_tools=self._filter.dynamic_tools)

    def _find_duplicate(self, version: LayerVersion, others: list[LayerVersion]) -> LayerVersion | None:
        components = self._get_components(version)
        return next((other for other in others if self._get_components(other) == components), None)

    def _get_components(self, version: LayerVersion) -> Components:
        return version.get_all_components(dynamic_tools=self._filter.dynamic_tools)

    def _allocate_id(self) -> int:
        self.state.last_version_id += 1
        return self.state.last_version_id
