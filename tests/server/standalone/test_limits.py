"""Tests each limit against a process with capped memory."""

import gzip
import resource
import zlib
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import grpc
import pytest
from grpc import StatusCode

from driftprint.translator.otlp.encoding import encode_delimited, encode_tag
from driftprint.translator.otlp.parsing_limits import MAX_RECORDS, MAX_VALUES
from tests.support.dense_requests import RECORD_PATTERNS, VALUE_PATTERNS, make_dense_request
from tests.support.export_requests import SHORT_TIMEOUTS, get_grpc_error, make_run_request, make_runs_request
from tests.support.mock_backend import MockBackend, MockResponse
from tests.support.programs import wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request

pytestmark = pytest.mark.slow

MIB = 2**20
HEADROOM_BYTES = 768 * MIB
LIMITS = {"spans_per_run": 50, "open_runs": 100, "agents": 12, "agents_per_service": 8, "profiles_per_agent": 2}
LIMITS |= {"tools_per_agent": 10, "modes_per_profile": 2}


def read_memory_bytes(service, field):
    return int(Path(f"/proc/{service.process.pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


@contextmanager
def start_memory_capped_service(directory, *flags, settings):
    # Each of Polars' threads reserves memory, and it starts one for each core.
    with ServiceProcess(directory, *flags, settings=settings, env={"POLARS_MAX_THREADS": "2"}) as service:
        resource.prlimit(
            service.process.pid, resource.RLIMIT_DATA, (read_memory_bytes(service, "VmData") + HEADROOM_BYTES,) * 2
        )
        yield service
        assert service.get_metric("errors_total") == 0


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with start_memory_capped_service(
        tmp_path_factory.mktemp("limits"), settings=SHORT_TIMEOUTS | {"limits": LIMITS}
    ) as service:
        yield service


def get_limit_count(service, limit):
    return service.get_metric("limits_reached_total", limit=limit)


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "deflate"])
def test_concurrent_decompression_bombs_are_rejected(service, encoding):
    compress = {"gzip": gzip.compress, "zstd": zstd.compress, "deflate": zlib.compress}[encoding]
    bomb = compress(bytes(100 * MIB)) if encoding == "deflate" else compress(bytes(16 * MIB)) * 640
    before = get_limit_count(service, "request_bytes")
    assert service.send_http(bomb, headers={"content-encoding": encoding}).status_code == 413
    assert get_limit_count(service, "request_bytes") == before + 1
    with ThreadPoolExecutor(20) as senders:
        responses = senders.map(lambda _: service.send_http(bomb, headers={"content-encoding": encoding}), range(20))
    assert {response.status_code for response in responses} <= {413, 503}
    assert service.send_http(b"").status_code == 200


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_grpc_rejects_an_oversized_request_permanently(service, compression):
    before = get_limit_count(service, "request_bytes")
    assert get_grpc_error(service, bytes(64 * MIB + 1), compression=compression) == (
        StatusCode.RESOURCE_EXHAUSTED,
        None,
    )
    wait_until(lambda: get_limit_count(service, "request_bytes") == before + 1)


def test_http_accepts_requests_only_up_to_the_size_limit(service):
    assert service.send_http(make_run_request("large", attributes={"padding": "x" * 63 * MIB})).status_code == 200
    assert service.send_http(bytes(64 * MIB + 1)).status_code == 413
    assert service.send_http(bytes(MIB) for _ in range(65)).status_code == 413


def test_millions_of_empty_spans_are_rejected_before_parsing(service):
    assert (
        service.send_http(
            encode_delimited(encode_tag(1), encode_delimited(encode_tag(2), b"\x12\x00" * 30 * MIB))
        ).status_code
        == 400
    )
    body = b'{"resourceSpans":[{"scopeSpans":[{"spans":[%b{}]}]}]}' % (b"{}," * 20 * MIB)
    assert service.send_http(body, headers={"content-type": "application/json"}).status_code == 400
    assert get_limit_count(service, "empty_records") == 2


def test_densest_requests_within_the_limits_take_less_than_1_gib(tmp_path):
    counts = dict.fromkeys(RECORD_PATTERNS, MAX_RECORDS - 9) | dict.fromkeys(VALUE_PATTERNS, MAX_VALUES - 9)
    del counts["model spans"]  # These become open runs, which have their own limit.
    counts |= {"messages": 5_500_000, "arguments": 1_500_000, "prompt lines": 4_100_000}
    with ServiceProcess(tmp_path, settings=SHORT_TIMEOUTS) as service:
        for pattern, count in [*counts.items(), ("prompt lines", 31 * MIB)]:
            signal, body = make_dense_request(pattern, count)
            response = service.send_http(gzip.compress(body, 1), signal, {"content-encoding": "gzip"})
            assert response.status_code == 200, pattern
        assert get_limit_count(service, "record_bytes") == 1
        for pattern in "spans", "attributes", "log records":
            signal, body = make_dense_request(pattern, 9 * MIB)
            error = get_grpc_error(service, body, signal, compression=grpc.Compression.Gzip)
            assert error == (StatusCode.INVALID_ARGUMENT, None)
        assert read_memory_bytes(service, "VmHWM") < 1024 * MIB


