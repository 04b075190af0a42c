"""The checked-in Grafana dashboards."""

import json
import subprocess

import pytest

from tests.support.programs import ROOT, TOOLS, require_program

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "grafana/dashboards").glob("*.json"))}


def get_panels(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def render_tables(tables):
    """Return the rows of each of `tables` as @grafana/data formats them. See render_tables.cjs for the input."""
    if not (modules := TOOLS / "grafana/node_modules").exists():
        pytest.skip("needs @grafana/data, which .ci/run installs")
    command = [require_program("node"), ROOT / "tests/grafana/render_tables.cjs"]
    result = subprocess.run(
        command, input=json.dumps(tables), capture_output=True, text=True, env={"NODE_PATH": modules}
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
