"""Changes since format 1 to the stored structs of spans and telemetry coverage."""

from typing import Any

from driftprint.storage.migrations.untyped import Converters, Renames

RENAMES: Renames = {
    "Batch": {"names": "confirmed_keys", "analyzed": "analyzed_count", "ignored": "ignored_count"},
    "Coverage": {"runs": "run_count"},
    "Facts": {
        "setup": "request_config",
        "finish": "finish_reason",
        "chosen_agent": "configured_agent",
        "remote": "is_remote",
        "mcp": "is_mcp",
        "declared": "behavior_attributes",
        "runtime": "runtime_attributes",
    },
    "Origin": {
        "agent": "default_agent",
        "chosen_agent": "configured_agent",
        "declared": "behavior_attributes",
        "runtime": "runtime_attributes",
    },
    "Span": {
        "trace": "trace_id",
        "id": "span_id",
        "parent": "parent_id",
        "start": "start_time",
        "end": "end_time",
        "template": "interned",
        "conversation": "conversation_id",
        "reference": "correlation_id",
        "call": "tool_call",
        "asked": "tool_requests",
        "answered": "tool_responses",
        "text": "content",
    },
}


def _convert_coverage(coverage: dict[str, Any]) -> dict[str, Any]:
    """Replace the display labels that served as keys with the values of `CoverageField`."""
    for name in "last_seen", "last_missed":
        coverage[name] = {
            label.replace("knobs", "parameters").replace(" ", "_"): number for label, number in coverage[name].items()
        }
    return coverage


def _convert_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Move an evaluation's verdict out of the finish reason."""
    if (verdict := metadata.get("finish_reason")) in ("pass", "fail"):
        metadata |= {"finish_reason": None, "passed": verdict == "pass"}
    return metadata


CONVERTERS: Converters = {"Coverage": _convert_coverage, "Facts": _convert_metadata}
