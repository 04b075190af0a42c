import random

import pytest
from grpc import StatusCode
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from driftprint.translator.otlp.signal import Signal
from tests.support.certificates import issue_certificate
from tests.support.collector import run_collector
from tests.support.export_requests import SHORT_TIMEOUTS, convert_to_json, get_grpc_error, make_run_request
from tests.support.mock_backend import UNAVAILABLE, MockBackend, MockResponse
from tests.support.programs import find_free_address, wait_until
from tests.support.service import ServiceProcess

pytestmark = pytest.mark.slow

ENV = {"OTEL_EXPORTER_OTLP_HEADERS": "api-key=a%20b,tenant=all", "OTEL_EXPORTER_OTLP_METRICS_HEADERS": "tenant=metrics"}
UNKNOWN_FIELD = b"\xf8\x07\x2a"


@pytest.fixture(scope="module", params=["grpc", "http"])
def service_and_backend(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("forwarding")
    with (
        MockBackend(request.param) as backend,
        ServiceProcess(directory, "--forward", backend.url, "--events", directory / "e", env=ENV) as service,
    ):
        yield service, backend


@pytest.fixture
def service(service_and_backend):
    return service_and_backend[0]


@pytest.fixture
def backend(service_and_backend):
    service_and_backend[1].response, service_and_backend[1].received = MockResponse(), []
    return service_and_backend[1]


@pytest.mark.parametrize("signal", Signal)
def test_requests_are_forwarded_unchanged_even_if_invalid(service, backend, signal):
    bodies = [make_run_request() + UNKNOWN_FIELD, b"\x0a\xff not protobuf"]
    for body in bodies:
        service.send_grpc(body, signal)
        assert service.send_http(body, signal).status_code == 200
    assert backend.get_bodies(signal) == [bodies[0], bodies[0], bodies[1], bodies[1]]


def test_json_is_converted_only_for_a_grpc_next_hop(service, backend):
    body = make_run_request()
    assert service.send_http(convert_to_json(body), headers={"content-type": "application/json"}).status_code == 200
    if backend.url.startswith("http"):
        assert backend.get_bodies() == [convert_to_json(body)]
    else:
        assert ExportTraceServiceRequest.FromString(*backend.get_bodies()) == ExportTraceServiceRequest.FromString(body)


def test_exporter_headers_are_sent_and_the_sender_token_is_not(service, backend):
    service.send_http(b"", headers={"authorization": "Bearer ours"})
    service.send_http(b"", Signal.METRICS)
    traces, metrics = (request.headers for request in backend.received)
    assert (traces["api-key"], traces["tenant"], metrics["tenant"]) == ("a b", "all", "metrics")
    assert "authorization" not in traces


def test_partial_success_is_returned_to_the_sender(service, backend):
    partial = ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})
    backend.response = MockResponse(body=partial.SerializeToString())
    assert (
        service.send_grpc(make_run_request()) == service.send_http(make_run_request()).content == backend.response.body
    )
    if backend.url.startswith("http"):
        backend.response = MockResponse(body=b'{"partialSuccess": {"rejectedSpans": 2, "errorMessage": "too old"}}')
    response = service.send_http(b"{}", headers={"content-type": "application/json"})
    assert response.json() == {"partialSuccess": {"rejectedSpans": "2", "errorMessage": "too old"}}
    assert service.get_metric("forwards_total", result="partial") == 3


@pytest.mark.parametrize(
    ("code", "status", "retry_after", "expected_retry_after"),
    [
        (StatusCode.UNAVAILABLE, 503, None, 1),
        (StatusCode.UNAVAILABLE, 503, 7, 7),
        (StatusCode.RESOURCE_EXHAUSTED, 429, 9, 9),
        (StatusCode.RESOURCE_EXHAUSTED, 413, None, None),
        (StatusCode.INVALID_ARGUMENT, 400, None, None),
        (StatusCode.UNAUTHENTICATED, 401, None, None),
        (StatusCode.PERMISSION_DENIED, 403, None, None),
        (StatusCode.UNIMPLEMENTED, 404, None, None),
        (StatusCode.UNKNOWN, 500, None, None),
    ],
)
def test_errors_keep_their_meaning_across_protocols(service, backend, code, status, retry_after, expected_retry_after):
    backend.response = MockResponse(code, status, retry_after=retry_after)
    refused_before = service.get_metric("spans_total", result="refused")
    assert get_grpc_error(service, make_run_request()) == (code, expected_retry_after)
    response = service.send_http(make_run_request())
    assert (response.status_code, response.headers.get("retry-after")) == (
        status,
        expected_retry_after and str(expected_retry_after),
    )
    assert b"next hop: mock error" in response.content
    assert service.get_metric("spans_total", result="refused") == refused_before + 12


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_mutual_tls_from_exporter_variables_and_unreachable_next_hop(tmp_path, protocol):
    server, sender = issue_certificate(tmp_path, "server"), issue_certificate(tmp_path, "sender")
    variables = {"CERTIFICATE": server.ca, "CLIENT_CERTIFICATE": sender.certificate, "CLIENT_KEY": sender.key}
    env = {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in (variables | {"COMPRESSION": "gzip"}).items()}
    backend = MockBackend(protocol, tls=(server.certificate, server.key, sender.ca))
    with ServiceProcess(tmp_path, "--forward", backend.url, env=env) as service:
        with backend:
            service.send_grpc(body := make_run_request())
            assert backend.get_bodies() == [body]
        assert get_grpc_error(service, b"", Signal.METRICS) == (StatusCode.UNAVAILABLE, 1)


def test_retrying_collector_delivers_every_span_through_a_failing_next_hop(tmp_path):
    rng, collector_address = random.Random(1), find_free_address()
    failures = [
        UNAVAILABLE,
        MockResponse(StatusCode.RESOURCE_EXHAUSTED, retry_after=1),
        MockResponse(StatusCode.ABORTED),
    ]
    bodies = [make_run_request(trace=number) for number in range(1, 201)]

    def get_span_ids(requests):
        resources = [r for body in requests for r in ExportTraceServiceRequest.FromString(body).resource_spans]
        return {(span.trace_id, span.span_id) for r in resources for scope in r.scope_spans for span in scope.spans}

    with (
        MockBackend(response=lambda _: rng.choice(failures) if rng.random() < 0.4 else MockResponse()) as backend,
        ServiceProcess(tmp_path, "--forward", backend.url, settings=SHORT_TIMEOUTS) as service,
    ):
        retry = {"initial_interval": "50ms", "max_interval": "1s"}
        config = {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": collector_address}}}},
            "exporters": {
                "otlp_grpc": {"endpoint": service.grpc, "tls": {"insecure": True}, "retry_on_failure": retry}
            },
            "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["otlp_grpc"]}}},
        }
        with run_collector(tmp_path / "front", config):
            for body in bodies:
                headers = {"content-type": "application/x-protobuf"}
                service.client.post(
                    f"http://{collector_address}/v1/traces", content=body, headers=headers
                ).raise_for_status()
            wait_until(lambda: get_span_ids(backend.get_bodies()) == get_span_ids(bodies))
        service.wait_for_runs(200)
        assert service.get_metric("forwards_total", result="unavailable") > 50
        wait_until(lambda: len({event["trace_id"] for event in backend.get_events()}) == 200, timeout_seconds=300)
