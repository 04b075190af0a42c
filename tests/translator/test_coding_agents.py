"""Properties of the coding agents' adapters. `test_inputs.py` checks the runs of each input."""

import random
from pathlib import Path

import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from driftprint.receiver.files.reader import read_requests
from tests.support.assembly import AssemblyHarness
from tests.support.spans import make_any_value

RECORDINGS = sorted((Path(__file__).parent / "inputs").glob("*-*.*.*-traces-and-events/input.jsonl.gz"))
each_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.parent.name)


def send_recording(path, signals=("traces", "logs")):
    harness = AssemblyHarness()
    for signal, body in read_requests([path], pytest.fail):
        if signal in signals:
            harness.receive(signal, body).advance_clock(0.5)
    return harness


def summarize_runs(harness):
    return [(run.agent.name.partition(":")[0], run.model_calls, run.input_tokens) for run in harness.finish()]


@pytest.mark.slow
@each_recording
@pytest.mark.parametrize("signal", ["traces", "logs"])
def test_either_signal_alone_gives_the_same_runs(path, signal):
    expected = summarize_runs(send_recording(path))
    assert summarize_runs(send_recording(path, [signal])) == expected
    assert len(expected) == 2


@each_recording
def test_runs_have_arguments_and_are_emitted_within_half_a_minute(path):
    harness = send_recording(path).advance_clock(30)
    assert len(harness.runs) == 2
    assert all(call.arguments for run in harness.runs for call in run.path.calls)
    assert len(harness.advance_clock(2_000).finish()) == 2


@each_recording
def test_no_text_is_stored(path):
    harness = send_recording(path).restart()
    stored = b"".join([*harness.journal, *harness.stored.values()])
    assert not [text for text in (b"hello", b"notes", b"SUBTASK", b"All done") if text in stored]


@pytest.mark.slow
@each_recording
@pytest.mark.parametrize("seed", range(3))
def test_attributes_of_the_wrong_type_fail_nothing(path, seed):
    rng, harness = random.Random(seed), AssemblyHarness(keep_content=True)
    values = ["", "-1", "9" * 30, "²", "{", -5, 2**62, float("nan"), True, b"\xff", ["a"], {"a": 1}]
    for signal, body in read_requests([path], pytest.fail):
        if signal == "traces":
            request = TracesData.FromString(body)
            items = [span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans]
            items += [event for span in items for event in span.events]
        else:
            request = LogsData.FromString(body)
            items = [
                item for group in request.resource_logs for scope in group.scope_logs for item in scope.log_records
            ]
        for attribute in (attribute for item in items for attribute in item.attributes if rng.random() < 0.15):
            attribute.value.CopyFrom(make_any_value(rng.choice(values)))
        harness.receive(signal, request.SerializeToString())
    assert harness.restart().finish()
