"""Builders of the four panel types that the dashboards use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grafana_foundation_sdk.builders import common, prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = timeseries.Panel | stat.Panel | table.Panel | statetimeline.Panel
States = Sequence[tuple[str, str]]
"""A label and a color for each value from 0 up. The label keeps a panel readable without the color."""

DATASOURCE = model.DataSourceRef("prometheus", "${datasource}")
DRIFT_STATES: States = (("steady", "green"), ("drifted", "red"))


@dataclass(frozen=True)
class Column:
    title: str
    query: str
    unit: str = "short"
    states: States = ()


def build_link(title: str, url: str) -> build.DashboardLink:
    return build.DashboardLink(title).type(model.DashboardLinkType.LINK).url(url).target_blank(not url.startswith("/"))


def build_time_series(
    title: str, description: str, unit: str, queries: Mapping[str, str], *, width: int = 12, exemplars: bool = False
) -> timeseries.Panel:
    """`queries` maps each legend to its query."""
    panel = timeseries.Panel().title(title).description(description).datasource(DATASOURCE).unit(unit).min(0)
    for index, (legend, query) in enumerate(queries.items()):
        panel.with_target(_build_target(index, query).range().legend_format(legend).exemplar(exemplars))
    return panel.span(width).height(8).fill_opacity(10).legend(_build_legend()).tooltip(_build_tooltip())


def stack_series(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(60)


def add_threshold_line(panel: timeseries.Panel, limit: float) -> timeseries.Panel:
    line = common.GraphThresholdsStyleConfig().mode(style.GraphThresholdsStyleMode.DASHED)
    return panel.thresholds(_build_thresholds(limit)).thresholds_style(line).axis_soft_max(limit * 1.1)


def build_stat(
    title: str,
    description: str,
    query: str,
    unit: str = "short",
    *,
    states: States = (),
    threshold: float | None = None,
) -> stat.Panel:
    panel = stat.Panel().title(title).description(description).datasource(DATASOURCE).unit(unit).span(4).height(4)
    panel.with_target(_build_target(0, query).instant()).thresholds(_build_thresholds(threshold)).mappings(
        _build_value_mappings(states)
    )
    return panel.graph_mode(style.BigValueGraphMode.NONE).reduce_options(common.ReduceDataOptions().calcs(["last"]))


def build_state_timeline(title: str, description: str, legend: str, query: str, states: States) -> statetimeline.Panel:
    panel = statetimeline.Panel().title(title).description(description).datasource(DATASOURCE).unit("none")
    panel.with_target(_build_target(0, query).range().legend_format(legend)).mappings(_build_value_mappings(states))
    return panel.span(12).height(8).legend(_build_legend().show_legend(False)).tooltip(_build_tooltip())


def build_table(
    title: str,
    description: str,
    columns: Sequence[Column],
    *,
    links: Sequence[build.DashboardLink] = (),
    width: int = 24,
) -> table.Panel:
    """Return a table with a row for each set of labels, sorted by the first column, with `links` on each cell."""
    # The default unit applies to labels. Any other would show and link the namespace `2024` as "2.02 K".
    panel = table.Panel().title(title).description(description).datasource(DATASOURCE).unit("string")
    for index, column in enumerate(columns):
        target = _build_target(index, column.query).instant().format(PromQueryFormat.TABLE)
        settings: dict[str, object] = {"displayName": column.title, "unit": column.unit}
        if column.states:
            settings |= {"mappings": _build_value_mappings(column.states), "custom.cellOptions": {"type": "color-text"}}
        # Grafana numbers the value columns only when there are several.
        field = f"Value #{target.build().ref_id}" if len(columns) > 1 else "Value"
        panel.with_target(target).override_by_name(
            field, [model.DynamicConfigValue(*pair) for pair in settings.items()]
        )
    panel.with_transformation(model.DataTransformerConfig("merge", options={}))
    panel.with_transformation(model.DataTransformerConfig("organize", options={"excludeByName": {"Time": True}}))
    panel.sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
    return panel.data_links([*links]).filterable(True).cell_options(style.TableAutoCellOptions()).span(width).height(9)


def _build_target(index: int, query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(chr(ord("A") + index)).datasource(DATASOURCE).expr(query)


def _build_legend() -> common.VizLegendOptions:
    return common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM)


def _build_tooltip() -> common.VizTooltipOptions:
    return common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING)


def _build_thresholds(limit: float | None) -> build.ThresholdsConfig:
    steps = [model.Threshold(color="text")] + ([] if limit is None else [model.Threshold(limit, "red")])
    return build.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def _build_value_mappings(states: States) -> list[model.ValueMapping]:
    mappings = {str(value): model.ValueMappingResult(label, color) for value, (label, color) in enumerate(states)}
    return [model.ValueMap(mappings)] if mappings else []
