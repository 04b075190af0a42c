"""The features of a call path, computed once and shared by all runs with that path."""

import struct
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from driftprint.detection.features.binary_features import (
    ALL_RUNS_SCOPE,
    BinaryFeature,
    get_model_call_features,
    get_shingle_feature,
)
from driftprint.detection.features.predecessors import Predecessors, get_predecessors
from driftprint.detection.features.sample import RunSample, decode_path
from driftprint.detection.signature.shingles import compute_signature, make_tool_shingle
from driftprint.model.run import get_tool_names

MAX_STEPS = 12
"""Only the first `MAX_STEPS - 1` turns and the last are scored, which bounds the cost of a long run."""
STRATUM_KEY_SPACING = 2**10
"""Stratum keys are multiples of this, which leaves their low bits free for a length bin."""

LENGTH_METRICS = CALL_TOKENS, ANSWER_TOKENS, REASONING_TOKENS, ANSWER_CHARACTERS = range(4)
"""`CALL_TOKENS` and `ANSWER_TOKENS` are the output tokens of a turn with and without tool calls."""

_STEP_LAYOUT = struct.Struct("3q")
"""The keys of a step's fine and coarse stratum, and its length metric."""


class PathFeatures(Struct, frozen=True, gc=False):
    """Keys come from `hash` and are valid in one process only, so they must not be stored."""

    key: int
    """Equal for equal signatures, and 0 if the telemetry shows neither tool calls nor model calls."""
    tools: tuple[str, ...]
    """Tool names, in order of first use."""
    scopes: tuple[str, ...]
    """`ALL_RUNS_SCOPE`, followed by the shingle of each tool."""
    feature_ids: frozenset[str]
    features: dict[str, BinaryFeature]
    """The features by id, in priority order."""
    turn_count: int
    turn_steps: bytes
    """One packed step for each scored turn."""
    run_steps: tuple[bytes, ...]
    """For each length metric, the packed step that represents the whole run."""
    predecessors: Predecessors = frozenset()


def extract_path_features(samples: Iterable[RunSample]) -> list[PathFeatures]:
    return [_build_path_features(sample.path) or _build_usage_features(sample.model_calls or 0) for sample in samples]


@lru_cache(maxsize=8192)
def _build_path_features(encoded_path: bytes) -> PathFeatures | None:
    path = decode_path(encoded_path)
    if path.turns is None:
        return None
    signature, turn_count = compute_signature(path), len(path.turns)
    key, prefix_hash, steps = hash(signature), 0, []
    for index in select_turn_indexes(turn_count):
        turn = path.turns[index]
        prefix_hash = hash((prefix_hash, turn))
        fine_hash = prefix_hash if turn else hash((key, index == turn_count - 1))
        coarse_hash = hash(tuple([(call.name, call.arguments) for call in turn]))
        steps.append(_pack_step(fine_hash, coarse_hash, CALL_TOKENS if turn else ANSWER_TOKENS))
    tools = get_tool_names(path)
    scopes = ALL_RUNS_SCOPE, *map(make_tool_shingle, tools)
    features = {feature.id: feature for feature in sorted(map(get_shingle_feature, signature))}
    return PathFeatures(
        key,
        tools,
        scopes,
        signature,
        features,
        turn_count,
        b"".join(steps),
        _pack_run_steps(key),
        get_predecessors(path),
    )


@lru_cache(maxsize=256)
def _build_usage_features(call_count: int) -> PathFeatures:
    """Substitute the number of model calls for the path, for telemetry that lacks tool calls."""
    steps = b""
    for index in select_turn_indexes(call_count):
        metric = ANSWER_TOKENS if index == call_count - 1 else CALL_TOKENS
        steps += _pack_step(hash((call_count, index)), hash(("usage", metric)), metric)
    features = {feature.id: feature for feature in get_model_call_features(call_count)}
    run_steps = _pack_run_steps(call_count)
    return PathFeatures(call_count, (), (ALL_RUNS_SCOPE,), frozenset(features), features, call_count, steps, run_steps)


def select_turn_indexes(turn_count: int) -> list[int]:
    return [*range(min(turn_count, MAX_STEPS) - 1), turn_count - 1] if turn_count else []


def _pack_run_steps(key: int) -> tuple[bytes, ...]:
    return tuple([_pack_step(hash((key, "run", metric)), hash(("run", metric)), metric) for metric in LENGTH_METRICS])


def _pack_step(fine_hash: int, coarse_hash: int, metric: int) -> bytes:
    return _STEP_LAYOUT.pack(fine_hash // 2 & -STRATUM_KEY_SPACING, coarse_hash // 2 & -STRATUM_KEY_SPACING, metric)
