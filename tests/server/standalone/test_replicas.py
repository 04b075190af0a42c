"""Several `serve` replicas behind the real load-balancing exporter."""

import pytest

from driftprint.storage.history.reader import HistoryReader
from driftprint.translator.otlp.signal import Signal
from tests.server.worker.traffic import TELEMETRY_TIMEOUTS, make_tool_call_log, post_requests
from tests.support.collector import run_collector
from tests.support.programs import ROOT, find_free_address, run_driftprint, wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_logs_request, make_trace_request

pytestmark = pytest.mark.slow

CONFIG = ROOT / "config/collector/replicas/load-balancing.yaml"
SERVICES = [f"service-{number}" for number in range(40)]
"""Enough services that both replicas receive some, regardless of their ports."""


def generate_telemetry(service):
    spans = make_agent_spans("", agent=service)
    yield Signal.LOGS, make_logs_request([make_tool_call_log(spans[0])], service=service)
    yield Signal.TRACES, make_trace_request(spans, service=service)


def get_agent_names(replica):
    return {agent["name"] for agent in replica.get("/api/v1/agents").json()}


def test_each_service_is_routed_to_one_replica_and_its_baseline_can_be_migrated(tmp_path):
    collector_address, settings = find_free_address(), {"telemetry": TELEMETRY_TIMEOUTS | {"straggler_seconds": 20}}
    with (
        ServiceProcess(tmp_path / "0", settings=settings) as first,
        ServiceProcess(tmp_path / "1", settings=settings) as second,
    ):
        addresses = {"OTLP_HTTP_ENDPOINT": collector_address, "OTLP_GRPC_ENDPOINT": find_free_address()}
        addresses |= {"REPLICA_0": first.grpc, "REPLICA_1": second.grpc}
        with run_collector(tmp_path, CONFIG, env=addresses):
            requests = [part for service in SERVICES for part in generate_telemetry(service)]
            post_requests(collector_address, requests[::2])
            wait_until(lambda: first.get_metric("open_runs") + second.get_metric("open_runs") == len(SERVICES))
            post_requests(collector_address, requests[1::2])
            post_requests(
                collector_address,
                [(Signal.TRACES, make_trace_request(make_agent_spans("look", agent="migrated"))) for _ in range(25)],
            )
            wait_until(lambda: first.get_metric("runs_total") + second.get_metric("runs_total") == len(SERVICES) + 25)

        assert sorted([*get_agent_names(first), *get_agent_names(second)]) == sorted([*SERVICES, "migrated"])
        assert min(len(get_agent_names(first)), len(get_agent_names(second))) > 1

        source, target = (first, second) if "migrated" in get_agent_names(first) else (second, first)
        baseline_runs, file = source.get_metric("baseline_runs", agent="migrated"), tmp_path / "mover.json"
        for command, replica in (
            (("export", "migrated", file), source),
            (("import", file, "--reason", "more replicas"), target),
            (("forget", "migrated", "--reason", "moved"), source),
        ):
            result = run_driftprint("baseline", *command, "--url", replica.get_url(""))
            assert result.returncode == 0, result.stderr
        assert target.get_metric("baseline_runs", agent="migrated") == baseline_runs >= 20
        assert "migrated" not in get_agent_names(source)

        for replica in first, second:
            assert replica.stop() == 0
            rows = (
                HistoryReader(replica.data_directory / "history").read(lambda rows: rows.select("agent", "path")).rows()
            )
            assert all("tool_call" in path for agent, path in rows if agent != "migrated")
