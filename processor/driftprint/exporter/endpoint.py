"""The connection parameters of a destination. The standard exporter variables supply those that are not configured.

https://opentelemetry.io/docs/specs/otel/protocol/exporter/
"""

import os
import re
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import unquote

from driftprint.config.service import Address, ExporterSettings
from driftprint.model.errors import InputError
from driftprint.translator.otlp.signal import Signal


@dataclass(frozen=True)
class Endpoint:
    signal: Signal
    url: str
    address: Address
    headers: dict[str, str] = field(repr=False)
    gzip: bool
    timeout_seconds: float
    certificate: str | None
    client_certificate: str | None
    client_key: str | None

    @property
    def is_secure(self) -> bool:
        return self.url.lower().startswith(("grpcs:", "https:"))

    @property
    def is_grpc(self) -> bool:
        return self.url.lower().startswith("grpc")

    def create_ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.certificate)
            if self.client_certificate:
                context.load_cert_chain(self.client_certificate, self.client_key, password="")
        except OSError as error:
            paths = ", ".join(filter(None, (self.certificate, self.client_certificate, self.client_key)))
            raise InputError(f"cannot load {paths} for TLS to {self.address}: {error.strerror}") from error
        return context


def resolve_endpoint(
    destination: ExporterSettings, signal: Signal, environment: Mapping[str, str] = os.environ
) -> Endpoint:
    def get_variable(name: str) -> str | None:
        signal_specific, general = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return environment.get(signal_specific, "").strip() or environment.get(general, "").strip() or None

    compression = (destination.compression or get_variable("COMPRESSION") or "none").lower()
    if compression not in ("gzip", "none"):
        raise InputError(f"OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none, not {compression!r}")
    milliseconds = get_variable("TIMEOUT") or "10000"
    if not re.fullmatch(r"[0-9]{1,9}", milliseconds):
        raise InputError(f"OTEL_EXPORTER_OTLP_TIMEOUT must be an integer in milliseconds, not {milliseconds!r}")
    endpoint = Endpoint(
        signal,
        destination.url or "",
        destination.address,
        _merge_headers(get_variable("HEADERS") or "", destination.headers),
        gzip=compression == "gzip",
        timeout_seconds=destination.timeout_seconds or int(milliseconds) / 1000 or 86_400,
        certificate=destination.certificate or get_variable("CERTIFICATE"),
        client_certificate=destination.client_certificate or get_variable("CLIENT_CERTIFICATE"),
        client_key=destination.client_key or get_variable("CLIENT_KEY"),
    )
    if endpoint.is_secure:
        if bool(endpoint.client_certificate) != bool(endpoint.client_key):
            raise InputError(f"mutual TLS to {endpoint.address} requires both client_certificate and client_key")
        endpoint.create_ssl_context()
    return endpoint


def _merge_headers(variable_value: str, configured_headers: dict[str, str]) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in variable_value.split(",") if pair.strip()]
    if not all(separator for _, separator, _ in pairs):
        raise InputError("OTEL_EXPORTER_OTLP_HEADERS must have the form name=value,other=value")
    all_pairs = [*((unquote(name), unquote(value)) for name, _, value in pairs), *configured_headers.items()]
    headers = {name.strip().lower(): value.strip() for name, value in all_pairs}
    for number, (name, value) in enumerate(headers.items(), 1):
        if not re.fullmatch(r"[a-z0-9_.-]+", name):
            raise InputError(f"the name of header {number} must contain only letters, digits, `-`, `_` and `.`")
        if not re.fullmatch(r"[ -~]*", value):
            raise InputError(f"the value of header {name} must contain only printable ASCII")
    return headers


def reaches_listener(destination: Address, listener: Address) -> bool:
    """Return whether a connection to `destination` would reach the local `listener`."""
    if destination.port != listener.port or not listener.port:
        return False
    target_addresses, bound_addresses = _resolve_host(destination.host), _resolve_host(listener.host)
    if any(ip_address(host).is_unspecified for host in target_addresses):
        target_addresses |= {"127.0.0.1", "::1"}
    if any(ip_address(host).is_unspecified for host in bound_addresses):
        return any(map(_is_local_address, target_addresses))
    return bool(target_addresses & bound_addresses)


def _resolve_host(host: str) -> set[str]:
    try:
        return {str(address[0]) for *_, address in socket.getaddrinfo(host, None)}
    except OSError, UnicodeError:
        return set()


def _is_local_address(host: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except OSError:
        return False
    return True
