"""What the pages state about an agent agrees with its runs."""

import re
import shlex
import time
from random import Random

import pytest

from driftprint.analysis.times import to_datetime
from driftprint.config.pages import PageSettings
from driftprint.config.root import Settings
from driftprint.model.commands import AcceptBaseline, ForgetAgent
from driftprint.model.findings import FindingLabel
from driftprint.model.run import SECOND, AgentId
from driftprint.server.web.share_chart import build_flow_chart
from tests.support.fleet import InMemoryFleet, make_random_run
from tests.support.page_text import connect_client, get_text
from tests.support.runs import START, make_run

pytestmark = pytest.mark.slow

AGENT, AGENT_PAGE = AgentId("migrator"), "/agents/default/migrator"
MINUTE = 60 * SECOND
USUAL, FAULTY = "look check save", "look look! look! ask ask"


def make_runs(*phases):
    """Each phase is a script and a run count. Runs are a minute apart."""
    scripts = [script for script, count in phases for _ in range(count)]
    return [make_run(script, minute=minute) for minute, script in enumerate(scripts)]


def test_learning_runs_count_toward_a_mode_only_if_they_match_it(tmp_path):
    scripts = [USUAL] * 3 + [f"tool{index} other{index}" for index in range(15)] + [USUAL] * 12
    fleet = InMemoryFleet(tmp_path).add(make_run(script, minute=minute) for minute, script in enumerate(scripts))
    chart = build_flow_chart(fleet.history.read(lambda rows: rows.sort("start")), [])
    assert chart.series[0].share == 15 / 30


def test_agent_without_recent_runs_is_silent(tmp_path):
    runs = make_runs((USUAL, 30))
    recent_minute = (time.time_ns() - START) // MINUTE - 30
    runs += [make_run(USUAL, agent="active", minute=recent_minute + index) for index in range(30)]
    with connect_client(InMemoryFleet(tmp_path).add(runs)) as client:
        assert {agent["name"]: agent["silent"] for agent in client.get("/api/v1/agents").json()} == {
            "migrator": True,
            "active": False,
        }
        assert re.search(r"active healthy .* migrator silent No run for [\d,]+ days", get_text(client, "/"))
        assert get_text(client, AGENT_PAGE).startswith("migrator silent")


def test_drift_without_outliers_is_not_graded_excellent(tmp_path):
    rng = Random(0)
    runs = [make_random_run(rng, AGENT, n, {USUAL: 1}, ["fp_1"], tokens=200 if n < 200 else 20) for n in range(260)]
    with connect_client(InMemoryFleet(tmp_path).add(runs)) as client:
        text = get_text(client, AGENT_PAGE)
    assert "Drifting since" in text
    assert "excellent" not in text


def test_tiles_follow_the_time_range(tmp_path):
    with connect_client(InMemoryFleet(tmp_path).add(make_runs((USUAL, 100), (FAULTY, 25)))) as client:
        before = get_text(client, AGENT_PAGE, until=(START + 99 * MINUTE) // SECOND)
        around = get_text(client, AGENT_PAGE, since=(START + 75 * MINUTE) // SECOND)
        outliers = client.get(f"/api/v1{AGENT_PAGE}/runs", params={"label": "outlier"}).json()
    assert 20 <= len(outliers) <= 25
    assert re.search(r"Outliers 0% .* Stability 100% of 80 runs in this period", before)
    assert re.search(rf"Outliers {len(outliers) / 50:.0%} .* Stability 50% of 50 runs in this period", around)


def test_recovered_incident_excludes_the_healthy_runs_after_it(tmp_path):
    with connect_client(InMemoryFleet(tmp_path).add(make_runs((USUAL, 200), (FAULTY, 30), (USUAL, 200)))) as client:
        text = get_text(client, f"{AGENT_PAGE}/incidents/latest")
        [incident] = client.get(f"/api/v1{AGENT_PAGE}/incidents").json()
    assert "recovered Incident" in text
    assert "During 30 runs" in text
    assert (incident["runs"], incident["ended"]) == (30, f"{to_datetime(START + 229 * MINUTE):%Y-%m-%dT%H:%M:%SZ}")
    assert "since then differ" not in text


def test_vendor_is_not_ruled_out_if_the_telemetry_cannot_show_it(tmp_path):
    with connect_client(InMemoryFleet(tmp_path).add(make_runs((USUAL, 200), (FAULTY, 40)))) as client:
        for page in ("forensics", "incidents/latest"):
            text = get_text(client, f"{AGENT_PAGE}/{page}")
            assert "the vendor cannot be ruled out" in text
            assert "or vendor change" not in text


@pytest.mark.parametrize("external_url", [None, "https://ops.example/driftprint"])
def test_accept_command_has_the_namespace_and_the_address(tmp_path, external_url):
    fleet = InMemoryFleet(tmp_path, Settings(pages=PageSettings(url=external_url)))
    with connect_client(fleet.add(make_runs((USUAL, 100), (FAULTY, 30)))) as client:
        command = re.search(r"driftprint baseline accept .*", get_text(client, f"{AGENT_PAGE}/decisions/accept"))[0]
        assert shlex.split(command)[3:6] == ["default/migrator", "--url", external_url or str(client.base_url)]


def test_empty_page_has_the_configured_ports(tmp_path):
    with connect_client(InMemoryFleet(tmp_path, Settings(http="0.0.0.0:14318", grpc="127.0.0.1:14317"))) as client:
        text = get_text(client, "/")
    assert "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:14318" in text
    assert "127.0.0.1:14317" in text


def test_accept_is_listed_once_and_links_outlive_a_forgotten_agent(tmp_path):
    fleet = InMemoryFleet(tmp_path).add(make_runs((USUAL, 100), (FAULTY, 30)))
    fleet.apply_command(AcceptBaseline(agent=AGENT, time=START + 130 * MINUTE, reason="planned rollout"))
    with connect_client(fleet) as client:
        for path in ("/", AGENT_PAGE, f"{AGENT_PAGE}/forensics"):
            assert get_text(client, path).count("planned rollout") == 1
        run_page = client.get(f"/api/v1{AGENT_PAGE}/runs").json()[0]["page"]
        fleet.apply_command(ForgetAgent(agent=AGENT, time=START + 131 * MINUTE, reason=""))
        findings = client.get("/api/v1/findings").json()
        assert {FindingLabel.DRIFTED, FindingLabel.FORGOTTEN} <= {finding["label"] for finding in findings}
        for path in {run_page, *(finding["page"] for finding in findings)}:
            assert get_text(client, path).startswith("migrator forgotten")
