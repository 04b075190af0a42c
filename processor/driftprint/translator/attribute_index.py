"""A lookup index over all conventions and the user's attribute settings."""

import re
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib import import_module
from pkgutil import iter_modules

import re2

from driftprint.config.fingerprint import FingerprintSettings
from driftprint.config.root import Settings
from driftprint.config.telemetry import DEFAULT_NAMESPACE_ATTRIBUTES
from driftprint.model.errors import InputError
from driftprint.translator import conventions as conventions_package
from driftprint.translator.convention import Convention, SemanticField
from driftprint.translator.request_config import find_parameter_name

_RUNTIME_ATTRIBUTES = {"gen_ai.agent.version": "agent.version"}


class AttributeIndex:
    def __init__(self, settings: Settings) -> None:
        conventions = load_conventions()
        self.aliases = settings.telemetry.attributes
        entries = [(key, field) for item in conventions for field, keys in item.fields.items() for key in keys]
        entries += [(key, SemanticField.CONFIGURED_AGENT) for key in settings.telemetry.name_keys]
        entries += [(key, SemanticField.SEGMENT) for key in settings.telemetry.segment_attributes]
        # Some libraries copy the default attributes to some of their spans, which would split their agents.
        custom_keys = (key for key in settings.telemetry.namespace_keys if key not in DEFAULT_NAMESPACE_ATTRIBUTES)
        entries += [(key, SemanticField.NAMESPACE) for key in custom_keys]
        self.fields_by_key: dict[str, list[tuple[SemanticField, int]]] = {}
        """The fields that each attribute holds, with a rank. The attribute with the lowest rank takes precedence."""
        for rank, (key, field) in enumerate(entries):
            self.fields_by_key.setdefault(key, []).append((field, rank))
        self.max_rank = len(entries)
        self.roles = {value: role for item in conventions for role, values in item.roles.items() for value in values}
        self.conditional_fields = [entry for item in conventions for entry in item.conditional_fields.items()]
        self.overrides = [override for item in conventions for override in item.overrides]
        self.indexed_patterns = [
            (field, re.compile(pattern)) for item in conventions for field, pattern in item.indexed_patterns.items()
        ]
        self.argument_envelopes = dict(entry for item in conventions for entry in item.argument_envelopes.items())
        self._parameter_prefixes = [prefix for item in conventions for prefix in item.parameter_prefixes]
        self.span_name_prefixes = tuple(prefix.encode() for item in conventions for prefix in item.span_name_prefixes)

        markers = [marker.encode() for item in conventions for marker in item.markers]
        markers += [*map(str.encode, self.aliases), *self.span_name_prefixes]
        options = re2.Options()
        options.encoding, options.never_capture = re2.Options.Encoding.LATIN1, True  # type: ignore[attr-defined]
        self.marker_pattern = re2.compile(b"|".join(map(re2.escape, markers)), options)
        """RE2 searches for all markers in one pass."""

        # An attribute is read before its agent is known, so every agent's declarations apply to all agents.
        sections = list_fingerprint_settings(settings)
        self.behavior_attributes = {section.version_attribute: "version" for section in sections}
        self.runtime_attributes: dict[str, str] = {}
        for section in sections:
            self.behavior_attributes |= {key: name for name, key in section.behavior_attributes.items()}
            self.runtime_attributes |= {key: name for name, key in section.runtime_attributes.items()}
        self.runtime_attributes |= _RUNTIME_ATTRIBUTES
        self._validate_aliases()

    def find_parameter(self, key: str) -> str | None:
        """Return the canonical name of the generation parameter that attribute `key` holds."""
        suffixes = (key.removeprefix(prefix) for prefix in self._parameter_prefixes if key.startswith(prefix))
        return next(filter(None, map(find_parameter_name, suffixes)), None)

    def _validate_aliases(self) -> None:
        for alias, key in self.aliases.items():
            if key not in self.fields_by_key and not self.find_parameter(key):
                hint = "".join(f"; did you mean {match}?" for match in get_close_matches(key, self.fields_by_key, 1))
                raise InputError(f"telemetry.attributes: {alias} maps to {key}, which is not a known attribute{hint}")


def list_fingerprint_settings(settings: Settings) -> list[FingerprintSettings]:
    """Return the global fingerprint settings, followed by each agent's overrides."""
    overrides = (override["fingerprint"] for override in settings.agents.values() if "fingerprint" in override)
    return [settings.fingerprint, *(FingerprintSettings(**override) for override in overrides)]


@lru_cache(maxsize=1_024)
def has_detached_tools(scope_name: str | None) -> bool:
    return any(scope_name in convention.detached_tool_scopes for convention in load_conventions())


@cache
def load_conventions() -> list[Convention]:
    """Import every module of `conventions`, in order of precedence: `gen_ai`, then alphabetical."""
    names = [module.name for module in iter_modules(conventions_package.__path__)]
    names.sort(key=lambda name: (name != "gen_ai", name))
    return [import_module(f"{conventions_package.__name__}.{name}").CONVENTION for name in names]
