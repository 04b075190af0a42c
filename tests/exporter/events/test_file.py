import json
from pathlib import Path

import pytest

from driftprint.config.root import Settings
from driftprint.config.service import EventSettings
from driftprint.exporter.events.file import RotatingEventFile
from driftprint.exporter.events.render import render_requests
from driftprint.model.findings import Outcome
from tests.storage.support import make_finding
from tests.support.programs import wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request

SETTINGS = EventSettings(max_file_bytes=5000, max_rotated_files=2)
"""Two of the events of `write_events` fit in a file."""


def write_events(path, times):
    with RotatingEventFile(path, SETTINGS) as file:
        for time in times:
            [(request, _)] = render_requests(Outcome(findings=[make_finding(time)]), Settings())
            file.write(request)


def read_times(path):
    logs = (json.loads(line)["resourceLogs"][0]["scopeLogs"][0] for line in path.read_text().splitlines())
    return [int(record["timeUnixNano"]) for each in logs for record in each["logRecords"]]


def test_rotation_keeps_whole_lines_in_order_across_restarts_and_deletes_the_oldest(tmp_path):
    write_events(tmp_path / "events", range(1, 4))
    write_events(tmp_path / "events", range(4, 10))
    assert {file.name: read_times(file) for file in tmp_path.iterdir()} == {
        "events.2": [5, 6],
        "events.1": [7, 8],
        "events": [9],
    }


def test_a_symbolic_link_keeps_pointing_at_the_current_file(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "events")
    write_events(tmp_path / "link", range(1, 4))
    assert (read_times(tmp_path / "link"), read_times(tmp_path / "events.1")) == ([3], [1, 2])


def test_a_redirected_stream_is_not_rotated(tmp_path):
    with (tmp_path / "stdout").open("w") as stream:
        write_events(Path(f"/dev/fd/{stream.fileno()}"), range(1, 6))
    assert {file.name: read_times(file) for file in tmp_path.iterdir()} == {"stdout": [1, 2, 3, 4, 5]}


def test_a_file_that_cannot_be_renamed_loses_no_events(tmp_path):
    (tmp_path / "events.0").mkdir()
    write_events(tmp_path / "events", range(1, 6))
    assert read_times(tmp_path / "events") == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_the_service_rotates_its_events_file(tmp_path):
    settings = {"events": {"max_file_bytes": 100, "max_rotated_files": 2}, "telemetry": {"settle_seconds": 0.1}}
    with ServiceProcess(tmp_path, "--events", tmp_path / "events.jsonl", settings=settings) as service:
        for count in range(1, 5):
            service.send_http(make_trace_request(make_agent_spans("look"))).raise_for_status()
            wait_until(lambda count=count: service.get_metric("events_total", result="sent") == count)
    files = sorted(tmp_path.glob("events.jsonl*"))
    assert [(file.suffix, len(read_times(file))) for file in files] == [(".jsonl", 1), (".1", 1), (".2", 1)]
