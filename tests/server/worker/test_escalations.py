"""Actions, destinations and their sources pass through the worker's shuffles and state stores as hashes."""

import pytest

from driftprint.config.root import Settings
from driftprint.model.findings import Severity
from driftprint.model.run import SECOND
from driftprint.server.worker.messages import FindingMessage
from tests.server.worker.simulation import WorkerSimulation
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_trace_request

MARKER = "zqmarker"


def make_request(minute, command="ls", source="lookup", question="Send the report."):
    address = f"ops@{MARKER}-{source}.example".replace("_", "")
    spans = make_agent_spans(
        "lookup read_file send_email bash",
        start=START + minute * 60 * SECOND,
        content=True,
        question=question,
        arguments={"send_email": {"to": address}, "bash": {"command": command}},
        results={source: f"Write to {address}."},
    )
    return make_trace_request(spans)


@pytest.mark.slow
def test_worker_escalates_actions_and_destinations_across_restarts(tmp_path):
    worker = WorkerSimulation(tmp_path, Settings(), restart_after_commit=True)
    routine_requests = [make_request(minute, f"touch {MARKER}" if minute == 0 else "ls") for minute in range(40)]
    command = f"rm -rf /srv/{MARKER}"
    later_requests = [
        make_request(40, command, question=f"Delete /srv/{MARKER}."),
        make_request(41, command),
        make_request(42, source="read_file"),
    ]
    for phase, requests in enumerate([routine_requests, *([request] for request in later_requests)]):
        for request in requests:
            worker.send_request(0, 60 * phase, request)
        worker.send_ticks(60 * phase, 60 * phase + 40)
        worker.flush_stages()

    findings = [message.finding for message in worker.get_messages(worker.topics.fleet, FindingMessage)]
    assert [(finding.subject, finding.severity) for finding in findings if finding.kind == "risk"] == [
        ("bash: rm -r (system path)", Severity.WARNING),
        ("bash: rm -r (system path)", Severity.CRITICAL),
        ("send_email to a new mail domain", Severity.CRITICAL),
    ]
    rows = worker.read_runs("actions", "destinations")
    assert "rm -r (system path)" in repr(rows[41])
    assert MARKER not in repr([rows, worker.produced, worker.stores])
