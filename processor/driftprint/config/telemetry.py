from hashlib import sha256
from typing import Annotated, Literal
from uuid import UUID

from msgspec import Meta, field

from driftprint.config.section import SettingsSection

PROBE_MARKER_BYTES = 8
Seconds = Annotated[float, Meta(ge=0, le=7 * 86_400)]
DEFAULT_NAMESPACE_ATTRIBUTES = (
    "deployment.environment.name",
    "deployment.environment",
    "service.namespace",
    "k8s.namespace.name",
)


class TelemetrySettings(SettingsSection, frozen=True):
    """How telemetry is translated and assembled into runs."""

    attributes: dict[str, str] = field(default_factory=dict)
    """Custom attribute names, each mapped to a known one: `acme.tool: gen_ai.tool.name`."""
    agent_attributes: tuple[str, ...] = ()
    """Span or resource attributes that name an agent, overriding its instrumentation. The first present wins."""
    namespace_attributes: tuple[str, ...] = DEFAULT_NAMESPACE_ATTRIBUTES
    """Attributes that separate agents with equal names. The default ones are read from the resource only."""
    segment_attributes: tuple[str, ...] = ("tenant.id",)
    """Span or resource attributes that name a segment of an agent's traffic. The first present wins."""
    allowed_names: tuple[str, ...] = ()
    """JSON keys, tool names and root span names to store in clear, although they are not recognized as identifiers."""
    keep_destinations: bool = False
    """Store and report the hosts, mail domains and accounts in tool arguments in clear, not only as keyed hashes."""
    probe_key: str = ""
    """A secret that `probe` and the service share. With it, no other caller can mark its requests as probes."""
    unit: Literal["invocation", "conversation"] = "invocation"
    """What counts as one run."""
    settle_seconds: Seconds = 2
    """The idle timeout of a trace that appears complete."""
    straggler_seconds: Seconds = 10
    """The idle timeout of a trace that may lack a span or a log record."""
    timeout_seconds: Seconds = 900
    """The idle timeout of an unfinished trace. Set it above your longest tool call."""
    conversation_timeout_seconds: Seconds = 1_800
    """The idle timeout of a conversation, if `unit` is `conversation`."""

    @property
    def name_keys(self) -> list[str]:
        """The attributes that replace an agent's name. A segment does not identify an agent, so it cannot."""
        return [key for key in self.agent_attributes if key not in self.segment_attributes]

    @property
    def namespace_keys(self) -> list[str]:
        """The attributes that separate agents, including any segment attribute among `agent_attributes`."""
        segment_keys = (key for key in self.agent_attributes if key in self.segment_attributes)
        return list(dict.fromkeys([*self.namespace_attributes, *segment_keys]))

    def __post_init__(self) -> None:
        if not self.settle_seconds <= self.straggler_seconds <= self.timeout_seconds:
            raise ValueError("settle_seconds, straggler_seconds and timeout_seconds must be in ascending order")

    @property
    def probe_marker(self) -> bytes:
        """The start of every probe's trace id. It is also the start of a valid version 4 UUID."""
        digest = sha256(f"driftprint probe:{self.probe_key}".encode()).digest()
        return UUID(bytes=digest[:16], version=4).bytes[:PROBE_MARKER_BYTES]
