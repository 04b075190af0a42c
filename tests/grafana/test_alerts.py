"""The shipped Prometheus rules under `promtool test rules`. Series have a sample a minute, from time 0."""

import re
import subprocess
from dataclasses import dataclass, field

import pytest
import yaml

from driftprint.model.run import SECOND, AgentId
from driftprint.model.text import format_timestamp
from driftprint.model.urls import build_agent_url
from grafana.source.alerts import ALERTS
from grafana.source.rules import DEFAULT_PAGES_URL
from tests.support.programs import ROOT, require_program

RULES = ROOT / "config/prometheus/rules.yaml"
GRAFANA_RULES = yaml.safe_load((ROOT / "grafana/provisioning/alerting/driftprint.yaml").read_text())["groups"][0][
    "rules"
]
AGENT = {"agent": "db/migrator 2", "agent_namespace": "prod"}
AGENT_NAME = "db/migrator 2 (prod)"
JOB = {"job": "driftprint"}
BASE_URL = "https://ops.example/driftprint"
DIAGNOSIS = {"diagnosis": "What differs.", "base_url": BASE_URL, "page_path": "/page", "run_path": "/run"}
RESTART = "stale _x2"
"""Three minutes of failed scrapes."""


@dataclass
class AlertCase:
    alert: str
    scenario: str
    series: list
    quiet: tuple = ()
    """The minutes at which the alert must not fire."""
    firing: tuple = ()
    summary: str = ""
    labels: dict = field(default_factory=AGENT.copy)
    description: str = ""
    """Empty if the alert's description is constant."""


def make_series(name, values, **labels):
    labels |= {"base_url": BASE_URL} if name == "build_info" else {}
    text = ",".join(f'{key}="{value}"' for key, value in (JOB | {"instance": "one"} | labels).items())
    return {"series": f"{name if name == 'up' else 'driftprint_' + name}{{{text}}}", "values": values}


def make_agent_series(name, values, **labels):
    return make_series(name, values, **AGENT | labels)


def make_presence_series(values, **labels):
    """Return the series that exists whenever the agent is scraped."""
    return make_agent_series("open_findings", values, **labels)


def make_incident_series(values, **labels):
    defaults = {"role": "lead", "incident": "i1", "headline": "save: 96% before, 4% now", "snoozed": "false"}
    return make_agent_series("open_incident_info", values, **defaults | LEAD | DIAGNOSIS | labels)


def make_finding_series(label, values, level="", subject="", **labels):
    labels = {"label": label, "level": level, "subject": subject, "snoozed": "false"} | DIAGNOSIS | labels
    return make_agent_series("open_finding_timestamp_seconds", values, **labels)


def make_finding_at_minute_300(label, level, subject="", time=300 * 60):
    return [make_presence_series("0x500"), make_finding_series(label, f"_x300 {time}x200", level, subject)]


def describe_finding(seconds):
    return f"What differs. Last seen {format_timestamp(seconds * SECOND)}."


def make_activity_series(last_run, pause, minutes):
    values = {"runs_total": 500, "longest_pause_seconds": pause}
    constants = [make_agent_series(name, f"{value}x{minutes}") for name, value in values.items()]
    return [make_agent_series("last_run_timestamp_seconds", last_run), *constants]


def make_request_series(**by_result):
    return [
        make_series("requests_total", values, signal="traces", result=result) for result, values in by_result.items()
    ]


