"""Every generated file, by its path in the repository."""

import json
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.source.agent import build_agent_dashboard
from grafana.source.fleet import build_fleet_dashboard
from grafana.source.rules import (
    DEFAULT_PAGES_URL,
    SiteConfig,
    build_grafana_rules,
    build_operator_rules,
    build_prometheus_rules,
)
from grafana.source.runbook import render_runbook
from grafana.source.service import build_service_dashboard
from grafana.source.vendors import build_vendors_dashboard

ROOT = Path(__file__).parents[2]
_DASHBOARDS = {
    "fleet": build_fleet_dashboard,
    "agent": build_agent_dashboard,
    "vendors": build_vendors_dashboard,
    "service": build_service_dashboard,
}
_TEMPLATES_PATH = "config/prometheus/driftprint.tmpl"
_NOTICE = "# Written by `python -m grafana.source`. Edit its sources instead.\n"


def generate_files(site: SiteConfig) -> dict[str, str]:
    templates = [{"orgId": 1, "name": "driftprint", "template": (ROOT / _TEMPLATES_PATH).read_text("utf-8")}]
    files = {
        "config/prometheus/rules.yaml": _encode_yaml(build_prometheus_rules(site)),
        "config/kubernetes/prometheus-operator/rules.yaml": _encode_yaml(build_operator_rules(site)),
        "grafana/provisioning/alerting/driftprint.yaml": _encode_yaml(build_grafana_rules(site)),
        "grafana/provisioning/alerting/templates.yaml": _encode_yaml({"apiVersion": 1, "templates": templates}),
        "processor/driftprint/server/web/templates/runbook.html": render_runbook(
            (ROOT / "docs/runbook.md").read_text("utf-8")
        ),
    }
    for name, build in _DASHBOARDS.items():
        dashboard = build(site.pages or DEFAULT_PAGES_URL)
        files[f"grafana/dashboards/{name}.json"] = _encode_json({"id": None} | dashboard.to_json())
    return files


def _encode_json(document: object) -> str:
    return json.dumps(_to_builtins(document), indent=2, ensure_ascii=False) + "\n"


def _to_builtins(document: object) -> object:
    return json.loads(JSONEncoder().encode(document), object_hook=_drop_menu_placement)


def _drop_menu_placement(fields: dict[str, object]) -> dict[str, object]:
    """The SDK puts every link and annotation toggle into a menu, and has no value for the default placement."""
    return {name: value for name, value in fields.items() if (name, value) != ("placement", "inControlsMenu")}


def _encode_yaml(document: object) -> str:
    return _NOTICE + yaml.safe_dump(_to_builtins(document), sort_keys=False, width=120)
