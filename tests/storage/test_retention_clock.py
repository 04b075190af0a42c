from types import SimpleNamespace

import pytest

from driftprint.storage import retention_clock
from driftprint.storage.retention_clock import RetentionClock

START, HOUR, DAY = 1_800_000_000, 3_600, 86_400


@pytest.fixture
def system(monkeypatch):
    system = SimpleNamespace(offset=0, uptime=0)
    clocks = SimpleNamespace(time=lambda: START + system.offset + system.uptime, monotonic=lambda: system.uptime)
    monkeypatch.setattr(retention_clock, "time", clocks)
    return system


def test_a_jump_is_followed_gradually_also_across_restarts(tmp_path, system):
    assert RetentionClock(tmp_path / "time", None).advance() == START
    system.offset = 40 * DAY
    for restart_count in 1, 2:
        clock = RetentionClock(tmp_path / "time", START + 40 * DAY)
        system.uptime += HOUR
        assert clock.advance() == START + restart_count * 10 * HOUR
    system.uptime = 5 * DAY
    assert clock.advance() == START + 45 * DAY


def test_the_clock_never_goes_back(tmp_path, system):
    clock = RetentionClock(tmp_path / "time", None)
    system.offset = -START
    assert clock.advance() == START


def test_without_its_file_the_clock_resumes_from_the_newest_data(tmp_path, system):
    (tmp_path / "time").write_bytes(b"corrupt")
    assert RetentionClock(tmp_path / "time", START - 40 * DAY).advance() == START - 40 * DAY
