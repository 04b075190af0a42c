"""Settings for listen addresses, exporters, storage and logging."""

import re
from ipaddress import ip_address
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from msgspec import Meta, field

from driftprint.config.section import SettingsSection

FilePath = Annotated[str, Meta(min_length=1, extra={"path": True})]
"""In a settings file, a relative path is resolved against that file's directory."""
Seconds = Annotated[float, Meta(gt=0, le=86_400)]

DEFAULT_PORTS = {"grpc": 4317, "grpcs": 4317, "http": 80, "https": 443}


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        """Parse `HOST:PORT`, or a bare port, which means loopback."""
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]:|([\w.-]+):)?(\d{1,5})", text.strip(), re.ASCII)
        if not match or int(match[3]) >= 2**16:
            raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:4317, 0.0.0.0:4317 or [::1]:4317")
        return cls(match[1] or match[2] or "127.0.0.1", int(match[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class ExporterSettings(SettingsSection, frozen=True):
    """An OTLP destination. Unset values come from the standard `OTEL_EXPORTER_OTLP_*` variables."""

    url: str | None = None
    """`grpc://`, `grpcs://`, `http://` or `https://`."""
    headers: dict[str, str] = field(default_factory=dict)
    compression: Literal["gzip", "none"] | None = None
    timeout_seconds: Seconds | None = None
    certificate: FilePath | None = None
    """The CA certificates for verifying the destination, in PEM. The default is the system's."""
    client_certificate: FilePath | None = None
    """This and `client_key` are for mutual TLS."""
    client_key: FilePath | None = None

    def __post_init__(self) -> None:
        if self.url is not None and not self.is_file:
            _check_url(self.url)

    @property
    def is_file(self) -> bool:
        return False

    @property
    def address(self) -> Address:
        parts = urlsplit(self.url or "")
        return Address(parts.hostname or "", parts.port or DEFAULT_PORTS[parts.scheme])


class ForwardSettings(ExporterSettings, frozen=True):
    """The next hop, which gets every request unchanged."""

    patience_seconds: Seconds = 10
    """How long requests are rejected because of a stalled analysis or a full disk before they bypass analysis."""


class EventSettings(ExporterSettings, frozen=True):
    """Where evaluation events go. The default is the next hop."""

    url: FilePath | None = None
    """A receiver's URL, or a file to append OTLP/JSON lines to."""
    max_file_bytes: Annotated[int, Meta(ge=1)] = 100 * 2**20
    """The file is rotated before it would exceed this size."""
    max_rotated_files: Annotated[int, Meta(ge=1, le=1000)] = 4
    """How many rotated files are kept. The oldest is deleted."""

    @property
    def is_file(self) -> bool:
        return self.url is not None and not re.search(r"://|:\d+$", self.url)


class StorageSettings(SettingsSection, frozen=True):
    """The data directory. Run history has its own section."""

    min_free_bytes: Annotated[int, Meta(ge=0)] = 64 * 2**20
    """With less free space the disk counts as full, which leaves room to save state and delete old data."""
    finding_days: Annotated[float, Meta(gt=0, le=36_500)] = 400
    """How long findings are kept."""
    finding_bytes: Annotated[int, Meta(ge=1)] = 256 * 2**20
    """Beyond this size the oldest findings are deleted."""


class LogSettings(SettingsSection, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON lines elsewhere."""


def _check_url(url: str) -> None:
    """Validate `url`. Error messages omit it, because it may contain a password."""
    parts = urlsplit(url)
    if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
        raise ValueError("the URL must be grpc://, grpcs://, http:// or https:// and then HOST:PORT")
    if "@" in parts.netloc or parts.query:
        raise ValueError("the URL cannot hold a user, password or query; put credentials in `headers`")
    if parts.port == 0:
        raise ValueError("the URL's port cannot be 0")
    if parts.scheme.startswith("grpc") and parts.path.strip("/"):
        raise ValueError("a gRPC URL has no path")
