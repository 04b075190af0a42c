"""Decisions through the API and the forms."""

import time
from datetime import datetime

import pytest
from msgspec.structs import replace

from driftprint.config.access import AccessSettings
from driftprint.config.root import Settings
from driftprint.model.configuration import Configuration, RequestConfig
from driftprint.model.destinations import ArgumentSource, Destination, DestinationKind
from driftprint.model.run import CallPath, ToolCall
from tests.support.fleet import InMemoryFleet
from tests.support.page_text import connect_client, get_text, get_urls
from tests.support.runs import make_run

pytestmark = pytest.mark.slow

PAGE = "/agents/default/migrator"
API = f"/api/v1{PAGE}"
CONFIGURATION = Configuration((RequestConfig("openai", "big"),))


def generate_runs(agent="migrator", last_script="drop_table delete_user"):
    scripts = ["look backup migrate"] * 100 + ["look migrate"] * 30 + [last_script]
    return [make_run(script, agent=agent, minute=n, configuration=CONFIGURATION) for n, script in enumerate(scripts)]


@pytest.fixture
def client(tmp_path):
    with connect_client(InMemoryFleet(tmp_path).add(generate_runs())) as client:
        yield client


def post_decision(client, action, agent_url=API, **body):
    return client.post(f"{agent_url}/baseline/{action}", json=body).raise_for_status().json()


def get_open_subjects(client, agent_url=API):
    return sorted(finding["subject"] for finding in client.get(f"{agent_url}/decisions").json()["open_findings"])


def test_preview_page_agrees_with_the_api_and_with_the_result(client):
    preview, text = client.get(f"{API}/baseline/preview").json(), get_text(client, f"{PAGE}/decisions/accept")
    [baseline] = preview["baselines"]
    assert baseline["flows"] == {"look → migrate": 30, "drop_table → delete_user": 1}
    assert preview["tools"] == {"drop_table": "destructive", "delete_user": "destructive"}
    expected_texts = ["replaced by 31 runs", "migrate 97%", "drop_table destructive", "delete_user destructive"]
    expected_texts += (difference["text"] for difference in baseline["incident"]["differences"])
    assert [expected for expected in expected_texts if expected not in text] == []
    post_decision(client, "accept", preview_id=preview["id"])
    assert client.get(API).json()["profiles"][0]["baseline"]["runs"] == baseline["runs"]


def test_api_allows_snoozes_and_undoes(client):
    [allowed] = post_decision(client, "allow", subject="drop_table", reason="cleanup")
    assert get_open_subjects(client) == ["delete_user"]
    started = time.time()
    post_decision(client, "snooze", duration="1h 30m", reason="fixing")
    document = client.get(f"{API}/decisions").json()
    assert [(each["label"], each["reason"]) for each in document["decisions"]] == [
        ("snoozed", "fixing"),
        ("allowed", "cleanup"),
    ]
    snooze_end = datetime.fromisoformat(document["open_findings"][0]["snoozed_until"])
    assert started - 1 <= snooze_end.timestamp() - 5400 <= time.time()
    assert get_text(client, f"{PAGE}/incidents/latest").count(f"snoozed until {snooze_end:%Y-%m-%d %H:%M}") == 2
    post_decision(client, "undo", decision=allowed["id"])
    assert get_open_subjects(client) == ["delete_user", "drop_table"]
    log = client.get(f"{API}/findings", params={"kind": "baseline"}).json()
    assert [finding["label"] for finding in log] == ["undone", "snoozed", "allowed"]


