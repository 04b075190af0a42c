"""The figures on the list pages equal those of the API or the history, and every link leads to what it counts."""

import re
from datetime import datetime
from random import Random

import httpx
import pytest

from driftprint.analysis.forensics import fleet as fleet_forensics
from driftprint.analysis.forensics.formatting import format_label, format_percent
from driftprint.analysis.times import format_time
from driftprint.config.pages import PageSettings
from driftprint.config.root import Settings
from driftprint.model.run import AgentId
from driftprint.server.web import html_report
from driftprint.server.web.pages import findings as findings_page
from tests.support.fleet import (
    DRIFTED_SUPPORT_SCRIPTS,
    FAULTY_FINGERPRINT,
    SUPPORT_SCRIPTS,
    InMemoryFleet,
    generate_fleet_runs,
    make_random_run,
    serve_fleet,
)
from tests.support.pages import crawl_pages, extract_text, list_links, list_table_rows, list_unvisited_routes

pytestmark = pytest.mark.slow

PREFIX = "/tools/driftprint"
MOVED_COUNT, EXPOSED_COUNT = 10, 28


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    settings = Settings(pages=PageSettings(url=f"https://example.com{PREFIX}/"))
    runs = list(generate_fleet_runs())
    for run in runs:
        if run.agent.name == "researcher":
            run.segment = "acme" if run.trace_id[0] % 2 else "globex"
    return InMemoryFleet(tmp_path_factory.mktemp("history"), settings).add(runs)


@pytest.fixture(scope="module")
def client(fleet):
    """Sends the path prefix, as a proxy does that leaves it in place."""
    with serve_fleet(fleet) as url, httpx.Client(base_url=url + PREFIX, trust_env=False, timeout=90) as client:
        yield client


@pytest.fixture(scope="module")
def exposed_fleet(tmp_path_factory):
    """More agents meet the faulty fingerprint, and move with it, than a report examines for want of incidents."""
    rng, runs = Random(0), []
    for number in range(EXPOSED_COUNT):
        for minute in range(140 if number < MOVED_COUNT else 12):
            is_late = minute >= (100 if number < MOVED_COUNT else 6)
            scripts, tokens = (DRIFTED_SUPPORT_SCRIPTS, 30) if is_late else (SUPPORT_SCRIPTS, 140)
            fingerprints = [FAULTY_FINGERPRINT if is_late else "fp_1"]
            runs.append(make_random_run(rng, f"agent-{number}", minute, scripts, fingerprints, tokens=tokens))
    return InMemoryFleet(tmp_path_factory.mktemp("history")).add(runs)


def get_page(client, url, **params):
    return client.get(url, params=params or None).raise_for_status()


def follow_link(client, page, text):
    return get_page(client, list_links(page.text, str(page.url), text)[0])


def list_all_runs(client, page):
    """Return the rows of a runs page and of those after it."""
    rows = list_table_rows(page.text, "runs")
    return (
        rows + list_all_runs(client, follow_link(client, page, "Older runs →")) if "Older runs" in page.text else rows
    )


def format_iso_time(text, **options):
    return format_time(datetime.fromisoformat(text), **options)


def test_every_page_is_reachable_behind_a_path_prefix(client):
    base_url = str(client.base_url).rstrip("/")
    assert list_unvisited_routes(crawl_pages(client, base_url, "/"), base_url) == []
    assert client.get(base_url).headers["location"] == f"{PREFIX}/"
    stripped, unstripped = (client.get(f"{url}/runs") for url in (base_url.removesuffix(PREFIX), base_url))
    assert list_links(stripped.text, f"{base_url}/runs") == list_links(unstripped.text, f"{base_url}/runs")


@pytest.mark.parametrize(
    ("params", "expected_names"),
    [
        ({"sort": "name"}, "migrator newcomer researcher returns support"),
        ({"sort": "-name", "status": "attention"}, "support returns migrator"),
        ({"sort": "runs", "q": "SEARCH_WEB"}, "newcomer researcher"),
        ({"q": "drop_table migr"}, "migrator"),
        ({"q": FAULTY_FINGERPRINT, "status": "silent"}, "researcher"),
        ({"namespace": "staging", "q": "", "sort": "-last_run"}, "returns"),
        ({"q": "nothing"}, ""),
    ],
    ids=str,
)
def test_fleet_page_lists_the_agents_of_the_api(client, params, expected_names):
    agents, page = get_page(client, "/api/v1/agents", **params).json(), get_page(client, "/", **params).text
    assert [agent["name"] for agent in agents] == expected_names.split()
    for row, agent in zip(list_table_rows(page, "fleet"), agents, strict=True):
        profile = agent["profiles"][0]
        evidence = f"{1 if agent['incidents'] else profile['evidence']:.0%}"
        scores = [evidence, format_percent(profile["scores"]["outlier_rate"])]
        assert row[0].split()[0] == agent["name"]
        assert row[1] == ("silent" if agent["silent"] else agent["status"])
        assert row[3:6] == [*(["not yet", "–"] if agent["status"] == "learning" else scores), str(agent["runs"])]
    assert "all 5 attention 3 drifted 3 learning 1 silent 1" in extract_text(page)


