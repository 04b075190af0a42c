import time

from driftprint.config.service import StorageSettings
from driftprint.model.run import AgentId
from driftprint.storage.findings import delete_expired_findings, insert_findings
from driftprint.storage.reader import StoreReader
from tests.storage.support import make_finding


def read_times(directory):
    return [finding.time for finding in StoreReader(directory.path).get_findings()]


def test_findings_are_stored_once_and_read_newest_first(directory, database):
    insert_findings(database, [make_finding(1), make_finding(3), make_finding(2, "b"), make_finding(3)])
    assert read_times(directory) == [3, 2, 1]
    assert StoreReader(directory.path).get_findings(AgentId("a"), limit=1) == [make_finding(3)]


def test_findings_expire_by_size_and_by_age(directory, database, monkeypatch):
    insert_findings(database, map(make_finding, range(10)))
    delete_expired_findings(database, StorageSettings(finding_bytes=4000), time.time())
    assert read_times(directory) == [9, 8, 7]
    later = time.time() + 401 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    insert_findings(database, [make_finding(0)])
    delete_expired_findings(database, StorageSettings(), later)
    assert read_times(directory) == [0]


def test_findings_that_were_stored_under_a_wrong_clock_do_not_disturb_retention(directory, database, monkeypatch):
    day = 86_400
    for number, stored_time in enumerate([1000 * day, 9000 * day, 1100 * day, 1900 * day, 0, 1950 * day]):
        monkeypatch.setattr(time, "time", lambda stored_time=stored_time: stored_time)
        insert_findings(database, [make_finding(number)])
    delete_expired_findings(database, StorageSettings(), 2000 * day)
    assert read_times(directory) == [5, 4, 3, 1]


def test_a_corrupt_finding_is_logged_and_the_others_stay_readable(directory, database, caplog):
    insert_findings(database, map(make_finding, range(3)))
    database.execute("UPDATE findings SET body = substr(body, 1, 500) WHERE time = 1")
    assert read_times(directory) == [2, 0]
    assert [record.levelname for record in caplog.records] == ["ERROR"]