def test_concurrent_large_grpc_uploads_take_less_than_1_gib(tmp_path):
    body = make_run_request(attributes={"padding": "x" * 63 * MIB})
    with ServiceProcess(tmp_path) as service, ThreadPoolExecutor(16) as senders:
        errors = [future.exception() for future in [senders.submit(service.send_grpc, body) for _ in range(16)]]
        assert {error and error.code() for error in errors} == {None, StatusCode.UNAVAILABLE}
        assert read_memory_bytes(service, "VmHWM") < 1024 * MIB


def test_deep_nesting_is_invalid(service):
    value = b'{"arrayValue":{"values":[' * 100_000 + b"]}}" * 100_000
    body = b'{"resourceSpans":[{"resource":{"attributes":[{"key":"k","value":%b}]}}]}' % value
    before = get_limit_count(service, "nesting")
    response = service.send_http(body, headers={"content-type": "application/json"})
    assert (response.status_code, get_limit_count(service, "nesting")) == (400, before + 1)
    assert "nest" in response.text


@pytest.mark.parametrize(
    ("limit", "generate_runs"),
    [
        ("spans_per_run", lambda: [make_agent_spans("look " * 200, agent="long")]),
        ("open_runs", lambda: [make_agent_spans("look", agent="long")[:-1] for _ in range(300)]),
        ("tools_per_agent", lambda: [make_agent_spans(f"get_{chr(97 + n)}", agent="tools") for n in range(26)]),
        (
            "modes_per_profile",
            lambda: [make_agent_spans(tool, agent="varied") for tool in ["look", "find", "count"] * 5],
        ),
        (
            "profiles_per_agent",
            lambda: [make_agent_spans("", agent="reconfigured", model=f"m{n % 4 * (n > 40)}") for n in range(200)],
        ),
    ],
)
def test_state_stays_within_its_limit(service, limit, generate_runs):
    service.send_grpc(make_trace_request([span for spans in generate_runs() for span in spans], service="floods"))
    wait_until(lambda: get_limit_count(service, limit))
    assert service.get_metric("open_runs") <= LIMITS["open_runs"]


@pytest.fixture
def empty_service(tmp_path):
    with start_memory_capped_service(tmp_path, settings=SHORT_TIMEOUTS | {"limits": LIMITS}) as service:
        yield service


def test_many_new_agent_names_evict_no_baseline(empty_service):
    service = empty_service
    service.send_grpc(make_runs_request(30, agent="established"))
    service.wait_for_runs(30, agent="established")
    for source in "shop", "other":
        names = [f"{source}-{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(90)]
        service.send_grpc(
            make_trace_request([span for name in names for span in make_agent_spans("", agent=name)], service=source)
        )
    wait_until(lambda: get_limit_count(service, "agents") and get_limit_count(service, "agents_per_service"))
    assert service.get_metric("agent_info") <= LIMITS["agents"]
    assert service.get_metric("baseline_runs", agent="established") >= 20


def test_requests_pending_on_a_slow_next_hop_are_bounded(tmp_path):
    release, blocked_requests = Event(), []

    def respond_after_release(request):
        blocked_requests.append(request)
        release.wait()
        return MockResponse()

    settings = {"limits": {"pending_requests": 2, "pending_bytes": 100_000}, "forward": {"timeout_seconds": 90}}
    with (
        MockBackend(response=respond_after_release) as backend,
        start_memory_capped_service(tmp_path, "--forward", backend.url, settings=settings) as service,
    ):
        senders = ThreadPoolExecutor()
        first = senders.submit(service.send_grpc, make_run_request())
        wait_until(lambda: len(blocked_requests) == 1)
        assert get_grpc_error(service, make_run_request(prompt="x" * 50_000)) == (StatusCode.UNAVAILABLE, 1)
        second = senders.submit(service.send_grpc, make_run_request())
        wait_until(lambda: len(blocked_requests) == 2)
        assert get_grpc_error(service, make_run_request()) == (StatusCode.UNAVAILABLE, 1)
        release.set()
        assert first.result() == second.result() == service.send_grpc(make_run_request(prompt="x" * 50_000)) == b""
        assert get_limit_count(service, "pending_bytes") == get_limit_count(service, "pending_requests") == 1
