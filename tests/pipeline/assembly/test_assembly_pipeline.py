"""Captures, sent to the real service."""

import random

import pytest

from driftprint.analysis.offline import read_runs
from driftprint.config.root import Settings
from tests.support import captures
from tests.support.service import ServiceProcess

DIFFICULT_CAPTURES = (
    "google-adk-1.14.default",
    "langsmith-langgraph.default",
    "mcp-pydantic-ai.default",
    "openinference-langgraph.plus-openai",
    "otel-openai-v2.default",
)


@pytest.mark.slow
def test_captures_shuffled_and_duplicated_give_the_runs_of_their_files(tmp_path):
    # Every trace gets the same long timeout, so that a stalled machine cannot truncate one.
    timeouts = dict.fromkeys(("settle_seconds", "straggler_seconds", "timeout_seconds"), 15)
    rng, runs = random.Random(0), []
    with ServiceProcess(tmp_path, settings={"telemetry": timeouts}) as service:
        for name in DIFFICULT_CAPTURES:
            runs += [
                run for batch in read_runs(captures.list_capture_files(name), Settings(), pytest.fail) for run in batch
            ]
            requests = list(captures.load_capture_requests(name)) * 2
            rng.shuffle(requests)
            for signal, body in requests:
                service.send_http(body, signal).raise_for_status()
        service.wait_for_runs(len(runs))
