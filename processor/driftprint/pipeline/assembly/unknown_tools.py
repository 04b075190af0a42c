"""Detects failed calls to tools that the model invented, by comparing a run's calls with the tools it was offered."""

import re
from functools import lru_cache

from msgspec.structs import replace

from driftprint.model.configuration import Configuration
from driftprint.model.run import UNKNOWN_TOOL, CallPath, ToolCall
from driftprint.pipeline.assembly.turns import HANDOFF_PREFIXES

_UNKNOWN_CALL = ToolCall(UNKNOWN_TOOL, failed=True)
_SEPARATORS = re.compile(r"[\W_]+")


@lru_cache(maxsize=16_384)
def mask_unknown_tools(path: CallPath, configuration: Configuration, sub_agent_names: tuple[str, ...]) -> CallPath:
    """Return `path` with each failed call to a tool that was not offered replaced by a call to `UNKNOWN_TOOL`.

    The offered tools count only if every model call lists them and every successful call is among them.
    """
    calls = path.calls
    unknown_names = {UNKNOWN_TOOL}
    configs = configuration.request_configs
    if any(call.failed for call in calls) and configs and all(config.tools for config in configs):
        offered = {*sub_agent_names, *(tool.name for config in configs for tool in config.tools or ())}
        unlisted = [call for call in calls if call.name != UNKNOWN_TOOL and not _is_offered(call.name, offered)]
        if all(call.failed is not False for call in unlisted):
            unknown_names.update(call.name for call in unlisted if call.failed)
    if not any(call.name in unknown_names for call in calls):
        return path
    turns = ([_UNKNOWN_CALL if call.name in unknown_names else call for call in turn] for turn in path.turns or ())
    return replace(path, turns=tuple(tuple(sorted(turn, key=lambda call: call.name)) for turn in turns))


def _is_offered(name: str, offered: set[str]) -> bool:
    """Frameworks list a tool under a sanitized name, or with the prefix of its MCP server."""
    if name in offered or name.startswith(HANDOFF_PREFIXES):
        return True
    normalized = _normalize_name(name)
    others = map(_normalize_name, offered)
    return any(normalized.endswith(other) or other.endswith(normalized) for other in others)


def _normalize_name(name: str) -> str:
    return "_" + _SEPARATORS.sub("_", name.lower()).strip("_")
