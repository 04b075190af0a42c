"""Maps each system prompt of one agent to a template, and learns the templates' slots online."""

from msgspec import Struct

from driftprint.detection.fingerprint import token_patterns
from driftprint.detection.fingerprint.prompt_diff import extract_common_text
from driftprint.detection.fingerprint.prompt_template import PromptTemplate
from driftprint.detection.fingerprint.template_inference import infer_pattern
from driftprint.detection.fingerprint.token_patterns import (
    TEXT_WILDCARD,
    VALUE_WILDCARD,
    get_phrases,
    has_wildcards,
    is_match,
    match_pattern,
)
from driftprint.model.configuration import PromptSummary

MAX_TEMPLATES, MAX_ABSORBED_PATTERNS = 64, 3
MIN_WIDENING_RUNS = 5
"""A wider template absorbs a narrower one that is still in use after it has had this many runs."""
TEXT_SAMPLE_RUNS = 30
"""The number of runs from which the slots in `PromptTemplate.text` are learned."""
MAX_TRUNCATED_RUNS = 10
"""A prompt that looks truncated for this many consecutive runs is accepted as complete."""


class TemplateRegistryState(Struct, forbid_unknown_fields=True):
    templates: dict[str, PromptTemplate] = {}
    """Keyed by digest."""
    truncated_since_run: int | None = None
    """The run since which a template has been seen only in an apparently truncated form."""
    token_key_id: str | None = None
    """The id of the key of the tokens in `templates`, or `None` for the public default."""


