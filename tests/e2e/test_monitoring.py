"""From telemetry through a real Prometheus and Alertmanager to a notification, and in a browser on to a decision.

The tests share one stack. Each test that makes a decision has agents of its own.
"""

import html
import re
import subprocess
import time
from contextlib import contextmanager

import pytest
import yaml

from driftprint.cli.demo.agents import AGENTS
from grafana.source.alerts import ALERTS
from tests.e2e.monitored_agents import FLEET, MARKUP_AGENT, NAMESPACE, MonitoredAgents
from tests.support.browser import launch_browser, submit_form
from tests.support.daemons import run_daemon, try_get
from tests.support.dashboards import DASHBOARDS, get_panels, render_tables
from tests.support.monitoring import run_monitoring
from tests.support.programs import DRIFTPRINT, ROOT, require_program, wait_until

pytestmark = pytest.mark.slow

DRIFT, ESCALATION = "DriftprintDrift", "DriftprintDestructiveEscalation"
MEMBER_COUNT = 12
DEMO_DRIFT = {(DRIFT, agent, None) for agent in ("migration-assistant", "support-agent")}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    directory = tmp_path_factory.mktemp("monitoring")
    evaluators = yaml.safe_load((ROOT / "config/compose/driftprint.yaml").read_text())["agents"]
    agents = MonitoredAgents()
    with run_monitoring(directory, {"agents": evaluators}, agents.send_initial_runs) as stack:
        stack.agents = agents
        with run_daemon(
            [*DRIFTPRINT, "demo", "--to", f"grpc://{stack.service.grpc}", "--keep"], directory / "demo.log"
        ):
            wait_until(lambda: stack.get_firing_alerts().keys() >= DEMO_DRIFT, timeout_seconds=180)
            yield stack


@contextmanager
def open_link(url):
    with launch_browser() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        assert page.goto(url).status == 200
        yield page


def wait_for_notifications(stack, integration, text, count=1):
    """Return the notifications of the pager that contain `text`, once there are `count`."""
    return wait_until(lambda: len(found := stack.list_notifications(f"/pager/{integration}", text)) >= count and found)


def expand_variables(query):
    """Return `query` for each of several agents, with the other variables at their defaults."""
    defaults = {"job": ".+", "instance": ".+", "__rate_interval": "10m"}
    defaults["__from"] = str(round((time.time() - 3600) * 1000))
    agents = [(NAMESPACE, "helpdesk"), (NAMESPACE, "summarizer"), *(("default", agent.name) for agent in AGENTS)]
    choices = [defaults | {"agent_namespace": namespace, "agent": name} for namespace, name in agents]
    return [
        re.sub(r"\$(\w+)", lambda variable, variables=variables: variables[variable[1]], query) for variables in choices
    ]


def list_queries(dashboard):
    targets = [target for panel in get_panels(dashboard) for target in panel["targets"]]
    return [element["expr"] for element in targets + dashboard["annotations"]["list"]]


def test_promtool_accepts_the_live_metrics(stack):
    body = stack.service.get("/metrics").content
    check = subprocess.run([require_program("promtool"), "check", "metrics"], input=body, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


@pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)
def test_every_panel_annotation_and_variable_has_data(stack, dashboard):
    for query in list_queries(dashboard):
        print(query)
        wait_until(lambda query=query: any(map(stack.query_values, expand_variables(query))))
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert stack.call_api(f"label/{label}/values", **{"match[]": expand_variables(series)[-1]})


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert.name)
def test_every_alerts_signal_has_data(stack, alert):
    assert wait_until(lambda: stack.query_values(alert.signal))


