"""Every host gives the findings of `analyze`, at any arrival rate."""

import json
from itertools import batched
from random import Random

import pytest

from driftprint.analysis import offline
from driftprint.config.root import Settings
from driftprint.model.findings import FindingLabel
from driftprint.model.run import SECOND
from driftprint.pipeline.assembly.stage_output import merge_outcomes
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.server.worker.simulation import WorkerSimulation
from tests.support.assembly import AssemblyHarness
from tests.support.programs import wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request, write_requests
from tests.support.state import InMemoryCheckpoint

RUN_COUNT, OUTAGE_START = 600, 500


def make_paused_spans(script, **options):
    """Return a run with a gap that could hide a model call, so that it waits `straggler_seconds`."""
    spans = make_agent_spans(script, **options)
    spans[-1].end_time_unix_nano += 3 * SECOND
    return spans


def generate_requests(has_outage, runs_per_request=25):
    """Return the requests of an agent in which 5% of runs fail, pause and retry. In an outage, all skip a step."""
    random, runs = Random(0), []
    for index in range(RUN_COUNT):
        options = {"trace": index + 1, "start": START + index * 60 * SECOND}
        if has_outage and index >= OUTAGE_START:
            runs.append(make_agent_spans("look", **options))
        elif random.random() < 0.05:
            runs.append(make_paused_spans("look save! save", **options))
        else:
            runs.append(make_agent_spans("look save", **options))
    chunks = batched(runs, runs_per_request, strict=False)
    return [make_trace_request([span for run in chunk for span in run]) for chunk in chunks]


def analyze_requests(directory, requests):
    path = write_requests(directory / "traces.pb", requests)
    return merge_outcomes(list(offline.analyze_files([path], Settings(), Profiler(Settings()), pytest.fail)))


@pytest.mark.slow
@pytest.mark.parametrize("has_outage", [False, True])
@pytest.mark.parametrize("interval_seconds", [0, 0.3, 3, 30])
def test_streaming_pipeline_equals_analyze(tmp_path, interval_seconds, has_outage):
    requests, settings = generate_requests(has_outage), Settings()
    pipeline, checkpoint = AnalysisPipeline(settings), InMemoryCheckpoint()
    translator, outcomes, now = RequestTranslator(settings, b""), [], 0
    for request in requests:
        outcomes.append(pipeline.process(translator.translate(Signal.TRACES, request), now))
        now += round(interval_seconds * SECOND)
    for second in range(15):
        outcomes.append(pipeline.advance(now + second * SECOND))
        if second % 5 == 0:
            pipeline = checkpoint.save_state(pipeline).restore_state(AnalysisPipeline(settings))
    outcome, expected = merge_outcomes(outcomes), analyze_requests(tmp_path, requests)
    assert (outcome.verdicts, outcome.findings) == (expected.verdicts, expected.findings)
    onsets = [finding.incident.onset for finding in outcome.findings if finding.label == FindingLabel.DRIFTED]
    assert onsets == [START + OUTAGE_START * 60 * SECOND] * has_outage


@pytest.mark.slow
def test_worker_scores_a_backlog_in_order_of_start(tmp_path):
    worker = WorkerSimulation(tmp_path, Settings(), restart_after_commit=True)
    for index, request in enumerate(generate_requests(has_outage=False)):
        worker.send_request(index % 2, 0, request)
    for start in range(0, 20, 4):
        worker.send_ticks(start, start + 4)
        worker.flush_stages()
    starts = worker.read_runs("start")
    assert (len(starts), starts, worker.get_findings()) == (RUN_COUNT, sorted(starts), [])


def test_run_is_delayed_only_behind_an_earlier_one_and_keeps_its_content():
    harness = AssemblyHarness(keep_content=True)
    first, paused, last = (
        make_spans("look", start=START + index * 60 * SECOND, content=True, answer=str(index))
        for index, make_spans in enumerate([make_agent_spans, make_paused_spans, make_agent_spans])
    )
    harness.send(last + paused + first)
    assert [content.answer for content in harness.advance_clock(3).contents] == ["0"]
    assert [content.answer for content in harness.advance_clock(10).contents] == ["0", "1", "2"]


def test_unfinished_trace_delays_no_run():
    harness = AssemblyHarness()
    harness.send(make_agent_spans("look save", start=START)[:2] + make_agent_spans("look", start=START + 60 * SECOND))
    assert len(harness.advance_clock(3).runs) == 1


@pytest.mark.slow
@pytest.mark.parametrize("has_outage", [False, True])
def test_service_equals_analyze_under_a_burst_and_ignores_a_backfill(tmp_path, has_outage):
    requests, events_path = generate_requests(has_outage), tmp_path / "events.jsonl"
    expected = [finding.id for finding in analyze_requests(tmp_path, requests).findings]
    old_runs = [make_agent_spans("look! look!", start=START - (10_000 - index) * 60 * SECOND) for index in range(100)]
    telemetry = {"settle_seconds": 0.5, "straggler_seconds": 3}
    with ServiceProcess(tmp_path / "service", "--events", events_path, settings={"telemetry": telemetry}) as service:
        for request in requests:
            service.send_grpc(request)
        service.wait_for_runs(RUN_COUNT)
        service.send_grpc(make_trace_request([span for run in old_runs for span in run]))
        wait_until(lambda: service.get_metric("late_runs_total") == len(old_runs))
        assert service.get_metric("last_run_timestamp_seconds") > START / SECOND
        assert (service.get_metric("findings_total"), service.get_metric("drift_active")) == (len(expected), has_outage)
        wait_until(lambda: all(json.dumps(finding_id) in events_path.read_text() for finding_id in expected))
