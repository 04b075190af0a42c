"""Infers slots: positions at which several prompts from the same period differ."""

from itertools import groupby

from driftprint.detection.fingerprint import token_patterns
from driftprint.detection.fingerprint.prompt_template import PromptTemplate
from driftprint.detection.fingerprint.token_patterns import TEXT_WILDCARD, get_phrases

INFERENCE_WINDOW_RUNS = 300
MIN_NAME_VARIANTS, MIN_NUMBER_VARIANTS, MIN_TEXT_VARIANTS = 3, 4, 5
"""The number of distinct prompts that imply a slot. Two may be an edit or a canary."""
MIN_DOWNSTREAM_VARIANTS = 10
"""Applies after the first model call, where a few branches of a graph often share most of their prompt."""
MIN_WHOLE_PROMPT_VARIANTS = 16


def infer_pattern(newest: PromptTemplate, known: list[PromptTemplate]) -> str | None:
    """Return a pattern with slots that matches `newest` and enough `known` templates, if there is one."""
    # Templates that first appeared in the same run are different call sites, not variants.
    others = [template for template in known if template.first_run != newest.first_run]
    recent = [t for t in others if t.is_daily or newest.first_run - t.last_run <= INFERENCE_WINDOW_RUNS]
    transient = [template for template in recent if template.is_transient or template.is_daily]
    return (
        _infer_value_slots(newest, recent, transient)
        or _infer_text_slots(newest, recent, transient)
        or _infer_whole_prompt_slot(newest, transient)
    )


def _infer_value_slots(
    newest: PromptTemplate, recent: list[PromptTemplate], transient: list[PromptTemplate]
) -> str | None:
    phrases = get_phrases(newest.pattern)
    variants = [template for template in recent if get_phrases(template.pattern) == phrases]
    stable = [template for template in variants if template not in transient]
    # One stable variant counts: it may be that of the agent's only user so far.
    group = _sort_by_first_run([*stable[-1:], *(template for template in variants if template in transient), newest])
    while len(group) >= MIN_NAME_VARIANTS and len({len(template.pattern) for template in group}) == 1:
        columns = list(zip(*(template.pattern for template in group), strict=True))
        if (consistent := _exclude_edits(group, columns)) is group:
            varying = "".join(token for column in columns if len(set(column)) > 1 for token in column)
            min_variants = MIN_NAME_VARIANTS if token_patterns.has_only_names(varying) else MIN_NUMBER_VARIANTS
            return _merge_group(group) if len(group) >= min_variants else None
        group = consistent
    return None


def _infer_text_slots(
    newest: PromptTemplate, recent: list[PromptTemplate], transient: list[PromptTemplate]
) -> str | None:
    if len(transient) + 1 < (MIN_TEXT_VARIANTS if newest.is_entry_point else MIN_DOWNSTREAM_VARIANTS):
        return None
    for count_overlap in (token_patterns.count_common_affixes, token_patterns.count_common_phrases):
        overlaps = [count_overlap(newest.pattern, template.pattern) for template in transient]
        if min_overlap := 0.75 * sorted(overlaps)[-2]:
            break
    else:
        return None
    similar = (template for template, overlap in zip(transient, overlaps, strict=True) if overlap >= min_overlap)
    group = _sort_by_first_run([*similar, newest])
    single_use_count = sum(template.run_count <= 1 for template in group)
    if not newest.is_entry_point and len(group) < MIN_DOWNSTREAM_VARIANTS and single_use_count < MIN_TEXT_VARIANTS:
        return None
    while len(group) >= MIN_TEXT_VARIANTS:
        pattern = _merge_group(group)
        rows = [token_patterns.match_pattern(pattern, template.pattern) for template in group]
        if None in rows or not get_phrases(pattern):
            return None
        if (consistent := _exclude_edits(group, list(zip(*filter(None, rows), strict=True)))) is group:
            return _widen_optional_block(pattern, group, recent)
        group = consistent
    return None


def _widen_optional_block(pattern: str, group: list[PromptTemplate], recent: list[PromptTemplate]) -> str:
    """Include a block's heading in its slot if a template without the block has been in use throughout."""
    first_run, second_run, *_, last_run = (template.first_run for template in group)
    for template in recent:
        # A block that was long absent and then frequent is being rolled out, which is an edit.
        is_concurrent = template.last_run > second_run and first_run - template.first_run <= 2 * (last_run - first_run)
        if is_concurrent and token_patterns.adds_only_blocks(template.pattern, pattern):
            return token_patterns.merge_patterns(template.pattern, pattern)
    return pattern


def _infer_whole_prompt_slot(newest: PromptTemplate, transient: list[PromptTemplate]) -> str | None:
    unrelated_count = sum(token_patterns.compute_similarity(t.pattern, newest.pattern) < 0.2 for t in transient)
    return TEXT_WILDCARD if unrelated_count >= MIN_WHOLE_PROMPT_VARIANTS else None


def _exclude_edits(group: list[PromptTemplate], columns: list[tuple[str, ...]]) -> list[PromptTemplate]:
    """Return the templates that agree with the newest in the first edited column, or `group` itself if there is none.

    A column is an edit, not a slot, if its value changed only once or differs in only one template.
    """
    for column in columns:
        if len(set(column)) == 2:
            newest_count = column.count(column[-1])
            if len(list(groupby(column))) == 2 or 1 in (newest_count, len(column) - newest_count):
                return [template for template, value in zip(group, column, strict=True) if value == column[-1]]
    return group


def _sort_by_first_run(group: list[PromptTemplate]) -> list[PromptTemplate]:
    """Return one template for each distinct `first_run`, in ascending order."""
    return sorted({template.first_run: template for template in group}.values(), key=lambda t: t.first_run)


def _merge_group(group: list[PromptTemplate]) -> str:
    patterns = [template.pattern for template in group]
    return token_patterns.drop_boilerplate(token_patterns.merge_all_patterns(patterns), patterns)
