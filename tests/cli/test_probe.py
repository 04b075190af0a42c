"""Runs the migration example of docs/probe.md as it is written, on free ports."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from typer.testing import CliRunner

from driftprint.cli.main import app
from driftprint.model.errors import InputError
from tests.support.daemons import run_daemon, try_get
from tests.support.probe_agent import EDITED_PROMPT, EVAL_SET, ScriptedAgent
from tests.support.programs import ROOT, find_free_address

pytestmark = pytest.mark.slow


def test_migration_example_is_one_probe_for_each_variant(tmp_path):
    directory = shutil.copytree(ROOT / "examples/migration", tmp_path / "migration")
    section = (ROOT / "docs/probe.md").read_text().partition("## Example with frozen tools")[2].partition("\n## ")[0]
    ports = {port: find_free_address().partition(":")[2] for port in ("8001", "8002", "4317")}
    section = re.sub("|".join(ports), lambda match: ports[match[0]], section)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{ports['4317']}",
        "DRIFTPRINT_TELEMETRY_STRAGGLER_SECONDS": "2",
        "COLUMNS": "200",
    }
    exit_codes = []
    with ExitStack() as stack:
        for command, documented_output in re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", section, re.MULTILINE):
            arguments = shlex.split(command.removesuffix("&"))
            if command.endswith("&"):
                card_url = f"http://127.0.0.1:{arguments[3]}/.well-known/agent-card.json"
                log, is_ready = tmp_path / "agents.log", lambda url=card_url: try_get(url)
                stack.enter_context(run_daemon(arguments, log, is_ready, environment, cwd=directory))
                continue
            process = subprocess.run(arguments, cwd=directory, env=environment, capture_output=True, text=True)
            for fragment in re.split(r"\n|\.\.\.", documented_output):
                assert " ".join(fragment.split()) in " ".join(process.stdout.split()), process.stdout + process.stderr
            exit_codes.append(process.returncode)
    assert exit_codes == [0, 0, 1]


def test_exit_codes_and_output_formats(tmp_path):
    (eval_set := tmp_path / "evals.yaml").write_text(EVAL_SET)
    result, junit = tmp_path / "results/base.json", tmp_path / "junit.xml"
    with ScriptedAgent() as agent:

        def run_probe(*options):
            return CliRunner().invoke(app, ["probe", str(eval_set), agent.url, "--repeats", "2", *map(str, options)])

        assert run_probe("--save", result).exit_code == 0
        too_few = run_probe("--baseline", result, "--markdown", "-")
        assert (too_few.exit_code, "Too little evidence" in too_few.stdout) == (3, True)
        agent.system_prompt = EDITED_PROMPT
        failed = run_probe("--baseline", result, "--json", "--junit", junit, "--all-calls")
        document = json.loads(failed.stdout)
        assert (failed.exit_code, document["result"], document["calls"]) == (1, "fail", 6)
        assert document["prompts"][0]["candidate"]["failures"] == {"sentences": 2, "ends_with": 2}
        assert 'name="driftprint probe" tests="1" failures="1"' in junit.read_text()
        agent.requests.clear()
        assert isinstance(run_probe("--baseline", result, "--save", result).exception, InputError)
        assert agent.requests == []
