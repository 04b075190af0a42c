"""The Compose stack, as far as it can be checked without a Docker engine."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from driftprint.config.load import load_settings
from tests.support.programs import ROOT, require_program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def services():
    command = [
        require_program("docker-compose"),
        "--file",
        ROOT / "config/compose/compose.yaml",
        "config",
        "--format=json",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def resolve_host_path(service, path):
    """Return the repository file that is mounted at `path` in the container."""
    [mount] = [mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"])]
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


def test_every_port_is_published_on_loopback_only(services):
    assert services.keys() == {"collector", "driftprint", "prometheus", "grafana", "demo"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_every_mounted_file_exists_and_is_read_only(services):
    mounts = [mount for service in services.values() for mount in service.get("volumes", ()) if mount["type"] == "bind"]
    assert {(Path(mount["source"]).exists(), mount["read_only"]) for mount in mounts} == {(True, True)}


def test_the_collector_accepts_its_command_and_receives_driftprints_events(services):
    collector, driftprint = services["collector"], services["driftprint"]
    config, *flags = collector["command"]
    command = [
        require_program("otelcol"),
        "validate",
        "--config",
        resolve_host_path(collector, config.partition("=")[2]),
        *flags,
    ]
    result = subprocess.run(command, env=collector["environment"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    settings = load_settings(resolve_host_path(driftprint, driftprint["environment"]["DRIFTPRINT_CONFIG"]))
    assert (
        str(settings.events.address).replace("collector", "0.0.0.0")
        == collector["environment"]["FROM_DRIFTPRINT_ENDPOINT"]
    )


def test_prometheus_accepts_its_configuration(services):
    config = resolve_host_path(services["prometheus"], services["prometheus"]["command"][0].partition("=")[2])
    result = subprocess.run([require_program("promtool"), "check", "config", config], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_grafana_finds_the_dashboards(services):
    grafana = services["grafana"]
    providers = resolve_host_path(grafana, "/etc/grafana/provisioning/dashboards/driftprint.yaml")
    [provider] = yaml.safe_load(providers.read_text())["providers"]
    home = resolve_host_path(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in resolve_host_path(grafana, provider["options"]["path"]).glob("*.json")
