"""Escalation and counting for runs that are open, paused or over a limit, in both streaming hosts."""

from itertools import batched, product
from pathlib import Path

import msgspec
import pytest

from driftprint.analysis import offline
from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from driftprint.pipeline.assembly.stage_output import merge_outcomes
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.pipeline.assembly.helpers import make_standalone_calls
from tests.server.worker.simulation import WorkerSimulation
from tests.support.programs import wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request, write_requests
from tests.support.state import InMemoryCheckpoint

BASELINE_RUNS = 25


def make_baseline(script="look save", **options):
    return [span for _ in range(BASELINE_RUNS) for span in make_agent_spans(script, **options)]


class PipelineHarness:
    """Restarts the pipeline from a checkpoint after each request."""

    def __init__(self, *baselines, **limits):
        self.settings = msgspec.convert({"limits": limits}, Settings)
        self.pipeline, self.checkpoint = AnalysisPipeline(self.settings), InMemoryCheckpoint()
        self.translator, self.now, self.outcomes = RequestTranslator(self.settings, b"key"), 0, []
        for spans in baselines or [make_baseline()]:
            self.send(spans, 1_000)
        self.outcomes.clear()

    def send(self, spans, idle_seconds):
        batch = self.translator.translate(Signal.TRACES, make_trace_request(spans))
        self.outcomes.append(self.pipeline.process(batch, self.now))
        for _ in range(5):
            self.now += idle_seconds * SECOND // 5
            self.outcomes.append(self.pipeline.advance(self.now))
        self.pipeline = self.checkpoint.save_state(self.pipeline).restore_state(AnalysisPipeline(self.settings))
        return self

    @property
    def escalations(self):
        findings = merge_outcomes(self.outcomes).findings
        return [(finding.agent.name, finding.subject) for finding in findings if finding.kind == "risk"]

    @property
    def verdicts(self):
        return [(verdict.run.agent.name, verdict.match.label) for verdict in merge_outcomes(self.outcomes).verdicts]


@pytest.mark.parametrize("content", [False, True])
def test_an_open_run_escalates_within_seconds_and_only_once(content):
    harness, spans = PipelineHarness(), make_agent_spans("look drop_table save", content=content)
    assert harness.send(spans[:3], 60).escalations == []
    assert harness.send(spans[3:4], 3).escalations == [("migrator", "drop_table")]
    assert len(harness.send(spans[4:], 1_000).escalations) == len(harness.verdicts) == 1
    (view,) = harness.pipeline.profiler.get_views()
    assert {tool.name: tool.calls for tool in view.tools}["drop_table"] == 1


@pytest.mark.parametrize("has_later_run", [False, True])
def test_an_open_run_does_not_escalate_before_an_earlier_run_that_is_still_waiting(has_later_run):
    harness, earlier = PipelineHarness(), make_agent_spans("look drop_table look save", content=False)
    del earlier[4:6]  # The time gap makes the trace wait for `straggler_seconds`.
    later = make_agent_spans("look drop_table save")[:4] + (make_agent_spans("look save") if has_later_run else [])
    harness.send(earlier + later, 3).send([], 15)
    (finding,) = [finding for finding in merge_outcomes(harness.outcomes).findings if finding.kind == "risk"]
    assert finding.trace_id == merge_outcomes(harness.outcomes).verdicts[0].run.trace_id
    assert "still open" not in finding.explanation


def test_a_run_that_is_never_idle_escalates_within_seconds():
    harness = PipelineHarness()
    for span in make_agent_spans("look drop_table " + "look " * 10)[:12]:
        harness.send([span], 1)
    assert (harness.escalations, harness.verdicts) == ([("migrator", "drop_table")], [])


@pytest.mark.parametrize("content", [False, True])
def test_a_run_that_resumes_after_the_timeout_escalates_and_counts_once(content):
    harness, spans = PipelineHarness(), make_agent_spans("look drop_table save", content=content)
    assert harness.send(spans[:2], 1_000).verdicts == [("migrator", "truncated")]
    assert harness.send(spans[2:4], 3).escalations == [("migrator", "drop_table")]
    assert len(harness.send(spans[4:], 1_000).escalations) == len(harness.verdicts) == 1
    (view,) = harness.pipeline.profiler.get_views()
    assert (view.totals.runs, view.profiles[0].run_count) == (BASELINE_RUNS + 1, BASELINE_RUNS)


@pytest.mark.parametrize("split", [30, 60, 100])
def test_a_call_beyond_the_span_limit_escalates(split):
    harness, spans = PipelineHarness(spans_per_run=20), make_agent_spans("look " * 25 + "drop_table " + "look " * 25)
    assert harness.send(spans[:split], 20).verdicts == [("migrator", "truncated")]
    assert harness.send(spans[split:-1], 3).escalations == [("migrator", "drop_table")]
    assert len(harness.send(spans[-1:], 1_000).escalations) == len(harness.verdicts) == 1


def test_a_tool_span_that_arrives_after_its_complete_run_escalates():
    harness, spans = PipelineHarness(), make_agent_spans("look+drop_table save")
    assert harness.send(spans[:2] + spans[3:], 60).verdicts == [("migrator", "typical")]
    assert harness.send(spans[2:3], 3).escalations == [("migrator", "drop_table")]


