"""Workers on a real broker, fed by the real Collector."""

import json
import random
import re
from collections import Counter
from compression import zstd
from contextlib import ExitStack, contextmanager
from threading import Timer

import msgspec
import pytest
import trustme
import yaml
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.run import SECOND
from driftprint.storage.history.reader import HistoryReader
from driftprint.translator.otlp.signal import Signal
from tests.server.worker import traffic
from tests.server.worker.traffic import TELEMETRY_TIMEOUTS, post_requests
from tests.support import kafka
from tests.support.collector import get_attributes, run_backend, run_collector
from tests.support.export_requests import make_run_request
from tests.support.kafka import WorkerProcess
from tests.support.mock_backend import UNAVAILABLE, MockBackend, MockResponse
from tests.support.pages import crawl_pages, list_unvisited_routes
from tests.support.programs import ROOT, find_free_address, require_library, run_driftprint, wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_log_record, make_logs_request, make_trace_request

TIMEOUT_SECONDS = 240
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def tls_directory(tmp_path_factory):
    directory, ca = tmp_path_factory.mktemp("tls"), trustme.CA(key_type=trustme.KeyType.RSA)
    ca.cert_pem.write_to_path(directory / "ca.pem")
    leaf = ca.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    (directory / "broker.pem").write_bytes(
        kafka.convert_to_pkcs8(leaf.private_key_pem.bytes()) + leaf.cert_chain_pems[0].bytes()
    )
    return directory


@pytest.fixture(scope="module")
def broker(tmp_path_factory, tls_directory):
    with kafka.start_broker(tmp_path_factory.mktemp("kafka"), tls_directory / "broker.pem") as stack:
        yield stack


def make_settings(broker, history, **overrides):
    defaults = {"brokers": [broker.address], "partitions": 4, "commit_seconds": 0.5, "failover_seconds": 15}
    return {"kafka": defaults | {"history": str(history)} | overrides, "telemetry": TELEMETRY_TIMEOUTS}


def make_isolated_group(name):
    """Return the settings of a group that shares no topic with another."""
    return {"group": name, **{f"{what}_topic": f"{name}-{what}" for what in ("traces", "logs", "events")}}


def read_runs(history):
    columns = "agent", "trace_id", "span_id", "path", "model_calls", "output_tokens"
    return sorted(HistoryReader(history).read(lambda rows: rows.select(columns)).rows())


def parse_events(records):
    requests = (ExportLogsServiceRequest.FromString(record.value()) for record in records)
    scopes = (scope for each in requests for resource in each.resource_logs for scope in resource.scope_logs)
    return [{a.key: a.value.string_value for a in event.attributes} for scope in scopes for event in scope.log_records]


def get_incidents(events):
    names = "gen_ai.agent.name", "gen_ai.evaluation.name", "gen_ai.evaluation.score.label"
    labels = ([event[name].removeprefix("driftprint.") for name in names] for event in events)
    return sorted(tuple(each) for each in labels if each[1] in ("drift", "risk"))


def count_conformance_events(events):
    return Counter(e["driftprint.event.id"] for e in events if e["gen_ai.evaluation.name"] == "driftprint.conformance")


def run_standalone(directory, phases):
    """Return the runs and the events that `serve` produces from `phases`."""
    with (
        MockBackend() as backend,
        ServiceProcess(directory, "--events", backend.url, settings={"telemetry": TELEMETRY_TIMEOUTS}) as service,
    ):
        for phase in phases:
            post_requests(service.http, phase)
        service.wait_for_runs(traffic.RUN_COUNT)
        wait_until(lambda: len(count_conformance_events(backend.get_events())) == traffic.RUN_COUNT)
        assert service.stop() == 0
        return read_runs(service.data_directory / "history"), backend.get_events()