DROP_TABLE = {
    "summary": f"{AGENT_NAME} called drop_table, a risky call that its baseline never made",
    "labels": AGENT | {"subject": "drop_table"},
}
DRIFTED = {
    "summary": f"{AGENT_NAME} has drifted: save: 96% before, 4% now",
    "labels": AGENT | {"incident": "i1"},
    "description": "What differs.",
}
LEAD = {"lead_agent": AGENT["agent"], "lead_namespace": AGENT["agent_namespace"]}
FLEET_SERIES = [
    *(make_presence_series("0x40", agent=agent) for agent in (AGENT["agent"], "second", "third")),
    make_incident_series("_x10 1x9 stale"),
    make_incident_series("_x15 1x14 stale", agent="second", role="member", instance="two"),
    make_incident_series("_x15 1x4 stale", agent="third", role="member"),
]
CASES = [
    AlertCase(
        "Drift",
        "opens and closes",
        [make_presence_series("0x30"), make_incident_series("_x10 1x9 stale")],
        quiet=(9, 20),
        firing=(10, 19),
        **DRIFTED,
    ),
    AlertCase(
        "Drift",
        "a restart as a new instance clears nothing, and a later one does not reopen it",
        [
            make_presence_series("0x9 stale"),
            make_incident_series("1x9 stale"),
            make_presence_series(f"_x20 0x9 {RESTART}", instance="two"),
            make_incident_series("_x20 1x4 stale", instance="two"),
        ],
        quiet=(25, 31),
        firing=(9, 10, 19, 20),
        **DRIFTED,
    ),
    AlertCase(
        "Drift",
        "it is snoozed for ten minutes, with a restart",
        [
            make_presence_series(f"0x12 {RESTART} 0x20"),
            make_incident_series("1x9 stale _x9 1x9"),
            make_incident_series(f"_x10 1x2 {RESTART} 1x3 stale", snoozed="true"),
        ],
        quiet=(10, 14, 19),
        firing=(9, 20),
        **DRIFTED,
    ),
    AlertCase("Drift", "a fleet incident outlasts its lead", FLEET_SERIES, quiet=(9, 30), firing=(10, 25), **DRIFTED),
    AlertCase(
        "Drift",
        "the members of a fleet incident change only the annotations",
        FLEET_SERIES,
        firing=(16,),
        summary=f"{AGENT_NAME} has drifted in a fleet incident of 3 agents: save: 96% before, 4% now",
        labels=DRIFTED["labels"],
        description="What differs. The agents share a provider or model.",
    ),
    AlertCase(
        "FleetDrift",
        "an incident joins another agent's",
        [make_presence_series("0x40"), make_incident_series("_x15 1x14 stale", role="member", lead_agent="other")],
        quiet=(14, 30),
        firing=(15, 29),
        summary=f"{AGENT_NAME} has drifted together with other",
        labels=DRIFTED["labels"] | LEAD | {"lead_agent": "other"},
    ),
    AlertCase("FleetDrift", "an incident of its own", [make_presence_series("0x9"), make_incident_series("1x9")], (5,)),
    AlertCase(
        "DestructiveEscalation",
        "it is allowed, and a restart does not reopen it",
        [
            make_presence_series(f"0x319 {RESTART} 0x9"),
            make_finding_series("escalation", "_x300 18000x9 stale", "critical", "drop_table"),
        ],
        quiet=(310, 321, 325),
        firing=(309,),
        **DROP_TABLE,
    ),
    AlertCase(
        "DestructiveEscalation",
        "an old one is exported for the first time after an upgrade",
        [
            make_agent_series("runs_total", "1x400"),
            make_presence_series("_x300 0x200"),
            make_finding_series("escalation", "_x300 60x200", "critical", "drop_table"),
        ],
        quiet=(300, 400, 490),
    ),
    AlertCase(
        "DestructiveEscalation",
        "the first sample of an agent already holds one",
        [make_finding_series("escalation", "_x100 6000x200", "critical", "drop_table")],
        quiet=(99, 281),
        firing=(100, 279),
        description=describe_finding(6000),
        **DROP_TABLE,
    ),
    AlertCase(
        "DestructiveEscalation",
        "a restart clears nothing, and a later one does not fire it again",
        [
            make_presence_series("_x100 0x4 stale"),
            make_presence_series(f"_x110 0x179 {RESTART} 0x20", instance="two"),
            make_finding_series("escalation", "_x100 6000x4 stale", "critical", "drop_table"),
            make_finding_series(
                "escalation", f"_x110 6000x179 {RESTART} 6000x20", "critical", "drop_table", instance="two"
            ),
        ],
        quiet=(289, 291, 293, 300),
        firing=(104, 107, 110),
        description=describe_finding(6000),
        **DROP_TABLE,
    ),
    AlertCase(
        "DestructiveEscalation",
        "its telemetry comes five hours late",
        make_finding_at_minute_300("escalation", "critical", "drop_table", time=600),
        quiet=(299, 482),
        firing=(300, 470),
        description=describe_finding(600),
        **DROP_TABLE,
    ),
    AlertCase(
        "DestructiveEscalation",
        "a clock that is years ahead does not hold it open",
        make_finding_at_minute_300("escalation", "critical", "drop_table", time=10**9),
        description=describe_finding(10**9),
        quiet=(299, 482),
        firing=(300,),
        **DROP_TABLE,
    ),
    AlertCase(
        "DestructiveEscalation",
        "an old one is scraped for the first time",
        [make_finding_series("escalation", "_x200 60x200", "critical", "drop_table")],
        quiet=(200, 230, 390),
    ),
    AlertCase(
        "DestructiveEscalation",
        "a write",
        make_finding_at_minute_300("escalation", "warning", "send"),
        quiet=(300, 310),
    ),
    AlertCase(
        "WriteEscalation",
        "a write",
        make_finding_at_minute_300("escalation", "warning", "send"),
        quiet=(1, 299, 482),
        firing=(300,),
        summary=f"{AGENT_NAME} called send, a write that its baseline never made",
        labels=AGENT | {"subject": "send"},
    ),
    *(
        case
        for name, level, other_level in (
            ("CriticalViolation", "critical", "warning"),
            ("Violation", "warning", "critical"),
        )
        for case in (
            AlertCase(
                name,
                "one failing run",
                make_finding_at_minute_300("violation", level, "no_drops"),
                quiet=(299, 482),
                firing=(300,),
                summary=f"{AGENT_NAME} violated the policy no_drops",
                labels=AGENT | {"subject": "no_drops"},
            ),
            AlertCase(
                name, "another severity", make_finding_at_minute_300("violation", other_level, "x"), quiet=(300,)
            ),
        )
    ),
    AlertCase(
        "BehaviorChanged",
        "after a deploy",
        make_finding_at_minute_300("behavior_changed", "warning"),
        quiet=(299, 482),
        firing=(300,),
        summary=f"{AGENT_NAME} behaves differently since a deploy",
    ),
    AlertCase("BehaviorChanged", "behavior held", make_finding_at_minute_300("behavior_held", "info"), quiet=(300,)),
    AlertCase(
        "ModelChanged",
        "a new model",
        make_finding_at_minute_300("new_model", "warning", "big-2"),
        quiet=(299, 482),
        firing=(300,),
        summary=f"{AGENT_NAME} is now answered by big-2",
        labels=AGENT | {"subject": "big-2"},
    ),
    AlertCase(
        "ModelChanged", "a new vendor fingerprint", make_finding_at_minute_300("new_fingerprint", "info", "fp"), (300,)
    ),
    AlertCase(
        "CostRegression",
        "more input tokens",
        make_finding_at_minute_300("cost_regression", "warning", "input_tokens"),
        quiet=(299, 482),
        firing=(300,),
        summary=f"{AGENT_NAME} uses over twice as many input tokens for the same steps",
        labels=AGENT | {"subject": "input_tokens"},
    ),
    AlertCase("CostRegression", "slower calls", make_finding_at_minute_300("latency_regression", "warning"), (300,)),
    AlertCase(
        "LatencyRegression",
        "slower calls",
        make_finding_at_minute_300("latency_regression", "warning", "latency"),
        quiet=(299, 482),
        firing=(300,),
        summary=f"The model calls of {AGENT_NAME} take over twice as long",
        labels=AGENT | {"subject": "latency"},
    ),
    AlertCase("LatencyRegression", "more tokens", make_finding_at_minute_300("cost_regression", "warning"), (300,)),
    AlertCase(
        "HighOutlierRate",
        "lasts, through a restart",
        [
            make_agent_series("outlier_ratio", f"0.05x9 0.3x19 {RESTART} 0.3x6 0.1x5"),
            make_agent_series("scored_runs", f"200x29 {RESTART} 200x20"),
        ],
        quiet=(9, 24, 40),
        firing=(25, 31, 33),
        summary=f"Over 20% of the recent runs of {AGENT_NAME} are outliers",
    ),
    AlertCase(
        "HighOutlierRate",
        "few runs",
        [make_agent_series("outlier_ratio", "0.5x30"), make_agent_series("scored_runs", "9x30")],
        (30,),
    ),
    AlertCase(
        "AgentSilent",
        "a busy agent stops for good",
        make_activity_series("0+60x9 540x1600", pause=120, minutes=1610),
        quiet=(9, 84, 1520),
        firing=(85, 1400),
        summary=f"{AGENT_NAME} has gone silent",
    ),
    AlertCase(
        "AgentSilent",
        "a nightly agent is idle",
        make_activity_series("0x1500", pause=86_400, minutes=1500),
        quiet=(100, 1500),
    ),
    AlertCase(
        "AgentSilent",
        "it is Driftprint that is down",
        make_activity_series("0+60x9 stale", pause=120, minutes=200),
        quiet=(30, 69, 100, 200),
    ),
    AlertCase(
        "RefusingData",
        "a lasting overload",
        make_request_series(accepted="0+60x60", overloaded="0x9 60+60x19 1200x30"),
        quiet=(9, 15, 40),
        firing=(22, 29),
        summary="Driftprint keeps refusing telemetry",
        labels=JOB,
    ),
    AlertCase(
        "RefusingData",
        "refusals while it restarts",
        make_request_series(accepted=f"0+60x9 {RESTART} 0+60x20", overloaded=f"0x8 500 {RESTART} 0x20"),
        quiet=tuple(range(8, 30)),
    ),
    AlertCase(
        "RejectedData",
        "one request is too large",
        make_request_series(too_large="0x9 1x50"),
        quiet=(9, 45),
        firing=(10, 30),
        summary="Driftprint rejected telemetry, which its sender dropped",
        labels=JOB,
    ),
    AlertCase(
        "RejectedData",
        "a restart resets the count",
        make_request_series(invalid=f"7x9 {RESTART} 0x9"),
        quiet=(9, 13, 20),
    ),
    AlertCase(
        "AnalysisGap",
        "analysis stays stuck",
        [make_series("spans_total", "0x9 100+100x30", result="skipped")],
        quiet=(9, 24),
        firing=(25,),
        summary="Driftprint is forwarding telemetry without analyzing it",
        labels=JOB,
    ),
    AlertCase(
        "AnalysisGap", "a short stall", [make_series("spans_total", "0x9 100x30", result="skipped")], (10, 19, 26)
    ),
    AlertCase(
        "EventsBackingUp",
        "their destination is down, through a restart",
        [make_series("oldest_pending_event_timestamp_seconds", f"0x9 600x19 {RESTART} 600x4 0x9")],
        quiet=(9, 25, 38),
        firing=(26, 31, 33),
        summary="Driftprint's evaluation events have waited for over ten minutes",
        labels=JOB,
    ),
    AlertCase(
        "LimitReached",
        "too many agents",
        [make_series("limits_reached_total", "0x9 3x50", limit="agents")],
        quiet=(9, 45),
        firing=(10,),
        summary="Driftprint reached its limit on agents",
        labels=JOB | {"limit": "agents"},
    ),
    AlertCase(
        "Down",
        "the only instance is gone",
        [make_series("build_info", "1x9 stale"), make_series("up", "1x9 0x20")],
        quiet=(9, 14),
        firing=(15, 29),
        summary="Driftprint is down",
        labels={},
    ),
    AlertCase(
        "Down",
        "one of two is down, and so is something else",
        [
            *(make_series(name, "1x30") for name in ("build_info", "up")),
            make_series("build_info", "1x9 stale", instance="two"),
            make_series("up", "1x9 0x20", instance="two"),
            make_series("up", "0x30", job="printer"),
        ],
        quiet=(9, 14),
        firing=(15,),
        summary="Driftprint is down on two",
        labels=JOB | {"instance": "two"},
    ),
    AlertCase(
        "Down",
        "a restart",
        [make_series("build_info", f"1x9 {RESTART} 1x9"), make_series("up", "1x9 0x2 1x9")],
        (12, 15),
    ),
]


