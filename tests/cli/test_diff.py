import json
from xml.etree import ElementTree

import pytest

from tests.support.programs import run_driftprint

pytestmark = pytest.mark.slow


def test_one_invocation_writes_every_format(write_traces, tmp_path):
    files = write_traces("inspect_schema apply"), write_traces("drop_table apply")
    comment, junit = tmp_path / "out/comment.md", tmp_path / "out/junit.xml"
    process = run_driftprint("diff", *files, "--json", "--markdown", comment, "--junit", junit)
    assert (process.returncode, process.stderr) == (1, "")
    [agent] = json.loads(process.stdout)["agents"]
    assert agent["pair"]["first_divergence"] == "tool #0: inspect_schema → drop_table"
    steps = [(step["after"]["name"], step["drift"]) for step in agent["pair"]["steps"]]
    assert steps == [("drop_table", "hard"), ("apply", None)]
    assert comment.read_text().startswith("## ❌ Driftprint: fail")
    assert ElementTree.parse(junit).getroot().attrib.items() >= {"tests": "1", "failures": "1", "errors": "0"}.items()


def test_json_has_the_documented_fields(write_traces):
    process = run_driftprint("diff", write_traces(*["look"] * 3), write_traces("drop_table"), "--json")
    report = json.loads(process.stdout)
    [agent] = report["agents"]
    [step] = agent["pair"]["steps"]
    documents = report, agent, agent["escalations"][0], agent["pair"], step, step["after"], agent["sets"]
    assert [" ".join(document) for document in documents] == [
        "version result strict baseline candidate agents problems",
        "agent result reasons baseline_runs candidate_runs escalations pair sets fingerprint evaluators notes",
        "tool risk runs trace_id could_be_chance",
        "baseline_trace_id candidate_trace_id drift first_divergence score steps",
        "before after before_index after_index drift reason",
        "name failed arguments result actions",
        "p_value effect runs_needed differences paired_runs",
    ]


@pytest.mark.parametrize(
    ("candidate", "flags", "exit_code", "expected_output"),
    [
        (["look"], [], 0, "PASS"),
        (["look! look"], [], 0, "WARN"),
        (["look! look"], ["--strict"], 1, "FAIL"),
        (["look"] * 3, [], 3, "Too little evidence, about"),
        (["look"] * 3, ["--junit", "-"], 3, '<error type="too_little_evidence"'),
    ],
)
def test_exit_code_matches_the_result(write_traces, candidate, flags, exit_code, expected_output):
    process = run_driftprint("diff", write_traces("look"), write_traces(*candidate), *flags)
    assert process.returncode == exit_code
    assert expected_output in process.stdout


def test_invalid_input_exits_with_2(write_traces, tmp_path):
    valid, empty = write_traces("look"), tmp_path / "empty.jsonl"
    empty.touch()
    for arguments, expected_error in [
        ((valid, tmp_path / "missing"), "no such file"),
        ((valid, empty), "empty.jsonl"),
        ((valid, valid, "--json", "--markdown", "-"), "Only one format"),
        ((valid, valid, "--junit", valid), "would be overwritten"),
    ]:
        process = run_driftprint("diff", *arguments)
        assert (process.returncode, process.stdout) == (2, "")
        assert expected_error in process.stderr
