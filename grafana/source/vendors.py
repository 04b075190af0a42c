"""The vendor dashboard: resolved models and vendor fingerprints, beside the fleet's behavior."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from driftprint.exporter.metrics import catalog
from driftprint.model import urls
from grafana.source.layout import (
    PAGES,
    ROW_LINKS,
    Annotation,
    build_agent_path,
    build_dashboard,
    build_namespace_variable,
)
from grafana.source.panels import Column, Panel, build_link, build_table, build_time_series, stack_series
from grafana.source.promql import BY_AGENT, FLEET, build_grouped_ratio, build_ratio


def build_vendors_dashboard(pages: str) -> Dashboard:
    runs = FLEET.select_rate(catalog.RUNS)
    drifting = FLEET.select_max(catalog.DRIFT_ACTIVE, by=BY_AGENT)
    behavior = {
        "outlier runs": build_ratio(FLEET.select_rate(catalog.OUTLIERS), runs),
        "failed tool calls": build_ratio(
            FLEET.select_rate(catalog.TOOL_FAILURES), FLEET.select_rate(catalog.TOOL_CALLS)
        ),
        "drifted agents": f"avg({drifting})",
    }
    output = build_ratio(
        FLEET.select_rate(catalog.TOKENS, 'direction="output"'), FLEET.select_rate(catalog.MODEL_CALLS)
    )
    new_models = FLEET.select_timestamp(catalog.LAST_FINDING, 'label="new_model"', by="agent, subject")
    return build_dashboard(
        "Vendors",
        "What the vendors served, and whether behavior moved with it.",
        {
            "What was served": [
                _build_share_panel("Resolved models", "model"),
                _build_share_panel("Vendor fingerprints", "fingerprint"),
            ],
            "How agents behaved": [
                build_time_series(
                    "Behavior", "A step that lines up with a change above suggests a cause.", "percentunit", behavior
                ),
                build_time_series("Output tokens", "The mean for a model call.", "short", {"output tokens": output}),
            ],
            "Exposure": _build_exposure_row(drifting),
        },
        pages=pages,
        page=urls.VENDORS_PATH,
        variables=[build_namespace_variable()],
        annotations=[Annotation("New model", "purple", new_models, "{{agent}}: {{subject}}")],
    )


def _build_share_panel(title: str, kind: str) -> Panel:
    matcher = f'kind="{kind}"'
    calls = build_grouped_ratio(
        FLEET.select_rate(catalog.VENDOR_CALLS, matcher, by="observed"),
        FLEET.select_rate(catalog.VENDOR_CALLS, matcher),
    )
    return stack_series(
        build_time_series(title, "Each one's share of model calls.", "percentunit", {"{{observed}}": calls})
    ).max(1)


def _build_exposure_row(drifting: str) -> list[Panel]:
    labels = f"{BY_AGENT}, kind, observed"
    exposed = f"group by ({labels}) ({FLEET.select_series(catalog.VENDOR_CALLS)})"
    first_seen = FLEET.select_timestamp(catalog.VENDOR_FIRST_SEEN, by=labels)
    forensics = build_link("Forensics page", f"{PAGES}{build_agent_path('__data.fields.')}/forensics")
    return [
        build_table(
            "Across the fleet",
            "The number of agents exposed to each value, and of those that drifted. This is association, not cause.",
            [
                Column("First seen", f"min by (kind, observed) ({first_seen})", "dateTimeFromNow"),
                Column("Agents", f"sum by (kind, observed) ({exposed})"),
                Column("Drifted", f"sum by (kind, observed) ({exposed} * on ({BY_AGENT}) group_left () {drifting})"),
            ],
            links=[build_link("Vendors page", PAGES + urls.VENDORS_PATH)],
        ),
        build_table(
            "By agent",
            "The most recently seen values. The forensics page compares behavior under each.",
            [Column("First seen", f"topk(200, {first_seen})", "dateTimeFromNow")],
            links=[forensics, *ROW_LINKS],
        ),
    ]
