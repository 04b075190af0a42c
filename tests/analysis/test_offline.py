"""The pipeline on files, and `driftprint runs`."""

import json
import random

import pytest

from driftprint.analysis import offline
from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.support.assembly import format_script
from tests.support.programs import run_driftprint
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_span, make_trace_request, write_requests


def run_runs_command(*arguments):
    return run_driftprint("runs", *arguments)


def read_all_runs(file):
    return [run for batch in offline.read_runs([file], Settings(), pytest.fail) for run in batch]


def test_a_file_in_any_order_gives_complete_runs_in_start_order(tmp_path):
    spans = [span for day in range(60) for span in make_agent_spans("look save", start=START + day * 86_400 * SECOND)]
    random.Random(1).shuffle(spans)
    runs = read_all_runs(write_requests(tmp_path / "traces", [make_trace_request([span]) for span in spans]))
    assert [(format_script(run), run.start) for run in runs] == [
        ("look save", START + day * 86_400 * SECOND) for day in range(60)
    ]


def test_a_file_larger_than_the_reorder_buffer_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "SPANS_PER_SECOND", 20)
    monkeypatch.setattr(offline, "REORDER_BUFFER_SIZE", 30)
    monkeypatch.setattr(offline, "RUN_BATCH_SIZE", 10)
    file = write_requests(tmp_path / "traces", [make_trace_request(make_agent_spans("look")) for _ in range(300)])
    batches = list(offline.read_runs([file], Settings(), pytest.fail))
    starts = [run.start for batch in batches for run in batch]
    assert (len(starts), starts) == (300, sorted(starts))
    assert len(batches) > 10


def test_files_and_the_live_pipeline_produce_the_same_findings(tmp_path):
    requests = [
        make_trace_request(make_agent_spans("look save" if index < 60 else "drop_table")) for index in range(100)
    ]
    file, settings = write_requests(tmp_path / "traces", requests), Settings()
    from_file = list(offline.analyze_files([file], settings, Profiler(settings), pytest.fail))
    pipeline, translator = AnalysisPipeline(settings), RequestTranslator(settings, settings.fingerprint.key.encode())
    live = [
        pipeline.process(translator.translate(Signal.TRACES, body), index * SECOND)
        for index, body in enumerate(requests)
    ] + [pipeline.drain()]
    findings = [[finding for outcome in outcomes for finding in outcome.findings] for outcomes in (from_file, live)]
    assert findings[0] == findings[1]
    assert "escalation" in {finding.label for finding in findings[0]}


@pytest.mark.slow
def test_json_has_null_for_what_the_telemetry_cannot_show(tmp_path):
    chat = make_span("chat", {"gen_ai.operation.name": "chat"}, trace=2, start=START + SECOND)
    spans = make_agent_spans("look a+b!", trace=1, start=START, vendor_fingerprint="fp_1", conversation="c")
    result = run_runs_command(
        write_requests(tmp_path / "traces", [make_trace_request([chat]), make_trace_request(spans)]), "--json"
    )
    full, minimal = map(json.loads, result.stdout.splitlines())
    calls = [(call["name"], call["failed"], call["turn"]) for call in full["tool_calls"]]
    assert calls == [("look", False, 1), ("a", False, 2), ("b", True, 2)]
    assert (full["trace_id"], full["agent"], full["conversation_id"]) == (f"{1:032x}", "migrator", "c")
    assert (full["model_calls"], full["input_tokens"], full["vendor_fingerprints"]) == (3, 1500, ["fp_1"])
    assert full["fingerprint"].startswith("sha256:")
    assert {minimal[key] for key in ("tool_calls", "input_tokens", "vendor_fingerprints", "conversation_id")} == {None}


@pytest.mark.slow
def test_runs_table_reports_missing_fields_and_escapes_control_characters(tmp_path):
    result = run_runs_command(
        write_requests(tmp_path / "traces", [make_trace_request(make_agent_spans("look save", agent="a\x1b[2Jb"))])
    )
    assert "look → save" in result.stdout
    assert "no system prompt seen" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.slow
def test_a_file_without_runs_is_described_and_exits_with_3(tmp_path):
    result = run_runs_command(write_requests(tmp_path / "traces", [make_trace_request([make_span("GET /")])]), "--json")
    assert (result.returncode, result.stdout) == (3, "")
    assert "no runs in 1 span from scripted: none describes" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name_prefix", ["", "chat"], ids=["framework", "client instrumentor"])
@pytest.mark.parametrize("starts_with_content", [True, False])
def test_switching_content_capture_is_never_drift(tmp_path, name_prefix, starts_with_content):
    def generate_requests():
        for index in range(300):
            content = starts_with_content == (index < 150)
            spans = make_agent_spans(["look save", "look", "look apply"][index % 3], content=content)
            root = make_span("POST /ask", trace=int.from_bytes(spans[0].trace_id), start=spans[0].start_time_unix_nano)
            yield make_trace_request(
                [span for span in spans if span.name.startswith(name_prefix)] + [root] * bool(name_prefix)
            )

    file, settings = write_requests(tmp_path / "traces", generate_requests()), Settings()
    outcomes = offline.analyze_files([file], settings, Profiler(settings), pytest.fail)
    assert {finding.kind for outcome in outcomes for finding in outcome.findings} == {"telemetry"}
