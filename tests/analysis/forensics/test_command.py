"""End-to-end tests of `driftprint forensics` and `driftprint agents` on a data directory of the real service."""

import csv
import io
import json
import os
from random import Random

import pytest

from driftprint.model.errors import ExitCode
from driftprint.model.run import SECOND
from tests.support.programs import run_driftprint, wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request

pytestmark = pytest.mark.slow

AGENT_NAME = "=[red]support\x1b[2J"
FAULTY_FINGERPRINT = "=cmd|[/bad]"
RUN_COUNT = 300


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    rng, spans = Random(0), []
    for index in range(RUN_COUNT):
        harmless = f"fp_{index // 75 + rng.randrange(2)}"
        is_faulty = index >= 160 and rng.random() < 0.5
        script = rng.choice(["look refund" if is_faulty else "look check refund"] * 2 + ["faq"])
        fingerprint, start = FAULTY_FINGERPRINT if is_faulty else harmless, START + index * 60 * SECOND
        spans += make_agent_spans(script, agent=AGENT_NAME, vendor_fingerprint=fingerprint, start=start)
    with ServiceProcess(tmp_path_factory.mktemp("service")) as service:
        service.send_grpc(make_trace_request(spans))
        service.wait_for_runs(RUN_COUNT)
        directory = service.data_directory
        wait_until(lambda: f'"runs": {RUN_COUNT},' in run_forensics(directory, AGENT_NAME, "--json").stdout)
        service.stop()
    return directory


def run_forensics(data_directory, *arguments):
    environment = os.environ | {"TZ": "XST-2", "COLUMNS": "100"}
    return run_driftprint("forensics", *arguments, "--data-dir", data_directory, env=environment)


def test_injected_fingerprint_is_attributed_among_harmless_rotations(data_directory):
    result = run_forensics(data_directory, AGENT_NAME, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, [cause["value"] for cause in report["causes"]]) == (ExitCode.OK, [FAULTY_FINGERPRINT])
    assert [usage["value"] for usage in report["vendors"] if usage["standing"] == "likely_cause"] == [
        FAULTY_FINGERPRINT
    ]
    assert [usage["kind"] for usage in report["vendors"]].count("vendor_fingerprint") == 6


def test_terminal_output_uses_local_time_and_escapes_telemetry_text(data_directory):
    output = run_forensics(data_directory, AGENT_NAME).stdout
    assert output.startswith("=[red]support\\x1b[2J  300 runs, 2026-09-21 16:13 XST")
    assert f"Likely cause 1: vendor fingerprint {FAULTY_FINGERPRINT}" in output
    assert "association" in output
    assert "\x1b" not in output


@pytest.mark.parametrize("arguments", [[AGENT_NAME], []])
def test_no_csv_cell_is_a_formula(data_directory, arguments):
    output = run_forensics(data_directory, *arguments, "--csv").stdout
    rows = list(csv.reader(io.StringIO(output), quoting=csv.QUOTE_NONNUMERIC))
    text_cells = [cell for row in rows for cell in row if isinstance(cell, str)]
    assert f"'{FAULTY_FINGERPRINT}" in text_cells
    assert [cell for cell in text_cells if cell.startswith(("=", "+", "-", "@"))] == []
    assert {len(row) for row in rows} == {len(rows[0])}


def test_report_covers_the_fleet_if_no_agent_is_given(data_directory):
    output = run_forensics(data_directory, "--vendor", FAULTY_FINGERPRINT).stdout
    assert f"moved with vendor fingerprint {FAULTY_FINGERPRINT}" in output


def test_empty_time_range_is_insufficient_evidence(data_directory):
    result = run_forensics(data_directory, AGENT_NAME, "--until", "2020-01-01")
    assert result.returncode == ExitCode.INSUFFICIENT_EVIDENCE
    assert "too little evidence" in result.stdout


def test_invalid_arguments_are_reported(data_directory, tmp_path):
    for result, expected_message in (
        (run_forensics(data_directory, AGENT_NAME.replace("supp", "sup")), "Did you mean"),
        (run_forensics(data_directory, AGENT_NAME, "--since", "a while"), "since='a while' is not a time"),
        (run_forensics(tmp_path, AGENT_NAME), "no Driftprint data"),
    ):
        assert (result.returncode, result.stdout) == (2, "")
        assert expected_message in result.stderr


def test_agents_and_profiles_are_listed_without_the_service(data_directory):
    (agent,) = json.loads(run_driftprint("agents", "--json", "--data-dir", data_directory).stdout)
    assert (agent["name"], agent["runs"]) == (AGENT_NAME, RUN_COUNT)
    short_digest = agent["profiles"][0]["fingerprint"]["sum"][7:19]
    assert short_digest in run_driftprint("agents", AGENT_NAME, "--data-dir", data_directory).stdout


def test_an_unknown_segment_has_too_little_evidence(data_directory):
    result = run_forensics(data_directory, AGENT_NAME, "--segment", "acme")
    assert (result.returncode, "no run of segment acme" in result.stdout) == (ExitCode.INSUFFICIENT_EVIDENCE, True)
    assert "needs an AGENT" in run_forensics(data_directory, "--segment", "acme").stderr
