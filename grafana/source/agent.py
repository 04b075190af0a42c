"""The dashboard of one agent."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from driftprint.exporter.metrics import catalog
from grafana.source.layout import Annotation, build_agent_path, build_dashboard, build_variable
from grafana.source.panels import (
    DRIFT_STATES,
    Column,
    Panel,
    add_threshold_line,
    build_stat,
    build_table,
    build_time_series,
    stack_series,
)
from grafana.source.promql import ONE_AGENT, SERVICE, build_grouped_ratio, build_ratio

CONFIDENCE = (("low", "orange"), ("medium", "yellow"), ("high", "green"))
GATE = (("no verdict", "text"), ("fail", "orange"), ("warn", "yellow"), ("pass", "green"))

select_max, select_rate, select_timestamp = ONE_AGENT.select_max, ONE_AGENT.select_rate, ONE_AGENT.select_timestamp


def build_agent_dashboard(pages: str) -> Dashboard:
    return build_dashboard(
        "Agent",
        "One agent's drift, modes, segments, tools, actions and cost.",
        {
            "Now": _build_status_row(),
            "Behavior": _build_behavior_row(),
            "Segments": _build_segments_row(),
            "Tools, actions and evaluators": _build_tools_row(),
            "Cost and latency": _build_usage_row(),
        },
        pages=pages,
        page=build_agent_path(),
        variables=[
            build_variable("agent_namespace", "Namespace", SERVICE.select_series(catalog.RUNS)),
            build_variable("agent", "Agent", SERVICE.select_series(catalog.RUNS, 'agent_namespace="$agent_namespace"')),
        ],
        annotations=[
            _build_annotation("Fingerprint", "blue", "fingerprint"),
            _build_annotation("Vendor", "purple", "vendor"),
            _build_annotation("Drift, escalations and violations", "red", "drift|risk|policy"),
            _build_annotation("Cost and latency regressions", "orange", "usage"),
        ],
    )


def _build_annotation(name: str, color: str, kinds: str) -> Annotation:
    times = select_timestamp(catalog.LAST_FINDING, f'kind=~"{kinds}"', by="label, subject")
    return Annotation(name, color, times, "{{label}} {{subject}}")


def _build_status_row() -> list[Panel]:
    return [
        build_stat("State", "Whether an incident is open.", select_max(catalog.DRIFT_ACTIVE), states=DRIFT_STATES),
        build_stat("Effect", catalog.DRIFT_EFFECT.help, select_max(catalog.DRIFT_EFFECT), "percentunit"),
        build_stat("Baseline runs", catalog.BASELINE_RUNS.help, select_max(catalog.BASELINE_RUNS)),
        build_stat("Modes", catalog.MODES.help, select_max(catalog.MODES)),
        build_stat(
            "Confidence", "How far the scores can be trusted.", select_max(catalog.CONFIDENCE), states=CONFIDENCE
        ),
        build_stat(
            "Readiness gate", "Is it ready to ship? Varied agents fail it.", select_max(catalog.GATE), states=GATE
        ),
    ]


def _build_behavior_row() -> list[Panel]:
    evidence = {"evidence": select_max(catalog.DRIFT_EVIDENCE)}
    modes = {"{{mode}}": select_max(catalog.MODE_SHARE, by="mode_id, mode")}
    scores = {
        "stability": select_max(catalog.STABILITY),
        "predictability": select_max(catalog.PREDICTABILITY),
        "uncertainty": select_max(catalog.UNCERTAINTY),
        "outlier rate": select_max(catalog.OUTLIER_RATE),
    }
    runs = {"runs": select_rate(catalog.RUNS), "outliers": select_rate(catalog.OUTLIERS)}
    findings = {"{{label}}": f"60 * {select_rate(catalog.FINDINGS, by='label')}"}
    info = select_max(catalog.AGENT_INFO, by="fingerprint, health, agent_service")
    profile = Column("Scored runs", f"{info} * on () group_left () {select_max(catalog.SCORED_RUNS)}")
    return [
        add_threshold_line(
            build_time_series("Evidence of drift", "An incident opens at the dashed line.", "percentunit", evidence), 1
        ),
        stack_series(
            build_time_series("Mode shares", "How recent runs divide among the modes.", "percentunit", modes)
        ).max(1),
        build_time_series("Scores", "The main profile's scores over its recent runs.", "percentunit", scores).max(1),
        build_time_series("Runs", "Each dot leads to a run's trace.", "ops", runs, exemplars=True),
        build_time_series(
            "Findings", "Each dot leads to the trace that triggered a finding.", "opm", findings, exemplars=True
        ),
        build_table("Profile", "The configuration that it mainly runs under.", [profile], width=12),
    ]


def _build_segments_row() -> list[Panel]:
    evidence = select_max(catalog.SEGMENT_EVIDENCE, by="segment")
    columns = [
        Column("State", select_max(catalog.SEGMENT_DRIFT_ACTIVE, by="segment"), states=DRIFT_STATES),
        Column("Evidence", evidence, "percentunit"),
        Column("Share of runs", select_max(catalog.SEGMENT_SHARE, by="segment"), "percentunit"),
    ]
    chart = build_time_series(
        "Evidence by segment", "A segment drifts at the dashed line.", "percentunit", {"{{segment}}": evidence}
    )
    return [
        build_table("Segments", "The tenants or other segments that have their own baselines.", columns, width=12),
        add_threshold_line(chart, 1).height(9).no_value("No segments"),
    ]


def _build_tools_row() -> list[Panel]:
    calls = select_rate(catalog.TOOL_CALLS, by="tool, risk")
    failures = build_ratio(select_rate(catalog.TOOL_FAILURES, by="tool, risk"), calls)
    evaluated = select_rate(catalog.EVALUATIONS, 'result=~"pass|fail"', by="evaluator")
    passed = {
        "{{evaluator}}": build_ratio(select_rate(catalog.EVALUATIONS, 'result="pass"', by="evaluator"), evaluated)
    }
    tool = "{{tool}} ({{risk}})"
    runs = select_rate(catalog.RUNS)
    actions = build_grouped_ratio(select_rate(catalog.ACTION_CALLS, by="tool, action, risk"), runs)
    return [
        build_time_series(
            "Tool calls", "Calls of each tool in a run.", "short", {tool: build_grouped_ratio(calls, runs)}
        ),
        build_time_series(
            "Actions", "Calls with each action in a run.", "short", {"{{tool}}: {{action}} ({{risk}})": actions}
        ).no_value("No actions"),
        build_time_series(
            "Tool failures", "The share of each tool's calls that fail.", "percentunit", {tool: failures}
        ),
        build_time_series("Evaluators", "Each evaluator's pass rate.", "percentunit", passed).no_value("No evaluators"),
    ]


def _build_usage_row() -> list[Panel]:
    runs = select_rate(catalog.RUNS)
    tokens = {
        "{{direction}}": build_grouped_ratio(select_rate(catalog.TOKENS, by="direction"), runs),
        "reasoning": build_ratio(select_rate(catalog.REASONING_TOKENS), runs),
    }
    calls = {"model calls": build_ratio(select_rate(catalog.MODEL_CALLS), runs)}
    duration = {"duration": build_ratio(select_rate(catalog.RUN_TIME), runs)}
    per_call = build_grouped_ratio(select_rate(catalog.TOKENS, by="direction"), select_rate(catalog.MODEL_CALLS))
    return [
        build_time_series("Tokens per run", "Reasoning is part of the output.", "short", tokens),
        build_time_series(
            "Tokens per model call", "A cost regression is a step in the input.", "short", {"{{direction}}": per_call}
        ),
        build_time_series("Model calls", "The mean for a run.", "short", calls),
        build_time_series("Duration", "The mean for a run. It is never drift by itself.", "s", duration),
    ]
