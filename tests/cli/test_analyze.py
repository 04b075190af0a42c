import json
import os
import pty
import re
import subprocess

import pytest

from driftprint.model.run import SECOND
from tests.support.programs import DRIFTPRINT, run_driftprint
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_trace_request, write_requests

pytestmark = pytest.mark.slow

BASELINE_SCRIPT = "inspect_schema create_backup run_migration"


def write_timed_traces(directory, scripts, agent="migrator"):
    file = directory / "traces.pb"
    runs = [
        make_agent_spans(script, agent=agent, start=START + index * 60 * SECOND) for index, script in enumerate(scripts)
    ]
    write_requests(file, [make_trace_request(spans) for spans in runs])
    return file


def test_healthy_agent_exits_with_0_and_reports_its_mode(tmp_path):
    process = run_driftprint("analyze", write_timed_traces(tmp_path, [BASELINE_SCRIPT] * 40), "--gate")
    assert (process.returncode, process.stderr) == (0, "")
    assert "✓ healthy" in process.stdout
    assert "100%  inspect_schema → create_backup → run_migration" in process.stdout
    assert "stability: 100%, needs 80%" in process.stdout


def test_drift_exits_with_1_and_appears_in_json_events_and_html(tmp_path):
    events, html = tmp_path / "events.jsonl", tmp_path / "report.html"
    file = write_timed_traces(tmp_path, [BASELINE_SCRIPT] * 100 + ["drop_table"] * 30)
    process = run_driftprint("analyze", file, "--json", "--events", events, "--html", html)
    report = json.loads(process.stdout)
    (agent,) = report["agents"]
    assert (process.returncode, agent["name"], agent["status"], agent["runs"]) == (1, "migrator", "drifted", 130)
    assert [finding["label"] for finding in report["findings"]] == ["escalation", "drifted"]
    assert (agent["outliers"][0]["path"], agent["outliers"][0]["severity"]) == ("drop_table", "critical")
    assert " ".join(agent["outliers"][0]) == "path runs severity nearest_mode similarity causes trace_id"
    assert events.read_text().count('"eventName":"gen_ai.evaluation.result"') == 132
    assert "drop_table" in html.read_text()


def test_behavior_change_without_an_incident_is_not_called_drifted(tmp_path):
    phases = [(BASELINE_SCRIPT, 0)] * 100 + [("inspect_schema run_migration", 1)] * 30
    runs = [
        make_agent_spans(script, parameters={"temperature": temperature}, start=START + index * 60 * SECOND)
        for index, (script, temperature) in enumerate(phases)
    ]
    file = write_requests(tmp_path / "traces.pb", map(make_trace_request, runs))
    process = run_driftprint("analyze", file, env=os.environ | {"DRIFTPRINT_DRIFT_FALSE_INCIDENTS_PER_MONTH": "1e-200"})
    assert (process.returncode, "drifted" in process.stdout) == (1, False), process.stdout + process.stderr
    assert re.search(r"migrator +\S changed|\S changed +migrator", process.stdout), process.stdout


def test_gate_affects_the_exit_code_only_with_the_flag(tmp_path):
    file = write_timed_traces(tmp_path, [BASELINE_SCRIPT, "search_docs"] * 30)
    assert run_driftprint("analyze", file).returncode == 0
    gated = run_driftprint("analyze", file, "--gate")
    assert gated.returncode == 1
    assert "modes.expected" in gated.stdout
    config = tmp_path / "driftprint.yaml"
    modes = [{"name": "migrate", "tools": BASELINE_SCRIPT.split()}, {"name": "help", "tools": ["search_docs"]}]
    config.write_text(json.dumps({"modes": {"expected": modes}}))
    assert run_driftprint("analyze", file, "--gate", "--config", config).returncode == 0


def test_too_few_runs_exit_with_3(tmp_path):
    process = run_driftprint("analyze", write_timed_traces(tmp_path, [BASELINE_SCRIPT] * 5))
    assert process.returncode == 3
    assert "verdicts start at 20" in process.stdout


@pytest.mark.parametrize(
    ("output", "expected_error"), [("traces.pb", "would be overwritten"), ("no/such", "does not exist")]
)
def test_invalid_output_path_is_rejected_and_the_input_is_unchanged(tmp_path, output, expected_error):
    file = write_timed_traces(tmp_path, [BASELINE_SCRIPT])
    before = file.read_bytes()
    process = run_driftprint("analyze", file, "--events", tmp_path / output)
    assert (process.returncode, expected_error in process.stderr, file.read_bytes()) == (2, True, before)


def test_markup_and_escape_sequences_in_names_are_escaped(tmp_path):
    file = write_timed_traces(
        tmp_path, ["[bold]get[/x]"] * 25 + ["[link=x]drop_it\x1b[2J"], agent="[/red]\x1b]0;title\x07"
    )
    process = run_driftprint("analyze", file)
    assert (process.returncode, "\x1b" in process.stdout) == (1, False)
    assert "[bold]get[/x]" in process.stdout
    assert "[link=x]drop_it" in process.stdout


def test_ascii_stdout_replaces_other_characters(tmp_path):
    process = run_driftprint(
        "analyze", write_timed_traces(tmp_path, [BASELINE_SCRIPT] * 25), env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (process.returncode, "inspect_schema ? create_backup" in process.stdout) == (0, True)


def test_progress_bar_is_shown_if_stderr_is_a_terminal(tmp_path):
    primary_fd, secondary_fd = pty.openpty()
    with write_timed_traces(tmp_path, [BASELINE_SCRIPT] * 25).open("rb") as stream:
        environment = os.environ | {"TERM": "xterm"}
        process = subprocess.run(
            [*DRIFTPRINT, "analyze", "-", "--json"],
            stdin=stream,
            stdout=subprocess.PIPE,
            stderr=secondary_fd,
            env=environment,
        )
    assert b"Reading" in os.read(primary_fd, 65536)
    assert json.loads(process.stdout)["agents"][0]["runs"] == 25
    os.close(primary_fd)
    os.close(secondary_fd)
