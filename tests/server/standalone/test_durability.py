from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from driftprint.server.standalone.pipeline_thread import MAX_REPLAY_CRASHES
from driftprint.storage.reader import StoreReader
from tests.server import fault_injection, kills, soak
from tests.support.export_requests import SHORT_TIMEOUTS, make_run_request, make_runs_request
from tests.support.mock_backend import MockBackend, MockResponse
from tests.support.programs import run_driftprint, wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request

pytestmark = pytest.mark.slow


def test_kills_under_load_do_not_change_the_results(tmp_path):
    expected, actual = kills.run_with_and_without_kills(tmp_path, kill_count=5, runs_per_agent=300, seed=1)
    assert set(expected["runs counted"].values()) == {300}
    assert {"agent-1", "agent-3", "agent-5"} <= set(expected["open incidents"])
    assert actual == expected


def test_short_soak_accounts_for_every_span(tmp_path):
    *_, (spans, resident_mib, _) = soak.run_soak(tmp_path, 30_000)
    assert spans >= 30_000
    assert resident_mib < 600


def test_sigterm_completes_in_flight_requests_and_keeps_open_runs(tmp_path):
    *children, root = make_agent_spans("look save")
    arrived, release = Event(), Event()

    def respond_after_release(_):
        arrived.set()
        release.wait()
        return MockResponse()

    settings = SHORT_TIMEOUTS | {"forward": {"timeout_seconds": 90}}
    with (
        MockBackend(response=respond_after_release) as backend,
        ServiceProcess(tmp_path, "--forward", backend.url, settings=settings) as service,
    ):
        response = ThreadPoolExecutor().submit(service.send_grpc, make_trace_request(children))
        arrived.wait(90)
        service.process.terminate()
        wait_until(lambda: service.get_log_lines("stopping"))
        release.set()
        assert response.result() == b""
        assert service.process.wait(90) == 0

        service.start()
        assert service.get_metric("open_runs") == 1
        service.send_grpc(make_trace_request([root]))
        service.wait_for_runs(1)
        assert service.get_metric("tool_calls_total") == 2


def test_batch_that_crashes_every_replay_is_skipped(tmp_path):
    with ServiceProcess(tmp_path, command=fault_injection.COMMAND, settings=SHORT_TIMEOUTS) as service:
        service.send_grpc(make_run_request("healthy"))
        ThreadPoolExecutor().submit(service.send_grpc, make_run_request("BUG:pipeline-crashes"))
        assert service.process.wait(90) == 70
        for _ in range(MAX_REPLAY_CRASHES):
            service.spawn()
            assert service.process.wait(90) == 70
        service.start()
        service.send_grpc(make_run_request("healthy"))
        service.wait_for_runs(2)
        assert service.get_log_lines("skipped after repeated crashes")


def test_backup_of_a_running_service_restores(tmp_path):
    *children, root = make_agent_spans("look save")
    restored = ServiceProcess(tmp_path / "restored", settings=SHORT_TIMEOUTS)
    with ServiceProcess(tmp_path / "first", settings=SHORT_TIMEOUTS) as service:
        service.send_grpc(make_runs_request(30))
        service.wait_for_runs(30)
        wait_until(
            lambda: (
                service.get_metric("last_checkpoint_timestamp_seconds")
                and StoreReader(service.data_directory).get_views()
            )
        )
        service.send_grpc(make_trace_request(children))
        result = run_driftprint("backup", restored.data_directory, "--data-dir", service.data_directory)
        assert result.returncode == 0, result.stderr
        assert (
            "is not empty"
            in run_driftprint("backup", restored.data_directory, "--data-dir", service.data_directory).stderr
        )
    with restored:
        restored.send_grpc(make_trace_request([root]))
        restored.wait_for_runs(31)
        assert restored.get_metric("tool_calls_total") == 62
        assert restored.stop() == 0
    assert len(StoreReader(restored.data_directory).history.read(lambda rows: rows)) == 31
