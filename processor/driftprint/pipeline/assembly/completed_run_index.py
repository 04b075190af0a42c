"""An index of recently completed runs, so that a resent or late span does not produce a second run.

Records are packed into byte strings: a full index takes about half the memory of a `dict` of packed records by trace.
"""

from collections.abc import Iterator
from functools import lru_cache
from struct import Struct
from typing import NamedTuple
from zlib import crc32

from msgspec import msgpack

from driftprint.model.run import AgentId
from driftprint.pipeline.state import StateEntry, StateMap, StateReader, StateTable

MAX_AGENTS = 50_000
MAX_SEGMENTS = 4_096
RECORDS_PER_SEGMENT = 128
_BUCKET_COUNT = 2**13
_RECORD = Struct(">16s8sqqI?")
_TRACE_ID_BYTES, _SPAN_ID_BYTES = 16, 8

SEGMENT_TABLE = StateTable("assembly.completed_runs", int, bytes)
AGENT_TABLE = StateTable("assembly.completed_agents", int, AgentId)


class CompletedRun(NamedTuple):
    trace_id: bytes
    span_id: bytes
    start_time: int
    end_time: int
    agent_hash: int
    is_partial: bool
    """Whether the run had no agent span, so that one that arrives later belongs to it."""


class CompletedRunIndex:
    """A segmented log, which is checkpointed and expires in FIFO order, with a hash index by trace id."""

    def __init__(self) -> None:
        self._segments: StateMap[int, bytearray] = StateMap(SEGMENT_TABLE)
        self._agents: StateMap[int, AgentId] = StateMap(AGENT_TABLE)
        self._buckets = [bytearray() for _ in range(_BUCKET_COUNT)]
        self._segment_number = -1

    def add_run(
        self, trace_id: bytes, span_id: bytes, start_time: int, end_time: int, agent: AgentId, is_partial: bool = False
    ) -> None:
        agent_hash = _hash_agent(agent)
        if agent_hash not in self._agents and len(self._agents) < MAX_AGENTS:
            self._agents[agent_hash] = agent
        record = _RECORD.pack(trace_id, span_id, start_time, end_time, agent_hash, is_partial)
        segment = self._segments.get(self._segment_number)
        if segment is None or len(segment) >= RECORDS_PER_SEGMENT * _RECORD.size:
            segment = self._add_segment()
        segment += record
        self._segments.mark_dirty(self._segment_number)
        self._get_bucket(record).extend(record)

    def contains_trace(self, trace_id: bytes) -> bool:
        key = _pad_id(trace_id, _TRACE_ID_BYTES)
        return _find_record(self._get_bucket(key), key) >= 0

    def find_record(self, trace_id: bytes, span_id: bytes) -> CompletedRun | None:
        key = _pad_id(trace_id, _TRACE_ID_BYTES) + _pad_id(span_id, _SPAN_ID_BYTES)
        offset = _find_record(bucket := self._get_bucket(key), key)
        return CompletedRun(*_RECORD.unpack_from(bucket, offset)) if offset >= 0 else None

    def get_latest_records(self, trace_id: bytes, max_count: int) -> list[CompletedRun]:
        """Return up to `max_count` records of the trace, oldest first."""
        key = _pad_id(trace_id, _TRACE_ID_BYTES)
        bucket = self._get_bucket(key)
        if key not in bucket:
            return []
        records: list[CompletedRun] = []
        offset = len(bucket)
        while len(records) < max_count and (offset := _find_record(bucket, key, offset)) >= 0:
            records.append(CompletedRun(*_RECORD.unpack_from(bucket, offset)))
        return records[::-1]

    def get_agent(self, record: CompletedRun) -> AgentId | None:
        return self._agents.get(record.agent_hash)

    def snapshot(self) -> Iterator[StateEntry]:
        yield from self._segments.snapshot(bytes)
        yield from self._agents.snapshot()

    def restore(self, read_table: StateReader) -> None:
        self._agents.restore(read_table)
        for number, segment in sorted(read_table(SEGMENT_TABLE)):
            self._segments.load(number, bytearray(segment))
            self._segment_number = number
            for record in _split_records(segment):
                self._get_bucket(record).extend(record)

    def _add_segment(self) -> bytearray:
        while len(self._segments) >= MAX_SEGMENTS:
            # Buckets are in log order too, so each expired record is the first of its bucket.
            for record in _split_records(bytes(self._segments.pop_oldest())):
                del self._get_bucket(record)[: _RECORD.size]
        self._segment_number += 1
        segment = self._segments[self._segment_number] = bytearray()
        return segment

    def _get_bucket(self, key: bytes) -> bytearray:
        return self._buckets[crc32(key[:_TRACE_ID_BYTES]) % _BUCKET_COUNT]


def _find_record(bucket: bytearray, prefix: bytes, end_offset: int | None = None) -> int:
    """Return the offset of the last record before `end_offset` that starts with `prefix`, or -1."""
    offset = bucket.rfind(prefix, 0, end_offset)
    while offset > 0 and offset % _RECORD.size:
        offset = bucket.rfind(prefix, 0, offset + len(prefix) - 1)
    return offset


def _split_records(segment: bytes) -> Iterator[bytes]:
    return (segment[offset : offset + _RECORD.size] for offset in range(0, len(segment), _RECORD.size))


def _pad_id(raw_id: bytes, size: int) -> bytes:
    """Pad or truncate a malformed id as `_RECORD` does."""
    return raw_id if len(raw_id) == size else raw_id.ljust(size, b"\0")[:size]


@lru_cache(maxsize=16_384)
def _hash_agent(agent: AgentId) -> int:
    return crc32(msgpack.encode(agent))
