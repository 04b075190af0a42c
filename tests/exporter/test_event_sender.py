import sqlite3
from contextlib import closing

import pytest
from grpc import StatusCode

from driftprint.translator.otlp.signal import Signal
from tests.support import traffic
from tests.support.export_requests import SHORT_TIMEOUTS, get_grpc_error, make_run_request, make_runs_request
from tests.support.mock_backend import UNAVAILABLE, MockBackend, MockResponse
from tests.support.programs import wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess

pytestmark = pytest.mark.slow


def test_events_survive_an_outage_and_a_kill_and_fit_a_default_collector(tmp_path):
    spans = (
        span for number in range(8000) for span in traffic.encode_run_spans("", "a", number, START + number * 10**9)
    )
    with (
        MockBackend(response=UNAVAILABLE) as backend,
        ServiceProcess(tmp_path, "--events", backend.url, settings=SHORT_TIMEOUTS) as service,
    ):
        for body in traffic.batch_requests(spans):
            service.send_grpc(body)
        service.wait_for_runs(8000)
        wait_until(lambda: service.get_metric("events_pending") >= 8000)
        assert service.get_metric("oldest_pending_event_timestamp_seconds") > 0
        service.kill()
        backend.response = MockResponse()
        service.start()
        wait_until(lambda: service.get_metric("events_total", result="sent") >= 8000)
        assert service.stop() == 0
        assert sorted(event["trace_id"] for event in backend.get_events()) == list(
            map(traffic.make_trace_id, range(8000))
        )
        assert (
            sum(map(len, backend.get_bodies(Signal.LOGS)))
            > 4 * 2**20
            > max(len(request.body) for request in backend.received)
        )


def test_corrupt_outbox_entry_does_not_block_later_entries(tmp_path):
    with (
        MockBackend(response=UNAVAILABLE) as backend,
        ServiceProcess(tmp_path, "--events", backend.url, settings=SHORT_TIMEOUTS) as service,
    ):
        for total in 3, 6:
            service.send_grpc(make_runs_request(3))
            service.wait_for_runs(total)
            wait_until(lambda: service.get_metric("events_pending") >= 3)
        service.stop()
        with closing(sqlite3.connect(next(tmp_path.rglob("state.db")))) as database, database:
            database.execute("UPDATE outbox SET body = zeroblob(length(body)) WHERE id = 1")
        backend.response = MockResponse()
        service.start()
        wait_until(lambda: service.get_metric("events_total", result="sent") == 3)
        assert (service.get_metric("events_total", result="dropped"), len(backend.get_events())) == (3, 3)


def test_full_outbox_drops_conformance_events_before_findings(tmp_path):
    settings = SHORT_TIMEOUTS | {"limits": {"outbox_bytes": 1_100}}
    expired_key = MockResponse(StatusCode.UNAUTHENTICATED)
    with (
        MockBackend(response=expired_key) as backend,
        ServiceProcess(tmp_path, "--events", backend.url, settings=settings) as service,
    ):
        for total, body in (
            (40, make_runs_request(40)),
            (41, make_run_request(script="drop_table")),
            (81, make_runs_request(40)),
        ):
            service.send_grpc(body)
            service.wait_for_runs(total)
        wait_until(lambda: service.get_metric("events_total", result="dropped") >= 80)
        assert service.get_metric("limits_reached_total", limit="outbox_bytes") > 0
        backend.response = MockResponse()
        assert service.stop() == 0
        assert "escalation" in [event["gen_ai.evaluation.score.label"] for event in backend.get_events()]


def test_events_are_retried_after_http_408(tmp_path):
    with (
        MockBackend("http", MockResponse(status=408)) as backend,
        ServiceProcess(tmp_path, "--forward", backend.url, settings=SHORT_TIMEOUTS) as service,
    ):
        response = service.send_http(make_run_request())
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert get_grpc_error(service, b"") == (StatusCode.UNAVAILABLE, 1)
        wait_until(lambda: [request.signal for request in backend.received].count(Signal.LOGS) >= 2)
        backend.response = MockResponse()
        wait_until(lambda: service.get_metric("events_total", result="sent") == 1)
        assert service.get_metric("events_total", result="dropped") == 0


@pytest.mark.parametrize(("protocol", "status"), [("grpc", 404), ("http", 404), ("http", 405)])
def test_next_hop_without_logs_gets_one_attempt_and_one_warning(tmp_path, protocol, status):
    def reject_logs(request):
        return MockResponse(StatusCode.UNIMPLEMENTED, status) if request.signal is Signal.LOGS else MockResponse()

    with (
        MockBackend(protocol, reject_logs) as backend,
        ServiceProcess(tmp_path, "--forward", backend.url, settings=SHORT_TIMEOUTS) as service,
    ):
        for count in 1, 2, 3:
            service.send_grpc(make_run_request())
            wait_until(lambda count=count: service.get_metric("events_total", result="unwanted") == count)
        assert [request.signal for request in backend.received].count(Signal.LOGS) == 1
        assert len([line for line in service.get_log_lines() if line["level"] != "info"]) == 1
