"""Formats settings for display, with secrets redacted."""

import re
from typing import Any

import msgspec
import yaml

from driftprint.config.root import Settings

_SECRET_KEY_PATTERN = re.compile(
    r"access\.\w+_token|\w+\.(headers|options)\..*|(.*\.)?fingerprint\.key|.*probe_key|.*\.config|.*(password|secret).*"
)


def format_non_default_settings(settings: Settings) -> str:
    """Return the values that differ from their defaults, as YAML."""
    changed = _redact_changes(_to_builtins(settings), _to_builtins(Settings()), "")
    return yaml.safe_dump(changed, sort_keys=False) if changed else ""


def _to_builtins(settings: Settings) -> Any:
    return msgspec.json.decode(msgspec.json.encode(settings))


def _redact_changes(value: Any, default: Any, key: str) -> Any:
    if _SECRET_KEY_PATTERN.fullmatch(key) and value:
        return "(hidden)"
    if isinstance(value, list):
        return [_redact_changes(item, None, key) for item in value]
    if not isinstance(value, dict):
        return value
    defaults = default if isinstance(default, dict) else {}
    return {
        name: _redact_changes(item, defaults.get(name), f"{key}.{name}".removeprefix("."))
        for name, item in value.items()
        if item != defaults.get(name)
    }
