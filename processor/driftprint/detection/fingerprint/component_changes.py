"""Detects changes that no single run shows: a replaced call site, or an added or removed parameter or dynamic tool."""

from collections.abc import Iterator

from msgspec import Struct

from driftprint.detection.fingerprint.call_config import CallConfig
from driftprint.detection.fingerprint.canonical import ABSENT, OFFERED, TOOL_PREFIX
from driftprint.detection.fingerprint.presence_counter import WARMUP_OBSERVATIONS, PresenceCounter, PresenceRecord
from driftprint.detection.fingerprint.version import CallSite, LayerVersion

ADDITION_ALPHA, REMOVAL_ALPHA = 1e-6, 1e-8
REPLACEMENT_ALPHA = 1e-4
"""Less strict than `REMOVAL_ALPHA`, because a replacement also requires a new call site."""
MIN_NEW_SITE_COUNT, MIN_OLD_SITE_COUNT = 3, 10
MAX_OVERLAP_RUNS = 500
"""The longest period in which a call site and its replacement may both occur."""
MAX_ABSENT_COMPONENTS = 32


class ComponentChanges(Struct):
    replaced_sites: list[tuple[CallSite, CallSite]]
    """Pairs of an old call site and its replacement."""
    added: dict[str, list[CallSite]] = {}
    """Maps a generation parameter or `tool.NAME` to the call sites that have it. So does `removed`."""
    removed: dict[str, list[CallSite]] = {}

    def __bool__(self) -> bool:
        return bool(self.replaced_sites or self.added or self.removed)


def record_parameters(site: CallSite, config: CallConfig, telemetry_key: str) -> bool:
    """Count the generation parameters of one call, and return whether those of `site` have ever varied."""
    if site.parameter_presence is None or telemetry_key != site.telemetry_key:
        # Which parameters are reported depends on the instrumentation and its content capture.
        site.parameter_presence, site.telemetry_key = PresenceCounter(), telemetry_key
    # A call without any parameters indicates missing telemetry, not a removal.
    if config.parameters or not site.config.parameters:
        site.parameter_presence.record_members(config.parameters)
    return site.parameter_presence.has_varied


def record_offered_tools(version: LayerVersion, configs: list[CallConfig]) -> None:
    if tool_sets := [config.tools for config in configs if config.tools is not None]:
        presence = version.tool_presence = version.tool_presence or PresenceCounter()
        tools = tool_sets[0].union(*tool_sets[1:])
        # The turns of a conversation share their tools and are not independent samples, so repeats are subsampled.
        if tools != presence.current_members or version.run_count % 7 == 0:
            presence.record_members(tools)


def detect_component_changes(version: LayerVersion) -> ComponentChanges:
    changes = ComponentChanges(list(_find_replaced_sites(version)))
    parameter_counters = [(site.parameter_presence, "", [site]) for site in version.call_sites]
    for presence, prefix, sites in (*parameter_counters, (version.tool_presence, TOOL_PREFIX, version.call_sites)):
        if presence is None or not presence.has_varied:
            continue
        added, removed = presence.find_added(ADDITION_ALPHA), presence.find_removed(REMOVAL_ALPHA)
        for sites_by_component, members in ((changes.added, added), (changes.removed, removed)):
            for component in sorted(prefix + member for member in members):
                if affected := [site for site in sites if site.config.has_component(component)]:
                    sites_by_component.setdefault(component, []).extend(affected)
        for member in removed:
            presence.extend_absence_limit(member)
    return changes


def split_versions(old: LayerVersion, new: LayerVersion, changes: ComponentChanges) -> None:
    """Remove the additions from `old`, which had absorbed them as unknowns, and the removals from its copy `new`."""
    copies = {site.id: site for site in new.call_sites}
    for replaced, replacement in changes.replaced_sites:
        copies[replacement.id].is_entry_point |= replaced.is_entry_point
        copies[replacement.id].add_alternative(replaced.config)
        replaced.add_alternative(replacement.config)
        new.call_sites = [site for site in new.call_sites if site.id != replaced.id]
        old.call_sites = [site for site in old.call_sites if site is not replacement]
    for component, sites in changes.added.items():
        _remove_component(component, old.call_sites if component.startswith(TOOL_PREFIX) else sites)
    for component, sites in changes.removed.items():
        affected = new.call_sites if component.startswith(TOOL_PREFIX) else [copies[site.id] for site in sites]
        _remove_component(component, affected)
    values = dict.fromkeys(changes.added, OFFERED) | dict.fromkeys(changes.removed, ABSENT)
    new.changed_components |= {name: value for name, value in values.items() if name.startswith(TOOL_PREFIX)}


def _remove_component(component: str, sites: list[CallSite]) -> None:
    for site in sites:
        site.config = site.config.copy_without(component)
        site.absent_components = [*site.absent_components[-MAX_ABSENT_COMPONENTS:], component]


def _find_replaced_sites(version: LayerVersion) -> Iterator[tuple[CallSite, CallSite]]:
    presence = version.call_site_presence
    if presence is None or not presence.has_varied:
        return
    for old in filter(None, map(version.get_call_site, sorted(presence.find_removed(REPLACEMENT_ALPHA)))):
        for new in version.call_sites:
            record = presence.records.get(new.id)
            is_same_kind = new.config.is_mcp_server is old.config.is_mcp_server
            if record and is_same_kind and _is_replacement(record, presence.records[old.id]):
                yield old, new


def _is_replacement(new: PresenceRecord, old: PresenceRecord) -> bool:
    """Return whether `new` began about when `old` ended, and has a comparable frequency."""
    return (
        new.first_index > old.first_index + WARMUP_OBSERVATIONS
        and new.last_index > old.last_index
        and new.count >= MIN_NEW_SITE_COUNT
        and old.count >= MIN_OLD_SITE_COUNT
        and -MAX_OVERLAP_RUNS <= new.first_index - old.last_index <= 10 / old.frequency
        and new.frequency >= old.frequency / 3
    )