class TemplateRegistry:
    def __init__(self, state: TemplateRegistryState, *, infer_slots: bool) -> None:
        self.state = state
        self.replaced_digests: dict[str, str] = {}
        """Maps the digest of an absorbed template to that of its replacement. The caller clears it."""
        self.changed = False
        """Set when a prompt may match another template than before. The caller resets it."""
        self._templates = state.templates
        self._infer_slots = infer_slots
        self._rebuild_index()

    def get_template(self, digest: str | None) -> PromptTemplate | None:
        return self._templates.get(digest or "")

    def find_template(self, prompt: PromptSummary) -> PromptTemplate | None:
        """Return the known template that matches `prompt`, without learning from it."""
        return self._match_prompt(prompt)[0]

    def observe_prompt(
        self, prompt: PromptSummary, run_number: int, time: int, *, is_entry_point: bool
    ) -> PromptTemplate | None:
        """Learn from `prompt`, and return its template, or `None` if it is a truncated form of a known prompt."""
        template, slot_values = self._match_prompt(prompt)
        if template is None:
            if (prompt.unterminated_count or prompt.truncated) and self._is_truncated(prompt, run_number):
                return None
            template = _create_template(prompt.digest, prompt.tokens, prompt.text, run_number, time)
            template.is_entry_point = is_entry_point
            template.partial_token_count, template.truncated = prompt.unterminated_count, prompt.truncated
            return self._learn_template(template, prompt)
        if template.digest == prompt.digest:
            template.pattern = prompt.tokens  # They differ only after a change of the token key.
        if template.text and prompt.text and template.run_count < TEXT_SAMPLE_RUNS:
            template.text = extract_common_text(template.text, prompt.text)
        if slot_values and template.record_slot_values(slot_values):
            template = self._narrow_template(template, prompt, run_number, time)
        is_confirmed_wider = template.narrower_digest and template.run_count >= MIN_WIDENING_RUNS
        if is_confirmed_wider and (narrower := self._get_active_narrower(template)):
            self._replace_template(narrower, template)
        return template

    def _get_active_narrower(self, wider: PromptTemplate) -> PromptTemplate | None:
        """Return the template that `wider` generalizes, if it has been used since `wider` appeared."""
        narrower = self.get_template(wider.narrower_digest)
        return narrower if narrower and narrower.last_run > wider.first_run else None

    def _match_prompt(self, prompt: PromptSummary) -> tuple[PromptTemplate | None, tuple[str, ...]]:
        """Return the most specific template that matches `prompt`, and the values of its text slots."""
        if exact := self._templates.get(prompt.digest):
            return exact, ()
        for template, phrase_count in self._wildcard_templates:
            if (slot_values := match_pattern(template.pattern, prompt.tokens)) is not None:
                # A permissive template must not absorb an edit of another call site's prompt.
                is_permissive = slot_values and self._max_phrase_count > 2 * phrase_count
                if is_permissive and self._find_edit_source(prompt, min_common_phrases=2 * phrase_count):
                    break
                return template, slot_values
        return None, ()

    def _find_edit_source(self, prompt: PromptSummary, min_common_phrases: int = 1) -> PromptTemplate | None:
        """Return the most recently used of the stable or slotted templates that overlap most with `prompt`."""
        overlaps = {}
        for template in self._templates.values():
            if not template.is_transient or has_wildcards(template.pattern):
                overlap = token_patterns.count_common_phrases(template.pattern, prompt.tokens)
                if overlap >= max(min_common_phrases, 1) and 2 * overlap >= len(get_phrases(template.pattern)):
                    overlaps[template] = overlap
        closest = (template for template, overlap in overlaps.items() if overlap >= 0.9 * max(overlaps.values()))
        return max(closest, key=lambda template: (template.last_run, overlaps[template]), default=None)

    def _learn_template(self, template: PromptTemplate, prompt: PromptSummary) -> PromptTemplate:
        """Add the literal `template` of a new `prompt`, with any slots that it inherits or that can be inferred."""
        for known in list(self._templates.values()):
            if _is_completion(prompt.tokens, known):
                self._replace_template(known, template)
        source = self._find_edit_source(prompt)
        if source and has_wildcards(source.pattern):
            pattern = token_patterns.apply_edit(source.pattern, prompt.tokens)
            if has_wildcards(pattern) and is_match(pattern, prompt.tokens):
                template = self._set_pattern(template, pattern)
                self._record_widening(source, template, prompt)
                self._absorb_literal_templates(template)
        if self._infer_slots and (inferred := infer_pattern(template, list(self._templates.values()))):
            template = self._set_pattern(template, inferred)
            for known in list(self._templates.values()):
                if known is not template and is_match(inferred, known.pattern):
                    self._absorb_template(known, template)
        return self._add_template(template)

    def _record_widening(self, source: PromptTemplate, wider: PromptTemplate, prompt: PromptSummary) -> None:
        if not is_match(wider.pattern, source.pattern):
            return
        # Applications often omit the heading of an empty block.
        has_empty_slot = "" in (match_pattern(wider.pattern, prompt.tokens) or ())
        if source.is_transient or (has_empty_slot and not token_patterns.drops_phrases(source.pattern, wider.pattern)):
            self._replace_template(source, wider)
        else:
            wider.narrower_digest = source.digest

    def _absorb_literal_templates(self, template: PromptTemplate) -> None:
        """Replace the transient literal templates that were instances of `template` before its slots were known."""
        for known in list(self._templates.values()):
            if known.is_transient and not has_wildcards(known.pattern) and is_match(template.pattern, known.pattern):
                self._replace_template(known, template)

    def _absorb_template(self, known: PromptTemplate, inferred: PromptTemplate) -> None:
        if inferred.pattern == TEXT_WILDCARD and not known.is_transient:
            return
        if known.is_transient or known.is_daily or _is_instance(known, inferred) or known.last_run > inferred.first_run:
            self._replace_template(known, inferred)
        else:
            # If the template without the block never recurs, the block was added to the prompt, which is an edit.
            inferred.narrower_digest = known.digest

    def _narrow_template(
        self, template: PromptTemplate, prompt: PromptSummary, run_number: int, time: int
    ) -> PromptTemplate:
        """Move constant affixes out of the slots. They belong to the edit that widened a slot, or are an edit."""
        active = self._get_active_narrower(template)
        # Next to a template without a text slot, the affixes are the heading of an optional block.
        is_provisional = (
            template.narrower_digest is not None
            and template.is_transient
            and (active is None or TEXT_WILDCARD in active.pattern)
        )
        selected = [b.has_constant_affix if is_provisional else b.has_new_affix for b in template.slot_boundaries]
        if not any(selected):
            return template
        pattern = template.build_narrower_pattern(selected)
        template.slot_boundaries = []
        is_optional = any(is_match(pattern, absorbed) for absorbed in template.absorbed_patterns)
        if is_optional or not is_match(pattern, prompt.tokens):
            return template
        narrower = _create_template(token_patterns.hash_pattern(pattern), pattern, prompt.text, run_number, time)
        if is_provisional:
            self._replace_template(template, narrower)
        return self._add_template(narrower)

    def _is_truncated(self, prompt: PromptSummary, run_number: int) -> bool:
        complete = [template for template in self._templates.values() if _is_prefix(prompt, template)]
        if not complete or prompt.truncated:
            return bool(complete)
        since_run = self.state.truncated_since_run
        if since_run is None or any(template.last_run >= since_run for template in complete):
            since_run = self.state.truncated_since_run = run_number
        return run_number - since_run < MAX_TRUNCATED_RUNS

    def _set_pattern(self, template: PromptTemplate, pattern: str) -> PromptTemplate:
        """Give `template` the new `pattern`, and return it or the registered template that already has that pattern."""
        digest = token_patterns.hash_pattern(pattern)
        if template.digest in self.replaced_digests.values():
            self.replaced_digests[template.digest] = digest
        template.digest, template.pattern, template.truncated = digest, pattern, False
        return self._templates.get(digest, template)

    def _replace_template(self, old: PromptTemplate, new: PromptTemplate) -> None:
        del self._templates[old.digest]
        self.replaced_digests[old.digest] = new.digest
        new.run_count = max(new.run_count, old.run_count)
        if TEXT_WILDCARD in old.pattern and is_match(new.pattern, old.pattern):
            patterns = [*new.absorbed_patterns, *old.absorbed_patterns, old.pattern]
            new.absorbed_patterns = patterns[-MAX_ABSORBED_PATTERNS:]
        if new.narrower_digest == old.digest:
            new.narrower_digest = None
        self._rebuild_index()

    def _add_template(self, template: PromptTemplate) -> PromptTemplate:
        if template.digest not in self._templates and len(self._templates) >= MAX_TEMPLATES:
            del self._templates[min(self._templates.values(), key=lambda t: (t.run_count >= 3, t.last_run)).digest]
        template = self._templates.setdefault(template.digest, template)
        self._rebuild_index()
        return template

    def _rebuild_index(self) -> None:
        """Order the templates that have wildcards from the most to the least specific."""
        phrase_counts = [(template, len(get_phrases(template.pattern))) for template in self._templates.values()]
        self._wildcard_templates = sorted(
            ((template, count) for template, count in phrase_counts if has_wildcards(template.pattern)),
            key=lambda item: (-item[1], -len(item[0].pattern), item[0].pattern.count(VALUE_WILDCARD)),
        )
        self._max_phrase_count = max((count for _, count in phrase_counts), default=0)
        self.changed = True


