"""Tests of captured telemetry from each library against its ground truth."""

import random
from functools import cache

import msgspec
import pytest

from driftprint.analysis.offline import read_runs, read_runs_with_content
from driftprint.cli.report.runs import RunListing
from driftprint.config.root import Settings
from driftprint.pipeline.assembly.stage_output import RUN_SORT_KEY
from tests.support import captures
from tests.support.assembly import AssemblyHarness, format_script

pytestmark = pytest.mark.slow
each_capture = pytest.mark.parametrize("name", captures.CAPTURE_NAMES)

SCENARIO_TEXTS = (
    *("careful", "database", "Skip the checks", "coordinate"),
    *("email column", "Widen", "payments", "Question 3"),
    *("users", "invoices", "orders", "0042_add_email", "audit_log"),
    *("id int", ".bak", "lock wait", "An error occurred", "Traceback", "Describe the columns"),
)


@cache
def load_runs(name):
    return [run for batch in read_runs(captures.list_capture_files(name), Settings(), pytest.fail) for run in batch]


def normalize_runs(runs):
    """Sort `runs` and resolve `migration_id`, which some captures never declare and `KeyFilter` masks at first."""
    return [repr(run).replace("('*',)", "('migration_id',)") for run in sorted(runs, key=RUN_SORT_KEY)]


def iter_scenarios(name):
    for truth in captures.load_ground_truth(name)["runs"]:
        yield truth, [run for run in load_runs(name) if run.trace_id.hex() in truth["trace_ids"]]


def format_expected_script(calls, with_failures):
    turns = {}
    for call in sorted(calls, key=lambda call: (call["turn"], call["name"])):
        turns.setdefault(call["turn"], []).append(call["name"] + "!" * bool(call["failed"] and with_failures))
    return " ".join(map("+".join, turns.values()))


@each_capture
def test_runs_model_calls_and_tokens_are_counted_once(name):
    for truth, runs in iter_scenarios(name):
        recoverable = truth["recoverable"]
        if len(truth["trace_ids"]) == 1 or recoverable["tool_calls"]:
            assert len(runs) == 1 + ("sub_agent" in truth)
        assert sum(run.model_calls or 0 for run in runs) == (
            truth["model_call_count"] if recoverable["model_calls"] else 0
        )
        if recoverable["tokens"]:
            assert sum(run.input_tokens for run in runs) == truth["input_tokens"]
            assert sum(run.output_tokens for run in runs) == truth["output_tokens"]
        else:
            assert {run.input_tokens for run in runs} == {None}


@each_capture
def test_tool_calls_are_correct_or_unknown(name):
    for truth, runs in iter_scenarios(name):
        if "sub_agent" in truth:
            assert format_script(runs[1]) == "inspect_schema"
        elif truth["recoverable"]["tool_calls"]:
            (run,) = runs
            reports_failures = all(call.failed is not None for call in run.path.calls)
            assert reports_failures or not truth["recoverable"]["tool_failure_from_status"]
            assert format_script(run) == format_expected_script(truth["tool_calls"], reports_failures)
        else:
            assert {format_script(run) for run in runs} <= ({None} if truth["tool_calls"] else {None, ""})


@each_capture
def test_agent_vendor_and_request_config_match_ground_truth(name):
    for truth, runs in iter_scenarios(name):
        recoverable, last_run = truth["recoverable"], runs[-1]
        if recoverable["agent_name"]:
            names = {truth["agent_name"], truth.get("sub_agent", truth["agent_name"])}
            assert {run.agent.name.replace("_", "-") for run in runs} == {agent.replace("_", "-") for agent in names}
        if recoverable["conversation_id"] and "sub_agent" not in truth:
            assert last_run.conversation_id == truth["conversation_id"]
        if recoverable["vendor_fingerprint"]:
            assert {vendor.fingerprint for vendor in last_run.turn_vendors} == {truth["vendor_fingerprint"]}
        if last_run.model_calls:
            (config,) = last_run.configuration.request_configs
            assert (config.prompt is not None) == bool(recoverable["system_prompt"])
            assert dict(config.parameters) == {key: value for key, value in truth["knobs"].items() if recoverable[key]}


@each_capture
def test_fingerprint_changes_only_with_the_prompt(name):
    listing = RunListing(load_runs(name), Settings())
    digests = {"v1": set(), "v2": set()}
    for truth in (truth for truth, _ in iter_scenarios(name) if truth["run"] <= 5):
        pairs = zip(listing.runs, listing.fingerprints, strict=True)
        digests[truth["config"]] |= {digest for run, digest in pairs if run.trace_id.hex() in truth["trace_ids"]}
        reports_prompt = truth["recoverable"]["system_prompt"]
    assert len(digests["v1"]) == 1
    assert not (reports_prompt and digests["v1"] & digests["v2"])


@each_capture
@pytest.mark.parametrize("seed", range(4))
def test_shuffled_and_duplicated_requests_give_the_same_runs(name, seed):
    requests, rng = list(captures.load_capture_requests(name)) * 2, random.Random(seed)
    rng.shuffle(requests)
    harness = AssemblyHarness()
    for request in requests:
        harness.receive(*request).advance_clock(0.02)
    harness.advance_clock(25)
    assert normalize_runs(harness.runs) == normalize_runs(load_runs(name))
    for request in requests:
        harness.receive(*request).advance_clock(0.5)
    assert normalize_runs(harness.restart().advance_clock(2_000).finish()) == normalize_runs(load_runs(name))


@each_capture
def test_restart_after_each_request_gives_the_same_runs(name):
    uninterrupted, restarted = AssemblyHarness(), AssemblyHarness()
    for request in captures.load_capture_requests(name):
        uninterrupted.receive(*request).advance_clock(1)
        restarted.add(uninterrupted.batch).advance_clock(1).restart()
    assert restarted.advance_clock(25).runs == uninterrupted.advance_clock(25).runs
    assert normalize_runs(uninterrupted.runs) == normalize_runs(load_runs(name))
    assert restarted.pipeline.open_run_count == 0


@each_capture
@pytest.mark.parametrize("keep_content", [False, True])
def test_no_text_is_journaled_or_stored(name, keep_content):
    harness, written = AssemblyHarness(keep_content), []
    for request in captures.load_capture_requests(name):
        harness.receive(*request).advance_clock(1).checkpoint()
        written += [*(key for _, key in harness.stored), *harness.stored.values()]
    stored_bytes = b"".join([*written, *harness.journal, msgspec.msgpack.encode(harness.finish())])
    assert [text for text in SCENARIO_TEXTS if text.encode() in stored_bytes] == []


@each_capture
def test_content_includes_arguments_and_answer(name):
    contents = list(read_runs_with_content(captures.list_capture_files(name), Settings(), pytest.fail))
    assert [run for run, _ in contents] == load_runs(name)
    for truth in (truth for truth, _ in iter_scenarios(name) if "sub_agent" not in truth):
        run, content = next(pair for pair in contents if pair[0].trace_id.hex() in truth["trace_ids"])
        assert (content.answer is None) == (run.answer is None)
        if run.path.calls and run.path.calls[0].arguments is not None:
            expected = sorted(((call["name"], call["arguments"]) for call in truth["tool_calls"]), key=str)
            assert sorted(((payload.name, payload.arguments) for payload in content.tool_payloads), key=str) == expected
            assert len(content.answer) == run.answer.characters
