"""Assigns each field of a kagent resource to a fingerprint layer, and normalizes its value."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import translate
from functools import cache
from hashlib import sha256
from typing import Any

from driftprint.model.findings import Layer

_IGNORED_PATHS = (
    "description",
    "a2aConfig",
    "allowedNamespaces",
    "iconUrl",
    "documentationUrl",
    "apiKey*",
    "azureAdToken",
    "tls",
    "*.tls",
    "substrate",
    "*.credentialRef",
    "*.credentialProvider",
    "destinations.*.authentication",
    "*.insecureSkipVerify",
    "*imagePullSecrets",
    "*.gitAuthSecretRef",
    "*deployment.replicas",
    "*deployment.labels",
    "*deployment.annotations",
    "*deployment.deploymentAnnotations",
    "*deployment.tolerations",
    "*deployment.affinity",
    "*deployment.nodeSelector",
    "*deployment.imagePullPolicy",
)
_RUNTIME_PATHS = (
    "version",
    "deployment",
    "skills.initContainer",
    "workload",
    "env",
    "resources",
    "securityContext",
    "baseUrl",
    "host",
    "azureEndpoint",
    "endpoint",
    "endpointFrom",
    "authUrl",
    "region",
    "location",
    "projectID",
    "organization",
    "timeout",
    "*Timeout",
    "terminateOnClose",
    "protocol",
    "transportType",
    "httpTransport",
    "stdioTransport",
    "headersFrom",
    "defaultHeaders",
    "actorJwt",
    "tokenExchange",
    "tokenPassthrough",
)
"""Every other field is behavior-critical, so that a field which kagent adds later is never ignored."""

_BEHAVIOR_VARIABLE = re.compile(r"\benv\.\w*?(MODEL|PROMPT|INSTRUCTION|TEMPERATURE)", re.IGNORECASE)
_SENSITIVE_PATH = re.compile(r"\b(env|args|command|headersFrom|defaultHeaders|tokenExchange|promptTemplate)\b")
_DISPLAYABLE_VALUE = re.compile(r"[^\s?]{1,120}")
_CREDENTIALS_IN_URL = re.compile(r"://[^/]*@")
_DECIMAL_PARAMETERS = ("temperature", "topP", "frequencyPenalty", "presencePenalty")


def extract_components(
    fields: dict[str, Any], critical_paths: tuple[str, ...] = ()
) -> Iterator[tuple[Layer, str, str]]:
    """Yield the layer, dotted path and value of each relevant field. Long or possibly secret values are hashed.

    Fields that match `critical_paths` are always in the behavior layer.
    """
    for path, value in _flatten_fields(fields, ""):
        text = _normalize_value(path, value)
        if _matches_any(path, _IGNORED_PATHS):
            continue
        is_critical = _matches_any(path, critical_paths) or _BEHAVIOR_VARIABLE.search(path)
        layer = Layer.RUNTIME if _matches_any(path, _RUNTIME_PATHS) and not is_critical else Layer.BEHAVIOR
        is_displayable = _DISPLAYABLE_VALUE.fullmatch(text) and not _CREDENTIALS_IN_URL.search(text)
        yield layer, path, text if is_displayable and not _SENSITIVE_PATH.search(path) else hash_text(text)


def hash_text(text: str) -> str:
    """Hash `text` without its surrounding whitespace, which depends on the YAML block style."""
    return sha256(text.strip().encode(errors="backslashreplace")).hexdigest()


def _matches_any(path: str, patterns: tuple[str, ...]) -> bool:
    return bool(patterns and _compile_patterns(patterns).match(path))


@cache
def _compile_patterns(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(pattern + suffix) for pattern in patterns for suffix in ("", ".*")))


def _flatten_fields(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each scalar. Lists of uniquely named items are keyed by name, ignoring order."""
    if isinstance(value, list):
        names = [str(item["name"]) for item in value if isinstance(item, dict) and "name" in item]
        value = dict(zip(names, value, strict=True) if len(set(names)) == len(value) else enumerate(value))
    if isinstance(value, dict):
        redundant_name = {"name": path.rpartition(".")[2]}
        for key, child in value.items():
            if len(value) == 1 or {key: child} != redundant_name:
                yield from _flatten_fields(child, f"{path}.{key}" if path else str(key))
    elif value is not None and value != "":
        yield path, value


def _normalize_value(path: str, value: Any) -> str:
    if path in _DECIMAL_PARAMETERS:
        with suppress(ValueError):
            return str(float(value))
    return str(value).lower() if isinstance(value, bool) else str(value)
