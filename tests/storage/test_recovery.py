"""The real service on a data directory that was copied, truncated or opened under a wrong clock."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.storage.checkpoint import CheckpointStore
from driftprint.storage.directory import DataDirectory
from driftprint.storage.journal import Journal, JournalEntry, encode_payload
from driftprint.storage.reader import StoreReader
from driftprint.storage.recovery import open_verified, recover_directory
from tests.support.programs import run_driftprint, wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request

SETTINGS = {"telemetry": {"settle_seconds": 0.1}}
SHIFTED_CLOCK = """
import time
real_time = time.time
time.time = lambda: real_time() + {days} * 86_400
from driftprint.cli.main import main
main()
"""


def send_runs(service, count, agent="migrator"):
    for _ in range(count):
        service.send_http(make_trace_request(make_agent_spans("look", agent=agent))).raise_for_status()


def count_history_rows(path):
    return len(StoreReader(path).history.read(lambda rows: rows))


def assert_start_fails(service, message):
    service.spawn()
    assert service.process.wait(90) == 2
    assert message in service.log_path.read_text()
    assert "driftprint recover" in service.log_path.read_text()


@pytest.fixture(scope="module")
def stopped_directory(tmp_path_factory):
    """Only the databases and the history of a service that was stopped with 2 agents and 6 runs."""
    root = tmp_path_factory.mktemp("stopped")
    with ServiceProcess(root, "--events", root / "events.jsonl", settings=SETTINGS) as service:
        send_runs(service, 5)
        send_runs(service, 1, "other")
        service.wait_for_runs(6)
        assert service.stop() == 0
    return shutil.copytree(service.data_directory, root / "copy", ignore=shutil.ignore_patterns("*-wal", "*-shm"))


@pytest.fixture
def service(stopped_directory, tmp_path):
    service = ServiceProcess(tmp_path, settings=SETTINGS)
    shutil.copytree(stopped_directory, service.data_directory)
    return service


@pytest.mark.slow
def test_a_copy_after_sigterm_is_complete_without_the_wal_files(service):
    assert recover_directory(DataDirectory(service.data_directory)) == []
    with service:
        assert service.get_metric("runs_total") == 6


@pytest.mark.slow
@pytest.mark.parametrize("content", [None, b"", b"not SQLite" * 100], ids=["missing", "empty", "overwritten"])
def test_lost_state_stops_the_service_until_it_is_recovered(service, content):
    path = service.data_directory / "state.db"
    path.unlink() if content is None else path.write_bytes(content)
    assert_start_fails(service, "state.db")
    with pytest.raises(InputError, match=r"state\.db"):  # A second attempt must not succeed either.
        open_verified(DataDirectory(service.data_directory))
    result = run_driftprint("recover", "--data-dir", service.data_directory)
    assert (result.returncode, "state.db" in result.stdout) == (0, True)
    with service:
        send_runs(service, 2, "new")
        service.wait_for_runs(2, agent="new")
        assert service.stop() == 0
    assert count_history_rows(service.data_directory) == 8


@pytest.mark.slow
def test_a_truncated_journal_stops_the_service_until_it_is_recovered(service):
    service.config_path.write_text("telemetry: {settle_seconds: 600, straggler_seconds: 600}")
    service.start()
    send_runs(service, 20)
    service.kill()
    wal_path = service.data_directory / "journal.db-wal"
    os.truncate(wal_path, wal_path.stat().st_size // 2)
    with closing(sqlite3.connect(service.data_directory / "state.db")) as database:
        has_checkpoint = database.execute(
            "SELECT count(*) FROM checkpoint WHERE key GLOB 'assembly.traces*'"
        ).fetchone()
    if has_checkpoint[0] < 20:  # On a slow machine, a checkpoint may already cover the truncated entries.
        assert_start_fails(service, "acknowledged journal entries")
    assert run_driftprint("recover", "--data-dir", service.data_directory).returncode == 0
    service.config_path.write_text("telemetry: {settle_seconds: 0.1}")
    with service:
        wait_until(lambda: service.get_metric("runs_total") > 6)


@pytest.mark.slow
def test_recovery_deletes_only_the_corrupt_checkpoint_entries(service):
    directory = DataDirectory(service.data_directory)
    with closing(sqlite3.connect(directory.state_path, autocommit=True)) as database:
        condition = "instr(key, CAST('profile.agents' AS BLOB)) AND instr(key, CAST('other' AS BLOB))"
        database.execute(f"UPDATE checkpoint SET record = substr(record, 2) WHERE {condition}")
    assert_start_fails(service, "checksum mismatch")
    assert len(recover_directory(directory)) == 1
    open_verified(directory)[0].restore_state(pipeline := AnalysisPipeline(Settings()))
    assert [(view.agent.name, view.totals.runs) for view in pipeline.profiler.get_views()] == [("migrator", 5)]


@pytest.mark.slow
def test_starts_under_a_clock_that_is_years_ahead_delete_nothing(service):
    service.command = [sys.executable, "-c", SHIFTED_CLOCK.format(days=800)]
    for run_count in 7, 8:
        service.start()
        send_runs(service, 1)
        service.wait_for_runs(run_count)
        wait_until(lambda: service.get_metric("data_directory_bytes"))  # Measured after retention.
        assert service.stop() == 0
        assert count_history_rows(service.data_directory) == run_count
    assert service.get_log_lines("system clock")


def write_ticks(directory, positions, body_bytes=0):
    kind, body = encode_payload(None)
    with closing(Journal(directory.journal_path)) as journal:
        journal.append([JournalEntry(position, position, kind, body + bytes(body_bytes)) for position in positions])


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.95])
def test_a_truncated_journal_file_is_detected_and_later_entries_continue_after_it(directory, kept_fraction):
    CheckpointStore(directory.state_path).close()
    write_ticks(directory, range(1, 101), body_bytes=2000)
    os.truncate(directory.journal_path, int(directory.journal_path.stat().st_size * kept_fraction))
    with pytest.raises(InputError, match="driftprint recover"):
        open_verified(directory)
    unlocked = DataDirectory(shutil.copytree(directory.path, directory.path.with_name("copy")))
    assert recover_directory(unlocked)
    assert open_verified(unlocked)[1].get_last_position_and_time()[0] == 100
    assert recover_directory(unlocked) == []


def test_a_checkpoint_that_is_older_than_the_start_of_the_journal_is_detected(directory):
    CheckpointStore(directory.state_path).write_checkpoint(3, 3, [], {})
    write_ticks(directory, range(8, 10))
    with pytest.raises(InputError, match="4 acknowledged journal entries"):
        open_verified(directory)


def test_the_gap_that_an_online_backup_leaves_is_not_a_loss(directory):
    CheckpointStore(directory.state_path).publish_outcome(5, [], [], 1)
    write_ticks(directory, range(1, 3))
    open_verified(directory)
    write_ticks(directory, range(6, 8))
    assert open_verified(directory)[1].count_entries(0) == 4
