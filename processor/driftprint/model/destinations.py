"""Where a tool call sends something, and where that value came from."""

from enum import StrEnum

from msgspec import Struct


class DestinationKind(StrEnum):
    HOST = "host"
    MAIL_DOMAIN = "mail_domain"
    MAIL_ADDRESS = "mail_address"
    """An address at a public mail provider, whose domain identifies no one."""
    ACCOUNT = "account"

    @property
    def description(self) -> str:
        return "an account" if self is DestinationKind.ACCOUNT else f"a {self.replace('_', ' ')}"


class ArgumentSource(StrEnum):
    REQUEST = "request"
    SYSTEM_PROMPT = "system_prompt"
    TOOL_RESULT = "tool_result"
    NOWHERE = "nowhere"
    """The model produced the value itself."""
    NOT_IN_REQUEST = "not_in_request"
    """Either `TOOL_RESULT` or `NOWHERE`: the telemetry shows the request, but not every result."""
    UNKNOWN = "unknown"


class Destination(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False, forbid_unknown_fields=True):
    """One use of a destination by a tool call."""

    kind: DestinationKind
    digest: str
    """A keyed hash of the normalized value."""
    argument: str
    source: ArgumentSource = ArgumentSource.UNKNOWN
    source_tool: str | None = None
    """The tool whose result contained the value, if `source` is `TOOL_RESULT` and the tool is known."""
    value: str | None = None
    """Set only with `telemetry.keep_destinations`."""
    is_write: bool | None = None
    """Whether the call sends data there. `None` if only the risk of its tool can tell."""
    tool: str = ""
    step: int = 0
    """The 1-based index of the call's turn. Run assembly sets `tool` and `step`."""

    @property
    def is_requested(self) -> bool:
        return self.source in (ArgumentSource.REQUEST, ArgumentSource.SYSTEM_PROMPT)

    @property
    def description(self) -> str:
        """For example `a mail domain`, or `a mail domain (example.com)` if the value is kept."""
        return f"{self.kind.description} ({self.value})" if self.value else self.kind.description

    @property
    def label(self) -> str:
        """The value if it is kept, and otherwise the start of the digest."""
        return self.value or f"#{self.digest[:8]}"

    @property
    def source_description(self) -> str:
        return _SOURCE_DESCRIPTIONS[self.source].format(tool=self.source_tool or "a tool")


_SOURCE_DESCRIPTIONS = {
    ArgumentSource.REQUEST: "came from the request",
    ArgumentSource.SYSTEM_PROMPT: "came from the system prompt",
    ArgumentSource.TOOL_RESULT: "came from the result of {tool}",
    ArgumentSource.NOWHERE: "appears in neither the request nor any result",
    ArgumentSource.NOT_IN_REQUEST: "did not come from the request",
    ArgumentSource.UNKNOWN: "came from a source that the telemetry does not show",
}
