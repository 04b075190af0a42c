import json
import re
from itertools import combinations

import pytest
from jsonschema import Draft7Validator

from driftprint.model.run import AgentId
from driftprint.model.urls import build_agent_url
from grafana.source.files import generate_files
from grafana.source.rules import SiteConfig
from tests.support.dashboards import DASHBOARDS, get_panels
from tests.support.programs import ROOT, TOOLS

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)


def load_schema(name):
    """Return definitions from the @grafana/schema package. They allow no key that Grafana does not declare."""
    path = TOOLS / "grafana" / f"{name}.json"
    if not path.exists():
        pytest.skip("needs Grafana's schema, which .ci/run installs")
    return json.loads(path.read_text())["definitions"]


def list_schema_errors(value, definitions, name):
    validator = Draft7Validator({"$ref": f"#/definitions/{name}", "definitions": definitions})
    return [f"{error.json_path}: {error.message[-200:]}" for error in validator.iter_errors(value)]


def test_the_checked_in_files_are_current():
    stale = [path for path, text in generate_files(SiteConfig()).items() if (ROOT / path).read_text() != text]
    assert not stale, "run: python -m grafana.source"


def test_another_site_gets_its_own_addresses_everywhere():
    files = generate_files(SiteConfig("https://driftprint.example", "https://wiki.example/runbook", "mimir"))
    with_links = [text for path, text in files.items() if not path.endswith(("templates.yaml", "runbook.html"))]
    assert all("https://driftprint.example" in text and "localhost" not in text for text in with_links)
    assert "datasourceUid: mimir" in files["grafana/provisioning/alerting/driftprint.yaml"]


@each_dashboard
def test_dashboard_follows_grafanas_schema(dashboard):
    definitions = load_schema("dashboard")
    # An annotation holds its data source's own keys, as a target does.
    definitions["AnnotationQuery"]["additionalProperties"] = True
    assert list_schema_errors(dashboard, definitions, "Dashboard") == []
    for panel in get_panels(dashboard):
        panel_definitions = load_schema(panel["type"].replace("-", ""))
        assert list_schema_errors(panel["options"], panel_definitions, "Options") == []
        if "custom" in panel["fieldConfig"]["defaults"]:
            assert (
                list_schema_errors(panel["fieldConfig"]["defaults"]["custom"], panel_definitions, "FieldConfig") == []
            )


def test_the_schema_rejects_a_misspelled_key():
    assert list_schema_errors(DASHBOARDS["service"] | {"pannels": []}, load_schema("dashboard"), "Dashboard")


@each_dashboard
def test_dashboard_can_be_shared_and_provisioned(dashboard):
    variables = {variable["name"]: variable["type"] for variable in dashboard["templating"]["list"]}
    assert (dashboard["id"], dashboard["schemaVersion"]) == (None, 39)
    assert [name for name, kind in variables.items() if kind == "datasource"] == ["datasource"]
    used = set(re.findall(r"\$\{?(?!__)(\w+)", json.dumps(dashboard)))
    assert used == variables.keys() >= {"job", "instance"}
    for panel in get_panels(dashboard):
        assert all([panel["title"], panel["description"], panel["fieldConfig"]["defaults"]["unit"], panel["links"]])
        for element in [panel, *panel["targets"]]:
            assert element["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
        for query in (target["expr"] for target in panel["targets"]):
            assert query.count("driftprint_") == query.count('{job=~"$job", instance=~"$instance"')
            assert set(re.findall(r"\[(.*?)]", query)) <= {"$__rate_interval"}


@each_dashboard
def test_panels_fit_the_grid_and_do_not_overlap(dashboard):
    boxes = [panel["gridPos"] for panel in dashboard["panels"]]
    assert all(box["x"] + box["w"] <= 24 for box in boxes)
    for first, second in combinations(boxes, 2):
        is_separated = [
            a[position] + a[size] <= b[position]
            for a, b in [(first, second), (second, first)]
            for position, size in ["xw", "yh"]
        ]
        assert any(is_separated), (first, second)


def test_the_agent_dashboard_links_to_the_agents_page():
    url = DASHBOARDS["agent"]["links"][-1]["url"]
    filled = re.sub(r"\$\{(\w+):\w+}", lambda variable: variable[1], url)
    assert filled == "pages" + build_agent_url(AgentId("agent", "agent_namespace"))
