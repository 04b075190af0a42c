import json
from contextlib import contextmanager

import httpx
import jsonschema
import pytest

from driftprint.model import urls
from driftprint.model.run import AgentId
from driftprint.server.web.api.routes import ENDPOINTS
from tests.pipeline.profile.test_fleet import generate_runs, interleave
from tests.pipeline.profile.test_segments import TenantTraffic
from tests.support.fleet import FAULTY_FINGERPRINT, InMemoryFleet, generate_fleet_runs, serve_fleet
from tests.support.programs import ROOT
from tests.support.runs import make_run

pytestmark = pytest.mark.slow

MIGRATOR_URL = "/api/v1/agents/default/migrator"
SPECIAL_NAMES = ["a/b", "..", ".", "~", "..~", "100%", "%2F", "a b?c#d", "😀", "forensics"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    special_runs = [make_run("look", agent=name) for name in SPECIAL_NAMES]
    with connect_client(
        InMemoryFleet(tmp_path_factory.mktemp("history")).add(generate_fleet_runs()).add(special_runs)
    ) as client:
        yield client


@pytest.fixture
def mutable_client(tmp_path):
    with connect_client(
        InMemoryFleet(tmp_path).add(run for run in generate_fleet_runs() if run.agent.name == "migrator")
    ) as client:
        yield client


@contextmanager
def connect_client(fleet):
    with serve_fleet(fleet) as url, httpx.Client(base_url=url, trust_env=False, timeout=90) as client:
        yield client


def test_every_response_matches_the_openapi_description(client):
    description = client.get("/api/v1/openapi.json").json()
    assert sum(map(len, description["paths"].values())) == len(ENDPOINTS)
    (run,) = client.get("/api/v1/runs?agent=support&limit=1").json()["runs"]
    for path, operations in description["paths"].items():
        if operation := operations.get("get"):
            for name, status in (("support", "200"), ("nobody", "404" if "{name}" in path else "200")):
                response = client.get(path.format_map(run | {"name": name}))
                schema = operation["responses"][status]["content"]["application/json"]["schema"]
                assert (path, response.status_code) == (path, int(status))
                jsonschema.validate(response.json(), schema | {"components": description["components"]})


def test_agents_are_sorted_by_urgency(client):
    statuses = {agent["name"]: agent["status"] for agent in client.get("/api/v1/agents").json()}
    assert set(list(statuses)[:3]) == {"migrator", "support", "returns"}
    assert (statuses["migrator"], statuses["newcomer"], statuses["researcher"]) == ("drifted", "learning", "healthy")


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_special_characters_in_an_agent_name_are_routable(client, name):
    assert client.get(urls.build_profile_document_url(AgentId(name))).json()["agent"]["name"] == name


def test_profile_document_matches_the_published_schema(client):
    schema = client.get("/schemas/agent-profile-v1.json").json()
    assert schema == json.loads((ROOT / "docs" / "agent-profile.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    for name in ("newcomer", "support", "migrator"):
        profile = client.get(f"/agents/default/{name}/.well-known/agent-profile.json").json()
        jsonschema.validate(profile, schema)
    assert profile["fingerprint"]["behavior"]["temperature"] == "0.9"
    assert "fp_b42d66f1" in [observed["value"] for observed in profile["fingerprint"]["observed"]]
    assert profile["health"]["status"] == "drifted"
    assert profile["provenance"]["predecessor"].startswith("sha256:")
    assert profile["snapshot"]["safety"]["destructive_tools"] == ["drop_table"]
    assert profile["snapshot"]["safety"]["escalations"] >= 1


def test_forensics_distinguishes_a_deploy_from_a_vendor_change(client):
    (deploy,) = client.get(f"{MIGRATOR_URL}/forensics").json()["causes"]
    (vendor,) = client.get("/api/v1/agents/staging/returns/forensics").json()["causes"]
    assert "temperature: 0.2 → 0.9" in deploy["summary"]
    assert vendor["value"] == FAULTY_FINGERPRINT


def test_runs_are_filtered_and_sorted_newest_first(client):
    runs = client.get(f"{MIGRATOR_URL}/runs", params={"limit": 5, "until": "2026-09-21T15:00Z"}).json()
    assert [run["start"][11:16] for run in runs] == ["14:58", "14:55", "14:52", "14:49", "14:46"]
    assert {run["label"] for run in client.get(f"{MIGRATOR_URL}/runs?label=outlier").json()} == {"outlier"}


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "expected_message"),
    [
        ("GET", "/runs?since=whenever", b"", 400, "is not a time"),
        ("GET", "/runs?limit=-1", b"", 400, "limit must be"),
        ("GET", "/runs?label=odd", b"", 400, "label must be one of learning, typical, outlier"),
        ("GET", "/findings?kind=drfit", b"", 400, "got 'drfit'"),
        ("GET", "/runs?snice=2h", b"", 400, "Unknown parameter"),
        ("POST", "/baseline/accept", b'{"reson": "x"}', 400, "unknown field `reson`"),
        ("POST", "/baseline/accept", b"\xff", 400, "not valid"),
        ("POST", "/baseline/accept", b" " * 100_000, 413, "exceeds 65,536 bytes"),
        ("POST", "/baseline/pin", b"{}", 400, "`since`"),
        ("POST", "/baseline/pin", b'{"since": "2020-01-01", "until": "2020-01-02"}', 400, "no run"),
        ("POST", "/baseline/pin", b'{"since": "2020-01-01", "until": "2026-09-21T14:20Z"}', 400, "at least 20"),
        ("PUT", "/baseline", b"[" * 100_000, 400, "not a baseline"),
        ("GET", "/baseline/accept", b"", 405, "Not Allowed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_request_is_rejected_without_side_effects(client, method, path, body, status, expected_message):
    response = client.request(method, MIGRATOR_URL + path, content=body)
    assert response.status_code == status
    assert expected_message in response.json()["error"]
    assert client.get(f"{MIGRATOR_URL}/findings?kind=baseline").json() == []


def test_accept_closes_the_incident_and_is_logged(mutable_client):
    mutable_client.post(f"{MIGRATOR_URL}/baseline/accept", json={"reason": "planned"}).raise_for_status()
    (change,) = mutable_client.get(f"{MIGRATOR_URL}/findings?kind=baseline").json()
    assert (change["label"], change["explanation"][-7:]) == ("accepted", "planned")
    assert {incident["outcome"] for incident in mutable_client.get(f"{MIGRATOR_URL}/incidents").json()} == {"accepted"}
    assert mutable_client.get(MIGRATOR_URL).json()["status"] == "healthy"


def test_pin_uses_the_runs_of_the_time_range(mutable_client):
    mutable_client.post(
        f"{MIGRATOR_URL}/baseline/pin", json={"since": "2026-09-21T15:00Z", "until": "2026-09-21T18:00Z"}
    )
    baseline = mutable_client.get(MIGRATOR_URL).json()["profiles"][0]["baseline"]
    assert (baseline["runs"], baseline["frozen"], baseline["first_run"]) == (60, True, "2026-09-21T15:01:20Z")


def test_export_can_be_imported_for_an_agent_without_runs(mutable_client):
    exported = mutable_client.get(f"{MIGRATOR_URL}/baseline")
    mutable_client.put("/api/v1/agents/prod/twin/baseline?reason=promoted", content=exported.content).raise_for_status()
    imported = mutable_client.get("/api/v1/agents/prod/twin/baseline").json()
    assert (imported["namespace"], imported["agent"], imported["runs"]) == ("prod", "twin", exported.json()["runs"])
    for page in (
        "/",
        "/agents/prod/twin",
        "/agents/prod/twin/forensics",
        urls.build_profile_document_url(AgentId("twin", "prod")),
    ):
        assert mutable_client.get(page).status_code == 200


def test_the_segment_and_the_fleet_lead_of_an_incident_are_shown(tmp_path):
    traffic = TenantTraffic()
    fleet = InMemoryFleet(tmp_path).add(interleave(generate_runs("first"), generate_runs("second", 110)))
    fleet.add(traffic.generate(700) + traffic.generate(500, ["tenant-3"], answer_scale=0.4))
    with serve_fleet(fleet) as url, httpx.Client(base_url=url, trust_env=False, timeout=90) as client:
        [incident] = client.get("/api/v1/agents/default/support/incidents").json()
        assert incident["segment"] == "tenant-3"
        for path in "/agents/default/support", incident["page"]:
            assert "tenant-3" in client.get(path).raise_for_status().text
        assert "/agents/default/first" in client.get("/agents/default/second").raise_for_status().text
