import time

import pytest

from driftprint.model.run import SECOND
from driftprint.storage.reader import StoreReader
from tests.support.export_requests import SHORT_TIMEOUTS, make_run_request
from tests.support.mock_backend import MockBackend
from tests.support.programs import run_driftprint, wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import write_requests

pytestmark = pytest.mark.slow

SCRIPTS = ["look save"] * 80 + ["drop_table"] * 40
HISTORY_START = time.time_ns() - 3 * 3600 * SECOND


@pytest.fixture
def history_path(tmp_path):
    requests = [
        make_run_request(script=script, trace=10**6 + index, start=HISTORY_START + index * 60 * SECOND)
        for index, script in enumerate(SCRIPTS)
    ]
    write_requests(tmp_path / "history.pb", requests)
    return tmp_path / "history.pb"


def get_labels(events):
    return [event["gen_ai.evaluation.score.label"] for event in events]


def test_backfill_builds_a_baseline_and_pages_only_for_live_runs(tmp_path, history_path):
    with (
        MockBackend() as backend,
        ServiceProcess(tmp_path, "--forward", backend.url, settings=SHORT_TIMEOUTS) as service,
    ):
        for _ in range(2):
            result = run_driftprint("backfill", history_path, "--url", service.get_url(""))
            assert result.returncode == 0, result.stderr
            service.wait_for_runs(len(SCRIPTS))
        store = StoreReader(service.data_directory)
        wait_until(lambda: {"drifted", "escalation"} <= {finding.label for finding in store.get_findings()})
        for restart in service.kill, service.stop:
            assert service.get_metric("baseline_runs") >= 20
            for name in "drift_active", "last_finding_timestamp_seconds", "last_run_timestamp_seconds":
                assert service.get_metric(name) == 0
            restart()
            service.start()
        assert backend.received == []

        service.send_grpc(make_run_request(script="drop_table", start=time.time_ns() - 20 * SECOND))
        wait_until(lambda: "accepted" in get_labels(backend.get_events()))
        assert not {"drifted", "escalation"} & set(get_labels(backend.get_events()))
        assert service.get_metric("drift_active") == 0
        assert service.get_metric("last_run_timestamp_seconds") > 0

        service.send_grpc(make_run_request(script="delete_database", start=time.time_ns() - 10 * SECOND))
        wait_until(lambda: "escalation" in get_labels(backend.get_events()))
        assert service.get_metric("last_finding_timestamp_seconds", label="escalation") > 0


def test_backfill_does_not_mute_the_open_incident_of_another_agent(tmp_path, history_path):
    with ServiceProcess(tmp_path, settings=SHORT_TIMEOUTS) as service:
        for index, script in enumerate(SCRIPTS):
            service.send_grpc(make_run_request("live", script, start=HISTORY_START + index * 20 * SECOND))
        service.wait_for_runs(len(SCRIPTS))
        assert run_driftprint("backfill", history_path, "--url", service.get_url("")).returncode == 0
        service.wait_for_runs(2 * len(SCRIPTS))
        assert [service.get_metric("drift_active", agent=agent) for agent in ("live", "migrator")] == [1, 0]


def test_backfill_requires_the_change_token(tmp_path, history_path):
    with ServiceProcess(tmp_path, settings={"access": {"change_token": "secret"}}) as service:
        result = run_driftprint("backfill", history_path, "--url", service.get_url(""))
        assert (result.returncode, service.get_metric("spans_total")) == (2, 0)
        assert "change token" in result.stderr
        result = run_driftprint("backfill", history_path, "--url", service.get_url(""), "--config", service.config_path)
        assert result.returncode == 0, result.stderr