def test_runs_page_lists_the_runs_of_the_api(client):
    params = {"tool": "find_order", "vendor": FAULTY_FINGERPRINT, "namespace": "staging", "until": "2026-09-22T04:00Z"}
    runs, cursor = [], ""
    while cursor is not None:
        response = get_page(client, "/api/v1/runs", **params, limit=20, cursor=cursor).json()
        runs, cursor = runs + response["runs"], response["next_cursor"]
    rows = list_all_runs(client, get_page(client, "/runs", **params, limit=30, label=""))
    assert len(runs) > 30
    for row, run in zip(rows, runs, strict=True):
        assert row[:2] == [f"staging/returns {format_iso_time(run['start'], include_seconds=True)}", run["label"]]
        assert row[3:] == ["5 s", str(run["output_tokens"]), f"{run['trace_id'][:6]}…{run['trace_id'][-6:]}"]
        assert run["vendor_fingerprints"] == [FAULTY_FINGERPRINT]


def test_search_finds_traces_conversations_agents_and_vendor_values(client):
    runs = get_page(client, "/api/v1/runs", conversation_id="talk-7").json()["runs"]
    assert len(list_table_rows(get_page(client, "/search", q=" talk-7 ").text, "runs")) == len(runs) == 3
    trace = get_page(client, "/search", q=runs[0]["trace_id"].upper())
    assert len(list_table_rows(trace.text, "runs")) == 1
    assert f"{client.base_url}{runs[0]['page'][1:]}" in list_links(trace.text, str(trace.url))
    vendor = get_page(client, "/search", q=FAULTY_FINGERPRINT[:7])
    assert len(list_table_rows(vendor.text, "fleet")) == 3
    assert "Agents that met it 3" in extract_text(follow_link(client, vendor, FAULTY_FINGERPRINT).text)
    assert "no run of this trace" in get_page(client, "/search", q="f" * 32).text


def test_similar_runs_page_shows_the_paths_of_the_api(client):
    (run,) = get_page(client, "/api/v1/runs", agent="support", tool="check_policy", limit=1).json()["runs"]
    same, *others = get_page(client, f"/api/v1{run['page']}/similar").json()
    page = get_page(client, f"{run['page']}/similar")
    assert f"first appeared at {format_iso_time(same['first_seen'])}" in extract_text(page.text)
    assert [row[1:] for row in list_table_rows(page.text, "usages")] == [
        [str(usage["runs"]), format_iso_time(usage["first_seen"]), format_iso_time(usage["last_seen"])]
        for usage in same["agents"]
    ]
    assert {usage["agent"] for usage in same["agents"]} == {"support", "returns"}
    assert [row[1:] for row in list_table_rows(page.text, "similar")] == [
        [format_percent(path["similarity"]), str(path["runs"]), "2", format_iso_time(path["first_seen"])]
        for path in others
    ]
    assert others
    assert len(list_all_runs(client, follow_link(client, page, f"{same['runs']} runs"))) == same["runs"]


def test_findings_page_lists_the_findings_of_the_api(client, monkeypatch):
    monkeypatch.setattr(findings_page, "PAGE_SIZE", 5)
    findings = get_page(client, "/api/v1/findings", kind="vendor").json()
    page = get_page(client, "/findings", kind="vendor")
    rows = list_table_rows(page.text + follow_link(client, page, "Older findings →").text, "timeline")
    assert f"{len(findings)} findings" in extract_text(page.text)
    assert [row[1:3] for row in rows] == [
        [format_label(finding["label"]), str(AgentId(finding["agent"], finding["namespace"]))]
        for finding in findings[:10]
    ]


@pytest.mark.parametrize("params", [{}, {"segment": "acme"}, {"segment": "acme", "since": "2026-09-22"}], ids=str)
def test_forensics_page_shows_the_counts_of_the_history(client, params):
    runs = get_page(client, "/api/v1/runs", agent="researcher", limit=1000, **params).json()["runs"]
    report = get_page(client, "/api/v1/agents/default/researcher/forensics", **params).json()
    page = get_page(client, "/agents/default/researcher/forensics", **params)
    assert report["runs"] == report["examined"] == len(runs)
    assert len(list_all_runs(client, follow_link(client, page, f"{len(runs)} runs"))) == len(runs)
    assert report["vendors"][0]["calls"] == sum(run["model_calls"] for run in runs)
    for usage in report["vendors"]:
        first, last = (format_iso_time(usage[key], include_seconds=True) for key in ("first_seen", "last_seen"))
        facts = f"First seen {first} Last seen {last} Calls {usage['calls']}, or {format_percent(usage['share'])}"
        assert facts in extract_text(page.text)