def test_grafana_shows_the_labels_of_every_table_unchanged_and_links_to_existing_pages(stack):
    def query_table(panel):
        """Return the results for the first choice of variables that has data."""
        queries = {target["refId"]: expand_variables(target["expr"]) for target in panel["targets"]}
        for choice in zip(*queries.values(), strict=True):
            now = time.time()
            results = [stack.call_api("query", query=query, time=now)["result"] for query in choice]
            if results[0]:
                return dict(zip(queries, results, strict=True))
        return None

    panels = [panel for each in DASHBOARDS.values() for panel in get_panels(each) if panel["type"] == "table"]
    variables = {"pages": stack.pages_url, "datasource": "var-datasource=prometheus", "__url_time_range": "from=now-1h"}
    tables = [
        {"panel": panel, "results": wait_until(lambda panel=panel: query_table(panel)), "variables": variables}
        for panel in panels
    ]
    rows_by_title = {}
    for table, rows in zip(tables, render_tables(tables), strict=True):
        panel, label_sets = table["panel"], [series["metric"] for series in table["results"]["A"]]
        titles = [override["properties"][0]["value"] for override in panel["fieldConfig"]["overrides"]]
        labels = sorted({name for each in label_sets for name in each})
        assert list(rows[0]["cells"]) == labels + titles, panel["title"]
        shown = sorted([row["cells"][name] for name in labels] for row in rows)
        assert shown == sorted([each.get(name, "") for name in labels] for each in label_sets), panel["title"]
        for link in rows[0]["links"]:
            assert re.fullmatch(r"/d/driftprint-agent\?[^$]+", link) or try_get(link), link
        rows_by_title[panel["title"]] = rows

    [row] = [row for row in rows_by_title["Agents"] if row["cells"]["agent"] == "helpdesk"]
    assert (row["cells"]["State"], row["cells"]["Runs"]) == ("drifted", "330")
    assert row["cells"]["Last run"].endswith(" ago")
    assert f"var-agent_namespace={NAMESPACE}&" in row["links"][0]
    assert row["links"][1] == f"{stack.pages_url}/agents/{NAMESPACE}/helpdesk"
    [row] = rows_by_title["Drifted segments"]
    assert (row["cells"]["segment"], row["cells"]["Share of runs"]) == ("tenant-0", "33.3%")


def test_the_demos_faults_page_with_working_links_and_healthy_agents_do_not(stack):
    def get_demo_pages():
        routed = stack.get_routed_alerts("pager").items()
        return {key: annotations for key, annotations in routed if key[1] in {agent.name for agent in AGENTS}}

    expected = {key[:2] for key in DEMO_DRIFT} | {(ESCALATION, "migration-assistant"), (ESCALATION, "sre-agent")}
    wait_until(lambda: {key[:2] for key in get_demo_pages()} >= expected)
    pages = get_demo_pages()
    assert {key[:2] for key in pages} == expected
    assert "drop_table" in pages[ESCALATION, "migration-assistant", "drop_table"]["summary"]
    for (name, agent, _), annotations in pages.items():
        for link in annotations["page_url"], annotations["trace_url"]:
            assert link.startswith(stack.pages_url)
            assert agent in wait_until(lambda link=link: try_get(link)).text
        assert annotations["runbook_url"] == f"{stack.pages_url}/runbook#{name.lower()}"
        assert f'id="{name.lower()}"' in try_get(annotations["runbook_url"]).text

    wait_until(
        lambda: (
            ("DriftprintModelChanged", "support-agent")
            in {key[:2] for key in stack.get_routed_alerts("tickets", inhibited=True)}
        )
    )
    assert not {"research-assistant", *FLEET[MEMBER_COUNT:]} & {key[1] for key in stack.get_routed_alerts("pager")}


def test_slack_webhook_and_plain_text_notifications_carry_the_diagnosis(stack):
    [webhook] = wait_for_notifications(stack, "webhook", "billing")
    [alert] = webhook["alerts"]
    assert alert["labels"].keys() == {"alertname", "severity", "agent", "agent_namespace", "incident"}
    annotations = alert["annotations"]
    assert re.match(rf"{MARKUP_AGENT} \({NAMESPACE}\) has drifted: .*check", annotations["summary"])
    assert re.match(r"Behavior changed from [-\d]+ [:\d]+ UTC on\. .*no deploy or vendor", annotations["description"])

    [[message]] = [body["attachments"] for body in wait_for_notifications(stack, "slack", "billing")]
    assert "<!channel>" not in str(message)
    assert (html.unescape(message["title"]), message["title_link"]) == (annotations["summary"], annotations["page_url"])
    assert html.unescape(message["text"]).strip().splitlines() == [
        annotations["description"],
        "<{page_url}|Details and decision> · <{trace_url}|Example trace> · <{runbook_url}|Runbook>".format(
            **annotations
        ),
    ]

    [event] = wait_for_notifications(stack, "pagerduty", "billing")
    assert event["payload"]["summary"] == annotations["summary"]
    assert all(text in event["payload"]["custom_details"]["firing"] for text in annotations.values())
    assert "in segment tenant-0" in str(wait_for_notifications(stack, "slack", "helpdesk"))
    [ticket] = wait_until(lambda: stack.list_notifications("/tickets/slack", "summarizer"))
    assert "times as many input tokens" in ticket["attachments"][0]["text"]