def test_invalid_decisions_change_nothing_and_name_the_cause(client):
    for action, fields, message in [
        ("snooze", {"duration": "4"}, "is not a positive duration"),
        ("snooze", {"duration": "0h"}, "is not a positive duration"),
        ("snooze", {"duration": "-4h"}, "is not a positive duration"),
        ("snooze", {"duration": "9" * 400 + "d"}, "is not a positive duration"),
        ("snooze", {"duration": "31d"}, "limit of 30 days"),
        ("snooze", {}, "duration"),
        ("allow", {"subject": "drop"}, "The closest are: drop_table"),
        ("allow", {"subject": "drop_table", "reason": "x" * 1001}, "reason"),
        ("accept", {"preview_id": "0"}, "changed since the preview"),
        ("accept", {"force": "1"}, "force"),
        ("undo", {"decision": "abc"}, "No decision with id"),
    ]:
        for response in (
            client.post(f"{API}/baseline/{action}", json=fields),
            client.post(f"{PAGE}/decisions/{action}", data=fields),
        ):
            assert (response.status_code, message in response.text) == (400, True), response.text[-300:]
    assert client.post(f"{PAGE}/decisions/accept", content=b"reason=%FF").status_code == 400
    assert client.post(f"{PAGE}/decisions/reset").status_code == 404
    assert client.get(f"{API}/findings", params={"kind": "baseline"}).json() == []


def test_form_allows_a_tool_whose_name_has_special_characters(tmp_path):
    name = 'drop_table\n&reason="+%20\u202e'
    runs = generate_runs()
    runs[-1] = replace(runs[-1], path=CallPath(((ToolCall(name),),)))
    with connect_client(InMemoryFleet(tmp_path).add(runs)) as client:
        [url] = [url for url in get_urls(client, f"{PAGE}/decisions", "action") if url.path.endswith("/allow")]
        response = client.post(url, data={"reason": "<b>ok</b>"}, follow_redirects=True)
        assert (response.status_code, response.url.path) == (200, f"{PAGE}/decisions")
        assert "<b>ok" not in response.text
        assert get_open_subjects(client) == []


def test_new_destination_is_marked_at_its_step_and_allowed_by_its_form(tmp_path):
    def make_destinations(digest, source):
        return (Destination(DestinationKind.HOST, digest * 16, "url", source, "look", None, True, "migrate", 2),)

    known, new = make_destinations("0", ArgumentSource.REQUEST), make_destinations("a", ArgumentSource.TOOL_RESULT)
    runs = [make_run("look migrate", minute=n, destinations=known if n < 400 else new) for n in range(401)]
    with connect_client(InMemoryFleet(tmp_path).add(runs)) as client:
        [finding] = client.get(f"{API}/decisions").json()["open_findings"]
        assert finding["page"].endswith("#step-2")
        assert "migrate escalation" in get_text(client, finding["page"])
        for path in finding["page"], PAGE, f"{PAGE}/decisions/accept":
            assert "migrate to host #aaaaaaaa" in get_text(client, path)
        [url] = [url for url in get_urls(client, finding["page"], "action") if url.path.endswith("/allow")]
        client.post(url, data={"reason": "partner"})
        assert "The destination #aaaaaaaa was allowed" in get_text(client, f"{PAGE}/decisions")
        assert client.get(API).json()["status"] == "healthy"


def test_fleet_decision_covers_the_members_incidents_but_not_their_escalations(tmp_path):
    healthy_runs = generate_runs("healthy")[:100]
    fleet = InMemoryFleet(tmp_path).add([*generate_runs(), *generate_runs("member"), *healthy_runs])
    member_api = "/api/v1/agents/default/member"
    with connect_client(fleet) as client:
        assert "1 other agent in the same fleet incident member" in get_text(client, f"{PAGE}/incidents/latest")
        snoozed = post_decision(client, "snooze", member_api, duration="1h", fleet=True)
        assert [finding["agent"] for finding in snoozed] == ["member", "migrator"]
        client.post(f"{PAGE}/decisions/accept", data={"reason": "new model", "fleet": "true"})
        assert [client.get(url).json()["status"] for url in (API, member_api)] == ["healthy", "escalated"]
        assert get_open_subjects(client, member_api) == ["delete_user", "drop_table"]


def test_read_only_service_shows_no_form(tmp_path):
    settings = Settings(access=AccessSettings(read_token="reading"))
    with connect_client(InMemoryFleet(tmp_path, settings).add(generate_runs())) as client:
        assert 'method="post"' not in client.get(f"{PAGE}/incidents/latest").text
        assert "set access.change_token" in get_text(client, f"{PAGE}/incidents/latest")
