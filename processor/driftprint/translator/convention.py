"""The declarative schema of an attribute convention: which attributes hold which semantic fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto

from driftprint.translator.batch import SpanRole


class SemanticField(IntEnum):
    # Low cardinality. The members before `RESPONSE_ID` form the cache key of a span's metadata.
    KIND = auto()
    """A library's own operation type, which takes precedence over `OPERATION`."""
    OPERATION = auto()
    AGENT = auto()
    ENCLOSING_AGENT = auto()
    """The agent that contains the span. Unlike `AGENT`, nested agents inherit it unless they set their own."""
    CONFIGURED_AGENT = auto()
    NAMESPACE = auto()
    NODE = auto()
    """The graph node that contains the span."""
    NAME = auto()
    """Takes precedence over the span name."""
    TOOL = auto()
    HANDOFF = auto()
    PROVIDER = auto()
    MODEL = auto()
    RESOLVED_MODEL = auto()
    FINGERPRINT = auto()
    SERVER = auto()
    FINISH_REASON = auto()
    TOOLS = auto()
    TOOL_ANNOTATIONS = auto()
    TOOL_SCHEMA = auto()
    """The parameter schema of the tool that the span executes."""
    ERROR = auto()
    STATUS = auto()
    """The string `error` or the boolean true indicates a failure."""
    MCP_METHOD = auto()
    MCP_SERVER = auto()

    # High cardinality.
    RESPONSE_ID = auto()
    CALL_ID = auto()
    CONVERSATION = auto()
    SEGMENT = auto()
    INPUT_TOKENS = auto()
    """Includes the cache counts. If it is smaller than their sum, it is treated as `UNCACHED_INPUT_TOKENS`."""
    UNCACHED_INPUT_TOKENS = auto()
    """An input count that excludes the cache counts. It takes precedence over `INPUT_TOKENS`."""
    CACHE_READ_TOKENS = auto()
    CACHE_WRITE_TOKENS = auto()
    OUTPUT_TOKENS = auto()
    REASONING_TOKENS = auto()
    METADATA = auto()
    """LangChain's run metadata, as JSON."""

    # Content, mostly as JSON.
    PROMPT = auto()
    INPUT = auto()
    PARAMETERS = auto()
    OUTPUT = auto()
    TRANSCRIPT = auto()
    """One message list with the input and, at its end, the response."""
    ANSWER = auto()
    """Plain text, even if it is valid JSON."""
    USAGE = auto()
    REQUESTED_TOOLS = auto()
    """The comma-separated names of a response's tool calls. `CALL_ID` then holds their comma-separated ids."""
    REQUESTED_TOOLS_MARKER = auto()
    """Any attribute of a library that always writes `REQUESTED_TOOLS`, whose absence then means no tool calls."""
    REQUESTED_ARGUMENTS = auto()
    """The arguments of the single call in `REQUESTED_TOOLS`."""
    ARGUMENTS = auto()
    RESULT = auto()
    RESULT_OR_ERROR = auto()
    """A result whose `error` key is the only indication of a failure."""
    JSON_OR_ERROR = auto()
    """A result that is JSON unless it is an error message, which is the only indication of a failure."""


@dataclass(frozen=True)
class RoleOverride:
    """A correction for spans that their attributes would misclassify. The first six fields select the spans."""

    scope_prefix: str = ""
    name_pattern: str = ".*"
    """A regular expression for the whole span name."""
    kind_pattern: str = ".*"
    """A regular expression for the whole value of `KIND`."""
    required_field: SemanticField | None = None
    excluded_fields: tuple[SemanticField, ...] = ()
    excludes_errors: bool = False

    role: SpanRole | None = None
    is_remote: bool | None = None
    """Whether the calls within an agent span are untraced. By default this is assumed for client spans."""
    reports_requested_model: bool = False
    """`RESOLVED_MODEL` holds the requested model."""
    is_named_after_model: bool = False
    """The span name is `provider/model`."""
    ignores_name: bool = False
    """The span name is the same for all agents."""
    is_mcp: bool = False


@dataclass(frozen=True)
class Convention:
    fields: Mapping[SemanticField, tuple[str, ...]]
    """The attribute keys of each field, in order of precedence."""
    roles: Mapping[SpanRole, tuple[str, ...]] = field(default_factory=dict)
    """The lowercase values of `KIND` and `OPERATION` for each role."""
    conditional_fields: Mapping[str, Mapping[SemanticField, str]] = field(default_factory=dict)
    """Attributes with ambiguous keys, indexed by the attribute that must also be present."""
    overrides: tuple[RoleOverride, ...] = ()
    parameter_prefixes: tuple[str, ...] = ()
    """The key prefixes of generation parameters."""
    indexed_patterns: Mapping[SemanticField, str] = field(default_factory=dict)
    """Regular expressions for lists flattened into keys. The groups are `index`, `member` and optionally `call`."""
    span_name_prefixes: tuple[str, ...] = ()
    """The name prefixes of spans that are relevant even without attributes."""
    markers: tuple[str, ...] = ()
    """Substrings for the prefilter. A large request that contains no marker is not translated."""
    argument_envelopes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For an `ARGUMENTS` attribute, the keys of an object that wraps the arguments. The last key holds them."""
    detached_tool_scopes: tuple[str, ...] = ()
    """The instrumentation scopes whose tool spans may each be the root of a separate trace."""
    capture_advice: Mapping[str, str] = field(default_factory=dict)
    """How to enable content capture, by prefix of the scope name. A prefix that ends in `$` is the whole name."""
