"""SDK → Collector → Driftprint → Collector, with each shipped pipeline."""

import subprocess
from collections import Counter
from contextlib import contextmanager

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from driftprint.cli.demo.agents import AGENTS
from driftprint.cli.demo.scenario import SCENARIO
from driftprint.translator.otlp.signal import Signal
from tests.support.collector import get_attributes, run_backend, run_collector
from tests.support.programs import ROOT, find_free_address, require_program, run_driftprint, wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_log_record, make_logs_request, make_trace_request

pytestmark = pytest.mark.slow

CONFIGS = ROOT / "config/collector"
OUTPUT_FLAGS = {"inline.yaml": "--forward", "side-branch.yaml": "--events"}
DEMO_RUNS = len(AGENTS) * sum(scene.run_count for scene in SCENARIO)
SAMPLING = (
    "--set=service.pipelines.traces/backend.processors=[tail_sampling]",
    "--set=processors.tail_sampling.decision_wait=1s",
)


class Topology:
    def __init__(self, directory, name, backend):
        self.backend = backend
        self.grpc, self.http, return_address = find_free_address(), find_free_address(), find_free_address()
        settings = {"access": {"send_token": "secret"}}
        self.service = ServiceProcess(
            directory / "service", OUTPUT_FLAGS[name], f"grpc://{return_address}", settings=settings
        )
        self.env = {
            "OTLP_GRPC_ENDPOINT": self.grpc,
            "OTLP_HTTP_ENDPOINT": self.http,
            "FROM_DRIFTPRINT_ENDPOINT": return_address,
            "DRIFTPRINT_ENDPOINT": self.service.grpc,
            "DRIFTPRINT_SEND_TOKEN": "secret",
            "BACKEND_ENDPOINT": backend.address,
        }

    def post(self, signal, body):
        headers = {"content-type": "application/x-protobuf"}
        self.service.client.post(f"http://{self.http}/v1/{signal}", content=body, headers=headers).raise_for_status()

    def run_demo(self):
        demo = run_driftprint("demo", "--to", f"grpc://{self.grpc}")
        assert demo.returncode == 0, demo.stderr

    def read_events(self, name):
        records = [record | get_attributes(record) for record in self.backend.read_log_records()]
        return [record for record in records if record.get("gen_ai.evaluation.name") == f"driftprint.{name}"]


@contextmanager
def start_collectors(directory, name, *flags, **backend_options):
    """Start both Collectors. The test starts Driftprint itself."""
    with run_backend(directory / "backend", **backend_options) as backend:
        topology = Topology(directory, name, backend)
        with run_collector(directory / "collector", CONFIGS / name, *flags, env=topology.env):
            yield topology


@pytest.mark.parametrize("file", sorted(CONFIGS.glob("*.yaml")), ids=lambda file: file.name)
def test_the_collector_accepts_the_shipped_configuration(file):
    result = subprocess.run([require_program("otelcol"), "validate", "--config", file], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("name", OUTPUT_FLAGS)
def test_spans_and_events_reach_the_backend(name, tmp_path):
    with start_collectors(tmp_path, name) as topology, topology.service as service:
        topology.run_demo()
        service.wait_for_runs(DEMO_RUNS)
        received = service.get_metric("spans_total")
        wait_until(
            lambda: (
                len(topology.backend.read_spans()) >= received and len(topology.read_events("conformance")) >= DEMO_RUNS
            )
        )
        [escalation, *_] = wait_until(lambda: topology.read_events("risk"))
        drifted = wait_until(lambda: {event["gen_ai.agent.name"] for event in topology.read_events("drift")})

        spans = {(span["traceId"], span["spanId"]): span["name"] for span in topology.backend.read_spans()}
        assert len(spans) == received
        scored = {(event["traceId"], event["spanId"]) for event in topology.read_events("conformance")}
        assert scored == {ids for ids, name in spans.items() if name.startswith("invoke_agent")}
        assert (escalation["eventName"], escalation["gen_ai.agent.name"]) == (
            "gen_ai.evaluation.result",
            "migration-assistant",
        )
        assert "research-assistant" not in drifted
        assert service.get_metric("requests_total", signal="logs") == 0, "its own events came back to it"


@pytest.mark.parametrize("name", OUTPUT_FLAGS)
def test_an_applications_logs_and_metrics_reach_the_backend(name, tmp_path):
    gauge = {"name": "queue.depth", "gauge": {"data_points": [{"as_int": 3}]}}
    metrics = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [gauge]}]}])
    with start_collectors(tmp_path, name) as topology, topology.service as service:
        topology.post("logs", make_logs_request([make_log_record("order.placed")]))
        topology.post("metrics", metrics.SerializeToString())
        assert [record["eventName"] for record in wait_until(topology.backend.read_log_records)] == ["order.placed"]
        assert [metric["name"] for metric in wait_until(topology.backend.read_metrics)] == ["queue.depth"]
        wait_until(lambda: service.get_metric("requests_total", signal="logs", result="accepted"))


