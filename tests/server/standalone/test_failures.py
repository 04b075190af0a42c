"""Behavior under internal errors, overload and a full disk."""

import resource

import pytest
from grpc import StatusCode

from tests.server import fault_injection
from tests.support.export_requests import SHORT_TIMEOUTS, get_grpc_error, make_run_request
from tests.support.mock_backend import MockBackend
from tests.support.programs import wait_until
from tests.support.service import ServiceProcess

pytestmark = pytest.mark.slow

SHORT_BYPASS_TIMEOUT = SHORT_TIMEOUTS | {"forward": {"patience_seconds": 3}}


def test_analysis_error_affects_one_request_and_forwarding_continues(tmp_path):
    bodies = [
        make_run_request("BUG:translator-raises", prompt="SECRET"),
        make_run_request("BUG:pipeline-raises"),
        make_run_request("healthy"),
    ]
    with (
        MockBackend() as backend,
        ServiceProcess(
            tmp_path, "--forward", backend.url, command=fault_injection.COMMAND, settings=SHORT_TIMEOUTS
        ) as service,
    ):
        for body in bodies:
            service.send_grpc(body)
        service.wait_for_runs(1)
        assert backend.get_bodies() == bodies
        assert service.get_metric("errors_total", stage="analysis") == 2
        assert service.get_metric("spans_total", result="skipped") == 6
        assert service.get_log_lines("request translation failed")[0]["error"] == "ValueError"
        assert "SECRET" not in service.log_path.read_text()


def test_stalled_pipeline_gives_retryable_errors_and_metrics_stay_available(tmp_path):
    with ServiceProcess(
        tmp_path, command=fault_injection.COMMAND, settings={"limits": {"backlog_bytes": 100}}
    ) as service:
        service.send_grpc(make_run_request("BUG:pipeline-hangs"))
        assert get_grpc_error(service, make_run_request()) == (StatusCode.UNAVAILABLE, 1)
        response = service.send_http(make_run_request())
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert service.get_metric("limits_reached_total", limit="backlog_bytes") == 2


@pytest.mark.parametrize("component", ["pipeline", "translator"])
def test_stalled_analysis_is_bypassed_when_forwarding_and_sigterm_works(tmp_path, component):
    settings = SHORT_BYPASS_TIMEOUT | {"limits": {"backlog_bytes": 100}}
    with (
        MockBackend() as backend,
        ServiceProcess(
            tmp_path, "--forward", backend.url, command=fault_injection.COMMAND, settings=settings
        ) as service,
    ):
        service.send_grpc(make_run_request(f"BUG:{component}-hangs"))
        body = make_run_request()
        wait_until(lambda: service.send_http(body).status_code == 200)
        assert backend.get_bodies()[-1] == body
        assert service.get_metric("spans_total", result="skipped") >= 6
        assert service.get_log_lines("forwarded without analysis")
        assert service.get("/readyz").status_code == 200
        assert service.stop() == 0


def fill_disk(service, is_full=True):
    """Simulate a full disk with a file size limit that still allows a short log."""
    size = 8000 if is_full else resource.RLIM_INFINITY
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_failed_writes_give_retryable_errors_and_lose_nothing(tmp_path):
    with ServiceProcess(tmp_path, settings=SHORT_TIMEOUTS) as service:
        service.send_grpc(make_run_request())
        fill_disk(service)
        rejected_body = make_run_request()
        assert get_grpc_error(service, rejected_body) == (StatusCode.UNAVAILABLE, 5)
        wait_until(lambda: service.get_log_lines("data directory write failed"))
        assert service.get("/readyz").status_code == 503
        fill_disk(service, False)
        wait_until(lambda: service.send_http(rejected_body).status_code == 200)
        service.wait_for_runs(2)
        service.kill()
        service.start()
        service.wait_for_runs(2)


def test_full_disk_is_bypassed_when_forwarding_until_space_is_free(tmp_path):
    with (
        MockBackend() as backend,
        ServiceProcess(tmp_path, "--forward", backend.url, settings=SHORT_BYPASS_TIMEOUT) as service,
    ):
        fill_disk(service)
        body = make_run_request("gap")
        assert service.send_http(body).status_code == 503
        wait_until(lambda: service.send_http(body).status_code == 200)
        assert service.get_metric("spans_total", result="skipped") == 6
        fill_disk(service, False)
        wait_until(
            lambda: service.send_http(make_run_request("later")) and service.get_metric("runs_total", agent="later")
        )


def test_free_space_below_the_minimum_counts_as_full(tmp_path):
    with ServiceProcess(tmp_path, settings={"storage": {"min_free_bytes": 2**60}}) as service:
        assert get_grpc_error(service, make_run_request()) == (StatusCode.UNAVAILABLE, 5)
        assert service.get_metric("spans_total", result="refused") == 6
        assert (service.get("/healthz").status_code, service.get("/readyz").status_code) == (200, 503)
