"""Loads settings from flags, `DRIFTPRINT_*` variables and the YAML file, in that order of precedence."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from driftprint.config.root import LISTENERS, AgentSettings, Settings
from driftprint.config.service import Address
from driftprint.config.yaml_parser import SettingsParser, list_keys
from driftprint.model.errors import InputError

MAX_FILE_BYTES = 2**20

_SET_BY_KUBERNETES = re.compile(r"_(SERVICE_HOST|PORT)(_|$)")
"""Kubernetes injects these service links into every pod for a Service named `driftprint` or `driftprint-web`."""


def load_settings(file: Path | None = None, **flags: object) -> Settings:
    """Load and validate the settings. `flags` are named after top-level keys, and `None` means not given."""
    origins: dict[str, str] = {}
    values = (
        SettingsParser(str(file), origins, file.absolute().parent).parse_yaml(read_settings_file(file), _get_schema())
        if file
        else {}
    )
    keys = list_keys(_get_schema())
    flag_values = [(f"--{key.replace('_', '-')}", key, str(value)) for key, value in flags.items() if value is not None]
    for source, key, text in [*_read_environment(list(keys)), *flag_values]:
        *sections, name = key.split(".")
        parent = values
        for section in sections:
            parent = parent.setdefault(section, {})
        value = SettingsParser(source, origins).parse_argument(text, keys[key], key)
        parent[name] = parent.get(name, {}) | value if isinstance(value, dict) else value
    return _validate_settings(values, origins)


def get_variable_name(key: str) -> str:
    return f"DRIFTPRINT_{key.replace('.', '_').upper()}"


@cache
def _get_schema() -> inspect.StructType:
    """Return the type of `Settings`, with agent overrides typed like the sections that they override."""
    schema = inspect.type_info(Settings)
    assert isinstance(schema, inspect.StructType)
    for field in schema.fields:
        if field.name == "agents":
            field.type = inspect.type_info(dict[str, AgentSettings])
    return schema


def read_settings_file(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            contents = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    if len(contents) > MAX_FILE_BYTES:
        raise InputError(f"{file}: a settings file can be at most {MAX_FILE_BYTES // 2**20} MiB")
    return contents


def _read_environment(keys: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the name, key and value of each environment variable that sets a key."""
    keys_by_suffix = {get_variable_name(key).removeprefix("DRIFTPRINT_"): key for key in keys}
    for name, value in sorted(os.environ.items()):
        if not name.startswith("DRIFTPRINT_") or not value.strip():
            continue
        suffix = name.removeprefix("DRIFTPRINT_").replace("__", "_")
        if suffix in keys_by_suffix:
            yield name, keys_by_suffix[suffix], value
        elif not _SET_BY_KUBERNETES.search(name) and (
            matches := get_close_matches(suffix, keys_by_suffix, 1, cutoff=0.8)
        ):
            raise InputError(f"{name} is not a setting. Did you mean DRIFTPRINT_{matches[0]}?")


def _validate_settings(values: dict[str, Any], origins: dict[str, str]) -> Settings:
    section = ""
    try:
        settings = msgspec.convert(values, Settings, strict=False)
        for section in LISTENERS:
            Address.parse(getattr(settings, section))
        for pattern, override in settings.agents.items():
            section = f"agents.{pattern}"
            typed = msgspec.to_builtins(settings.apply_overrides(override))
            override.update({name: {key: typed[name][key] for key in keys} for name, keys in override.items()})
    except (msgspec.ValidationError, ValueError) as error:
        raise locate_error(error, origins, section) from None
    return settings


def locate_error(error: Exception, origins: dict[str, str], section: str = "") -> InputError:
    """Return a validation `error` within `section` as one that names the key, and where `origins` says it was set."""
    problem, _, error_path = str(error).partition(" - at `$")
    key = origin_key = f"{section}{error_path.removesuffix('`')}".removeprefix(".")
    while origin_key and origin_key not in origins:
        origin_key = origin_key[: max(origin_key.rfind("."), origin_key.rfind("["), 0)]
    return InputError(": ".join(filter(None, (origins.get(origin_key), key, problem))))
