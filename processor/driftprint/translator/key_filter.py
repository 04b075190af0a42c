"""An allowlist for JSON keys. Keys that are not schema names may be user data, and are not stored."""

import re
from collections.abc import Iterable
from hashlib import blake2s

from driftprint.translator.cache import SizedCache
from driftprint.translator.identifiers import has_only_common_words, has_only_dictionary_words

ANY_KEY = "*"
"""Replaces keys that are data."""
PLACEHOLDER_PREFIX = "#"
"""Precedes the keyed hash that replaces an identifier until it is allowed."""
MIN_TRACE_COUNT = 3
MAX_KEYS = 40

_IDENTIFIER = re.compile(r"[_$@]{0,2}[A-Za-z][A-Za-z_-]{0,47}(?:\d{1,3}[A-Za-z_]{0,24})?")


class KeyFilter:
    """Allows a key that is declared, that consists of common words, or that consists of dictionary words and recurs.

    Recurrence alone is not sufficient, because the name of a person can be a key in many traces.
    """

    def __init__(self, hash_key: bytes, configured_keys: Iterable[str]) -> None:
        self._configured_keys = frozenset(configured_keys)
        self._hash_key = blake2s(hash_key).digest()
        self._allowed_keys: SizedCache[str, bool] = SizedCache(16)
        self._candidate_traces: SizedCache[str, set[bytes]] = SizedCache(8)
        self._result_cache: SizedCache[tuple[str, ...], tuple[str, ...]] = SizedCache(8)
        self._confirmed_keys: dict[str, str] = {}

    def allow_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key not in self._allowed_keys:
                self._allow_key(key)
                self._result_cache.clear()

    def filter_keys(self, keys: tuple[str, ...], trace_id: bytes) -> tuple[str, ...]:
        """Return `keys` sorted, with each key that is not allowed replaced by a placeholder or `ANY_KEY`."""
        if (names := self._result_cache.get(keys)) is not None:
            return names
        if len(keys) > MAX_KEYS:
            return (ANY_KEY,)
        names = tuple(sorted({self._filter_key(key, trace_id) for key in keys}))
        # A candidate is counted again in the next trace. Any other result changes only in `allow_keys`.
        if ANY_KEY not in names and not any(self._candidate_traces.get(key) for key in keys):
            self._result_cache.put(keys, names, 150 * len(keys))
        return names

    def pop_confirmed_keys(self) -> dict[str, str]:
        """Return the keys allowed since the last call, indexed by the placeholders that replaced them earlier."""
        confirmed_keys, self._confirmed_keys = self._confirmed_keys, {}
        return confirmed_keys

    def _filter_key(self, key: str, trace_id: bytes) -> str:
        if key in self._allowed_keys or key in self._configured_keys:
            return key
        if not _IDENTIFIER.fullmatch(key):
            return ANY_KEY
        if not has_only_common_words(key):
            trace_ids = self._candidate_traces.get(key) or self._candidate_traces.put(key, set(), 200)
            if not has_only_dictionary_words(key):
                return self._compute_placeholder(key)
            trace_ids.add(trace_id)
            if len(trace_ids) < MIN_TRACE_COUNT:
                return self._compute_placeholder(key)
        self._allow_key(key)
        return key

    def _allow_key(self, key: str) -> None:
        self._allowed_keys.put(key, True)
        if self._candidate_traces.pop(key, None) is not None:
            self._confirmed_keys[self._compute_placeholder(key)] = key

    def _compute_placeholder(self, key: str) -> str:
        return PLACEHOLDER_PREFIX + blake2s(key.encode(), key=self._hash_key, digest_size=5).hexdigest()
