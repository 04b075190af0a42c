"""Decodes a coding agent's records, applies its adapter, and translates the resulting gen_ai spans."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace
from opentelemetry.proto.trace.v1 import trace_pb2

from driftprint.translator.batch import Span, SpanBatch, SpanOrigin, SpanRole, intern_metadata
from driftprint.translator.coding_agents import claude_code, codex, gemini_cli
from driftprint.translator.coding_agents.adapter import CodingAgentAdapter, TelemetryRecord, derive_id
from driftprint.translator.convention import SemanticField
from driftprint.translator.decode_cache import DecodeCache, SpanSource
from driftprint.translator.otlp.decoder import (
    STATUS_CODE_ERROR,
    LogRecordView,
    MisalignedAttributesError,
    ScopeKey,
    SpanView,
    get_attributes,
    is_aligned_span,
)
from driftprint.translator.otlp.values import decode_string, decode_value
from driftprint.translator.resources import UNKNOWN_SERVICE
from driftprint.translator.scalars import MAX_TIMESTAMP, SPAN_ID_BYTES, TRACE_ID_BYTES, limit_id
from driftprint.translator.traces import translate_spans

ADAPTERS = (claude_code.ADAPTER, codex.ADAPTER, gemini_cli.ADAPTER)
PRODUCTS = frozenset(adapter.product for adapter in ADAPTERS)
_VALUE_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}
_MACHINE_ATTRIBUTES = ("telemetry.sdk", "telemetry.distro", "language.version", "instrumentation.")
"""Prefixes of the runtime attributes that would give each machine of a fleet a fingerprint of its own."""


@lru_cache(maxsize=1_024)
def find_adapter(scope_name: bytes) -> CodingAgentAdapter | None:
    return next((adapter for adapter in ADAPTERS if adapter.scope_pattern.fullmatch(scope_name)), None)


def translate_adapted_scopes[Item](
    scopes: list[tuple[ScopeKey, Sequence[Item]]], cache: DecodeCache, batch: SpanBatch
) -> list[tuple[ScopeKey, Sequence[Item]]]:
    """Add the encoded spans or log records of coding agents to `batch`, and return the other scopes."""
    other_scopes = []
    for key, items in scopes:
        if not (adapter := find_adapter(key[1])):
            other_scopes.append((key, items))
            continue
        batch.ignored_count += len(items)
        source = _get_source(cache.get_source(key).origin, adapter)
        outputs: list[TelemetryRecord] = []
        for item in items:
            record = _decode_log_record(item) if isinstance(item, LogRecordView) else _decode_span(item)
            adapt_record = adapter.adapt_log if isinstance(item, LogRecordView) else adapter.adapt_span
            if adapted := list(adapt_record(record)):
                batch.analyzed_count += 1
                custom = {key: value for key, value in record.attributes.items() if _is_custom(key, cache)}
                outputs += [output.rewrite(output.attributes and custom | output.attributes) for output in adapted]
        for span in _translate_outputs(outputs, source, cache):
            (batch.session_events if span.interned.metadata.session_event else batch.spans).append(span)
    return other_scopes


@lru_cache(maxsize=1_024)
def _get_source(origin: SpanOrigin, adapter: CodingAgentAdapter) -> SpanSource:
    excluded = _MACHINE_ATTRIBUTES if adapter.has_service_version else (*_MACHINE_ATTRIBUTES, "service.version")
    has_own_name = adapter.is_named_after_service and not origin.service.startswith(UNKNOWN_SERVICE)
    return SpanSource(
        replace(
            origin,
            library=adapter.product,
            default_agent=origin.default_agent or (origin.service if has_own_name else adapter.product),
            runtime_attributes=tuple(pair for pair in origin.runtime_attributes if not pair[0].startswith(excluded)),
        )
    )


def _decode_span(encoded: Any) -> TelemetryRecord:
    if not is_aligned_span(encoded):
        raise MisalignedAttributesError
    span = SpanView.FromString(encoded)
    return TelemetryRecord(
        decode_string(span.name),
        _decode_attributes(span),
        limit_id(span.trace_id, TRACE_ID_BYTES),
        limit_id(span.span_id, SPAN_ID_BYTES),
        limit_id(span.parent_span_id, SPAN_ID_BYTES),
        min(span.start_time_unix_nano, MAX_TIMESTAMP),
        min(span.end_time_unix_nano, MAX_TIMESTAMP),
        span.status.code == STATUS_CODE_ERROR,
        list(map(_decode_attributes, span.events[:])),
    )


def _decode_log_record(record: LogRecordView) -> TelemetryRecord:
    attributes = _decode_attributes(record)
    time = min(record.time_unix_nano or record.observed_time_unix_nano, MAX_TIMESTAMP)
    return TelemetryRecord(
        str(attributes.get("event.name") or decode_string(record.event_name)),
        attributes,
        limit_id(record.trace_id, TRACE_ID_BYTES) if any(record.trace_id) else b"",
        derive_id(b"%d%b" % (time, b"".join(record.attributes.values[:]))),
        limit_id(record.span_id, SPAN_ID_BYTES),
        time,
        time,
    )


def _decode_attributes(item: Any) -> dict[str, Any]:
    return {decode_string(key): decode_value(raw) for key, raw in zip(*get_attributes(item), strict=True)}


def _is_custom(key: str, cache: DecodeCache) -> bool:
    """Return whether the attribute has no meaning except one that the user's settings give it."""
    fields = cache.index.fields_by_key.get(key, ())
    return not key.startswith("gen_ai.") and all(field is SemanticField.CONFIGURED_AGENT for field, _ in fields)


def _translate_outputs(outputs: list[TelemetryRecord], source: SpanSource, cache: DecodeCache) -> list[Span]:
    calls, batch = [output for output in outputs if output.attributes], SpanBatch()
    if calls:
        translate_spans(list(map(_encode_span, calls)), [source] * len(calls), cache, batch)
    for span, output in zip(batch.spans, calls, strict=True):
        metadata = span.interned.metadata
        role = SpanRole.LOG_RECORD if output.is_annotation else metadata.role
        span.interned = intern_metadata(replace(metadata, role=role, session_event=output.session_event))
        span.parent_id = output.parent_id  # A session event has a trace id here, which is too long for a span id.
    return batch.spans + [
        Span(item.trace_id, item.span_id, item.parent_id, item.start_time, item.end_time, source.plain_metadata)
        for item in outputs
        if not item.attributes
    ]


def _encode_span(record: TelemetryRecord) -> bytes:
    span = trace_pb2.Span(
        trace_id=record.trace_id,
        span_id=record.span_id,
        parent_span_id=record.parent_id,
        name=record.attributes["gen_ai.operation.name"],
        start_time_unix_nano=record.start_time,
        end_time_unix_nano=record.end_time,
        status=trace_pb2.Status(code=trace_pb2.Status.STATUS_CODE_ERROR) if record.failed else None,
    )
    for key, value in record.attributes.items():
        if value != "" and (value_field := _VALUE_FIELDS.get(type(value))):
            setattr(span.attributes.add(key=key).value, value_field, value)
    return span.SerializeToString()
