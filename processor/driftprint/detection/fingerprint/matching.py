"""Matches the calls of a run to a version: each is a known call site, an edit of one, or a new call site."""

from msgspec import Struct

from driftprint.detection.fingerprint import token_patterns
from driftprint.detection.fingerprint.call_config import CallConfig, ComponentFilter
from driftprint.detection.fingerprint.canonical import MODEL, TOOL_PREFIX
from driftprint.detection.fingerprint.template_registry import TemplateRegistry
from driftprint.detection.fingerprint.token_patterns import compute_similarity
from driftprint.detection.fingerprint.version import CallSite, LayerVersion, ObservedConfig

MIN_PROMPT_RUNS = 10
"""Until a prompt has this many runs, a similar prompt may be another value of a slot that is not yet inferred."""
MIN_PROMPT_SIMILARITY = 0.5
MIN_MANDATORY_SITE_RUNS = 15
"""A call site is mandatory if every run has included it, and there have been at least this many."""


class VersionMatch(Struct):
    version: LayerVersion
    call_sites: list[CallSite | None]
    """For each call of the run, the call site that accepts it."""
    edited_sites: dict[int, CallSite]
    """Maps the index of a call that no call site accepts to the call site that it replaces."""
    changed_components: list[str]
    """The components outside call sites that differ."""

    @property
    def conflict_count(self) -> int:
        return len(self.edited_sites) + len(self.changed_components)


class VersionMatcher:
    def __init__(self, component_filter: ComponentFilter, templates: TemplateRegistry) -> None:
        self._filter = component_filter
        self._templates = templates

    def match_version(self, version: LayerVersion, observed: ObservedConfig) -> VersionMatch:
        matched = [self.find_call_site(version, config) for config in observed.call_configs]
        edited: dict[int, CallSite] = {}
        for index, config in enumerate(observed.call_configs):
            if matched[index] is None:
                unmatched = [site for site in version.call_sites if site not in matched and site not in edited.values()]
                if site := self._find_replaced_site(config, unmatched, version, is_first_call=index == 0):
                    edited[index] = site
        changed = [name for name, value in observed.components.items() if version.components.get(name, value) != value]
        return VersionMatch(version, matched, edited, changed)

    def find_call_site(self, version: LayerVersion, config: CallConfig) -> CallSite | None:
        """Return the call site of `version` that accepts `config`, preferring one with the same prompt."""
        dynamic_tools = self._filter.dynamic_tools
        accepting = [site for site in version.call_sites if site.accepts_config(config, dynamic_tools=dynamic_tools)]
        if same_prompt := [site for site in accepting if site.config.prompt == config.prompt]:
            return same_prompt[0]
        # If other call sites report a prompt, one that reports none has none, and must not absorb an edited prompt.
        if config.prompt and any(site.config.prompt for site in version.call_sites):
            return None
        return accepting[0] if accepting else None

    def find_differences(self, first: CallConfig, second: CallConfig) -> list[str]:
        return first.find_differences(second, dynamic_tools=self._filter.dynamic_tools)

    def is_equivalent(self, first: CallConfig, second: CallConfig) -> bool:
        return (
            first.prompt == second.prompt
            and first.is_mcp_server is second.is_mcp_server
            and not self.find_differences(first, second)
        )

    def is_possible_slot(self, old: CallConfig, new: CallConfig) -> bool:
        """Return whether the prompts differ only at positions that usually hold user names or data."""
        before, after = self._templates.get_template(old.prompt), self._templates.get_template(new.prompt)
        if before is None or after is None or before is after:
            return False
        return after.narrower_digest is not None or token_patterns.differs_only_in_data(before.pattern, after.pattern)

    def _find_replaced_site(
        self, config: CallConfig, unmatched: list[CallSite], version: LayerVersion, *, is_first_call: bool
    ) -> CallSite | None:
        """Return the call site in `unmatched` of which `config` is an edit, or `None` if it is a new call site."""
        for site in unmatched:
            if any(self.is_equivalent(config, alternative) for alternative in site.alternative_configs):
                return site
        if config.is_mcp_server:
            return None
        if same_prompt := [site for site in unmatched if config.prompt and site.config.prompt == config.prompt]:
            return min(same_prompt, key=lambda site: self._compute_distance(config, site))
        entry_points = [site for site in version.call_sites if site.is_entry_point]
        replaces_entry_point = is_first_call and len(entry_points) == 1 and entry_points[0] in unmatched
        entry_point = entry_points[0] if replaces_entry_point else None
        if config.prompt:
            return self._find_site_by_prompt(config, unmatched, version) or entry_point
        return entry_point or self._find_site_without_prompt(config, unmatched, version)

    def _find_site_by_prompt(
        self, config: CallConfig, unmatched: list[CallSite], version: LayerVersion
    ) -> CallSite | None:
        get_template = self._templates.get_template
        new = get_template(config.prompt)
        templates = {site: template for site in version.call_sites if (template := get_template(site.config.prompt))}
        if new is None or not (candidates := [site for site in unmatched if site in templates]):
            return None
        similarities = {site: compute_similarity(new.pattern, templates[site].pattern) for site in candidates}
        best = max(candidates, key=lambda site: (similarities[site], -self._compute_distance(config, site)))
        old, similarity = templates[best], similarities[best]
        if (
            similarity < MIN_PROMPT_SIMILARITY
            or old.run_count < MIN_PROMPT_RUNS
            or self._compute_distance(config, best) > 2
        ):
            return None
        # Call sites often share a preamble. An edit is either closer to the old prompt than the siblings are, or it
        # changes the part that they all share.
        other_patterns = sorted({template.pattern for template in templates.values() if template is not old})
        other_similarities = {pattern: compute_similarity(old.pattern, pattern) for pattern in other_patterns}
        if similarity > max(other_similarities.values(), default=0) + 0.1:
            return best
        siblings = [pattern for pattern in other_patterns if other_similarities[pattern] >= MIN_PROMPT_SIMILARITY]
        shared_pattern = token_patterns.merge_all_patterns([old.pattern, *siblings])
        return best if siblings and not token_patterns.is_match(shared_pattern, new.pattern) else None

    def _find_site_without_prompt(
        self, config: CallConfig, unmatched: list[CallSite], version: LayerVersion
    ) -> CallSite | None:
        """Match only a tool edit or a small change to a mandatory site. Any other call may be a new branch."""
        for site in unmatched:
            differences = self.find_differences(config, site.config)
            if site.config.is_mcp_server or site.config.prompt or not differences:
                continue
            if all(name.startswith(TOOL_PREFIX) for name in differences):
                return site
            record = version.call_site_presence.get_record(site.id) if version.call_site_presence else None
            is_mandatory = record and record.count >= MIN_MANDATORY_SITE_RUNS and record.frequency == 1
            new_tools, old_tools = config.tools or frozenset(), site.config.tools or frozenset()
            has_similar_tools = len(new_tools ^ old_tools) <= len(new_tools & old_tools)
            if is_mandatory and has_similar_tools and self._compute_distance(config, site) == 1:
                return site
        return None

    def _compute_distance(self, config: CallConfig, site: CallSite) -> int:
        """Return the number of differing components. The model counts twice."""
        differences = self.find_differences(config, site.config)
        return len(differences) + (MODEL in differences)
