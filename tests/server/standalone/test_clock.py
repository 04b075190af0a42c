import time

import pytest

from driftprint.model.run import SECOND
from driftprint.server.standalone.clock import BackpressureClock


@pytest.fixture
def advance_time(monkeypatch):
    readings = [0]
    monkeypatch.setattr(time, "monotonic_ns", lambda: readings[0])
    return lambda seconds: readings.insert(0, readings[0] + seconds * SECOND)


def test_clock_resumes_at_start_time(advance_time):
    clock = BackpressureClock(start_time=100 * SECOND)
    advance_time(3)
    assert clock.get_time() == 103 * SECOND


@pytest.mark.parametrize(("outage_seconds", "slowdown_seconds"), [(0, 8), (12, 20), (3600, 45)])
def test_clock_slows_until_senders_have_retried(advance_time, outage_seconds, slowdown_seconds):
    clock = BackpressureClock(start_time=SECOND)
    clock.expect_retries(outage_seconds)
    advance_time(slowdown_seconds + 5)
    assert clock.get_time() == 6 * SECOND + slowdown_seconds * SECOND // 10
