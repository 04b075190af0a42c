"""The containers of format 1: state entries, journal entries and Kafka messages."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from driftprint.model.compression import decompress
from driftprint.storage.migrations.format_1 import assembly, drift, fingerprint, model, translator, worker
from driftprint.storage.migrations.untyped import LegacyReader

VERSION_PREFIX = b"\x01"
"""Starts every Kafka record."""

JOURNAL_TYPES = {1: "Envelope[Batch]", 3: "Accept | Reset | Pin | Import | Forget", 4: "list[Evaluation]"}

_MESSAGE_TYPE = "Shipment | Order | Reply | Portrait | Found"


def decode_struct(data: bytes, old_type: str) -> Any:
    return _get_reader().decode(data, old_type)


def decode_message(record: bytes) -> Any:
    return decode_struct(decompress(record[1:]), _MESSAGE_TYPE)


def join_chunks(store_entries: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield the stage, key and value of each entry in a worker's store, whose keys are `stage/key` + chunk number."""
    chunks: dict[bytes, list[bytes]] = defaultdict(list)
    for key, record in sorted(store_entries):
        chunks[key[:-2]].append(record[1:])
    for qualified_key, parts in chunks.items():
        stage, _, key = qualified_key.partition(b"/")
        yield stage.decode(), key, b"".join(parts)


def convert_entry(stage: str, key: bytes, value: bytes) -> tuple[str, Any, Any]:
    """Return the table name, key and value that replace a state entry."""
    prefix, _, suffix = key.partition(b"/")
    match stage, prefix:
        case "assemble", b"trace":
            return "assembly.traces", suffix, decode_struct(value, "Envelope[_Trace]")
        case "assemble", b"service":
            return "assembly.root_services", suffix.decode(), True
        case "assemble", b"name":
            return "assembly.key_names", suffix.decode(), value.decode()
        case "assemble", b"finished":
            return "assembly.completed_runs", int.from_bytes(suffix), value
        case "assemble", b"agent":
            return "assembly.completed_agents", int.from_bytes(suffix), decode_struct(value, "AgentId")
        case "link", b"chain":
            return "link.chains", int(suffix.rpartition(b"/")[2]), decode_struct(value, "Envelope[_Chain]")
        case "link", b"echo":
            return assembly.convert_dedup_entry(suffix, value)
        case "conversations", _:
            return (
                "conversations.open",
                decode_struct(key, "tuple[AgentId, str]"),
                decode_struct(value, "_Conversation"),
            )
        case "profile", _ if prefix != b"step":
            agent = decode_struct(key.removeprefix(b"agent/"), "AgentId")
            return "profile.agents", agent, decode_struct(value, "AgentState")
    return _convert_worker_entry(stage, key, value)


def _convert_worker_entry(stage: str, key: bytes, value: bytes) -> tuple[str, Any, Any]:
    buffer = stage.replace("_inbox", "_buffer")
    match stage:
        case "profile":
            return "profile.log", int.from_bytes(key.removeprefix(b"step/")), decode_struct(value, "Shipment")
        case "clock":
            return "worker.clock", None, decode_struct(value, "tuple[int, int]")
        case "link_inbox" | "profile_inbox" if key == b"progress":
            return f"{buffer}.watermarks", None, decode_struct(value, "tuple[int, list[int]]")
        case "link_inbox" | "profile_inbox":
            return f"{buffer}.batches", int.from_bytes(key), decode_message(value)
    raise ValueError(f"unknown key in stage {stage!r}")


@cache
def _get_reader() -> LegacyReader:
    areas = assembly, drift, fingerprint, model, translator, worker
    return LegacyReader(
        yaml.safe_load(files(__package__).joinpath("schema.yaml").read_bytes()),
        {name: renames for area in areas for name, renames in area.RENAMES.items()},
        {name: converter for area in areas for name, converter in area.CONVERTERS.items()},
    )
