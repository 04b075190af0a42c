"""Label values of the service's own metrics."""

from enum import StrEnum, auto


class SpanResult(StrEnum):
    ANALYZED = auto()
    IGNORED = auto()
    """The span describes no agent, model or tool."""
    REFUSED = auto()
    SKIPPED = auto()
    """The span was forwarded without analysis."""


class ForwardResult(StrEnum):
    ACCEPTED = auto()
    PARTIAL = auto()
    UNAVAILABLE = auto()
    REJECTED = auto()


class EventResult(StrEnum):
    SENT = auto()
    DROPPED = auto()
    UNSUPPORTED = "unwanted"
    """The next hop does not accept logs."""


class ErrorStage(StrEnum):
    ANALYSIS = auto()
    STORAGE = auto()
    EVENTS = auto()