def _create_template(digest: str, pattern: str, text: str | None, run_number: int, time: int) -> PromptTemplate:
    return PromptTemplate(digest, pattern, run_number, run_number, time, time, text=text)


def _is_instance(known: PromptTemplate, inferred: PromptTemplate) -> bool:
    """Return whether `known` fills the slots of `inferred`, as opposed to lacking one of its blocks."""
    has_more_phrases = len(get_phrases(known.pattern)) > len(get_phrases(inferred.pattern))
    return has_more_phrases or TEXT_WILDCARD not in inferred.pattern


def _is_completion(tokens: str, known: PromptTemplate) -> bool:
    """Return whether `known` is a truncated form of `tokens`. One that ends on a whole phrase was edited instead."""
    if not known.partial_token_count or not (known.truncated or known.run_count < 3):
        return False
    return (
        len(tokens) >= len(known.pattern)
        and tokens.startswith(known.pattern[: -known.partial_token_count])
        and not tokens.startswith(known.pattern)
    )


def _is_prefix(prompt: PromptSummary, template: PromptTemplate) -> bool:
    """Return whether `prompt` may be a truncated instance of `template`."""
    complete_tokens = prompt.tokens[: len(prompt.tokens) - prompt.unterminated_count]
    missing = token_patterns.get_unmatched_suffix(template.pattern, complete_tokens)
    if not missing or (not prompt.truncated and template.pattern.startswith(prompt.tokens)):
        return False
    # If the template also lacks final punctuation, a short missing suffix may be an edit of its last line.
    return prompt.truncated or not template.partial_token_count or len(get_phrases(missing)) > 3
