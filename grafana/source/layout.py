"""The parts that all dashboards share: variables, links and annotations."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.table import Options as TableOptions

from driftprint.exporter.metrics import catalog
from grafana.source.panels import DATASOURCE, Panel, build_link
from grafana.source.promql import SERVICE

SCHEMA_VERSION = 39
"""Grafana migrates an older version when it loads it, so a low one serves the most installations."""
PAGES = "${pages:raw}"


class Annotation(model.AnnotationQuery):
    """Marks the timestamps that a query returns as values. The SDK lacks the keys that Prometheus annotations take."""

    def __init__(self, name: str, color: str, query: str, text: str) -> None:
        super().__init__(name, DATASOURCE, icon_color=color, expr=query)
        self._text = text

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"useValueForTime": True, "titleFormat": self.name, "textFormat": self._text}


def build_dashboard(
    name: str,
    description: str,
    rows: Mapping[str, Sequence[Panel]],
    *,
    pages: str,
    page: str,
    variables: Sequence[build.QueryVariable] = (),
    annotations: Sequence[Annotation] = (),
) -> model.Dashboard:
    """`pages` is the base URL of the web pages, and `page` is the path of the page that matches this dashboard."""
    related_dashboards = build.DashboardLink("Driftprint").type(model.DashboardLinkType.DASHBOARDS).tags(["driftprint"])
    page_link = build_link("Open in Driftprint", PAGES + page)
    builder = (
        build.Dashboard(f"Driftprint / {name}")
        .uid(f"driftprint-{name.lower()}")
        .description(description)
        .tags(["driftprint"])
        .readonly()
        .time("now-1h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .links([related_dashboards.keep_time(True), page_link])
        .with_variable(build.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(build_multi_variable("job", "Job", catalog.BUILD_INFO.name))
        .with_variable(build_multi_variable("instance", "Instance", f'{catalog.BUILD_INFO.name}{{job=~"$job"}}'))
    )
    for variable in variables:
        builder.with_variable(variable)
    builder.with_variable(build.ConstantVariable("pages").value(pages))
    for title, panels in rows.items():
        builder.with_row(build.Row(title))
        for panel in panels:
            builder.with_panel(panel.links([page_link]))

    built = builder.build()
    built.schema_version = SCHEMA_VERSION
    built.annotations = model.AnnotationContainer([*annotations])
    # The SDK gives every variable the keys of an interval variable, which Grafana's schema does not allow.
    for variable_model in built.templating.list_val or ():
        variable_model.auto = variable_model.auto_min = variable_model.auto_count = None
    for panel_id, panel_model in enumerate(built.panels or (), start=1):
        panel_model.id_val = panel_id
        if isinstance(options := getattr(panel_model, "options", None), TableOptions):
            options.footer = None  # Grafana 13 has no such option.
    return built


def build_variable(label: str, title: str, series: str) -> build.QueryVariable:
    return (
        build.QueryVariable(label)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def build_multi_variable(label: str, title: str, series: str) -> build.QueryVariable:
    all_option = model.VariableOption(text="All", value="$__all")
    return build_variable(label, title, series).multi(True).include_all(True).all_value(".+").current(all_option)


def build_namespace_variable() -> build.QueryVariable:
    return build_multi_variable("agent_namespace", "Namespace", SERVICE.select_series(catalog.RUNS))


def build_agent_path(source: str = "") -> str:
    """Return the path of an agent's page. `source` is Grafana's prefix for the labels, or empty for variables."""
    return f"/agents/${{{source}agent_namespace:percentencode}}/${{{source}agent:percentencode}}"


def build_agent_links(source: str) -> list[build.DashboardLink]:
    query_string = "&".join(f"var-{label}=${{{source}{label}:percentencode}}" for label in catalog.AGENT_LABELS)
    return [
        build_link(
            "Agent dashboard", f"/d/driftprint-agent?{query_string}&${{datasource:queryparam}}&${{__url_time_range}}"
        ),
        build_link("Agent page", PAGES + build_agent_path(source)),
    ]


ROW_LINKS = build_agent_links("__data.fields.")
SERIES_LINKS = build_agent_links("__field.labels.")
