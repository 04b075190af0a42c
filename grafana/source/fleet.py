"""The fleet dashboard: all agents, worst first."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from driftprint.exporter.metrics import catalog
from driftprint.model import urls
from grafana.source.layout import PAGES, ROW_LINKS, SERIES_LINKS, build_dashboard, build_namespace_variable
from grafana.source.panels import (
    DRIFT_STATES,
    Column,
    Panel,
    add_threshold_line,
    build_link,
    build_stat,
    build_state_timeline,
    build_table,
    build_time_series,
)
from grafana.source.promql import BY_AGENT, FLEET, build_ratio

AGENT_TEMPLATE = "{{agent}} ({{agent_namespace}})"


def build_fleet_dashboard(pages: str) -> Dashboard:
    drifting = FLEET.select_max(catalog.DRIFT_ACTIVE, by=BY_AGENT)
    evidence = FLEET.select_max(catalog.DRIFT_EVIDENCE, by=BY_AGENT)
    runs = FLEET.select_rate(catalog.RUNS, by=BY_AGENT)
    learning = FLEET.select_max(catalog.AGENT_INFO, 'health="learning"', by=BY_AGENT)
    now: list[Panel] = [
        build_stat("Agents", "Agents that have finished a run.", f"count({drifting})"),
        build_stat("Drifted", "Agents with an open incident.", f"sum({drifting})", threshold=1),
        build_stat(
            "Escalated",
            "Agents that escalated in this time range.",
            _count_agents_with_finding("escalation"),
            threshold=1,
        ),
        build_stat(
            "Changed by a deploy",
            "Agents whose behavior a deploy changed.",
            _count_agents_with_finding("behavior_changed"),
        ),
        build_stat("On a new model", "Agents whose resolved model changed.", _count_agents_with_finding("new_model")),
        build_stat("Learning", "Agents without enough runs for a verdict.", f"count({learning}) or vector(0)"),
        build_table(
            "Agents",
            "Drifted agents first. Click a row for its dashboard or page.",
            [
                Column("State", drifting, states=DRIFT_STATES),
                Column("Evidence", evidence, "percentunit"),
                Column("Outliers", FLEET.select_max(catalog.OUTLIER_RATE, by=BY_AGENT), "percentunit"),
                Column("Stability", FLEET.select_max(catalog.STABILITY, by=BY_AGENT), "percentunit"),
                Column("Modes", FLEET.select_max(catalog.MODES, by=BY_AGENT)),
                Column("Runs", FLEET.select_max(catalog.RUNS, by=BY_AGENT)),
                Column("Last run", FLEET.select_timestamp(catalog.LAST_RUN, by=BY_AGENT), "dateTimeFromNow"),
            ],
            links=ROW_LINKS,
        ),
    ]
    evidence_panel = build_time_series(
        "Evidence of drift",
        "The ten agents closest to an incident, which opens at 100%.",
        "percentunit",
        {AGENT_TEMPLATE: f"topk(10, {evidence})"},
    )
    over_time: list[Panel] = [
        build_state_timeline(
            "Incidents", "When each agent was in an incident.", AGENT_TEMPLATE, f"{drifting} > 0", DRIFT_STATES
        ),
        add_threshold_line(evidence_panel, 1),
        build_time_series("Runs", "The ten busiest agents.", "ops", {AGENT_TEMPLATE: f"topk(10, {runs})"}),
        build_time_series(
            "Outliers",
            "The ten agents with the largest share of outliers.",
            "percentunit",
            {AGENT_TEMPLATE: f"topk(10, {build_ratio(FLEET.select_rate(catalog.OUTLIERS, by=BY_AGENT), runs)})"},
        ),
    ]
    latest = FLEET.select_timestamp(catalog.LAST_FINDING, by=f"{BY_AGENT}, label, level, subject")
    findings = build_table(
        "Latest findings",
        "The latest of each kind for each agent.",
        [Column("When", f"topk(200, {latest})", "dateTimeFromNow")],
        links=ROW_LINKS,
    )
    return build_dashboard(
        "Fleet",
        "Every agent, worst first.",
        {
            "Now": now,
            "Incidents and findings": _build_incidents_row(),
            "Over time": [*(panel.data_links([*SERIES_LINKS]) for panel in over_time), findings],
            "Actions": _build_actions_row(),
            "Cost": _build_cost_row(runs),
        },
        pages=pages,
        page=urls.FLEET_PATH,
        variables=[build_namespace_variable()],
    )


def _build_incidents_row() -> list[Panel]:
    incident_labels = "lead_agent, lead_namespace, incident, headline"
    incidents = FLEET.select_max(catalog.OPEN_INCIDENT, by=f"{BY_AGENT}, {incident_labels}")
    findings = FLEET.select_timestamp(catalog.OPEN_FINDING, by=f"{BY_AGENT}, label, level, subject, snoozed")
    lead_path = "/agents/${__data.fields.lead_namespace:percentencode}/${__data.fields.lead_agent:percentencode}"
    by_segment = f"{BY_AGENT}, segment"
    drifted_segments = f"{FLEET.select_max(catalog.SEGMENT_DRIFT_ACTIVE, by=by_segment)} > 0"
    segment_shares = f"{FLEET.select_max(catalog.SEGMENT_SHARE, by=by_segment)} and {drifted_segments}"
    return [
        build_table(
            "Open incidents",
            "One row for each notification. A fleet incident has several agents, and is named after the first.",
            [Column("Agents", f"count by ({incident_labels}) ({incidents})")],
            links=[build_link("Incident page", f"{PAGES}{lead_path}/incidents/${{__data.fields.incident}}")],
        ),
        build_table(
            "Open findings",
            "Findings that await a decision.",
            [Column("Last seen", f"topk(200, {findings})", "dateTimeFromNow")],
            links=ROW_LINKS,
            width=14,
        ),
        build_table(
            "Drifted segments",
            "The tenants or other segments that are in an incident.",
            [Column("Share of runs", segment_shares, "percentunit")],
            links=ROW_LINKS,
            width=10,
        ),
    ]


def _build_actions_row() -> list[Panel]:
    rates = FLEET.select_rate(catalog.ACTION_CALLS, by="risk")
    calls = FLEET.select_max(catalog.ACTION_CALLS, 'risk!="read"', by=f"{BY_AGENT}, tool, action, risk")
    return [
        build_time_series(
            "Actions by risk", "What calls of shell, SQL and HTTP tools do.", "ops", {"{{risk}}": rates}, width=10
        ).height(9),
        build_table(
            "Risky actions",
            "Write and destructive actions, with their calls over the agent's life.",
            [Column("Calls", f"topk(200, {calls})")],
            links=ROW_LINKS,
            width=14,
        ),
    ]


def _build_cost_row(runs: str) -> list[Panel]:
    tokens = FLEET.select_rate(catalog.TOKENS, by=BY_AGENT)
    queries = {
        "Tokens per minute": (f"60 * {tokens}", "The ten agents that use the most input and output tokens."),
        "Tokens per run": (build_ratio(tokens, runs), "The ten agents with the most expensive runs."),
    }
    return [
        build_time_series(title, description, "short", {AGENT_TEMPLATE: f"topk(10, {query})"}).data_links(
            [*SERIES_LINKS]
        )
        for title, (query, description) in queries.items()
    ]


def _count_agents_with_finding(label: str) -> str:
    latest = FLEET.select_max(catalog.LAST_FINDING, f'label="{label}"', by=BY_AGENT)
    return f"sum(1000 * {latest} > bool $__from)"
