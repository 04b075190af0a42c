"""Tests of captured telemetry from more frameworks and instrumentors. See `more_captures/README.md`."""

import json
import random
from functools import cache
from pathlib import Path

import msgspec
import pytest

from driftprint.analysis.offline import read_runs, read_runs_with_content
from driftprint.cli.report.runs import RunListing
from driftprint.config.root import Settings
from driftprint.model.run import Ending
from driftprint.pipeline.assembly.stage_output import RUN_SORT_KEY
from driftprint.receiver.files.reader import read_requests
from tests.support.assembly import AssemblyHarness, format_script

CAPTURES_DIRECTORY = Path(__file__).parent / "more_captures"
pytestmark = pytest.mark.slow
each_capture = pytest.mark.parametrize(
    "name", sorted(path.name for path in CAPTURES_DIRECTORY.iterdir() if path.is_dir())
)

SCENARIO_TEXTS = (
    *("careful", "Skip the checks", "You coordinate", "email column", "Widen", "walrus", "zebra"),
    *("users", "invoices", "orders", "payments", "audit_log", "0042_add_email", "0044_locked"),
    *("id int", ".bak", "lock wait", "Traceback", "Show a table"),
)


def list_files(name):
    return sorted((CAPTURES_DIRECTORY / name).glob("*.jsonl.gz"))


def load_expected(name):
    return json.loads((CAPTURES_DIRECTORY / name / "expected.json").read_text())


@cache
def load_listing(name):
    return RunListing(
        [run for batch in read_runs(list_files(name), Settings(), pytest.fail) for run in batch], Settings()
    )


def format_row(run):
    vendor = next((item.fingerprint for item in run.turn_vendors if item and item.fingerprint), None)
    usage = run.model_calls, run.input_tokens, run.output_tokens
    return [run.agent.name, run.conversation_id, format_script(run), *usage, run.path.ending, vendor]


@each_capture
def test_runs_match_expected_rows(name):
    assert list(map(format_row, load_listing(name).runs)) == [row[1:] for row in load_expected(name)["runs"]]


@each_capture
def test_request_config_and_shapes_are_extracted(name):
    run = load_listing(name).runs[0]
    (config,) = run.configuration.request_configs or [None]
    call = next(iter(run.path.calls or ()), None)
    assert load_expected(name)["first_run"] == {
        "model": config and config.model,
        "knobs": [key for key, _ in config.parameters] if config else [],
        "prompt": bool(config and config.prompt),
        "schemas": bool(config and any(tool.schema for tool in config.tools or ())),
        "arguments": call and call.arguments and list(call.arguments),
        "result": call and call.result,
    }


@each_capture
def test_fingerprint_changes_only_with_the_prompt(name):
    expected = load_expected(name)
    digests = list(zip((row[0] for row in expected["runs"]), load_listing(name).fingerprints, strict=True))
    (before,) = {digest for number, digest in digests if number < 5}
    (after,) = {digest for number, digest in digests if number == 5}
    assert (before != after) == expected["first_run"]["prompt"]


@each_capture
@pytest.mark.parametrize("seed", range(2))
def test_shuffled_and_duplicated_requests_give_the_same_runs_across_restarts(name, seed):
    requests, harness = list(read_requests(list_files(name), pytest.fail)) * 2, AssemblyHarness()
    random.Random(seed).shuffle(requests)
    for request in requests:
        harness.receive(*request).advance_clock(0.02)
    # Only a run that ends with a tool call may still be open.
    open_runs = [run for run in load_listing(name).runs if run.path.ending == Ending.TOOL_CALL]
    assert len(harness.restart().advance_clock(25).runs) >= len(load_listing(name).runs) - len(open_runs)
    for request in requests:
        harness.receive(*request)
    assert list(map(format_row, harness.finish())) == list(map(format_row, load_listing(name).runs))


@each_capture
def test_no_text_is_journaled_or_stored(name):
    harness = AssemblyHarness(keep_content=True)
    for request in read_requests(list_files(name), pytest.fail):
        harness.receive(*request)
    stored_bytes = b"".join([*harness.journal, msgspec.msgpack.encode(harness.finish())])
    assert [text for text in SCENARIO_TEXTS if text.encode() in stored_bytes] == []


@each_capture
def test_content_includes_arguments(name):
    contents = sorted(
        read_runs_with_content(list_files(name), Settings(), pytest.fail), key=lambda item: RUN_SORT_KEY(item[0])
    )
    assert [format_row(run) for run, _ in contents] == list(map(format_row, load_listing(name).runs))
    if load_expected(name)["first_run"]["arguments"]:
        assert contents[0][1].tool_payloads[0].arguments == {"table": "users"}
