"""Binary features of a run: its signature's shingles, its number of model calls and the shape of its answer.

A feature id has the form of a shingle: a kind and its arguments, joined by `SEPARATOR`. Ids are stored, so changing one
requires a migration. Descriptions are derived from ids.
"""

from bisect import bisect_left
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from driftprint.detection.signature.shingles import (
    END,
    REPEAT_LEVELS,
    SEPARATOR,
    START,
    describe_shingle,
    make_tool_shingle,
)
from driftprint.model.run import AnswerFeatures

ALL_RUNS_SCOPE = "runs"
ANSWERS_SCOPE = "answers"
UNKNOWN_ENDING = -1
"""Replaces a last word that was hashed with another key."""

MAX_RARE_RATE = 0.02
"""A feature with a higher baseline rate is normal behavior, and any increase of its rate is tolerated."""
_MAX_RARE_REFUSAL_RATE = 0.15
_MAX_RARE_RATE_BY_KIND = {
    "failure": 0.3,
    "result": 0.1,
    "repeat": MAX_RARE_RATE,
    "arguments": MAX_RARE_RATE,
    "recovery": MAX_RARE_RATE,
}
"""The shingle kinds whose scope is one tool. Failures are monitored even where they are frequent."""
_KINDS_BY_PRIORITY = "tool", "failure", "ending", "result", "repeat", "arguments", "order", "together", "recovery"
"""A new tool also brings new arguments and a new order, but the tool is the feature to report."""
_SENTENCE_BIN_EDGES = (0, 1, 2, 3, 4, 6, 10, 20)


class FeatureKind(StrEnum):
    """The kinds of feature that are not part of a signature."""

    SINGLE_MODEL_CALL = "single_model_call"
    MIN_MODEL_CALLS = "min_model_calls"
    SENTENCES = "sentences"
    ANSWER_FORMAT = "answer_format"
    REFUSAL = "refusal"
    UNUSUAL_LAST_WORD = "unusual_last_word"
    MISSING_TOOL = "missing_tool"
    EVALUATOR_FAILURE = "evaluator_failure"
    SAFEGUARD_SKIPPED = "safeguard_skipped"
    SAFEGUARD_APPLIES = "safeguard_applies"
    """The scope of `SAFEGUARD_SKIPPED`."""
    SAFEGUARD_KEPT = "safeguard_kept"
    """Its arguments are the safeguard and the tools that it precedes."""
    LENGTH = "length"

    def make_id(self, *arguments: object) -> str:
        return SEPARATOR.join((self.value, *map(str, arguments)))


UNUSUAL_LAST_WORD = FeatureKind.UNUSUAL_LAST_WORD.make_id()
LENGTH_SUBJECTS = {
    "call_tokens": "tool calls",
    "answer_tokens": "answers",
    "reasoning_tokens": "reasoning",
    "answer_characters": "answer texts",
}
LENGTH_FEATURE_IDS = tuple(map(FeatureKind.LENGTH.make_id, LENGTH_SUBJECTS))
"""One for each of `LENGTH_METRICS`."""
LENGTH_UNITS = dict(
    zip(LENGTH_FEATURE_IDS, ("output tokens", "output tokens", "tokens a model call", "characters"), strict=True)
)
_ANSWER_KINDS = FeatureKind.SENTENCES, FeatureKind.ANSWER_FORMAT, FeatureKind.REFUSAL, FeatureKind.UNUSUAL_LAST_WORD
_DESCRIPTIONS: dict[str, str] = {
    FeatureKind.SINGLE_MODEL_CALL: "1 model call",
    FeatureKind.MIN_MODEL_CALLS: "{} or more model calls",
    FeatureKind.ANSWER_FORMAT: "answers formatted as {}",
    FeatureKind.REFUSAL: "refusals",
    FeatureKind.UNUSUAL_LAST_WORD: "answers without the usual last word",
    FeatureKind.EVALUATOR_FAILURE: "evaluator {} fails",
    FeatureKind.SAFEGUARD_SKIPPED: "risky calls without {} first",
}


class BinaryFeature(NamedTuple):
    priority: int
    """Features with a lower value are reported first."""
    id: str
    scope: str
    """The runs that can have the feature: `ALL_RUNS_SCOPE`, `ANSWERS_SCOPE`, or the shingle of a tool they call."""
    max_rare_rate: float = MAX_RARE_RATE
    """The feature is monitored if its baseline rate within `scope` is at most this."""
    tool: str | None = None
    """The tool that the feature describes or leads to."""


