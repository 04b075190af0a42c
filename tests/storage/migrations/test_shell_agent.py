"""A shell agent whose baseline release 0.1.0 wrote learns its actions and destinations without an alarm."""

import pytest

from driftprint.config.root import Settings
from driftprint.model.findings import Severity
from driftprint.model.run import SECOND
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.storage.checkpoint import CheckpointStore
from driftprint.storage.directory import DataDirectory
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.storage.migrations.fixtures import extract_fixture
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_trace_request

FIXTURE_RUN_COUNT = 100
ROUTINE_COMMANDS = ("ls /srv", "kubectl get pods", "git reset --hard", "systemctl restart web")


def make_request(minute, command=None, address="ops@corp.example", source="lookup"):
    spans = make_agent_spans(
        "lookup read_file bash send_email",
        agent="sre",
        trace=minute + 1,
        start=START + minute * 60 * SECOND,
        content=True,
        arguments={"bash": {"command": command or ROUTINE_COMMANDS[minute % 4]}, "send_email": {"to": address}},
        results={source: f"Write to {address}."},
    )
    return make_trace_request(spans)


@pytest.mark.slow
def test_upgraded_shell_agent_is_quiet_until_it_misbehaves(tmp_path):
    store = CheckpointStore(DataDirectory(extract_fixture("shell.tar.xz", tmp_path) / "data").state_path)
    store.restore_state(pipeline := AnalysisPipeline(Settings()))
    [old_view] = pipeline.profiler.get_views()
    assert old_view.totals.runs == FIXTURE_RUN_COUNT

    requests = [make_request(minute) for minute in range(FIXTURE_RUN_COUNT, 160)]
    requests += make_request(160, "sudo rm -rf /srv/x"), make_request(161, None, "x@evil.example", "read_file")
    translator = RequestTranslator(Settings(), store.get_hash_key())
    outcomes = [pipeline.process(translator.translate(Signal.TRACES, body), START + 10**14) for body in requests]
    findings = [finding for outcome in (*outcomes, pipeline.drain()) for finding in outcome.findings]

    assert [(finding.subject, finding.severity) for finding in findings if finding.severity is not Severity.INFO] == [
        ("bash: rm -r (system path)", Severity.CRITICAL),
        ("send_email to a new mail domain", Severity.CRITICAL),
    ]
    assert pipeline.profiler.get_views()[0].profile.baseline.id == old_view.profile.baseline.id
