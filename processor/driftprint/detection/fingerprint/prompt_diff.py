"""Word diffs of prompt text, which is available only if `fingerprint.keep_prompts` is enabled."""

import re
from difflib import SequenceMatcher

EDIT_DESCRIPTION = "system prompt edited"
SLOT = "<slot>"
CONTEXT_WORDS = 4
MAX_SEGMENT_WORDS = 40
MAX_HUNKS = 8
_NEARBY_SLOTS = re.compile(rf"{SLOT}(?:(?: \S+){{0,3}}? {SLOT})+")
"""Slots that are separated only by a few words, which two values of one slot share by chance."""


def extract_common_text(known: str, sample: str) -> str:
    """Return the words that two instances of a template share, with `SLOT` where they differ."""
    if known == sample:
        return known
    words = known.split()
    opcodes = SequenceMatcher(None, words, sample.split()).get_opcodes()
    parts = (" ".join(words[start:end]) if tag == "equal" else SLOT for tag, start, end, _, _ in opcodes)
    return _NEARBY_SLOTS.sub(SLOT, " ".join(parts))


def format_word_diff(old: str, new: str) -> str:
    """Return the differences outside slots, in the format of `git diff --word-diff`."""
    old_words, new_words = old.split(), new.split()
    hunks = []
    for opcodes in SequenceMatcher(None, old_words, new_words).get_grouped_opcodes(CONTEXT_WORDS):
        parts = []
        for tag, old_start, old_end, new_start, new_end in opcodes:
            removed, added = _join_words(old_words[old_start:old_end]), _join_words(new_words[new_start:new_end])
            if tag == "equal":
                parts.append(removed)
            elif SLOT in (removed, added):
                parts.append(SLOT)
            else:
                parts.append((removed and f"[-{removed}-]") + (added and f"{{+{added}+}}"))
        if any(part.startswith(("[-", "{+")) for part in parts):
            hunks.append(" ".join(parts))
    return " … ".join(hunks[:MAX_HUNKS])


def remove_word_diff(description: str) -> str:
    """Return `description` up to its first word diff, which has no delimited end."""
    start, separator, _ = description.partition(f"{EDIT_DESCRIPTION}: ")
    return start + EDIT_DESCRIPTION + ")" * (start.count("(") - start.count(")") > 0) if separator else description


def _join_words(words: list[str]) -> str:
    return " ".join(words[:MAX_SEGMENT_WORDS]) + " …" * (len(words) > MAX_SEGMENT_WORDS)
