import os
import re

import pytest

from driftprint.config.load import load_settings
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId
from tests.support.programs import ROOT, run_driftprint

EXAMPLE = ROOT / "config" / "driftprint.yaml"


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("DRIFTPRINT_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **flags):
        (tmp_path / "d.yaml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "d.yaml", **flags)

    return load


def test_the_example_shows_the_defaults_and_its_override_works(load):
    assert load_settings(EXAMPLE) == load("") == Settings()
    billing = load(EXAMPLE.read_text().replace("\n#  ", "\n  ")).get_agent_settings(AgentId("billing-eu", "production"))
    assert billing.risk.destructive == ("refund_*",)


def test_flags_override_variables_which_override_the_file(load, monkeypatch):
    monkeypatch.setenv("DRIFTPRINT_GRPC", "127.0.0.1:2")
    monkeypatch.setenv("DRIFTPRINT_HTTP", "127.0.0.1:2")
    settings = load("{grpc: 1, http: 1, web: 1}", grpc="127.0.0.1:3", http=None)
    assert [address.port for address in settings.listeners.values()] == [3, 2, 1]


def test_a_flag_changes_the_url_and_keeps_the_rest_of_its_section(load):
    forward = load("forward: {url: 'grpc://a:1', headers: {tenant: 7}}", forward="https://b").forward
    assert (forward.url, forward.headers, forward.address) == ("https://b", {"tenant": "7"}, ("b", 443))


def test_every_kind_of_key_has_a_variable(monkeypatch):
    variables = {"ACCESS_SEND_TOKEN": "new, old\n", "ACCESS__TRUSTED_NETWORK": "1", "LIMITS_REQUEST_BYTES": "4MiB"}
    variables |= {"FORWARD_HEADERS": "{a: b}", "EVENTS": "", "PORT": "tcp://10.0.0.1:4317", "WEB_PORT": "tcp://x"}
    for name, value in variables.items():
        monkeypatch.setenv(f"DRIFTPRINT_{name}", value)
    settings = load_settings()
    assert (settings.access.send_token, settings.access.trusted_network) == (("new", "old"), True)
    assert (settings.limits.request_bytes, settings.forward.headers, settings.events.url) == (2**22, {"a": "b"}, None)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DRIFTPRINT_FOWARD", "grpc://a:1", "Did you mean DRIFTPRINT_FORWARD?"),
        ("DRIFTPRINT_LIMITS_AGENTS", "many", "DRIFTPRINT_LIMITS_AGENTS: limits.agents: Expected"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=re.escape(message)):
        load_settings()


def test_values_are_parsed_by_their_target_type(load):
    settings = load("access: {read_token: 0123, change_token: no}\nrisk: {write: 1.10}\nlimits: {agents: 010}")
    assert (settings.access.read_token, settings.access.change_token) == ("0123", "no")
    assert (settings.risk.write, settings.limits.agents) == (("1.10",), 10)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_read_the_same(load, encoding):
    assert load("risk:\r\n  write: [ändern]\r\n", encoding).risk.write == ("ändern",)


def test_paths_are_relative_to_the_settings_file(load, tmp_path):
    settings = load("data_dir: data\nevents: out/events.jsonl")
    assert (settings.data_path, settings.events.url) == (tmp_path / "data", str(tmp_path / "out/events.jsonl"))


def test_overrides_apply_key_by_key_and_may_share_anchors(load):
    settings = load("""
risk: {read: [a], write: [b]}
agents:
  "bill*": &strict {risk: {write: [c]}}
  staging/*: {<<: *strict, drift: {false_incidents_per_month: "2"}}
""")
    billing, staged = (
        settings.get_agent_settings(AgentId("billing")),
        settings.get_agent_settings(AgentId("x", "staging")),
    )
    assert (billing.risk.read, billing.risk.write, staged.risk.write) == (("a",), ("c",), ("c",))
    assert (billing.drift, staged.drift.false_incidents_per_month) == (settings.drift, 2)
    assert settings.agents["staging/*"]["drift"] == {"false_incidents_per_month": 2}


ALIASES = "".join(f"      - &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limits:\n  agnets: 3", "line 2: limits.agnets: no such key. Did you mean `agents`?"),
        ("send_token: x", "Did you mean `send_token` under `access`?"),
        ("data-dir: x", "Did you mean `data_dir`?"),
        ("agents:\n  a:\n    risk:\n      destuctive: []", "line 4: agents.a.risk.destuctive: no such key. Did you"),
        ("agents:\n  a:\n    limits: {}", "agents.a.limits: no such key"),
        ("agents:\n  a:\n    drift: {false_incidents_per_month: 0}", "line 3: agents.a.drift.false_incidents_per"),
        ("evaluators:\n  checks: [{type: end_with}]", "Did you mean `ends_with`?"),
        ("limits:\n  agents: 0", "line 2: limits.agents: Expected"),
        ("web: 1\nweb: 2", "line 2: web: set twice"),
        ("grpc: http://localhost:4317", "line 1: grpc: 'http://localhost:4317' is not HOST:PORT"),
        ("forward: collector:4317", "line 1: forward: the URL must be grpc://"),
        ("events: collector:4317", "line 1: events: the URL must be grpc://"),
        ("access: {read_token: a, change_token: a}", "must differ"),
        ("access:\n  read_token: ${TOKEN}", "is not expanded"),
        ("tls: {send_ca: ca.pem}", "needs both `certificate` and `key`"),
        ("- web", "expected `key: value` lines"),
        ("risk:\n\twrite: []", "indent with spaces"),
        ("web: !!python/object:os.system {}", "web"),
        ("web: " + "[" * 5000, "nested too deeply"),
        ("risk:\n  read:\n    - \n      - &a0 x\n" + ALIASES, "more than 200,000 values"),
        ("history: {max_bytes: 4 gigs}", "history.max_bytes: expected a size, such as `64 MiB`"),
        ("#" * 2**21, "at most 1 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_errors_name_the_location_and_the_fix(load, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize("text", ["access:\n  read_token: SECRET: x", "forward: https://me:SECRET@host"])
def test_errors_do_not_quote_secrets(load, text):
    with pytest.raises(InputError) as error:
        load(text)
    assert "SECRET" not in str(error.value)


@pytest.mark.slow
def test_check_config_shows_what_differs_without_secrets(tmp_path):
    file = tmp_path / "d.yaml"
    file.write_text("access: {send_token: SECRET}\nforward: {url: 'grpc://127.0.0.1:1', headers: {key: SECRET}}")
    result = run_driftprint("check-config", file)
    assert result.returncode == 0
    assert "url: grpc://127.0.0.1:1" in result.stdout
    assert "SECRET" not in result.stdout
    file.write_text("web: 0.0.0.0:9464")
    result = run_driftprint("check-config", "--config", file)
    assert (result.returncode, result.stdout) == (2, "")
    assert "access.read_token" in result.stderr
