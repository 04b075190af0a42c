"""Maps state entries to the entries of one partition of a changelog-backed store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from driftprint.pipeline.state import StateTable
from driftprint.storage.codec import EncodedEntry
from driftprint.storage.migrations import is_legacy_changelog, upgrade_changelog

CHUNK_BYTES = 512 * 1024
"""Larger records are split, because each store entry is one Kafka message, which is limited to 1 MB by default."""
_INDEX_BYTES = 2


class ChunkedState:
    """A store key is the key of a state entry followed by a chunk index."""

    def __init__(self) -> None:
        self._chunk_counts: dict[bytes, int] = {}
        """The records that have more than one chunk."""
        self._migration_changes: list[EncodedEntry] = []

    def join_chunks(
        self, store_entries: list[tuple[bytes, bytes]], tables: Iterable[StateTable[Any, Any]]
    ) -> list[tuple[bytes, bytes]]:
        """Return the state entries in a store. One in an older format is rewritten by the next `split_records`."""
        if is_legacy_changelog(store_entries):
            entries = upgrade_changelog(store_entries, tables)
            self._migration_changes = [*((key, None) for key, _ in store_entries), *self.split_records(entries)]
            return entries
        chunks_by_key: dict[bytes, list[bytes]] = defaultdict(list)
        for store_key, chunk in sorted(store_entries):
            chunks_by_key[store_key[:-_INDEX_BYTES]].append(chunk)
        self._chunk_counts = {key: len(chunks) for key, chunks in chunks_by_key.items() if len(chunks) > 1}
        return [(key, b"".join(chunks)) for key, chunks in chunks_by_key.items()]

    def split_records(self, changes: Iterable[EncodedEntry]) -> list[EncodedEntry]:
        """Return the store changes for `changes`, with tombstones for surplus chunks. Apply them in order."""
        store_changes, self._migration_changes = self._migration_changes, []
        for key, record in changes:
            store_changes += self._split_record(key, record or b"")
        return store_changes

    def _split_record(self, key: bytes, record: bytes) -> Iterator[EncodedEntry]:
        chunks = [record[start : start + CHUNK_BYTES] for start in range(0, len(record), CHUNK_BYTES)]
        for index in range(max(len(chunks), self._chunk_counts.pop(key, 1))):
            yield key + index.to_bytes(_INDEX_BYTES), chunks[index] if index < len(chunks) else None
        if len(chunks) > 1:
            self._chunk_counts[key] = len(chunks)
