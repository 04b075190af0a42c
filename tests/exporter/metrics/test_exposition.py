import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from prometheus_client import parser
from prometheus_client.openmetrics import parser as open_metrics_parser

from driftprint.config.pages import PageSettings
from driftprint.exporter.metrics import agents, catalog
from driftprint.exporter.metrics.exposition import MetricsExposition
from driftprint.exporter.metrics.reference import render_reference_page
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.action import Risk
from driftprint.model.decisions import Decision, OpenFinding
from driftprint.model.findings import FindingKind, FindingLabel, Incident, Severity
from driftprint.model.run import SECOND
from driftprint.model.views import AgentTotals, FindingKey, LastFinding, SegmentView, ToolView
from tests.support.programs import ROOT, require_program
from tests.support.views import make_agent_view

OPEN_METRICS = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5"
TRACE = bytes(range(16))
WARNING_KEY = FindingKey(FindingKind.RISK, FindingLabel.ESCALATION, Severity.WARNING)
CRITICAL_KEY = replace(WARNING_KEY, severity=Severity.CRITICAL)
TELEMETRY_KEY = FindingKey(FindingKind.TELEMETRY, FindingLabel.SHOWS_LESS, Severity.INFO)
INCIDENT = Incident("i", 0, 0, 0.7, (), (), 5)
OPEN_FINDINGS = (
    OpenFinding(FindingLabel.ESCALATION, Severity.CRITICAL, "drop_table", SECOND, TRACE, b"\1", 2, None, "x" * 600),
    OpenFinding(FindingLabel.VIOLATION, Severity.CRITICAL, "no_pii", SECOND, TRACE, explanation="It said: secret"),
)
TOTALS_WITH_FINDINGS = AgentTotals(
    runs=30,
    findings={WARNING_KEY: 2, CRITICAL_KEY: 1, TELEMETRY_KEY: 1},
    last_findings={
        CRITICAL_KEY: LastFinding(9 * SECOND, TRACE, "drop_table"),
        WARNING_KEY: LastFinding(5 * SECOND, bytes(16), "send_mail"),
        TELEMETRY_KEY: LastFinding(SECOND, bytes(16), ""),
    },
    open_findings=OPEN_FINDINGS,
    evaluations={"valid_json": {"pass": 30}},
)


def scrape_views(*views, accept=""):
    return parse_samples(MetricsExposition(lambda: views, SelfMetrics()), accept)


def parse_samples(exposition, accept=""):
    body, _ = exposition.render(accept)
    families = (open_metrics_parser if accept else parser).text_string_to_metric_families(body.decode())
    return [sample for family in families for sample in family.samples]


def get_values(scraped, metric, by="agent", **labels):
    return {s.labels.get(by): s.value for s in scraped if s.name == metric.name and labels.items() <= s.labels.items()}


def test_the_reference_page_is_current():
    assert (ROOT / "docs/metrics.md").read_text() == render_reference_page(), (
        "python -m driftprint.exporter.metrics.reference > docs/metrics.md"
    )


