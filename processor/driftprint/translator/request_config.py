"""Normalization of a model request's configuration: provider, generation parameters, prompt text and tools."""

import re
from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from driftprint.model.configuration import ParameterValue, ToolDefinition
from driftprint.translator.identifiers import has_only_dictionary_words
from driftprint.translator.prompt_digest import digest_text
from driftprint.translator.scalars import JSON_ERRORS, MAX_NAME_LENGTH, is_placeholder, parse_json, parse_name

MAX_TOOLS = 2_000
MAX_PARAMETERS = 200
MAX_ENUM_VALUES = 32
_MAX_SCHEMA_DEPTH = 64

_PARAMETER_ALIASES = {
    "temperature": (),
    "top_p": (),
    "top_k": (),
    "max_tokens": ("max_completion_tokens", "max_output_tokens", "num_output"),
    "frequency_penalty": (),
    "presence_penalty": (),
    "seed": (),
    "stop_sequences": ("stop",),
    "choice.count": ("n", "candidate_count"),
    "reasoning.level": ("reasoning_effort", "reasoning", "thinking_level", "effort"),
    "reasoning.budget": ("thinking", "thinking_config", "thinking_budget", "budget_tokens"),
    "verbosity": (),
}
_UNSET_VALUES = {"frequency_penalty": 0, "presence_penalty": 0, "seed": 0, "choice.count": 1, "max_tokens": -1}
"""Values that some libraries report for parameters that were not sent."""
_FRAMEWORK_NAME = re.compile(
    r"gcp\.vertex\.agent|strands|lang(chain|graph)|microsoft\.|crewai|llama.?index|pydantic|autogen|spring_ai"
)
_PROVIDER_ALIASES = {
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "google.generative-ai": "gcp.gemini",
    "google_genai": "gcp.gemini",
    "vertex_ai": "gcp.vertex_ai",
    "az.ai.openai": "azure.ai.openai",
    "az.ai.inference": "azure.ai.inference",
    "azure": "azure.ai.openai",
    "xai": "x_ai",
    "mistral": "mistral_ai",
    "googleai": "gcp.gemini",
    "vertexai": "gcp.vertex_ai",
    "mistralai": "mistral_ai",
}
_TOOL_NAME = re.compile(r"[\w.:/@-]+(?: [\w.:/@-]+){0,5}")
"""Excludes the descriptions and Python reprs that some tool lists contain."""
_ENUM_VALUE = re.compile(r"[A-Za-z][A-Za-z_-]{0,31}")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
_TOOL_LIST_KEYS = ("function_declarations", "functionDeclarations", "function_tools", "tools")


class RawRequestConfig(Struct, frozen=True, cache_hash=True):
    """A `RequestConfig` whose prompt is still text."""

    model: str | None = None
    parameters: tuple[tuple[str, ParameterValue], ...] = ()
    prompt: str | None = None
    tools: tuple[ToolDefinition, ...] | None = None


def _normalize_key(key: str) -> str:
    return key.replace("_", "").replace(".", "").lower()


_PARAMETER_NAMES = {_normalize_key(key): name for name, keys in _PARAMETER_ALIASES.items() for key in (name, *keys)}


def find_parameter_name(key: str) -> str | None:
    """Return the gen_ai name of the generation parameter that `key` denotes."""
    return _PARAMETER_NAMES.get(_normalize_key(key))


def normalize_parameters(items: Iterable[tuple[str, Any]]) -> tuple[tuple[str, ParameterValue], ...]:
    """Return the generation parameters among `items`, sorted by gen_ai name. Of two aliases, the first is used."""
    parameters: dict[str, ParameterValue] = {}
    for key, value in items:
        name = find_parameter_name(key)
        if name and type(value) is dict:
            nested = normalize_parameters(item for item in value.items() if type(item[1]) is not dict)
            parameters = dict(nested) | parameters
        elif name and (parsed := _parse_parameter(name, value)) is not None and parsed != _UNSET_VALUES.get(name):
            parameters.setdefault(name, parsed)
    return tuple(sorted(parameters.items()))


def _parse_parameter(name: str, value: Any) -> ParameterValue | None:
    if type(value) is str:
        value = parse_json(value)
    if name == "stop_sequences":
        return _hash_json(value if type(value) is list else [value])[:12] if value else None
    if type(value) is str:
        return value.lower() if re.fullmatch(r"[A-Za-z_-]{1,16}", value) else None
    if type(value) not in (int, float) or not abs(value) < 2**63:
        return None
    # Some SDKs store parameters in single precision.
    return int(value) if value == int(value) else float(f"{value:.6g}")


def normalize_provider(names: Iterable[str | None]) -> str | None:
    """Return the gen_ai name of the first of `names` that is not a framework."""
    for name in names:
        if name and not _FRAMEWORK_NAME.match(name := name.lower()):
            name = re.sub(r"\.(chat|responses|messages|completion)$", "", name)
            return _PROVIDER_ALIASES.get(name, name)
    return None


