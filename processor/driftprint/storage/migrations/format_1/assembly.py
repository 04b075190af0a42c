"""Changes since format 1 to the stored structs of run assembly."""

from typing import Any

from msgspec import msgpack

from driftprint.storage.migrations.untyped import Converters, Renames

RENAMES: Renames = {
    "Finished": {"unplaced": "unmatched_evaluations"},
    "_Chain": {
        "needs": "result_ids",
        "offers": "request_ids",
        "clues": "dedup_keys",
        "touched": "last_update_time",
        "number": "sequence",
        "waits_long": "expects_continuation",
    },
    "_Conversation": {"touched": "last_update_time", "order": "sequence", "turns": "span_count"},
    "_Trace": {
        "touched": "last_update_time",
        "order": "sequence",
        "looked_over": "inspected_span_count",
        "harvested": "retained_span_count",
        "postponements": None,
        "ever_saved": None,
        "unchanged": None,
    },
}
CONVERTERS: Converters = {}


def convert_dedup_entry(key: bytes, value: bytes) -> tuple[str, Any, Any]:
    """Return the table name, key and value that replace an entry of the linker's duplicate index."""
    kind, service, detail = msgpack.decode(key)
    if kind == "watched":
        return "link.indexed_services", service, True
    if kind == "echoing":
        return "link.duplicate_sources", (service, detail), True
    sequence, replies = msgpack.decode(value)
    responses = [(start, end, detail if had_id else None) for start, end, had_id in replies]
    return "link.responses", (service, detail), (sequence, responses)