def test_standalone_calls_escalate_while_open_and_resume_as_one_run():
    baseline = [span for _ in range(BASELINE_RUNS) for span in make_standalone_calls("look save")]
    harness, calls = PipelineHarness(baseline), make_standalone_calls("look drop_table save")
    assert harness.send(calls[:1], 1_000).send(calls[1:3], 3).escalations == [("shop", "drop_table")]
    assert len(harness.send(calls[3:], 1_000).escalations) == len(harness.verdicts) == 1


@pytest.mark.parametrize(
    ("agent", "script", "expected"),
    [("cleaner", "list_tables drop_table", []), ("migrator", "look drop_table", [("migrator", "drop_table")])],
)
def test_earlier_calls_decide_between_the_agents_of_a_service(agent, script, expected):
    harness = PipelineHarness(make_baseline(), make_baseline("list_tables drop_table", agent="cleaner"))
    spans = make_agent_spans(script, agent=agent)
    assert harness.send(spans[:4], 3).escalations == expected
    assert harness.send(spans[4:], 1_000).escalations == expected


@pytest.mark.parametrize("agent", ["migrator", "twin"])
@pytest.mark.parametrize("pause_seconds", [3, 1_000])
def test_a_call_escalates_once_although_the_inferred_agent_may_be_wrong(agent, pause_seconds):
    harness = PipelineHarness(make_baseline(), make_baseline(agent="twin"))
    spans = make_agent_spans("look drop_table drop_table", agent=agent)
    assert len(harness.send(spans[:4], pause_seconds).escalations) == 1
    assert len(harness.send(spans[4:], 1_000).escalations) == 1


def test_a_call_beyond_the_span_limit_escalates_in_a_file(tmp_path):
    settings = msgspec.convert({"limits": {"spans_per_run": 20}}, Settings)
    requests = [make_baseline(), make_agent_spans("look " * 25 + "drop_table")]
    path, warnings = write_requests(tmp_path / "traces", map(make_trace_request, requests)), []
    outcome = merge_outcomes(list(offline.analyze_files([path], settings, Profiler(settings), warnings.append)))
    assert [finding.subject for finding in outcome.findings if finding.kind == "risk"] == ["drop_table"]
    assert (outcome.verdicts[-1].match.label, len(warnings)) == ("truncated", 1)


def test_the_worker_escalates_a_resumed_run_and_counts_its_late_spans(tmp_path):
    settings = msgspec.convert({"telemetry": {"timeout_seconds": 30}}, Settings)
    worker, baseline = WorkerSimulation(tmp_path, settings, restart_after_commit=True), make_baseline()
    spans = make_agent_spans("look drop_table")
    for start, end, request in (0, 30, baseline), (30, 90, spans[:2]), (90, 100, spans[2:4]):
        worker.send_request(0, start, make_trace_request(request))
        worker.send_ticks(start, end)
        worker.flush_stages()
    assert worker.get_findings() == [("migrator", "risk", "escalation")]
    assert worker.read_runs("agent", "label")[BASELINE_RUNS:] == [("migrator", "truncated")]
    assert worker.metrics.registry.get_sample_value("driftprint_spans_dropped_total", {"reason": "late"}) == 2


@pytest.mark.slow
def test_the_service_escalates_open_and_resumed_runs(tmp_path):
    telemetry = {"settle_seconds": 0.2, "straggler_seconds": 1, "timeout_seconds": 4}
    with ServiceProcess(tmp_path, settings={"telemetry": telemetry}) as service:
        service.send_grpc(make_trace_request(make_baseline()))
        service.wait_for_runs(BASELINE_RUNS)
        spans = make_agent_spans("look delete_rows drop_table")
        service.send_grpc(make_trace_request(spans[:4]))
        wait_until(lambda: service.get_metric("findings_total", label="escalation") == 1)
        service.wait_for_runs(BASELINE_RUNS + 1, agent="migrator")
        service.kill()
        service.start()
        service.send_grpc(make_trace_request(spans[4:]))
        wait_until(lambda: service.get_metric("spans_dropped_total", reason="late") == len(spans[4:]))
        assert service.get_metric("findings_total", label="escalation") == 2
        assert service.get_metric("runs_total") == BASELINE_RUNS + 1


def read_peak_memory(process):
    (line,) = [line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if "VmHWM" in line]
    return int(line.split()[1]) * 1024


@pytest.mark.slow
def test_thousands_of_long_open_runs_fit_in_a_gibibyte_also_on_restart(tmp_path):
    run_count, placeholder = 2_400, 2**100 + 12_345
    steps = make_agent_spans("look " * 1_000, trace=placeholder)[:-2]
    templates = [make_trace_request(list(chunk)) for chunk in batched(steps, 500, strict=True)]
    with ServiceProcess(tmp_path) as service:
        for template, traces in product(templates, batched(range(1, run_count + 1), 10, strict=True)):
            body = b"".join(template.replace(placeholder.to_bytes(16), trace.to_bytes(16)) for trace in traces)
            wait_until(lambda body=body: service.send_http(body).is_success)
        wait_until(lambda: service.get_metric("backlog_bytes") == 0)
        assert service.get_metric("limits_reached_total", limit="open_bytes") > 0
        peak_bytes = read_peak_memory(service.process)
        service.kill()
        service.start()
        wait_until(lambda: service.get_metric("runs_total") + service.get_metric("open_runs") >= run_count)
        assert service.get_metric("runs_total") <= run_count
        assert max(peak_bytes, read_peak_memory(service.process)) < 2**30
