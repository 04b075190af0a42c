"""Generates the OpenAPI description from the registered endpoints."""

import re
from importlib.metadata import version
from typing import Any, get_type_hints

import msgspec
from msgspec import Raw

from driftprint.analysis.agent_search import SORT_ORDERS, STATUS_FILTERS
from driftprint.analysis.documents import ErrorDocument
from driftprint.model.findings import ConformanceLabel, FindingKind
from driftprint.server.web.api.endpoint import DEFAULT_LIMIT, ApiEndpoint
from driftprint.server.web.api.routes import ENDPOINTS

_TIME_DESCRIPTION = "`2h`, `yesterday`, a date, an RFC 3339 time or a Unix time. The default time zone is UTC."
_STRING, _INTEGER = {"type": "string"}, {"type": "integer", "minimum": 1}
_STRINGS = {"type": "array", "items": _STRING}
_PARAMETERS: dict[str, tuple[dict[str, Any], str]] = {
    "namespace": (_STRING, "`default` unless the telemetry specifies an environment or namespace."),
    "name": (_STRING, "The agent's name."),
    "since": (_STRING, _TIME_DESCRIPTION),
    "until": (_STRING, _TIME_DESCRIPTION),
    "limit": (_INTEGER, f"The maximum number of results. The default is {DEFAULT_LIMIT}."),
    "kind": (_STRING | {"enum": list(FindingKind)}, "Only findings of this kind."),
    "label": (_STRING | {"enum": list(ConformanceLabel)}, "Only runs with this label."),
    "vendor": (_STRING, "Only this resolved model or vendor fingerprint."),
    "examine": (_INTEGER, "The maximum number of agents whose behavior is compared."),
    "q": (_STRING, "Words to find in the names of an agent, its service, its tools and its vendor values."),
    "status": (_STRING | {"enum": STATUS_FILTERS}, "Only agents with this status."),
    "sort": (_STRING | {"enum": SORT_ORDERS}, "The sort order. A leading `-` makes it descending."),
    "cursor": (_STRING, "The `next_cursor` of the previous page."),
    "agent": (_STRING, "Only runs of agents with this name."),
    "trace_id": (_STRING, "A trace id, in hexadecimal."),
    "span_id": (_STRING, "The id of a run's own span, in hexadecimal."),
    "conversation_id": (_STRING, "Only runs of this conversation."),
    "mode": (_STRING, "Only runs whose nearest mode has this id or name."),
    "tool": (_STRING, "Only runs that call this tool."),
    "action": (_STRING, "Only runs with this action, such as `git push` or `bash: git push`."),
    "segment": (_STRING, "Only runs of this segment."),
    "incident": (_STRING, "Only runs that were scored while the incident with this id was open."),
    "flow": (_STRING, "Only runs with this tool flow, such as `look → save`."),
    "path_id": (_STRING, "Only runs with exactly this path."),
    "not_mode": (_STRINGS, "Omit the members of these modes."),
    "not_flow": (_STRINGS, "Omit the runs with these tool flows."),
    "reason": (_STRING, "Recorded with the baseline change."),
}
_BASELINE_SCHEMA = {"type": "object", "description": "A baseline file.", "required": ["format", "version", "runs"]}


def build_openapi() -> dict[str, Any]:
    response_types = [get_type_hints(endpoint.handler)["return"] for endpoint in ENDPOINTS]
    body_types = [endpoint.body_type for endpoint in ENDPOINTS if endpoint.body_type]
    types = list(dict.fromkeys([ErrorDocument, *response_types, *body_types]))
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True)) | {Raw: _BASELINE_SCHEMA}
    contents = {key: {"content": {"application/json": {"schema": schema}}} for key, schema in schemas.items()}
    paths: dict[str, dict[str, Any]] = {}
    for endpoint, response_type in zip(ENDPOINTS, response_types, strict=True):
        operation = _build_operation(endpoint, response_type, contents)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Driftprint", "version": version("driftprint")},
        "servers": [{"url": "../..", "description": "Relative to this document, so that it holds behind a proxy."}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
    }


def _build_operation(endpoint: ApiEndpoint, response_type: type, contents: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    path_params = re.findall(r"{(\w+)}", endpoint.path)
    errors = {"400": "Invalid request."} | ({"404": "No such agent or run."} if path_params else {})
    operation: dict[str, Any] = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__,
        "parameters": [
            *(_build_parameter(name, "path") for name in path_params),
            *(_build_parameter(name, "query") for name in endpoint.query_params),
        ],
        "responses": {
            "200": {"description": "Success.", **contents[response_type]},
            **{status: {"description": text, **contents[ErrorDocument]} for status, text in errors.items()},
        },
    }
    if endpoint.body_type:
        operation["requestBody"] = {"required": _is_required(endpoint.body_type), **contents[endpoint.body_type]}
    return operation


def _is_required(body_type: type) -> bool:
    return body_type is Raw or any(field.required for field in msgspec.structs.fields(body_type))


def _build_parameter(name: str, location: str) -> dict[str, Any]:
    schema, description = _PARAMETERS[name]
    return {"name": name, "in": location, "required": location == "path", "schema": schema, "description": description}
