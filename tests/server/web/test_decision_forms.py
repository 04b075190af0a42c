"""The decision forms in a browser, on the real service, with tokens and behind a path prefix."""

import html

import pytest

from driftprint.model.run import SECOND
from tests.support.browser import launch_browser, serve_proxy, submit_form
from tests.support.programs import wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request

pytestmark = pytest.mark.slow

PAGE = "/agents/default/migrator"


@pytest.fixture
def service(tmp_path):
    settings = {"access": {"read_token": "reading", "change_token": "changing"}}
    client = {"headers": {"authorization": "Bearer reading"}}
    with ServiceProcess(tmp_path, settings=settings, client=client) as process:
        scripts = ["inspect backup migrate"] * 100 + ["inspect migrate"] * 30 + ["inspect drop_table delete_user"]
        runs = (make_agent_spans(script, start=START + minute * 60 * SECOND) for minute, script in enumerate(scripts))
        process.send_grpc(make_trace_request([span for spans in runs for span in spans]))
        wait_until(lambda: process.get(f"/api/v1{PAGE}/runs?limit=1000").text.count("span_id") == len(scripts))
        yield process


def answer_password_prompts(page, passwords):
    """Pop and enter the first of `passwords` each time that the browser would ask its user."""
    session = page.context.new_cdp_session(page)

    def enter_password(event):
        credentials = {"response": "ProvideCredentials", "username": "me", "password": passwords.pop(0)}
        session.send("Fetch.continueWithAuth", {"requestId": event["requestId"], "authChallengeResponse": credentials})

    def continue_request(event):
        session.send("Fetch.continueRequest", {"requestId": event["requestId"]})

    session.on("Fetch.authRequired", enter_password)
    session.on("Fetch.requestPaused", continue_request)
    session.send("Fetch.enable", {"handleAuthRequests": True})


def get_log(service):
    findings = service.get(f"/api/v1{PAGE}/findings?kind=baseline").json()
    return [(finding["label"], finding["explanation"].rpartition(": ")[2]) for finding in reversed(findings)]


def test_decisions_need_the_change_token_survive_a_crash_and_reject_other_sites(service):
    passwords = ["reading", "changing"]
    with launch_browser() as browser, serve_proxy(service.get_url(""), "/ops/driftprint") as base_url:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        answer_password_prompts(page, passwords)
        page.goto(f"{base_url}{PAGE}/incidents/latest")
        assert passwords == ["changing"]
        submit_form(page, "Allow drop_table", "cleanup")
        assert (passwords, page.url) == ([], f"{base_url}{PAGE}/decisions")
        submit_form(page, "Snooze", "looking")
        page.get_by_role("link", name="Accept…").click()
        assert page.get_by_role("form", name="Allow delete_user").inner_text() == "Allow"
        submit_form(page, "Accept", "planned")
        assert service.get(f"/api/v1{PAGE}").json()["status"] == "healthy"

        service.kill()
        service.start()
        wait_until(lambda: service.get("/readyz").status_code == 200)
        page.reload()
        submit_form(page, "Undo accepted", "mistake")
        assert service.get(f"/api/v1{PAGE}").json()["status"] == "drifted"

        # The browser now sends the change token with every request to `base_url`, whichever page makes it.
        action = html.escape(f"{base_url}{PAGE}/decisions/accept")
        with serve_proxy(service.get_url(""), "/other") as other_origin:
            page.goto(f"{other_origin}-site")
            page.set_content(f'<form method="post" action="{action}"><button>Go</button></form>')
            with page.expect_navigation() as navigation:
                page.get_by_role("button").click()
            assert navigation.value.status == 403
    assert get_log(service) == [
        ("allowed", "cleanup"),
        ("snoozed", "looking"),
        ("accepted", "planned"),
        ("undone", "mistake"),
    ]