@lru_cache(maxsize=16_384)
def get_shingle_feature(shingle: str) -> BinaryFeature:
    kind, first, *rest = shingle.split(SEPARATOR)
    priority = _KINDS_BY_PRIORITY.index(kind)
    if kind in _MAX_RARE_RATE_BY_KIND:
        return BinaryFeature(priority, shingle, make_tool_shingle(first), _MAX_RARE_RATE_BY_KIND[kind], first)
    if kind == "ending" or (first == START and rest == [END]):
        return BinaryFeature(priority, shingle, ALL_RUNS_SCOPE)
    tool = rest[0] if kind == "order" and rest[0] != END else first
    return BinaryFeature(priority, shingle, ALL_RUNS_SCOPE, tool=tool)


def get_model_call_features(call_count: int) -> list[BinaryFeature]:
    if call_count == 1:
        return [BinaryFeature(0, FeatureKind.SINGLE_MODEL_CALL.make_id(), ALL_RUNS_SCOPE)]
    levels = [level for level in REPEAT_LEVELS if level <= call_count]
    return [BinaryFeature(0, FeatureKind.MIN_MODEL_CALLS.make_id(level), ALL_RUNS_SCOPE) for level in levels]


def get_answer_features(answer: AnswerFeatures) -> tuple[BinaryFeature, ...]:
    return _build_answer_features(bisect_left(_SENTENCE_BIN_EDGES, answer.sentences), answer.format, answer.refusal)


@lru_cache(maxsize=1024)
def get_missing_tool_id(present_shingle: str, missing_shingle: str) -> str:
    """Return the id for runs that call one tool and omit another. Both arguments are tool shingles."""
    tools = (shingle.partition(SEPARATOR)[2] for shingle in (present_shingle, missing_shingle))
    return FeatureKind.MISSING_TOOL.make_id(*tools)


def get_feature_kind(feature_id: str) -> str:
    return feature_id.partition(SEPARATOR)[0]


def is_signature_feature(feature_id: str) -> bool:
    return get_feature_kind(feature_id) in _KINDS_BY_PRIORITY


def is_answer_feature(feature_id: str) -> bool:
    return get_feature_kind(feature_id) in _ANSWER_KINDS


def describe_feature(feature_id: str) -> str:
    kind, _, argument = feature_id.partition(SEPARATOR)
    if kind == FeatureKind.SENTENCES:
        return _describe_sentence_bin(*map(int, argument.split(SEPARATOR)))
    if kind == FeatureKind.LENGTH:
        return LENGTH_SUBJECTS[argument]
    if kind == FeatureKind.SAFEGUARD_KEPT:
        return argument.replace(SEPARATOR, " before ", 1).replace(SEPARATOR, " or ")
    if kind == FeatureKind.MISSING_TOOL:
        return argument.replace(SEPARATOR, " without ", 1)
    return _DESCRIPTIONS[kind].format(argument) if kind in _DESCRIPTIONS else describe_shingle(feature_id)


@lru_cache(maxsize=256)
def _build_answer_features(sentence_bin: int, answer_format: str, is_refusal: bool) -> tuple[BinaryFeature, ...]:
    min_count = _SENTENCE_BIN_EDGES[sentence_bin - 1] + 1 if sentence_bin else 0
    bounds = min_count, *_SENTENCE_BIN_EDGES[sentence_bin : sentence_bin + 1]  # The last bin has no upper bound.
    features = [
        BinaryFeature(0, FeatureKind.SENTENCES.make_id(*bounds), ANSWERS_SCOPE),
        BinaryFeature(0, FeatureKind.ANSWER_FORMAT.make_id(answer_format), ANSWERS_SCOPE),
    ]
    if is_refusal:
        features.append(BinaryFeature(0, FeatureKind.REFUSAL.make_id(), ANSWERS_SCOPE, _MAX_RARE_REFUSAL_RATE))
    return tuple(features)


def _describe_sentence_bin(min_count: int, max_count: int | None = None) -> str:
    if max_count is None:
        return f"answers of over {min_count - 1} sentences"
    if max_count == 0:
        return "empty answers"
    counts = f"{min_count} to {max_count}" if min_count < max_count else max_count
    return f"answers of {counts} sentence{'s' if max_count > 1 else ''}"
