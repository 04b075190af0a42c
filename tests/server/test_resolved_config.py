import pytest
from msgspec import convert

from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.receiver.auth import Permission
from driftprint.server.resolved_config import ResolvedConfig
from driftprint.translator.otlp.export_error import ExportError
from driftprint.translator.otlp.signal import Signal

TRUSTED_NETWORK = {
    "grpc": "0.0.0.0:4317",
    "http": "0.0.0.0:4318",
    "web": "0.0.0.0:9464",
    "access": {"trusted_network": True},
}


def resolve_config(**settings):
    return ResolvedConfig(convert(settings, Settings))


@pytest.mark.parametrize(("listener", "key"), [("grpc", "send_token"), ("http", "send_token"), ("web", "read_token")])
def test_non_loopback_listener_requires_its_token(listener, key):
    with pytest.raises(InputError, match=f"access.{key}"):
        resolve_config(**{listener: "0.0.0.0:1"}, access={"change_token": "c"})
    assert resolve_config(**{listener: "0.0.0.0:1"}, access={key: ["t"] if key == "send_token" else "t"})


@pytest.mark.parametrize(
    ("settings", "url"),
    [
        ({}, "grpc://localhost:4317"),
        ({}, "grpc://127.0.0.1"),
        ({}, "http://0.0.0.0:4318/v1/traces"),
        ({}, "http://127.0.0.1:9464"),
        (TRUSTED_NETWORK, "grpc://127.0.0.2:4317"),
    ],
)
def test_own_listener_is_rejected_as_a_destination(settings, url):
    for key in "forward", "events":
        with pytest.raises(InputError, match="would create a loop"):
            resolve_config(**settings, **{key: {"url": url}})


def test_same_port_on_another_address_is_a_valid_destination():
    assert resolve_config(forward={"url": "grpc://127.0.0.2:4317"}).events.url == "grpc://127.0.0.2:4317"


def test_listeners_cannot_share_a_port():
    with pytest.raises(InputError, match="grpc and http cannot both"):
        resolve_config(http="localhost:4317")


def test_next_hop_credentials_are_not_sent_to_another_host(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "key=secret")
    events = {"url": "grpc://127.0.0.2:1"}
    config = resolve_config(forward={"url": "grpc://127.0.0.3:1"}, events=events)
    assert (config.forward[Signal.LOGS].headers, config.events.headers) == ({"key": "secret"}, {})
    assert resolve_config(events=events).events.headers == {"key": "secret"}


@pytest.mark.parametrize(
    ("name", "value"),
    [("HEADERS", "Bearer SECRET"), ("HEADERS", "k=SECRET%0Ax"), ("TIMEOUT", "10s"), ("COMPRESSION", "br")],
)
def test_invalid_exporter_variable_fails_without_leaking_its_value(monkeypatch, name, value):
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    with pytest.raises(InputError) as error:
        resolve_config(forward={"url": "grpc://127.0.0.1:1"})
    assert "SECRET" not in str(error.value)


def test_missing_tls_file_is_named():
    with pytest.raises(InputError, match=r"missing\.pem"):
        resolve_config(tls={"certificate": "missing.pem", "key": "missing.pem"})
    with pytest.raises(InputError, match=r"missing\.pem"):
        resolve_config(forward={"url": "https://127.0.0.1:1", "certificate": "missing.pem"})


def test_trusted_network_allows_only_private_host_names():
    policies = resolve_config(**TRUSTED_NETWORK, pages={"url": "https://drift.example.com"}).access_policies
    for host in "driftprint:9464", "10.1.2.3:9464", "[fd00::1]:9464", "driftprint.ops.svc", "drift.example.com":
        policies["web"].check_request(Permission.CHANGE, {"host": host})
    policies["http"].check_request(Permission.SEND, {"host": "driftprint.ops:4318"})
    with pytest.raises(ExportError, match=r"access\.hosts"):
        policies["web"].check_request(Permission.READ, {"host": "rebound.example.com:9464"})


def test_read_token_does_not_grant_the_change_permission():
    with pytest.raises(ExportError, match="change_token"):
        resolve_config(access={"read_token": "r"}).access_policies["web"].check_token(Permission.CHANGE, "Bearer r")
