"""Text-free features of a final answer."""

# ruff: noqa: RUF001
import re
from functools import lru_cache
from hashlib import blake2s

from driftprint.model.run import AnswerFeatures

_TERMINATORS = ".!?。！？"
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!\bMrs\.)(?<!\bProf\.)(?<!\b[ei]\.[ge]\.)"
    r"(?!(?<=\bNo\.) \d)[\"'”’)\]*_]*[ \t]+(?![ \ta-z])|(?<=[。！？])|\n"
)
_LETTER = re.compile(r"[^\W\d_]")
_LIST_ITEM = re.compile(r"\n *(?:[-*•]|\d{1,2}[.)]) ")
_REFUSAL = re.compile(
    r"(?i)\W{0,4}(?:(?:i['’]?m |i am )?(?:sorry|i apologi[sz]e|unfortunately)\b[^.]{0,40}?)?"
    r"\bi(?: can(?:['’]|no| no)t| won['’]t| will not|(?: am|['’]m) (?:not able|unable) to| must decline)\b"
)


def count_sentences(text: str) -> int:
    """Count sentences, ignoring abbreviations, list numbers and a trailing one-word sign-off."""
    sentences = [part.strip() for part in _SENTENCE_END.split(text) if _LETTER.search(part)]
    if len(sentences) < 2:
        return len(sentences)
    previous_ends, last_ends = (part.rstrip("\"'”’)]*_")[-1] in _TERMINATORS for part in sentences[-2:])
    return len(sentences) - (previous_ends and not last_ends and len(sentences[-1].split()) == 1)


def extract_answer_features(text: str, hash_key: bytes) -> AnswerFeatures:
    """Compute the features of `text`. This runs for every answer, so the sentence count is only an estimate."""
    text = text.strip()
    boundaries = text.count(". ") + text.count(".\n") + text.count("? ") + text.count("! ") + text.count("。", 0, -1)
    ending = _hash_last_word(text[-40:].rsplit(None, 1)[-1] if text else "", hash_key)
    return AnswerFeatures(
        len(text), boundaries + bool(text), _detect_format(text), ending, _REFUSAL.match(text) is not None
    )


@lru_cache(maxsize=4_096)
def _hash_last_word(word: str, hash_key: bytes) -> int:
    """Return a 16-bit keyed hash: enough to detect a changed sign-off, and too short to identify the word."""
    return int.from_bytes(blake2s(hash_key + word.lower().encode("utf-8", "replace"), digest_size=2).digest())


def _detect_format(text: str) -> str:
    if text.startswith(("{", "[")) and text.endswith(("}", "]")):
        return "json"
    if "\n" not in text:
        return "text"
    if "```" in text:
        return "code"
    if "|--" in text or "| --" in text:
        return "table"
    if text.startswith("#") or "\n#" in text:
        return "headings"
    return "list" if _LIST_ITEM.search(text) else "text"
