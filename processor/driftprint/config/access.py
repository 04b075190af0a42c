"""Authentication and TLS settings."""

import re

from driftprint.config.section import SettingsSection
from driftprint.config.service import FilePath


class AccessSettings(SettingsSection, frozen=True):
    """A configured token is required on every listener, including loopback."""

    send_token: tuple[str, ...] = ()
    """For OTLP. List two to rotate a token."""
    read_token: str | None = None
    """For metrics, pages and the API."""
    change_token: str | None = None
    """For changing baselines. It also grants read access."""
    trusted_network: bool = False
    """Allow unauthenticated access on non-loopback listeners too."""
    hosts: tuple[str, ...] = ()
    """Further host names by which the service may be reached without a token. Glob patterns work."""

    def __post_init__(self) -> None:
        tokens = [token for token in (*set(self.send_token), self.read_token, self.change_token) if token is not None]
        if not all(re.fullmatch(r"[!-~]+", token) for token in tokens):
            raise ValueError("a token is one or more ASCII characters, without spaces")
        if any(token.startswith("${") for token in tokens):
            raise ValueError("`${...}` is not expanded; set a variable such as DRIFTPRINT_ACCESS_SEND_TOKEN instead")
        if len(set(tokens)) < len(tokens):
            raise ValueError("`send_token`, `read_token` and `change_token` must differ")


class TlsSettings(SettingsSection, frozen=True):
    """With a certificate, all three listeners use TLS. Files are PEM."""

    certificate: FilePath | None = None
    key: FilePath | None = None
    send_ca: FilePath | None = None
    """Senders must present a certificate from this CA."""
    read_ca: FilePath | None = None
    """Clients of the web port must present a certificate from this CA."""

    def __post_init__(self) -> None:
        if any((self.certificate, self.key, self.send_ca, self.read_ca)) and not (self.certificate and self.key):
            raise ValueError("TLS needs both `certificate` and `key`")
