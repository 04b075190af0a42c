"""A cache with a memory budget, for keys and values of unbounded size. Use `functools.lru_cache` for all others."""

_ENTRY_OVERHEAD_BYTES = 300


class SizedCache[K, V](dict[K, V]):
    """A dictionary that evicts all entries once their estimated size exceeds `max_mebibytes`."""

    def __init__(self, max_mebibytes: int) -> None:
        self._max_bytes = max_mebibytes * 2**20
        self._used_bytes = 0

    def put(self, key: K, value: V, size: int = 0) -> V:
        """Store and return `value`. `size` estimates the bytes that the entry retains beyond a fixed overhead."""
        if self._used_bytes > self._max_bytes:
            self.clear()
            self._used_bytes = 0
        self._used_bytes += size + _ENTRY_OVERHEAD_BYTES
        self[key] = value
        return value