def test_promtool_accepts_the_output():
    body, _ = MetricsExposition(
        lambda: [make_agent_view(totals=TOTALS_WITH_FINDINGS), make_agent_view('a "b"\\\n')], SelfMetrics()
    ).render()
    check = subprocess.run([require_program("promtool"), "check", "metrics"], input=body, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


@pytest.mark.parametrize("accept", ["", OPEN_METRICS])
def test_exactly_the_declared_metrics_are_exported(accept):
    view = make_agent_view(
        totals=TOTALS_WITH_FINDINGS, incident=INCIDENT, segments=(SegmentView("acme", 0.2, 1, True),)
    )
    view = replace(view, tools=(*view.tools, ToolView("bash: git push", Risk.WRITE, 1, 0)))
    exported = {sample.name for sample in scrape_views(view, accept=accept)}
    declared = {metric.name for metric in catalog.AGENT_METRICS + catalog.SERVICE_METRICS}
    histogram = {catalog.REQUEST_TIME.name + suffix for suffix in ("_bucket", "_sum", "_count")}
    product_metrics = {name for name in exported if not name.startswith("driftprint_process_")}
    assert product_metrics == declared - {catalog.REQUEST_TIME.name} | histogram


def test_plain_text_ends_each_line_with_its_value():
    body, _ = MetricsExposition(lambda: [make_agent_view("a"), make_agent_view("b c")], SelfMetrics()).render("*/*")
    lines = [line for line in body.decode().splitlines() if line.startswith("driftprint_runs_total")]
    assert [line.split()[-1] for line in lines] == ["200", "200"]


def test_agents_with_equal_names_are_distinguished_by_namespace():
    scraped = scrape_views(make_agent_view(), make_agent_view(namespace="staging"))
    assert get_values(scraped, catalog.RUNS, "agent_namespace", agent="migrator") == {"default": 200, "staging": 200}


def test_known_series_start_at_zero():
    scraped = scrape_views(make_agent_view())
    assert get_values(scraped, catalog.FINDINGS, "label")["escalation"] == 0
    assert get_values(scraped, catalog.LAST_FINDING, "label") == {
        "escalation": 0,
        "violation": 0,
        "behavior_changed": 0,
        "new_model": 0,
        "cost_regression": 0,
        "latency_regression": 0,
    }
    assert get_values(scraped, catalog.REQUESTS, "result", signal="traces")["overloaded"] == 0
    assert get_values(scraped, catalog.LIMITS_REACHED, "limit")["open_runs"] == 0


def test_findings_are_counted_and_the_latest_is_the_exemplar():
    scraped = scrape_views(make_agent_view(totals=TOTALS_WITH_FINDINGS), accept=OPEN_METRICS)
    [count] = [s for s in scraped if s.name == catalog.FINDINGS.name and s.labels["label"] == "escalation"]
    assert (count.value, count.exemplar.labels) == (3, {"trace_id": TRACE.hex()})
    assert get_values(scraped, catalog.LAST_FINDING, "subject", label="escalation") == {"drop_table": 9, "send_mail": 5}


def test_an_incident_in_any_profile_is_drift():
    healthy, drifted = make_agent_view("healthy"), make_agent_view(incident=INCIDENT)
    canary = replace(drifted, profiles=(healthy.profile, drifted.profile))
    scraped = scrape_views(healthy, canary)
    assert get_values(scraped, catalog.DRIFT_ACTIVE) == {"healthy": 0, "migrator": 1}
    assert get_values(scraped, catalog.DRIFT_EFFECT) == {"healthy": 0, "migrator": 0.7}


def test_an_open_finding_has_its_explanation_and_complete_links():
    view = make_agent_view("é" * 150, totals=TOTALS_WITH_FINDINGS)
    pages = PageSettings(url="https://ops.example/prefix/", trace_url="https://tempo.example/{trace_id}")
    scraped = parse_samples(MetricsExposition(lambda: [view], SelfMetrics(), pages))
    escalation, violation = [sample.labels for sample in scraped if sample.name == catalog.OPEN_FINDING.name]
    assert escalation["base_url"] + escalation["page_path"] == (
        f"https://ops.example/prefix/agents/default/{'%C3%A9' * 150}/runs/{TRACE.hex()}/01#step-2"
    )
    assert escalation["trace_url"] == f"https://tempo.example/{TRACE.hex()}"
    assert (escalation["diagnosis"], violation["diagnosis"]) == ("x" * 600, "")


def test_a_snooze_expires_without_a_change_of_the_view(monkeypatch):
    snooze = Decision("d", FindingLabel.SNOOZED, 0, "", "", snooze_end=100, snoozed_keys=("i", OPEN_FINDINGS[0].key))
    view = replace(make_agent_view(totals=TOTALS_WITH_FINDINGS, incident=INCIDENT), decisions=(snooze,))
    exposition = MetricsExposition(lambda: [view], SelfMetrics())
    for now, expected in (99, ["true", "true", "false"]), (100, ["false"] * 3):
        monkeypatch.setattr("time.time_ns", lambda now=now: now)
        assert [each.labels["snoozed"] for each in parse_samples(exposition) if "snoozed" in each.labels] == expected


def test_small_modes_are_summed_as_other():
    shares = get_values(scrape_views(make_agent_view(modes=40)), catalog.MODE_SHARE, "mode_id")
    assert list(shares) == ["m0", "m1", "m2", "m3", "m4", "other"]
    assert sum(shares.values()) == pytest.approx(1)


def test_series_are_bounded_and_the_omitted_ones_counted():
    view = make_agent_view(tools=500, vendors=50, totals=AgentTotals(evaluations={f"e{n}": {} for n in range(12)}))
    scraped = scrape_views(replace(view, tools=(*view.tools, ToolView("drop_table", Risk.DESTRUCTIVE, 1, 0))))
    tools = get_values(scraped, catalog.TOOL_CALLS, "tool")
    assert len(tools) == agents.MAX_TOOLS
    assert {"drop_table", "tool_499"} <= tools.keys()
    assert set(get_values(scraped, catalog.VENDOR_CALLS, "observed")) == {f"fp_{n}" for n in range(45, 50)}
    assert get_values(scraped, catalog.SERIES_OMITTED) == {None: 481 * 2 + 45 * 2 + 2 * 4}


def test_a_scrape_follows_changed_and_removed_agents():
    views = [make_agent_view("a"), make_agent_view("b"), make_agent_view("c")]
    exposition = MetricsExposition(lambda: views, SelfMetrics())
    exposition.render(OPEN_METRICS)
    assert get_values(parse_samples(exposition), catalog.RUNS) == {"a": 200, "b": 200, "c": 200}
    views[1:] = [make_agent_view("b", totals=AgentTotals(runs=201))]
    assert get_values(parse_samples(exposition), catalog.RUNS) == {"a": 200, "b": 201}


@pytest.mark.slow
@given(st.text(st.sampled_from('ab"\\\n{},=# é→'), min_size=1, max_size=30))
def test_any_agent_name_round_trips(name):
    assert get_values(scrape_views(make_agent_view(name), accept=OPEN_METRICS), catalog.RUNS) == {name: 200}


def test_unusual_names_stay_distinct_and_short():
    names = ["x" * 5000 + "1", "x" * 5000 + "2", "half \ud800", "nul \0"]
    label_values = get_values(scrape_views(*map(make_agent_view, names)), catalog.RUNS)
    assert len(label_values) == len(names)
    assert max(map(len, label_values)) == 200
