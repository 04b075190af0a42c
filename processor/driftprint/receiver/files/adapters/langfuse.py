"""Langfuse observations: a downloaded trace, a page of the API, or a batch export."""

from contextlib import suppress
from typing import Any

from msgspec import DecodeError, json

from driftprint.model.errors import InputError
from driftprint.receiver.files.adapters.builder import (
    JsonObject,
    build_ids,
    build_request,
    build_span,
    format_json,
    parse_time,
)
from driftprint.receiver.files.records import FileRequest
from driftprint.translator.otlp.signal import Signal


def convert_langfuse_trace(record: JsonObject) -> FileRequest:
    trace = record.get("trace") or record
    observations = record.get("observations") or trace["observations"]
    if not all(isinstance(observation, dict) for observation in observations):
        raise InputError("a Langfuse trace list has only observation ids; export the observations instead")
    resource = {"service.name": trace.get("name") or "langfuse"}
    for item in *observations, trace:
        resource |= _parse_object(_parse_object(item.get("metadata")).get("resourceAttributes"))
    defaults = {"traceId": trace.get("id"), "sessionId": trace.get("sessionId")}
    observations = [
        defaults | {key: value for key, value in item.items() if value is not None} for item in observations
    ]
    if len(roots := [item for item in observations if "parentObservationId" not in item]) > 1:
        # With the older SDKs, the trace itself is the root.
        start_time = min(parse_time(item["startTime"]) for item in roots)
        end_time = max(parse_time(item.get("endTime") or item["startTime"]) for item in observations)
        root = {"id": f"root of {trace['id']}", "type": "SPAN", "name": trace.get("name")}
        for item in roots:
            item["parentObservationId"] = root["id"]
        observations.append(defaults | root | {"startTime": start_time, "endTime": end_time})
    return build_request(Signal.TRACES, list(map(_build_observation_span, observations)), resource)


def convert_langfuse_observation(record: JsonObject) -> FileRequest:
    # Only some observations of a trace keep their resource, so the trace's name stands for the service.
    resource = {"service.name": record.get("traceName") or "langfuse"}
    return build_request(Signal.TRACES, [_build_observation_span(record)], resource)


def _build_observation_span(observation: JsonObject) -> JsonObject:
    model = observation.get("model") or observation.get("providedModelName")
    usage = _parse_object(observation.get("usageDetails")) or _parse_object(observation.get("usage"))
    kind = observation["type"].lower()
    if kind == "generation" and not model and not usage.get("total"):
        kind = "span"  # It only wraps other generations.
    attributes = _parse_object(_parse_object(observation.get("metadata")).get("attributes")) | {
        "langfuse.observation.type": kind,
        "langfuse.session.id": observation.get("sessionId"),
        "langfuse.observation.input": format_json(observation.get("input")),
        "langfuse.observation.output": format_json(observation.get("output")),
    }
    if kind == "generation":
        attributes |= {
            "langfuse.observation.model.name": model,
            "langfuse.observation.model.parameters": format_json(observation.get("modelParameters") or None),
            "gen_ai.usage.input_tokens": _sum_tokens(usage, "input"),
            "gen_ai.usage.output_tokens": _sum_tokens(usage, "output"),
        }
    return build_span(
        build_ids(observation["traceId"], observation["id"], observation.get("parentObservationId")),
        observation.get("name") or "",
        parse_time(observation["startTime"]),
        parse_time(observation.get("endTime")),
        attributes,
        failed=observation.get("level") == "ERROR",
    )


def _sum_tokens(usage: JsonObject, direction: str) -> int | None:
    """Add details such as `input_cached_tokens` if `total` shows that they are not included in `direction`."""
    counts = {key: int(float(value)) for key, value in usage.items() if value is not None and key != "unit"}
    total = counts.pop("total", None)
    if direction not in counts or total == 0:
        return None
    is_disjoint = total == sum(counts.values())
    return sum(value for key, value in counts.items() if direction in key) if is_disjoint else counts[direction]


def _parse_object(value: Any) -> JsonObject:
    """Return an object that may be JSON text. Any other value gives an empty object."""
    with suppress(DecodeError):
        value = json.decode(value) if isinstance(value, str) else value
    return value if isinstance(value, dict) else {}