def test_forensics_page_shows_the_comparisons_of_the_api(client):
    report = get_page(client, "/api/v1/agents/default/support/forensics").json()
    page = get_page(client, "/agents/default/support/forensics").text
    differences = [each for each in report["causes"][0]["gaps"] if each["significant"]]
    for row, difference in zip(list_table_rows(page, "differences"), differences, strict=False):
        scale = 100 if difference["unit"] == "share" else 1
        shown = [float(cell.rstrip("%")) for cell in row[1:3]]
        assert row[0] == difference["subject"]
        assert shown == pytest.approx([scale * difference["others"], scale * difference["value"]], abs=0.5)
    assert differences
    for bucket in report["splits"]:
        assert f"{bucket['value']} {bucket['runs']} {format_percent(bucket['outliers']['value'])}" in extract_text(page)


def test_vendor_pages_count_every_agent_that_moved(exposed_fleet):
    assert MOVED_COUNT > fleet_forensics.MIN_EXAMINED
    runs = [verdict.run for verdict in exposed_fleet.outcomes[0].verdicts]
    runs = [run for run in runs if run.turn_vendors[0].fingerprint == FAULTY_FINGERPRINT]
    call_count = sum(len(run.turn_vendors) for run in runs)
    with serve_fleet(exposed_fleet) as url, httpx.Client(base_url=url, trust_env=False, timeout=90) as client:
        overview = get_page(client, "/vendors")
        page = follow_link(client, overview, FAULTY_FINGERPRINT)
        complete = follow_link(client, overview, f"Examine all {EXPOSED_COUNT} agents →")
        assert client.get("/vendors/fp_unknown").status_code == 404
        assert "No agent met fp_1 in this period" in get_page(client, "/vendors/fp_1", until="2020-01-01").text
    for text in map(extract_text, (overview.text, complete.text)):
        assert f"{FAULTY_FINGERPRINT} {MOVED_COUNT} moved {call_count:,} {EXPOSED_COUNT}" in text
    assert "Examine all" not in complete.text
    tiles = f"Agents that met it {EXPOSED_COUNT} Moved with it {MOVED_COUNT} Had an incident {MOVED_COUNT}"
    assert f"{tiles} while it served them Calls {call_count:,}" in extract_text(page.text)
    rows = list_table_rows(page.text, "exposures")
    assert [row[1] == "likely cause" for row in rows] == [index < MOVED_COUNT for index in range(EXPOSED_COUNT)]
    for name, _, _, calls, _, response_ids in rows:
        ids = [each for run in runs if run.agent.name == name for each in run.turn_response_ids]
        assert (int(calls), response_ids.split()) == (len(ids), [ids[0], ids[-1]])


def test_html_report_includes_every_drifted_agent(exposed_fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(html_report, "MAX_OPTIONAL_PAGES", 2)
    with html_report.HtmlReport(exposed_fleet.settings) as report:
        report.add_outcome(exposed_fleet.outcomes[0])
        report.write_file(tmp_path / "report.html", exposed_fleet.get_views())
    markup = (tmp_path / "report.html").read_text("utf-8")
    paths = set(re.findall(r'<div class="report-page" id="([^"]*)"', markup))
    assert sum("/incidents/" in path for path in paths) == MOVED_COUNT
    assert {f"/agents/default/agent-{number}" for number in range(MOVED_COUNT)} <= paths
    assert f"/vendors/{FAULTY_FINGERPRINT}" in paths
    assert {target.removeprefix("#") for target in re.findall(r'<a\b[^>]*href="([^"]*)"', markup)} <= paths
    assert "<form" not in markup


@pytest.mark.parametrize(
    ("path", "expected_message"),
    [
        ("/api/v1/runs?cursor=abc", "cursor must be"),
        ("/api/v1/runs?label=odd", "label must be one of"),
        ("/api/v1/runs?limit=1001", "limit must be an integer from 1 to 1,000"),
        ("/api/v1/runs?tools=look", "Unknown parameter"),
        ("/api/v1/agents?sort=size", "sort must be one of"),
        ("/?status=fine", "status must be one of"),
        ("/runs?trace_id=abc", "trace_id must be"),
    ],
)
def test_an_invalid_search_names_its_parameter(client, path, expected_message):
    response = client.get(path)
    assert (response.status_code, expected_message in response.text) == (400, True)
