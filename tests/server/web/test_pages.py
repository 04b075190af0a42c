"""Tests the pages in a real browser, with HTML markup in every name that telemetry controls."""

import re
import shlex
from random import Random

import pytest

from driftprint.config.pages import PageSettings
from driftprint.config.root import Settings
from driftprint.model import urls
from driftprint.model.run import AgentId, CallPath, Vendor
from driftprint.model.text import escape_nonprintable
from driftprint.server.web.html_report import HtmlReport
from tests.support.browser import launch_browser
from tests.support.fleet import FAULTY_FINGERPRINT, InMemoryFleet, generate_fleet_runs, make_random_run, serve_fleet
from tests.support.runs import make_run

pytestmark = pytest.mark.slow

MARKUP = "</title><script>document.title='run'</script><img src=x class=injected>\"'{{7*7}}`"
MARKUP_AGENT = AgentId(f"{MARKUP} ../agent", f"{MARKUP}\u202e")
TOOL = 'drop_<img/class=injected/src=x>"><b/class=injected>' + "long" * 30
TRACE_URL_PREFIX = "http://127.0.0.1:16686/trace/"
LIST_SQUEEZED_CELLS = """[...document.querySelectorAll("td, dd, .tool")]
    .filter(cell => cell.checkVisibility() && cell.innerText.length > 20 && cell.getBoundingClientRect().width < 80)
    .map(cell => cell.innerText)"""


def generate_markup_runs():
    rng = Random(0)
    for minute in range(260):
        scripts, fingerprint = ({f"look {TOOL}": 1}, MARKUP) if minute >= 200 else ({"look check save": 1}, "fp_1")
        run = make_random_run(
            rng, MARKUP_AGENT, minute, scripts, [fingerprint], conversation_id=f"{MARKUP}{minute // 2}", service=MARKUP
        )
        run.turn_response_ids = (MARKUP,) * len(run.turn_vendors)
        yield run


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    settings = Settings(pages=PageSettings(trace_url=TRACE_URL_PREFIX + "{trace_id}"))
    sparse_runs = [make_run(CallPath(None), agent="bare", model_calls=None, output_tokens=None) for _ in range(25)]
    sparse_runs[-1].turn_vendors = (None, Vendor("m"))
    return InMemoryFleet(tmp_path_factory.mktemp("history"), settings).add(
        [*generate_fleet_runs(), *generate_markup_runs(), *sparse_runs]
    )


@pytest.fixture(scope="module")
def base_url(fleet):
    with serve_fleet(fleet) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """Fail the test on a console message, such as a policy violation, or on a request for a subresource."""
    page, errors = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: "status of 4" in message.text or errors.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
    yield page
    page.close()
    assert errors == []


def assert_page_shows(page, *expected_texts):
    visible_text = page.locator("main").inner_text()
    assert [text for text in expected_texts if text not in visible_text] == []
    assert page.locator("script, .injected").count() == 0
    assert "\u202e" not in visible_text
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def follow_link(page, name, **options):
    page.get_by_role("link", name=name, **options).first.click()
    page.wait_for_load_state()


@pytest.mark.parametrize("as_file", [False, True])
def test_markup_is_escaped_on_every_page_from_fleet_to_cause(page, base_url, fleet, tmp_path, as_file):
    if as_file:
        with HtmlReport(fleet.settings) as report:
            for outcome in fleet.outcomes:
                report.add_outcome(outcome)
            report.write_file(tmp_path / "report.html", fleet.get_views())
    page.goto((tmp_path / "report.html").as_uri() if as_file else base_url)
    assert_page_shows(page, "4 of 7 agents need attention", MARKUP_AGENT.name)
    assert page.locator(".fleet tbody tr:visible").last.inner_text().count("healthy" if as_file else "silent") == 1

    follow_link(page, MARKUP_AGENT.name, exact=True)
    assert_page_shows(page, MARKUP_AGENT.name, TOOL, "Drifting since", "Ready to ship?")
    assert "need attention" not in page.locator("main").inner_text()
    follow_link(page, "Open the incident")
    assert_page_shows(page, "Since when?", "It points to the vendor.", MARKUP, "Before", "After", TOOL)
    if not as_file:
        follow_link(page, "Accept…")
        assert_page_shows(page, "This behavior becomes normal", TOOL)
        assert shlex.split(page.locator("pre").text_content())[3] == escape_nonprintable(str(MARKUP_AGENT))
        page.go_back()
    follow_link(page, "See the evidence")
    assert_page_shows(page, "likely cause", MARKUP, "Within conversations", "Timeline")
    page.locator(".trace a.mono:visible").first.click()
    page.wait_for_load_state()
    assert_page_shows(page, "Against its nearest mode", TOOL, MARKUP)
    assert page.get_by_role("link", name="Open the trace").get_attribute("href").startswith(TRACE_URL_PREFIX)
    follow_link(page, "Vendors")
    assert_page_shows(page, MARKUP, f"moved with vendor fingerprint {FAULTY_FINGERPRINT}, which 3 agents met")


