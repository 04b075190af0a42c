"""Operations on patterns: strings of prompt tokens (see `PromptSummary.tokens`) with optional wildcards."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from hashlib import sha256

from rapidfuzz.distance import LCSseq, Postfix, Prefix

from driftprint.model.configuration import HEADING_TOKEN_BASE, NAME_TOKEN_BASE, NUMBER_TOKEN_BASE, PHRASE_TOKEN_BASE

TEXT_WILDCARD = "*"
"""Matches any number of tokens."""
VALUE_WILDCARD = "?"
"""Matches one name or number."""

_VALUE = re.compile(f"[{chr(NAME_TOKEN_BASE)}-{chr(HEADING_TOKEN_BASE - 1)}?]")
_NAME = re.compile(f"[{chr(NAME_TOKEN_BASE)}-{chr(NUMBER_TOKEN_BASE - 1)}]")
_HEADING = re.compile(f"[{chr(HEADING_TOKEN_BASE)}-{chr(PHRASE_TOKEN_BASE - 1)}]")
_PHRASE = re.compile(f"[{chr(PHRASE_TOKEN_BASE)}-\uffff]")
_ADJACENT_WILDCARDS = re.compile(f"\\*[^{chr(PHRASE_TOKEN_BASE)}-\uffff]*\\*")
"""Two text wildcards with only labels and numbering between them, which are part of the data."""


def has_wildcards(pattern: str) -> bool:
    return TEXT_WILDCARD in pattern or VALUE_WILDCARD in pattern


def has_only_names(tokens: str) -> bool:
    return not _NAME.sub("", tokens).strip(VALUE_WILDCARD)


def get_phrases(pattern: str) -> str:
    """Return the phrase and heading tokens of `pattern`."""
    return _VALUE.sub("", pattern).replace(TEXT_WILDCARD, "")


def match_pattern(pattern: str, tokens: str) -> tuple[str, ...] | None:
    """Return the tokens that each text wildcard captures, or `None` if `tokens` does not match."""
    match = _compile_pattern(pattern).match(tokens)
    return match.groups() if match else None


def is_match(pattern: str, tokens: str) -> bool:
    return match_pattern(pattern, tokens) is not None


def get_unmatched_suffix(pattern: str, prefix: str) -> str | None:
    """Return the rest of `pattern` after it consumes the tokens `prefix`, or `None` if they are not a partial match."""
    parts = pattern.split(TEXT_WILDCARD)
    position = 0
    for index, part in enumerate(parts):
        if match := _compile_pattern(TEXT_WILDCARD * bool(index) + part + TEXT_WILDCARD).match(prefix, position):
            position = match.start(match.re.groups)
        elif index or all(expected in (VALUE_WILDCARD, token) for expected, token in zip(part, prefix, strict=False)):
            return TEXT_WILDCARD.join(parts[index:])[0 if index else len(prefix) :]
        else:
            return None
    return None


def count_common_phrases(first: str, second: str) -> int:
    """Return the length of the longest common subsequence of phrases."""
    return LCSseq.similarity(get_phrases(first), get_phrases(second))


def compute_similarity(first: str, second: str) -> float:
    """Return the common phrases as a fraction of the phrases of the longer pattern."""
    return count_common_phrases(first, second) / max(len(get_phrases(first)), len(get_phrases(second)), 1)


def count_common_affixes(first: str, second: str) -> int:
    """Return the number of phrases in the common prefix and suffix. Data that recurs by chance adds little to it."""
    first, second = get_phrases(first), get_phrases(second)
    return min(Prefix.similarity(first, second) + Postfix.similarity(first, second), len(first), len(second))


def merge_patterns(first: str, second: str) -> str:
    """Return a pattern that matches both, with wildcards where they differ."""
    parts = []
    for old, new in align_segments(first, second):
        has_only_values = len(old) == len(new) and not _VALUE.sub("", old + new)
        parts.append(old if old == new else VALUE_WILDCARD * len(old) if has_only_values else TEXT_WILDCARD)
    return _ADJACENT_WILDCARDS.sub(TEXT_WILDCARD, "".join(parts))


def merge_all_patterns(patterns: Iterable[str]) -> str:
    return reduce(merge_patterns, patterns)


def drop_boilerplate(pattern: str, samples: list[str]) -> str:
    """Remove the parts between text wildcards that repeat within `samples`. They belong to retrieved text."""
    parts = pattern.split(TEXT_WILDCARD)
    if len(parts) < 3:
        return pattern
    counts = Counter("".join(samples))
    inner = (part for part in parts[1:-1] if any(counts[token] < 1.5 * len(samples) for token in get_phrases(part)))
    return TEXT_WILDCARD.join([parts[0], *inner, parts[-1]])


def adds_only_blocks(pattern: str, other: str) -> bool:
    """Return whether `other` only adds text wildcards to `pattern`, with the headings or tags around them."""
    return all(old == new or (not old and TEXT_WILDCARD in new) for old, new in align_segments(pattern, other))


def drops_phrases(pattern: str, other: str) -> bool:
    """Return whether `other` lacks a phrase of `pattern` that is not a heading."""
    return any(old != new and _PHRASE.search(old) for old, new in align_segments(pattern, other))


def differs_only_in_data(first: str, second: str) -> bool:
    """Return whether the patterns differ only in names, and directly after headings such as `Memory:`."""
    previous = ""
    for old, new in align_segments(first, second):
        if old != new and not has_only_names(old + new) and not _HEADING.search(previous[-3:] + old[:1] + new[:1]):
            return False
        previous = old
    return True


def apply_edit(pattern: str, tokens: str) -> str:
    """Return the pattern of the edited prompt `tokens`, keeping the wildcards of its former `pattern`."""
    parts = [
        _keep_text_wildcard(old, new) if TEXT_WILDCARD in old else _keep_value_wildcards(old, new)
        for old, new in align_segments(pattern, tokens)
    ]
    return _ADJACENT_WILDCARDS.sub(TEXT_WILDCARD, "".join(parts))


def narrow_pattern(pattern: str, affixes: list[str]) -> str:
    """Insert `affixes[2 * n]` before the text wildcard number `n`, and `affixes[2 * n + 1]` after it."""
    first, *rest = pattern.split(TEXT_WILDCARD)
    return first + "".join(affixes[2 * n] + TEXT_WILDCARD + affixes[2 * n + 1] + part for n, part in enumerate(rest))


def align_segments(first: str, second: str) -> Iterator[tuple[str, str]]:
    """Yield the pairs of equal and of differing segments in a longest-common-subsequence alignment."""
    first_end = second_end = 0
    for block in LCSseq.editops(first, second).as_matching_blocks():
        if block.a > first_end or block.b > second_end:
            yield first[first_end : block.a], second[second_end : block.b]
        first_end, second_end = block.a + block.size, block.b + block.size
        if block.size:
            yield first[block.a : first_end], second[block.b : second_end]


def encode_pattern(pattern: str) -> str:
    """Return the documented text form: wildcards and four-digit hex tokens, separated by spaces."""
    return " ".join(token if has_wildcards(token) else f"{ord(token):04x}" for token in pattern)


def decode_pattern(text: str) -> str:
    return "".join(token if has_wildcards(token) else chr(int(token, 16)) for token in text.split())


def hash_pattern(pattern: str) -> str:
    return sha256(encode_pattern(pattern).encode()).hexdigest()[:32]


def describe_slots(pattern: str) -> Iterator[str]:
    total = len(get_phrases(pattern))
    for wildcard in re.finditer(r"[*?]", pattern):
        preceding = len(get_phrases(pattern[: wildcard.start()]))
        if wildcard[0] == VALUE_WILDCARD:
            yield f"a name or number in phrase {preceding + 1} of {total} of the system prompt"
        elif not total:
            yield "the whole system prompt"
        elif preceding in (0, total):
            yield f"text at the {'end' if preceding else 'start'} of the system prompt"
        else:
            yield f"text after phrase {preceding} of {total} of the system prompt"


def describe_edit(old: str, new: str) -> str:
    """Return the position of the first difference, as a suffix for `system prompt edited`. It may be empty."""
    total = len(get_phrases(old))
    unchanged = len(get_phrases(old[: Prefix.similarity(old, new)]))
    if old == new or total < 2:
        return ""
    if get_phrases(old) == get_phrases(new):
        return f" (a name or number in phrase {min(unchanged + 1, total)} of {total})"
    return " (at its end)" if unchanged >= total else f" (from phrase {unchanged + 1} of {total})"


def _keep_text_wildcard(old: str, new: str) -> str:
    """Return a text wildcard, followed by the trailing values of `new`, which belong to the next phrase."""
    values = old.rpartition(TEXT_WILDCARD)[2]
    if not values or get_phrases(values) or len(new) < len(values) or get_phrases(new[-len(values) :]):
        return TEXT_WILDCARD
    return TEXT_WILDCARD + _keep_value_wildcards(values, new[-len(values) :])


def _keep_value_wildcards(old: str, new: str) -> str:
    if VALUE_WILDCARD not in old:
        return new
    old_values = _VALUE.findall(old)
    if len(old_values) != len(_VALUE.findall(new)):
        return (_NAME if _NAME.search(new) else _VALUE).sub(VALUE_WILDCARD, new)
    remaining = iter(old_values)
    return _VALUE.sub(lambda value: VALUE_WILDCARD if next(remaining) == VALUE_WILDCARD else value[0], new)


@lru_cache(maxsize=4_096)
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    first, *rest = (re.escape(part).replace("\\?", _VALUE.pattern) for part in pattern.split(TEXT_WILDCARD))
    if not rest:
        return re.compile(first + r"\Z")
    # The leftmost match of each part is always valid, so atomic groups prevent needless backtracking.
    middle = "".join(f"(?>(.*?){part})" for part in rest[:-1])
    return re.compile(rf"{first}{middle}(.*){rest[-1]}\Z", re.DOTALL)