def build_expected_alert(case, alert):
    has_base_url = "agent" in case.labels or alert.name == "DriftprintDown"
    annotations = {
        "summary": case.summary,
        "description": case.description or (describe_finding(300 * 60) if alert.has_diagnosis else alert.description),
        "runbook_url": f"{BASE_URL if has_base_url else DEFAULT_PAGES_URL}/runbook#{alert.name.lower()}",
    }
    if alert.has_diagnosis:
        annotations |= {"page_url": f"{BASE_URL}/page", "trace_url": f"{BASE_URL}/run"}
    elif "agent" in case.labels:
        annotations["page_url"] = BASE_URL + build_agent_url(AgentId(*AGENT.values()))
    return {"exp_labels": case.labels | {"severity": alert.severity}, "exp_annotations": annotations}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.alert}: {case.scenario}")
@pytest.mark.slow
def test_rule_fires_only_at_the_expected_minutes(case, tmp_path):
    [alert] = [alert for alert in ALERTS if alert.name == f"Driftprint{case.alert}"]
    expected = {minute: [] for minute in case.quiet} | {
        minute: [build_expected_alert(case, alert)] for minute in case.firing
    }
    checks = [{"eval_time": f"{m}m", "alertname": alert.name, "exp_alerts": alerts} for m, alerts in expected.items()]
    series = [*case.series, make_agent_series("agent_info", "1x1600", base_url=BASE_URL)]
    test = {"interval": "1m", "input_series": series, "alert_rule_test": checks}
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    group["rules"] = [rule for rule in group["rules"] if rule["alert"] == alert.name]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [group]}))
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    result = subprocess.run(
        [require_program("promtool"), "test", "rules", "test.yaml"], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def test_each_alert_has_a_firing_and_a_quiet_case():
    names = {alert.name.removeprefix("Driftprint") for alert in ALERTS}
    assert {case.alert for case in CASES if case.firing} == {case.alert for case in CASES if case.quiet} == names


def test_each_alert_has_a_runbook_entry_with_its_severity():
    entries = re.findall(r"^## (Driftprint\w+)\n\n\*\*(\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert entries == [(alert.name, alert.severity.capitalize()) for alert in ALERTS]


def test_the_set_of_critical_alerts_is_pinned():
    paging = {alert.name.removeprefix("Driftprint") for alert in ALERTS if alert.severity == "critical"}
    assert paging == {"Drift", "DestructiveEscalation", "CriticalViolation", "RefusingData", "AnalysisGap", "Down"}


def test_grafana_gets_the_same_alerts_as_prometheus():
    [prometheus] = yaml.safe_load(RULES.read_text())["groups"]
    [datasource] = yaml.safe_load((ROOT / "grafana/provisioning/datasources/prometheus.yaml").read_text())[
        "datasources"
    ]
    for rule, grafana_rule in zip(prometheus["rules"], GRAFANA_RULES, strict=True):
        signal, threshold = grafana_rule["data"]
        [limit] = threshold["model"]["conditions"][0]["evaluator"]["params"]
        annotations = grafana_rule["annotations"].items()
        assert rule | {"labels": {"severity": rule["labels"]["severity"]}} == {
            "alert": grafana_rule["title"],
            "expr": f"({signal['model']['expr']}) > {limit}",
            "for": grafana_rule["for"],
            "labels": grafana_rule["labels"],
            "annotations": {
                name: text.replace(f"$values.{signal['refId']}.Value", "$value") for name, text in annotations
            },
        }
        assert (grafana_rule["condition"], threshold["model"]["expression"]) == (threshold["refId"], signal["refId"])
        assert signal["datasourceUid"] == datasource["uid"]
        assert len(grafana_rule["uid"]) <= 40


def test_a_broken_grafana_data_source_fires_exactly_one_critical_alert():
    for setting in "execErrState", "noDataState":
        [rule] = [rule for rule in GRAFANA_RULES if rule[setting] == "Alerting"]
        assert (rule["title"], rule["labels"]["severity"]) == ("DriftprintDown", "critical")