def test_run_is_aligned_with_its_mode(page, base_url, fleet):
    escalation = [finding for finding in fleet.get_findings(AgentId("migrator")) if finding.label == "escalation"][-1]
    page.goto(base_url + urls.build_finding_url(escalation))
    rows = [row.split() for row in page.locator(".alignment tbody tr").all_inner_texts()]
    assert [[word for word in row if "_" in word or word in "=≠−"] for row in rows] == [
        ["inspect_schema", "≠", "drop_table"],
        ["create_backup", "−"],
        ["run_migration", "=", "run_migration"],
    ]


def test_color_schemes_and_narrow_viewport(page, base_url, fleet):
    page.set_viewport_size({"width": 400, "height": 800})
    colors = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        page.goto(base_url)
        colors.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert colors == ["rgb(246, 246, 244)", "rgb(15, 17, 21)"]
    run = next(verdict.run for verdict in reversed(fleet.outcomes[0].verdicts) if verdict.run.agent == MARKUP_AGENT)
    run_path, agent_path = (
        urls.build_run_url(run.agent, run.trace_id.hex(), run.span_id.hex()),
        urls.build_agent_url(run.agent),
    )
    paths = [agent_path + path for path in ("", "/forensics", "/incidents/latest", "/decisions", "/decisions/accept")]
    paths += "/", "/findings", "/vendors", "/search?q=script", run_path, f"{run_path}/similar"
    for path in *paths, urls.build_runs_url(run.agent, not_flow=MARKUP), urls.build_vendor_url(MARKUP):
        page.goto(base_url + path)
        assert_page_shows(page, MARKUP)
        assert (path, page.evaluate(LIST_SQUEEZED_CELLS)) == (path, [])


def test_forms_search_filter_and_select_a_time_range(page, base_url):
    page.goto(f"{base_url}/vendors")
    page.get_by_role("searchbox").fill(f"{MARKUP}7")
    page.keyboard.press("Enter")
    follow_link(page, f"{MARKUP}7")
    page.wait_for_url("**/runs?*")
    assert page.locator(".runs tbody tr").count() == 2
    follow_link(page, "Clear the filters")
    page.get_by_label("Tool").fill("drop_table")
    page.get_by_label("Label").select_option("outlier")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url("**tool=drop_table*")
    page.get_by_label("Since").fill("2026-09-22T02:00+01:00")
    page.get_by_label("Until").fill("2026-09-22 02:30")
    page.get_by_role("button", name="Apply").click()
    page.wait_for_url("**until=*")
    rows = page.locator(".runs tbody tr").all_inner_texts()
    assert rows
    assert all("drop_table" in row and "outlier" in row for row in rows)
    assert all("2026-09-22 01:00" <= re.search(r"2026-\S+ \S+", row)[0] <= "2026-09-22 02:30" for row in rows)


def test_a_cut_off_list_opens(page, tmp_path):
    runs = [make_run("look", agent=f"agent-{number}") for number in range(12)]
    with serve_fleet(InMemoryFleet(tmp_path).add(runs)) as url:
        page.goto(url + urls.build_similar_runs_url(runs[0].agent, runs[0].trace_id.hex(), runs[0].span_id.hex()))
        assert page.locator(".usages tbody tr:visible").count() == 10
        page.get_by_text("Show all 12").click()
        assert page.locator(".usages tbody tr:visible").count() == 12


@pytest.mark.parametrize(
    ("path", "status", "expected_text"),
    [
        ("/agents/default/newcomer", 200, "Verdicts start at 20 runs"),
        ("/agents/default/newcomer/forensics", 200, "come back after more runs"),
        ("/agents/default/researcher/incidents/latest", 200, "How it works"),
        ("/agents/default/researcher?until=2020-01-01", 200, "no run from this period"),
        ("/agents/default/bare", 200, "tool calls unknown"),
        ("/agents/default/bare/forensics", 200, "Instrument the model client"),
        ("/agents/default/researcher/runs/abc", 404, "trace id abc is not in the history"),
        ("/agents/default/%3Cb%3E", 404, "no agent called <b>"),
        ("/vendors?since=%3Cb%3E", 400, "'<b>' is not a time"),
        ("/nowhere", 404, "no such page"),
    ],
)
def test_learning_empty_and_error_pages_explain_the_next_step(page, base_url, path, status, expected_text):
    response = page.goto(base_url + path)
    assert response.status == status
    assert response.headers["content-security-policy"].startswith("default-src 'none'; style-src 'sha256-")
    assert_page_shows(page, expected_text)


def test_empty_service_shows_the_exporter_endpoint(page, tmp_path):
    with serve_fleet(InMemoryFleet(tmp_path)) as url:
        page.goto(url)
        assert_page_shows(page, "No agent runs yet", "OTEL_EXPORTER_OTLP_ENDPOINT")
        follow_link(page, "Vendors")
        assert_page_shows(page, "Instrument the model client")