@pytest.mark.parametrize("name", OUTPUT_FLAGS)
def test_driftprint_sees_every_run_when_the_backend_gets_a_sample(name, tmp_path):
    with start_collectors(tmp_path, name, *SAMPLING) as topology, topology.service as service:
        topology.run_demo()
        service.wait_for_runs(DEMO_RUNS)
        assert len(wait_until(topology.backend.read_spans)) < service.get_metric("spans_total") / 2


@pytest.mark.parametrize("name", OUTPUT_FLAGS)
def test_spans_queued_during_an_outage_are_processed_in_order(name, tmp_path):
    with start_collectors(tmp_path, name) as topology:
        topology.run_demo()
        wait_until(lambda: "Will retry" in (tmp_path / "collector/collector.log").read_text())
        with topology.service as service:
            service.wait_for_runs(DEMO_RUNS)
            assert service.get_metric("findings_total", agent="migration-assistant", label="escalation")
            assert service.get_metric("findings_total", agent="research-assistant", kind="drift") == 0
            wait_until(lambda: len(topology.backend.read_spans()) == service.get_metric("spans_total"))


@pytest.mark.parametrize("name", OUTPUT_FLAGS)
def test_a_span_over_4_mb_reaches_driftprint_and_the_backend(name, tmp_path):
    with start_collectors(tmp_path, name, max_request_mib=64) as topology, topology.service as service:
        runs = [make_agent_spans("look", attributes={"payload": "x" * size}) for size in (5_000_000, 22_000_000)]
        with grpc.insecure_channel(topology.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            channel.unary_unary(Signal.TRACES.grpc_method)(make_trace_request(runs[0]), timeout=90)
        topology.post("traces", make_trace_request(runs[1]))
        span_count = sum(map(len, runs))
        wait_until(lambda: len(topology.backend.read_spans()) == span_count)
        wait_until(lambda: service.get_metric("spans_total", result="analyzed") == span_count)


@pytest.mark.parametrize("name", OUTPUT_FLAGS)
def test_a_large_request_of_small_spans_reaches_a_backend_with_the_default_limit(name, tmp_path):
    spans = [span for _ in range(100) for span in make_agent_spans("look", attributes={"payload": "x" * 60_000})]
    with start_collectors(tmp_path, name) as topology, topology.service:
        topology.post("traces", make_trace_request(spans))
        wait_until(lambda: len(topology.backend.read_spans()) == len(spans))


def test_the_backend_is_unaffected_when_the_side_branch_overflows(tmp_path):
    runs = [make_agent_spans("look save") for _ in range(200)]
    tiny_queue = "--set=exporters.otlp_grpc/driftprint.sending_queue.queue_size=1000"
    with start_collectors(tmp_path, "side-branch.yaml", tiny_queue) as topology:
        for spans in runs:
            topology.post("traces", make_trace_request(spans))
        wait_until(lambda: len(topology.backend.read_spans()) >= sum(map(len, runs)))
        arrivals = Counter((span["traceId"], span["spanId"]) for span in topology.backend.read_spans())
        assert set(arrivals.values()) == {1}
