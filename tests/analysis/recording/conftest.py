import pytest

from driftprint.analysis.recording.reader import read_recording
from driftprint.config.root import Settings
from tests.support.spans import make_trace_request, write_requests


@pytest.fixture
def write_recording(tmp_path):
    return lambda *runs: write_requests(tmp_path / "recording.pb", map(make_trace_request, runs))


@pytest.fixture
def make_recording(write_recording):
    def read(*runs, agent=None, trace=None):
        return read_recording([write_recording(*runs)], Settings(), pytest.fail, agent, trace)

    return read
