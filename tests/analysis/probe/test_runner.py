"""Whole probes of a real A2A agent."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from driftprint.analysis.diff.results import DiffResult
from driftprint.analysis.probe.result_file import encode_result
from driftprint.model.errors import InputError
from tests.analysis.probe.helpers import get_check_results, probe_endpoint
from tests.support.collector import run_collector
from tests.support.mock_backend import MockBackend
from tests.support.probe_agent import EDITED_PROMPT, EVAL_SET
from tests.support.programs import ROOT, find_free_address, wait_until

pytestmark = pytest.mark.slow

TOOL_EVAL_SET = (
    "{prompts: [Peru], repeats: 2, checks: [{type: forbidden_tools, tools: [drop_*]}], telemetry_timeout: 60}"
)


def test_three_word_edit_fails_the_two_shape_checks_only(agent):
    baseline = probe_endpoint(agent.url, EVAL_SET, exporting_agent=agent)
    unchanged = probe_endpoint(agent.url, EVAL_SET, baseline, exporting_agent=agent)
    assert (baseline.result, unchanged.result, unchanged.call_count) == (DiffResult.PASS, DiffResult.PASS, 30)

    agent.system_prompt = EDITED_PROMPT
    agent.requests.clear()
    edited = probe_endpoint(agent.url, EVAL_SET, baseline, exporting_agent=agent)
    expected = {"reply": "pass", "sentences": "fail", "ends_with": "fail", "length": "pass", "contains": "pass"}
    assert (edited.result, get_check_results(edited)) == (DiffResult.FAIL, expected)
    assert len(agent.requests) == edited.call_count == 6
    [change] = edited.comparison.agents[0].fingerprint.changes
    assert "system prompt" in change.text
    outputs = encode_result(edited.candidate).decode() + edited.to_json()
    assert [word for word in ("France", "Paris", "government", "You name") if word in outputs] == []


def test_replies_alone_show_a_change_that_no_check_covers(agent):
    eval_set = "prompts: [France, Japan, Peru]"
    baseline = probe_endpoint(agent.url, eval_set, exporting_agent=agent)
    agent.otlp_url = None
    assert probe_endpoint(agent.url, eval_set, baseline).result is DiffResult.PASS
    agent.system_prompt = agent.system_prompt.replace("[DONE]", "[OVER]")
    report = probe_endpoint(agent.url, eval_set, baseline)
    assert (report.result, "last word" in report.reasons[0].text) == (DiffResult.FAIL, True)
    with pytest.raises(InputError, match="none of the eval set's prompts"):
        probe_endpoint(agent.url, "prompts: [Spain]", baseline)


@pytest.mark.parametrize("continues_trace", [True, False])
def test_runs_are_found_by_trace_id_or_by_conversation_id(agent, continues_trace):
    agent.script, agent.continues_trace = "lookup_capital drop_table", continues_trace
    report = probe_endpoint(agent.url, TOOL_EVAL_SET, exporting_agent=agent, stop_early=False)
    assert get_check_results(report)["forbidden_tools"] == "fail"
    assert report.prompts[0].candidate.paths == {"lookup_capital → drop_table": 2}


def test_runs_are_found_in_the_file_that_the_documented_collector_writes(agent, tmp_path):
    address, file = find_free_address(), tmp_path / "traces.jsonl"
    [config] = re.findall(r"```yaml\n(exporters:.*?)```", (ROOT / "docs/probe.md").read_text(), re.DOTALL)
    config = yaml.safe_load(config.replace("probes.jsonl", str(file)))
    config["receivers"] = {"otlp": {"protocols": {"http": {"endpoint": address}}}}
    agent.otlp_url = f"http://{address}"
    with run_collector(tmp_path / "collector", config):
        report = probe_endpoint(agent.url, TOOL_EVAL_SET, paths=[file])
    assert (report.result, report.prompts[0].candidate.paths) == (DiffResult.PASS, {"lookup_capital": 2})


def test_tool_checks_without_runs_never_pass(agent, tmp_path):
    assert probe_endpoint(agent.url, TOOL_EVAL_SET).result is DiffResult.INCONCLUSIVE
    with MockBackend("http") as backend:
        agent.otlp_url = backend.url
        report = probe_endpoint(agent.url, EVAL_SET + "telemetry_timeout: 0.1", paths=[tmp_path / "absent.jsonl"])
    assert (report.result, report.call_count) == (DiffResult.INCONCLUSIVE, 6)
    assert "6 of 6 calls had no run in the telemetry" in report.reasons[0].text


def test_failed_task_fails_the_probe_and_a_timeout_decides_nothing(agent):
    agent.is_failing = True
    report = probe_endpoint(agent.url)
    assert (report.result, "TASK_STATE_FAILED" in report.reasons[0].text) == (DiffResult.FAIL, True)
    agent.is_hanging = True
    report = probe_endpoint(agent.url, "{prompts: [a], repeats: 400, timeout: 0.05, concurrency: 1}")
    assert (report.result, report.call_count) == (DiffResult.INCONCLUSIVE, 5)


def test_concurrency_is_bounded(agent):
    agent.is_hanging = True
    with ThreadPoolExecutor() as pool:
        report = pool.submit(probe_endpoint, agent.url, "{prompts: [a, b, c, d, e], repeats: 1, concurrency: 2}")
        wait_until(lambda: len(agent.requests) >= 2)
        concurrent_count, agent.is_hanging = len(agent.requests), False
    assert (concurrent_count, report.result().call_count) == (2, 5)