def test_two_workers_with_one_killed_match_a_standalone_service(broker, tmp_path):
    first, second, third = phases = traffic.generate_phases()
    expected_runs, expected_events = run_standalone(tmp_path / "serve", phases)
    assert get_incidents(expected_events) == traffic.EXPECTED_FINDINGS
    assert sum(run[0] == "logged" and "tool_call" in run[3] for run in expected_runs) == traffic.SPLIT_RUN_COUNT

    history, collector_address = tmp_path / "history", find_free_address()
    with ExitStack() as stack:
        killed_worker, surviving_worker = (
            stack.enter_context(WorkerProcess(tmp_path / name, settings=make_settings(broker, history)))
            for name in "ab"
        )
        sink = stack.enter_context(run_backend(tmp_path / "backend"))
        addresses = {"OTLP_HTTP_ENDPOINT": collector_address, "OTLP_GRPC_ENDPOINT": find_free_address()}
        addresses |= {"KAFKA_BROKER": broker.address, "BACKEND_ENDPOINT": sink.address}
        stack.enter_context(run_collector(tmp_path / "collector", ROOT / "config/collector/kafka.yaml", env=addresses))
        for worker in killed_worker, surviving_worker:
            worker.wait_for_partitions(2)
        empty_page = surviving_worker.get("/").text
        assert ("otlp_spans" in empty_page, "OTLP exporter" in empty_page) == (True, False)

        def get_run_counts_when_complete():
            killed_counts, surviving_counts = killed_worker.get_run_counts(), surviving_worker.get_run_counts()
            return sum([*killed_counts.values(), *surviving_counts.values()]) >= traffic.FIRST_PHASE_RUN_COUNT and (
                killed_counts,
                surviving_counts,
            )

        post_requests(collector_address, first)
        killed_counts, surviving_counts = wait_until(get_run_counts_when_complete, TIMEOUT_SECONDS)
        assert killed_counts
        assert surviving_counts
        assert killed_counts | surviving_counts == dict.fromkeys(
            traffic.FINAL_PHASE_SCRIPTS, traffic.RUNS_PER_AGENT_BY_PHASE[0]
        )
        assert not killed_counts.keys() & surviving_counts.keys()

        # The worker that does not own an agent forwards its commands.
        wait_until(lambda: len(surviving_worker.get("/api/v1/agents").json()) == len(traffic.FINAL_PHASE_SCRIPTS))
        export = run_driftprint("baseline", "export", min(killed_counts), "--url", surviving_worker.get_url(""))
        assert export.returncode == 0, export.stderr
        assert min(killed_counts) in export.stdout

        read_before = killed_worker.get_metric("requests_total", result="accepted")
        post_requests(collector_address, second[: len(second) // 2])
        wait_until(lambda: killed_worker.get_metric("requests_total", result="accepted") > read_before, TIMEOUT_SECONDS)
        killed_worker.kill()
        post_requests(collector_address, second[len(second) // 2 :])
        sent = sum(signal is Signal.TRACES for signal, _ in first + second)
        wait_until(lambda: len(broker.read_records("otlp_spans")) >= sent, TIMEOUT_SECONDS)
        post_requests(collector_address, third)

        wait_until(lambda: sum(surviving_worker.get_run_counts().values()) >= traffic.RUN_COUNT, TIMEOUT_SECONDS)
        wait_until(
            lambda: len(count_conformance_events(map(get_attributes, sink.read_log_records()))) == traffic.RUN_COUNT,
            TIMEOUT_SECONDS,
        )
        wait_until(
            lambda: (
                len(count_conformance_events(parse_events(broker.read_records("driftprint_events"))))
                == traffic.RUN_COUNT
            ),
            TIMEOUT_SECONDS,
        )
        expected_counts = Counter(run[0] for run in expected_runs)
        wait_until(lambda: surviving_worker.get_run_counts() == expected_counts)

        wait_until(lambda: "drifted" in surviving_worker.get("/api/v1/agents/default/careless/findings").text)
        report = run_driftprint(
            "forensics",
            "--json",
            "--config",
            surviving_worker.config_path,
            "--data-dir",
            surviving_worker.data_directory,
        )
        assert json.loads(report.stdout)["runs"] == traffic.RUN_COUNT
        assert len(surviving_worker.get("/api/v1/runs?limit=1000").json()["runs"]) == min(traffic.RUN_COUNT, 1000)
        base_url = surviving_worker.get_url("")
        pages = crawl_pages(surviving_worker.client, base_url, "/", pages_per_route=1)
        assert set(list_unvisited_routes(pages, base_url)) <= {"/vendors/{value}"}
        preview = surviving_worker.get("/api/v1/agents/default/careless/baseline/preview").json()
        assert [baseline["runs"] > 0 for baseline in preview["baselines"]] == [True]
        accepted = run_driftprint(
            "baseline", "accept", "careless", "--reason", "meant", "--url", surviving_worker.get_url("")
        )
        assert accepted.returncode == 0, accepted.stderr
        assert surviving_worker.get_metric("drift_active", agent="careless") == 0
        assert surviving_worker.get_metric("errors_total", stage="analysis") == 0
        assert surviving_worker.stop() == 0

    events = parse_events(broker.read_records("driftprint_events"))
    assert read_runs(history) == expected_runs
    assert count_conformance_events(events) == count_conformance_events(expected_events)
    assert get_incidents(events) == sorted([*traffic.EXPECTED_FINDINGS, ("careless", "drift", "accepted")])

    for topic in broker.list_topics():
        if "driftprint" in topic:
            for value in filter(None, (record.value() for record in broker.read_records(topic))):
                assert traffic.SECRET.encode() not in value + _decompress_value(value), topic


def _decompress_value(value):
    start = value.find(zstd.compress(b"")[:4], 0, 8)
    return zstd.decompress(value[start:]) if start >= 0 else b""


def make_sasl_settings(broker, tls_directory, **overrides):
    login = {"sasl_mechanism": "PLAIN", "sasl_username": kafka.USER, "sasl_password": kafka.PASSWORD}
    return {"brokers": [broker.secure_address], "certificate": str(tls_directory / "ca.pem")} | login | overrides


def test_worker_with_tls_and_sasl_evaluates_exports_events_and_resumes(broker, tls_directory, tmp_path):
    settings = make_settings(
        broker,
        tmp_path / "history",
        partitions=1,
        **make_isolated_group("safe"),
        **make_sasl_settings(broker, tls_directory),
    )
    settings["evaluators"] = {"checks": [{"type": "contains", "text": "done", "name": "finishes"}]}
    producer = broker.create_producer()

    def produce_traces(*bodies):
        for body in bodies:
            producer.produce("safe-traces", body)
        assert producer.flush(90) == 0

    def count_labels():
        events = {event["driftprint.event.id"]: event for event in backend.get_events()}
        return Counter(event["gen_ai.evaluation.score.label"] for event in events.values())

    with MockBackend() as backend, WorkerProcess(tmp_path, "--events", backend.url, settings=settings) as worker:
        produce_traces(b'{"not": "protobuf"}', make_trace_request(make_agent_spans("look", content=True)))
        wait_until(lambda: count_labels() == {"learning": 1, "pass": 1}, TIMEOUT_SECONDS)
        assert worker.get_metric("requests_total", result="invalid") >= 1
        assert worker.stop() == 0
        produce_traces(make_trace_request(make_agent_spans("look", content=True, answer="I give up.")))
        worker.start()
        wait_until(lambda: count_labels() == {"learning": 2, "pass": 1, "fail": 1}, TIMEOUT_SECONDS)
        wait_until(lambda: worker.get_run_counts() == {"migrator": 2})
    assert kafka.PASSWORD not in worker.log_path.read_text()


def get_startup_error(directory, settings):
    require_library("quixstreams")
    (directory / "settings.yaml").write_text(yaml.safe_dump(settings))
    flags = "--config", directory / "settings.yaml", "--data-dir", directory / "data", "--web", find_free_address()
    result = run_driftprint("worker", *flags, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 2, result.stderr
    return " ".join(result.stderr.split())


def test_authentication_failure_is_reported_without_the_password(broker, tls_directory, tmp_path):
    message = get_startup_error(
        tmp_path, make_settings(broker, tmp_path, **make_sasl_settings(broker, tls_directory, sasl_password="guess"))
    )
    assert "Authentication failed" in message
    assert "guess" not in message


def test_unequal_partition_counts_are_rejected(broker, tmp_path):
    broker.create_topic("uneven-logs", partitions=3)
    message = get_startup_error(tmp_path, make_settings(broker, tmp_path, **make_isolated_group("uneven")))
    assert "uneven-logs has 3 partitions and uneven-traces has 4" in message


def connect_cluster(broker, name):
    kafka_settings = make_settings(broker, "unused", **make_isolated_group(name))["kafka"]
    return require_library("driftprint.server.worker.cluster").KafkaCluster(
        msgspec.convert({"kafka": kafka_settings}, Settings)
    )


def test_offset_lookup_waits_for_a_partition_leader(broker):
    cluster = connect_cluster(broker, "late-leader")
    creation = Timer(3, broker.create_topic, ("late", 2))
    creation.start()
    assert cluster.get_start_offsets(
        [require_library("confluent_kafka").TopicPartition("late", index) for index in range(2)]
    ) == [0, 0]
    creation.join()


def test_offset_lookup_timeout_names_the_topic(broker, monkeypatch):
    cluster = connect_cluster(broker, "no-leader")
    monkeypatch.setattr("driftprint.server.worker.cluster.CONNECT_TIMEOUT_SECONDS", 1)
    with pytest.raises(InputError, match="cannot read the offsets of absent: "):
        cluster.get_start_offsets([require_library("confluent_kafka").TopicPartition("absent", 0)])


@contextmanager
def run_shipped_collector(broker, directory, name, backend):
    """Run the shipped Kafka pipeline on the topics of the group `name`, and yield its OTLP/HTTP address."""
    address = find_free_address()
    config = yaml.safe_load((ROOT / "config/collector/kafka.yaml").read_text())
    config["receivers"]["kafka/from_driftprint"] |= {"group_id": f"{name}-collector"}
    config["receivers"]["kafka/from_driftprint"]["logs"]["topics"] = [f"{name}-events"]
    for signal in "traces", "logs":
        config["exporters"]["kafka"][signal]["topic"] = f"{name}-{signal}"
    env = {"OTLP_HTTP_ENDPOINT": address, "OTLP_GRPC_ENDPOINT": find_free_address()}
    env |= {"KAFKA_BROKER": broker.address, "BACKEND_ENDPOINT": backend.url.removeprefix("grpc://")}
    with run_collector(directory, config, env=env):
        yield address


@pytest.mark.parametrize("name", ["new-topics", "existing-topics"])
def test_shipped_collector_delivers_large_incompressible_traces(broker, tmp_path, name):
    if name == "existing-topics":
        broker.create_topic(f"{name}-traces", partitions=1)
    settings = make_settings(broker, tmp_path / "history", partitions=1, **make_isolated_group(name))
    rng, sizes = random.Random(1), [3_000_000, 15_000_000]
    bodies = [make_run_request(attributes={"image": rng.randbytes(size)}) for size in sizes]
    with (
        WorkerProcess(tmp_path, settings=settings) as worker,
        MockBackend() as backend,
        run_shipped_collector(broker, tmp_path / "collector", name, backend) as address,
    ):
        post_requests(address, [(Signal.TRACES, body) for body in bodies])
        wait_until(lambda: worker.get_metric("spans_total", result="analyzed") == 12, TIMEOUT_SECONDS)
        worker.wait_for_runs(2)


def test_shipped_collector_keeps_events_through_a_backend_outage_and_a_restart(broker, tmp_path):
    broker.create_topic("outage-events", partitions=1)
    producer, trace_numbers = broker.create_producer(), range(1, 21)
    for number in trace_numbers:
        producer.produce("outage-events", make_logs_request([make_log_record("event", trace=number)]))
    assert producer.flush(90) == 0
    with MockBackend(response=UNAVAILABLE) as backend:
        with run_shipped_collector(broker, tmp_path, "outage", backend):
            wait_until(lambda: len(backend.received) >= 4, TIMEOUT_SECONDS)
        backend.response = MockResponse()
        with run_shipped_collector(broker, tmp_path, "outage", backend):
            wait_until(lambda: len(backend.get_events()) >= len(trace_numbers), TIMEOUT_SECONDS)
        assert {int.from_bytes(event["trace_id"]) for event in backend.get_events()} == set(trace_numbers)


def test_shared_history_is_required(tmp_path):
    assert "--history" in get_startup_error(tmp_path, {})


def test_agents_that_drift_at_once_on_two_workers_become_one_fleet_incident(broker, tmp_path):
    settings = make_settings(broker, tmp_path / "history", **make_isolated_group("fleet-change"))
    agents = [f"agent-{number}" for number in range(8)]
    with (
        WorkerProcess(tmp_path / "a", settings=settings) as first,
        WorkerProcess(tmp_path / "b", settings=settings) as second,
    ):
        for worker in first, second:
            worker.wait_for_partitions(2)
        scripts = ["look check save"] * 60 + ["look save"] * 30
        spans = [
            span
            for minute, script in enumerate(scripts)
            for agent in agents
            for span in make_agent_spans(script, agent=agent, start=START + minute * 60 * SECOND)
        ]
        producer = broker.create_producer({"message.max.bytes": 2**24, "compression.type": "zstd"})
        producer.produce("fleet-change-traces", make_trace_request(spans), partition=0)
        assert producer.flush(TIMEOUT_SECONDS) == 0

        def has_converged():
            pattern = r'^driftprint_open_incident_info.*,incident="(\w+)"'
            first_ids, second_ids = (
                re.findall(pattern, each.get("/metrics").text, re.MULTILINE) for each in (first, second)
            )
            return first_ids and second_ids and first_ids + second_ids == first_ids[:1] * len(agents)

        wait_until(has_converged, TIMEOUT_SECONDS)