def extract_text(value: Any, max_depth: int = 4) -> str | None:
    """Return the text of a string, a message or a list of parts."""
    if type(value) is str:
        return None if is_placeholder(value) else value
    if not max_depth:
        return None
    if type(value) is dict:
        return extract_text(value.get("content") or value.get("text") or value.get("parts"), max_depth - 1)
    if type(value) is list:
        if len(value) == 1:
            return extract_text(value[0], max_depth - 1)
        return "\n".join([text for part in value if (text := extract_text(part, max_depth - 1))]) or None
    return None


def normalize_tools(value: Any, max_depth: int = 5) -> list[dict[str, Any]] | None:
    """Convert any provider's tools to objects with `name`, `description`, `parameters` and `annotations`."""
    if type(value) is str:
        value = {"name": value} if _TOOL_NAME.fullmatch(value) else parse_json(value)
    if not max_depth or type(value) not in (list, dict):
        return None
    if type(value) is list:
        groups = [normalize_tools(item, max_depth - 1) for item in value[:MAX_TOOLS]]
        return None if None in groups else [definition for group in groups for definition in group or ()]
    if tool_list := next((value[key] for key in _TOOL_LIST_KEYS if value.get(key)), None):
        return normalize_tools(tool_list, max_depth - 1)
    tool = next((value[key] for key in ("function", "toolSpec", "data") if type(value.get(key)) is dict), value)
    schema = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key)), None)
    schema = parse_json(schema) if type(schema) is str else schema
    if type(schema) is dict and len(schema) == 1:
        schema = schema.get("json", schema)
    annotations = tool.get("annotations") or _as_dict(tool.get("metadata")).get("annotations")
    name = parse_name(tool.get("name") or tool.get("type_original") or tool.get("type") or next(iter(tool), None))
    members = {"name": name, "description": tool.get("description"), "parameters": schema, "annotations": annotations}
    return [{key: part for key, part in members.items() if part}] if name else []


def digest_tools(value: Any) -> tuple[ToolDefinition, ...] | None:
    """Convert any provider's tools to text-free definitions, sorted by name."""
    if (definitions := normalize_tools(value)) is None:
        return None
    try:
        tools = {tool.name: tool for tool in map(_digest_tool, map(json.encode, definitions))}
    except JSON_ERRORS:
        return None
    return tuple(tools[name] for name in sorted(tools))


def copy_annotations(
    tools: tuple[ToolDefinition, ...], sources: Iterable[ToolDefinition]
) -> tuple[ToolDefinition, ...]:
    """Return `tools` with the MCP annotations of the tools in `sources` that have the same names."""
    hints = {source.name: {"read_only": source.read_only, "destructive": source.destructive} for source in sources}
    return tuple(replace(tool, **hints.get(tool.name, {})) for tool in tools)


@lru_cache(maxsize=2_048)
def _digest_tool(definition: bytes) -> ToolDefinition:
    tool = json.decode(definition)
    description, schema = extract_text(tool.get("description")), _as_dict(tool.get("parameters"))
    names = sorted(name for name in _as_dict(schema.get("properties")) if len(name) <= MAX_NAME_LENGTH)
    hints = {_normalize_key(key): hint for key, hint in _as_dict(tool.get("annotations")).items() if type(hint) is bool}
    return ToolDefinition(
        tool["name"],
        digest_text(description) if description else None,
        _hash_json(_sort_sets(schema, _MAX_SCHEMA_DEPTH)) if schema else None,
        tuple(names[:MAX_PARAMETERS]) if schema else None,
        hints.get("readonlyhint"),
        hints.get("destructivehint"),
        tuple((name, values) for name in names[:MAX_PARAMETERS] if (values := _get_enum_values(schema, name))),
    )


def _get_enum_values(schema: dict[str, Any], parameter: str) -> tuple[str, ...]:
    """Return the values of an enum parameter, unless they may be data such as the names of accounts."""
    node = _as_dict(schema["properties"][parameter])
    variants = next((node[key] for key in ("anyOf", "oneOf", "allOf") if type(node.get(key)) is list), [node])
    values: list[Any] = []
    for variant in map(_as_dict, variants):
        if type(reference := variant.get("$ref")) is str:
            definitions = _as_dict(schema.get("$defs") or schema.get("definitions"))
            variant = _as_dict(definitions.get(reference.rpartition("/")[2]))
        values += variant["enum"] if type(variant.get("enum")) is list else [variant.get("const")]
    words = {value for value in values if type(value) is str and _ENUM_VALUE.fullmatch(value)}
    return tuple(sorted(filter(has_only_dictionary_words, words))) if 1 < len(words) <= MAX_ENUM_VALUES else ()


def _sort_sets(schema: Any, max_depth: int, is_set: bool = False) -> Any:
    """Sort the `required` and `enum` arrays, whose order is not significant."""
    if not max_depth:
        return None
    if type(schema) is dict:
        return {key: _sort_sets(part, max_depth - 1, key in ("required", "enum")) for key, part in schema.items()}
    if type(schema) is list:
        items = [_sort_sets(item, max_depth - 1) for item in schema]
        return sorted(items, key=repr) if is_set else items
    return schema


def _as_dict(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def _hash_json(value: Any) -> str:
    return sha256(json.encode(value, order="sorted")).hexdigest()[:32]
