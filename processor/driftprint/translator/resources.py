"""Extraction of a `SpanOrigin` from a resource and an instrumentation scope."""

from collections.abc import Iterable, Mapping
from typing import Any

from driftprint.config.telemetry import TelemetrySettings
from driftprint.model.run import DEFAULT_NAMESPACE
from driftprint.translator.attribute_index import AttributeIndex
from driftprint.translator.batch import AttributePairs, SpanOrigin
from driftprint.translator.name_filter import NameFilter, parse_segment_label
from driftprint.translator.scalars import MAX_NAME_LENGTH, parse_label, parse_name

UNKNOWN_SERVICE = "unknown_service"
_RUNTIME_ATTRIBUTES = {
    "service.version": "service.version",
    "container.image.name": "image",
    "container.image.tag": "image.tag",
    "container.image.tags": "image.tag",
    "container.image.id": "image.digest",
    "container.image.repo_digests": "image.digest",
    "oci.manifest.digest": "image.digest",
    "telemetry.sdk.version": "telemetry.sdk",
    "telemetry.distro.version": "telemetry.distro",
    "process.runtime.version": "language.version",
}


def extract_origin(
    resource: Mapping[str, Any],
    scope_name: str,
    scope_version: str,
    index: AttributeIndex,
    name_filter: NameFilter,
    settings: TelemetrySettings,
) -> SpanOrigin:
    resource = {index.aliases[key]: resource[key] for key in resource if key in index.aliases} | dict(resource)
    segments = (parse_segment_label(resource.get(key)) for key in settings.segment_attributes)
    agent_names = (parse_name(resource.get(key)) for key in settings.name_keys)
    library = parse_name(scope_name)
    runtime = dict(_select_attributes(resource, _RUNTIME_ATTRIBUTES | index.runtime_attributes))
    if library and (version := parse_label(scope_version)):
        runtime[f"instrumentation.{library}"] = version
    return SpanOrigin(
        service=parse_name(resource.get("service.name")) or UNKNOWN_SERVICE,
        namespace=join_namespace(resource.get(key) for key in settings.namespace_keys),
        library=library,
        default_agent=parse_name(resource.get("gen_ai.main_agent.name") or resource.get("gen_ai.agent.name")),
        configured_agent=next(filter(None, agent_names), None),
        behavior_attributes=_select_attributes(resource, index.behavior_attributes),
        runtime_attributes=tuple(sorted(runtime.items())),
        segment=name_filter.filter_segment(next(filter(None, segments), None)),
    )


def join_namespace(values: Iterable[Any]) -> str:
    labels = dict.fromkeys(label for label in map(parse_label, values) if label and label != DEFAULT_NAMESPACE)
    return ".".join(labels).replace("/", ".")[:MAX_NAME_LENGTH] or DEFAULT_NAMESPACE


def format_attributes(attributes: Iterable[tuple[str, Any]]) -> AttributePairs:
    """Return the sorted pairs of name and truncated string value, omitting empty values."""
    return tuple(sorted((name, text) for name, value in attributes if (text := _format_value(value))))


def _select_attributes(resource: Mapping[str, Any], names_by_key: Mapping[str, str]) -> AttributePairs:
    return format_attributes({name: resource[key] for key, name in names_by_key.items() if key in resource}.items())


def _format_value(value: Any) -> str:
    text = ",".join(sorted(map(str, value))) if type(value) is list else "" if value is None else str(value)
    return text[: 2 * MAX_NAME_LENGTH]
