"""Tests of small inputs, recorded from real producers or written in their shapes. `expected.json` is model-labelled."""

import json
import random
from pathlib import Path

import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from driftprint.analysis.offline import read_runs
from driftprint.cli.report.runs import RunListing
from driftprint.config.root import Settings
from driftprint.receiver.files.reader import read_requests
from tests.support.assembly import AssemblyHarness

DIRECTORIES = sorted((Path(__file__).parent / "inputs").iterdir())
each_input = pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: directory.name)


def split_request(signal, body):
    """Yield one serialized request per span or log record."""
    request_type, kind, field = (
        (TracesData, "spans", "spans") if signal == "traces" else (LogsData, "logs", "log_records")
    )
    for resource in getattr(request_type.FromString(body), f"resource_{kind}"):
        for scope in getattr(resource, f"scope_{kind}"):
            for item in getattr(scope, field):
                part = {"resource": resource.resource, f"scope_{kind}": [{"scope": scope.scope, field: [item]}]}
                yield request_type(**{f"resource_{kind}": [part]}).SerializeToString()


def select_expected_keys(actual, expected):
    """Return `actual` without the dictionary keys that `expected` lacks."""
    if isinstance(expected, dict):
        return {key: select_expected_keys(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list) and actual and len(actual) == len(expected):
        return list(map(select_expected_keys, actual, expected, strict=True))
    return actual


def assert_expected_runs(runs, directory):
    expected = json.loads((directory / "expected.json").read_text())["runs"]
    assert select_expected_keys(list(RunListing(runs, Settings()).to_records()), expected) == expected


@pytest.mark.slow
@each_input
def test_file_gives_the_expected_runs(directory):
    batches = read_runs(sorted(directory.glob("input.*")), Settings(), pytest.fail)
    assert_expected_runs([run for batch in batches for run in batch], directory)


@pytest.mark.slow
@each_input
@pytest.mark.parametrize("seed", range(2))
def test_shuffled_and_duplicated_spans_give_the_expected_runs(directory, seed):
    requests = read_requests(sorted(directory.glob("input.*")), pytest.fail)
    bodies = [(signal, part) for signal, body in requests for part in split_request(signal, body)] * 2
    random.Random(seed).shuffle(bodies)
    harness = AssemblyHarness()
    for signal, body in bodies:
        harness.receive(signal, body).advance_clock(0.02)
    assert_expected_runs(harness.restart().finish(), directory)