def test_one_notification_names_both_escalated_tools_and_allowing_one_clears_only_its_alert(stack):
    def find_notification(**expected):
        """Under load, Alertmanager can flush a group early, so this does not depend on the number of notifications."""
        bodies = stack.list_notifications("/pager/webhook", "migrator (")
        assert len({body["groupKey"] for body in bodies}) <= 1
        for body in bodies:
            if {alert["labels"]["subject"]: alert["status"] for alert in body["alerts"]} == expected:
                return {alert["labels"]["subject"]: alert["annotations"] for alert in body["alerts"]}
        return None

    alerts = wait_until(lambda: find_notification(drop_table="firing", delete_user="firing"))
    wait_until(
        lambda: any(
            all(f"called {name}" in str(body) for name in alerts)
            for body in stack.list_notifications("/pager/slack", "migrator (")
        )
    )
    with open_link(alerts["drop_table"]["page_url"]) as page:
        assert "drop_table" in page.locator(":target").inner_text()
        submit_form(page, "Allow drop_table", "a planned cleanup")
    wait_until(lambda: find_notification(drop_table="resolved", delete_user="firing"))


def test_a_snooze_resolves_the_alert_and_undoing_it_notifies_again(stack):
    [first] = wait_for_notifications(stack, "slack", "pricing")
    with open_link(first["attachments"][0]["title_link"]) as page:
        submit_form(page, "Snooze", "a rollback is under way")
        _, second = wait_for_notifications(stack, "slack", "pricing", 2)
        assert second["attachments"][0]["title"] == f"Resolved: {first['attachments'][0]['title']}"
        submit_form(page, "Undo snoozed", "the rollback failed")
    assert wait_for_notifications(stack, "slack", "pricing", 3)[2] == first


def test_a_vendor_change_in_many_agents_is_one_notification_and_one_decision(stack):
    lead, *members = FLEET[:MEMBER_COUNT]
    stack.agents.send_vendor_change(stack.service, [lead])
    [first] = wait_for_notifications(stack, "slack", "agent-0")
    assert "fp_new" in first["attachments"][0]["text"]

    stack.agents.send_vendor_change(stack.service, members)
    # Alertmanager receives changed annotations only once a minute.
    wait_until(lambda: f"fleet incident of {MEMBER_COUNT} agents" in str(stack.call_api("alerts")))
    wait_until(lambda: {key[1] for key in stack.get_routed_alerts("nobody")} >= set(members))
    with open_link(first["attachments"][0]["title_link"]) as page:
        assert all(member in page.text_content("main") for member in members)
        page.get_by_role("link", name="Accept…").click()
        page.get_by_label("in the fleet incident").check()
        submit_form(page, "Accept", "the vendor confirmed the change")
    _, second = wait_for_notifications(stack, "slack", "agent-0", 2)
    assert second["attachments"][0]["title"].startswith(f"Resolved: {lead}")
    assert not stack.list_notifications("/tickets/slack", "agent-0")


def test_an_exemplar_leads_to_its_run(stack):
    query = 'driftprint_findings_total{label="escalation", agent="migration-assistant"}'
    [series] = wait_until(lambda: stack.call_api("query_exemplars", query=query))
    fields = series["seriesLabels"] | {"raw": series["exemplars"][-1]["labels"]["trace_id"]}
    [source] = yaml.safe_load((ROOT / "grafana/provisioning/datasources/prometheus.yaml").read_text())["datasources"]
    link = source["jsonData"]["exemplarTraceIdDestinations"][0]["url"].removeprefix("http://localhost:9464")
    path = re.sub(r"\$\$\{[\w.]*\.(\w+)(:percentencode)?}", lambda field: fields[field[1]], link)
    wait_until(lambda: "drop_table" in stack.service.get(path).text)


def test_a_crash_and_restart_neither_fires_nor_clears_anything(stack):
    def wait_for_evaluation():
        before = stack.call_api("rules")["groups"][0]["lastEvaluation"]
        wait_until(lambda: stack.call_api("rules")["groups"][0]["lastEvaluation"] != before)

    # The rules keep a value from each 15 seconds, so the last change must be older than that.
    settled_time = time.time() + 20
    wait_until(lambda: stack.query_values(f"timestamp(up) > {settled_time}"))
    open_series = 'count by (agent, label, subject, snoozed) ({__name__=~"driftprint_open_(incident|finding)_.*"}%s)'
    current, earlier = open_series % "", open_series % " offset 20s"
    wait_until(lambda: not stack.query_values(f"({current} unless {earlier}) or ({earlier} unless {current})"))
    firing = stack.get_firing_alerts()
    stack.service.kill()
    wait_until(lambda: stack.query_values("up == 0"))
    wait_for_evaluation()
    wait_for_evaluation()
    assert stack.get_firing_alerts() == firing

    stack.service.start()
    wait_until(lambda: stack.query_values("up == 1"))
    wait_for_evaluation()
    wait_for_evaluation()
    assert stack.get_firing_alerts() == firing
