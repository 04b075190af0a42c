"""An agent's configuration, as observed in the telemetry of one run."""

from msgspec import Struct

ParameterValue = str | int | float | bool

# The first code point of each token type in `PromptSummary.tokens`.
NAME_TOKEN_BASE, NUMBER_TOKEN_BASE, HEADING_TOKEN_BASE, PHRASE_TOKEN_BASE = 0x400, 0x800, 0x1000, 0x4000


class PromptSummary(Struct, frozen=True, cache_hash=True, array_like=True, forbid_unknown_fields=True):
    """A text-free summary of a system prompt, sufficient to distinguish an edit from a template variable."""

    digest: str
    """A hash of the whole text, with well-known forms such as dates masked."""
    tokens: str = ""
    """One character per phrase, name and number, in order: the token type's base plus a keyed hash of a few bits."""
    unterminated_count: int = 0
    """The number of trailing tokens in an unterminated sentence, which may have been truncated."""
    truncated: bool = False
    """Whether the text has the length of a common attribute limit, or contains a truncation marker."""
    text: str | None = None
    """The masked text. Set only if `fingerprint.keep_prompts` is enabled."""


class ToolDefinition(Struct, frozen=True, cache_hash=True, array_like=True, forbid_unknown_fields=True):
    name: str
    description: str | None = None
    """A hash of the description."""
    schema: str | None = None
    """A hash of the parameters' canonical JSON."""
    parameters: tuple[str, ...] | None = None
    """The argument names that the schema declares."""
    read_only: bool | None = None
    """The MCP annotation `readOnlyHint`."""
    destructive: bool | None = None
    """The MCP annotation `destructiveHint`."""
    enums: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The parameters that the schema restricts to a few dictionary words, with those words."""


class RequestConfig(Struct, frozen=True, cache_hash=True, array_like=True, forbid_unknown_fields=True):
    """The request settings of one model call. Each node of an agent graph may have its own."""

    provider: str | None = None
    model: str | None = None
    parameters: tuple[tuple[str, ParameterValue], ...] = ()
    """Sorted generation parameters, by the conventions' short names: `temperature`, `max_tokens`, `reasoning.level`."""
    prompt: PromptSummary | None = None
    tools: tuple[ToolDefinition, ...] | None = None
    """Sorted by name."""


class Configuration(Struct, frozen=True, cache_hash=True, array_like=True, forbid_unknown_fields=True):
    request_configs: tuple[RequestConfig, ...] = ()
    """The distinct request settings of the run's model calls, in order of first use."""
    mcp_servers: tuple[str, ...] = ()
    declared: tuple[tuple[str, str], ...] = ()
    """Sorted behavior-critical components that the user declares by attribute: `version`, `model_digest`."""
    runtime: tuple[tuple[str, str], ...] = ()
    """Sorted components of the runtime layer: `service.version`, `image`, `instrumentation.<scope>`."""
    library: str | None = None
    """The instrumentation library that reported the run. It selects the advice on missing telemetry."""
