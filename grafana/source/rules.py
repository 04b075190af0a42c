"""The alerts for Prometheus, with or without its operator, and as Grafana provisioning."""

from dataclasses import dataclass

from grafana_foundation_sdk.builders import alerting, expr, prometheus
from grafana_foundation_sdk.models.alerting import RelativeTimeRange

from driftprint.exporter.metrics import catalog
from driftprint.model.urls import RUNBOOK_PATH
from grafana.source.alerts import ALERTS, Alert
from grafana.source.signals import join_base_url

DEFAULT_PAGES_URL = "http://localhost:9464"
_REMOVED_LABELS = dict.fromkeys(("headline", *catalog.DIAGNOSIS_LABELS), '{{ "" }}')
"""Prometheus drops a label that expands to nothing, but annotations can still read it."""


@dataclass(frozen=True)
class SiteConfig:
    """The values that differ between installations. Without `pages` and `runbook`, links follow `pages.url`."""

    pages: str = ""
    runbook: str = ""
    datasource: str = "prometheus"


def build_prometheus_rules(site: SiteConfig) -> dict[str, object]:
    rules = [
        {
            "alert": alert.name,
            "expr": f"({_build_signal(alert)}) > {alert.above}",
            "for": alert.hold,
            "labels": {"severity": alert.severity}
            | (_REMOVED_LABELS if alert.has_diagnosis else {"base_url": _REMOVED_LABELS["base_url"]}),
            "annotations": _build_annotations(alert, site),
        }
        for alert in ALERTS
    ]
    return {"groups": [{"name": "driftprint", "rules": rules}]}


def build_operator_rules(site: SiteConfig) -> dict[str, object]:
    head = {"apiVersion": "monitoring.coreos.com/v1", "kind": "PrometheusRule", "metadata": {"name": "driftprint"}}
    return {**head, "spec": build_prometheus_rules(site)}


def build_grafana_rules(site: SiteConfig) -> dict[str, object]:
    rules = [
        {
            "uid": alert.name,
            "title": alert.name,
            "condition": "firing",
            "data": [_build_signal_query(alert, site).build(), _build_threshold_query(alert).build()],
            # One alert reports a broken data source. The others keep their state, so that no page is repeated.
            "noDataState": "Alerting" if alert.fires_on_error else "OK",
            "execErrState": "Alerting" if alert.fires_on_error else "KeepLast",
            "for": alert.hold,
            "labels": {"severity": alert.severity},
            "annotations": {
                name: template.replace("$value", "$values.signal.Value")
                for name, template in _build_annotations(alert, site).items()
            },
        }
        for alert in ALERTS
    ]
    group = {"orgId": 1, "name": "driftprint", "folder": "Driftprint", "interval": "30s", "rules": rules}
    return {"apiVersion": 1, "groups": [group]}


def _build_signal(alert: Alert) -> str:
    """Return the alert's signal with the label `base_url`, which incidents and findings already have."""
    return alert.signal if "base_url" in alert.signal else join_base_url(alert.signal, alert.is_agent_alert)


def _build_annotations(alert: Alert, site: SiteConfig) -> dict[str, str]:
    base_url = site.pages or _build_label_template("base_url", DEFAULT_PAGES_URL)
    annotations = {
        "summary": alert.summary,
        "description": alert.description,
        "runbook_url": f"{site.runbook or base_url + RUNBOOK_PATH}#{alert.name.lower()}",
    }
    if alert.has_diagnosis:
        annotations["page_url"] = base_url + "{{ $labels.page_path }}"
        annotations["trace_url"] = _build_label_template("trace_url", base_url + "{{ $labels.run_path }}")
    elif alert.is_agent_alert:
        annotations["page_url"] = (
            f"{base_url}/agents/{_build_path_segment('agent_namespace')}/{_build_path_segment('agent')}"
        )
    return annotations


def _build_label_template(label: str, fallback: str) -> str:
    return f"{{{{ with $labels.{label} }}}}{{{{ . }}}}{{{{ else }}}}{fallback}{{{{ end }}}}"


def _build_path_segment(label: str) -> str:
    return f'{{{{ $labels.{label} | urlquery | reReplaceAll "[+]" "%20" }}}}'


def _build_signal_query(alert: Alert, site: SiteConfig) -> alerting.Query:
    return (
        alerting.Query("signal")
        .datasource_uid(site.datasource)
        .relative_time_range(RelativeTimeRange(600, 0))
        .model(prometheus.Dataquery().ref_id("signal").expr(_build_signal(alert)).instant())
    )


def _build_threshold_query(alert: Alert) -> alerting.Query:
    above = expr.ExprTypeThresholdConditionsEvaluator().type("gt").params([alert.above])
    condition = expr.ExprTypeThresholdConditions().evaluator(above)
    model = expr.TypeThreshold().ref_id("firing").expression("signal").conditions([condition])
    return alerting.Query("firing").datasource_uid("__expr__").relative_time_range(RelativeTimeRange(0, 0)).model(model)
