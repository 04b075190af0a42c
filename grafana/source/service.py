"""The dashboard of the service's own health."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from driftprint.exporter.metrics import catalog
from driftprint.model import urls
from grafana.source.layout import build_dashboard
from grafana.source.panels import Panel, build_stat, build_time_series, stack_series
from grafana.source.promql import SERVICE

select_max, select_sum, select_rate = SERVICE.select_max, SERVICE.select_sum, SERVICE.select_rate


def build_service_dashboard(pages: str) -> Dashboard:
    rows = {
        "Now": _build_status_row(),
        "Telemetry": _build_telemetry_row(),
        "Events and limits": _build_events_row(),
        "Resources": _build_resources_row(),
    }
    return build_dashboard("Service", "Driftprint's own health.", rows, pages=pages, page=urls.FLEET_PATH)


def _build_status_row() -> list[Panel]:
    refused = select_rate(catalog.REQUESTS, 'result!="accepted"')
    checkpoint = f"min({SERVICE.select_timestamp(catalog.LAST_CHECKPOINT, by='instance')})"
    return [
        build_stat("Instances", "Processes that answer scrapes.", select_sum(catalog.BUILD_INFO)),
        build_stat("Spans", "Spans received.", select_rate(catalog.SPANS), "ops"),
        build_stat("Refused", "Requests that were not accepted.", refused, "reqps", threshold=0.001),
        build_stat("Open runs", catalog.OPEN_RUNS.help, select_sum(catalog.OPEN_RUNS)),
        build_stat("Events waiting", catalog.EVENTS_PENDING.help, select_sum(catalog.EVENTS_PENDING)),
        build_stat("Last checkpoint", "When state was last saved.", checkpoint, "dateTimeFromNow"),
    ]


def _build_telemetry_row() -> list[Panel]:
    buckets = select_rate(f"{catalog.REQUEST_TIME.name}_bucket", by="le")
    quantiles = {f"p{percent}": f"histogram_quantile({percent / 100}, {buckets})" for percent in (50, 99)}
    return [
        _build_result_panel("Spans", catalog.SPANS, "ops"),
        _build_result_panel("Requests", catalog.REQUESTS, "reqps"),
        _build_result_panel("Forwarding", catalog.FORWARDS, "reqps"),
        build_time_series("Request time", catalog.REQUEST_TIME.help, "s", quantiles, width=8),
        _build_instance_panel("Backlog", catalog.BACKLOG, "bytes"),
        _build_instance_panel("Open runs", catalog.OPEN_RUNS, "short"),
    ]


def _build_events_row() -> list[Panel]:
    failures = {
        "limit: {{limit}}": select_rate(catalog.LIMITS_REACHED, by="limit"),
        "error: {{stage}}": select_rate(catalog.ERRORS, by="stage"),
    }
    return [
        _build_result_panel("Events", catalog.EVENTS, "ops"),
        _build_instance_panel("Outbox", catalog.EVENTS_PENDING, "short"),
        build_time_series(
            "Limits and errors", "Limits that were reached, and handled errors.", "ops", failures, width=8
        ),
    ]


def _build_resources_row() -> list[Panel]:
    cpu = {"{{instance}}": select_rate("driftprint_process_cpu_seconds_total", by="instance")}
    memory = {"{{instance}}": select_max("driftprint_process_resident_memory_bytes", by="instance")}
    return [
        build_time_series(
            "CPU", "Of one core, which is about all that one process can use.", "percentunit", cpu, width=8
        ),
        build_time_series("Memory", "Resident memory.", "bytes", memory, width=8),
        _build_instance_panel("Disk", catalog.DATA_SIZE, "bytes"),
    ]


def _build_result_panel(title: str, metric: catalog.Metric, unit: str) -> Panel:
    return stack_series(
        build_time_series(title, metric.help, unit, {"{{result}}": select_rate(metric, by="result")}, width=8)
    )


def _build_instance_panel(title: str, metric: catalog.Metric, unit: str) -> Panel:
    return build_time_series(title, metric.help, unit, {"{{instance}}": select_max(metric, by="instance")}, width=8)
