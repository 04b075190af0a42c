import math
from pathlib import Path

import pytest
from msgspec.structs import replace
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_ERROR, LogsData

from driftprint.config.pages import PageSettings
from driftprint.config.root import Settings
from driftprint.exporter.events import render
from driftprint.exporter.events.file import EventFile
from driftprint.model.errors import InputError
from driftprint.model.findings import (
    Difference,
    EvaluationRecord,
    Finding,
    FindingKind,
    Incident,
    ModeMatch,
    Outcome,
    OutlierCause,
    Severity,
    Verdict,
)
from driftprint.model.run import AgentId, Evaluation
from driftprint.translator.otlp import values
from driftprint.translator.otlp.signal import OWN_SCOPE, Signal
from tests.receiver.files.encoding import extract_records, read_records
from tests.support.programs import ROOT
from tests.support.runs import START, make_run

AGENT = AgentId("migrator", "prod")
IDS = b"t" * 16, b"s" * 8
SETTINGS = Settings(pages=PageSettings(url="https://pages.example/"))
TYPICAL = ModeMatch("typical", 1, "m1", "look → save", "Its usual way.")
OUTLIER = ModeMatch(
    "outlier", 0.0, "m1", "look → save", "New tool.", Severity.WARNING, (OutlierCause("unseen_tool", "drop"),)
)
INCIDENT = Incident(
    "i1", START, START + 9, 0.8, (Difference("save", 1, 0, "save: gone"),), ("abc",), 12, ("new model",)
)
DRIFT = Finding(
    FindingKind.DRIFT,
    "drifted",
    AGENT,
    START,
    *IDS,
    "sha256:f",
    "b1",
    "It stopped saving.",
    Severity.CRITICAL,
    score=0.8,
)


def make_verdict(match=TYPICAL, **fields):
    return Verdict(make_run("look save", **fields), "sha256:f", "sha256:f", "b1", match, 1.5)


def make_evaluation(passed, **fields):
    return EvaluationRecord(Evaluation(AGENT, *IDS, START, "ends_with", passed, **fields), "sha256:f", "b1")


def make_full_outcome():
    candidate = replace(
        make_verdict(OUTLIER, conversation_id="c", turn_response_ids=("r",)), fingerprint="x", incident_id="i"
    )
    return Outcome(
        [make_verdict(), candidate, replace(make_verdict(agent='"\\\n\x1bé'), surprise=math.inf)],
        [replace(DRIFT, incident=INCIDENT, subject="save"), replace(DRIFT, trace_id=b"", span_id=b"")],
        [make_evaluation(True, score=1), make_evaluation(None, error_type="timeout")],
    )


def render_events(outcome, settings=SETTINGS):
    return extract_records((Signal.LOGS, body) for body, _ in render.render_requests(outcome, settings))


def decode_attributes(record):
    attributes = {entry.key: values.decode_value(entry.value.SerializeToString()) for entry in record.attributes}
    assert len(attributes) == len(record.attributes)
    return attributes


def test_a_conformance_event_has_the_ids_and_attributes_of_its_run():
    verdict = make_verdict(conversation_id="talk-é", turn_response_ids=("r1", "r2"))
    [record] = render_events(Outcome([verdict]))
    assert (record.event_name, record.time_unix_nano) == ("gen_ai.evaluation.result", verdict.run.end)
    assert (record.trace_id, record.span_id) == (verdict.run.trace_id, verdict.run.span_id)
    assert decode_attributes(record) == {
        "gen_ai.evaluation.name": "driftprint.conformance",
        "gen_ai.evaluation.score.label": "typical",
        "gen_ai.evaluation.score.value": 1.0,
        "gen_ai.evaluation.explanation": "Its usual way.",
        "gen_ai.agent.name": "migrator",
        "gen_ai.conversation.id": "talk-é",
        "gen_ai.response.id": "r2",
        "driftprint.agent.namespace": "default",
        "driftprint.baseline.id": "b1",
        "driftprint.event.id": record.trace_id.hex() + record.span_id.hex(),
        "driftprint.fingerprint": "sha256:f",
        "driftprint.mode.id": "m1",
        "driftprint.mode.name": "look → save",
        "driftprint.severity": "info",
        "driftprint.surprise": 1.5,
    }
    assert type(decode_attributes(record)["gen_ai.evaluation.score.value"]) is float


def test_an_outlier_names_its_causes_and_links_to_its_page():
    [record] = render_events(Outcome([make_verdict(OUTLIER)]))
    attributes = decode_attributes(record)
    assert (attributes["gen_ai.evaluation.score.value"], attributes["driftprint.causes"]) == (0.0, ["unseen_tool"])
    page = f"https://pages.example/agents/default/migrator/runs/{record.trace_id.hex()}/{record.span_id.hex()}"
    assert attributes["driftprint.url"] == page
    assert "driftprint.url" not in decode_attributes(render_events(Outcome([make_verdict(OUTLIER)]), Settings())[0])


def test_a_drift_event_carries_its_incident():
    [record] = render_events(Outcome(findings=[finding := replace(DRIFT, incident=INCIDENT)]))
    assert (record.trace_id, record.span_id, record.severity_number) == (*IDS, SEVERITY_NUMBER_ERROR)
    expected = {
        "gen_ai.evaluation.name": "driftprint.drift",
        "gen_ai.evaluation.score.label": "drifted",
        "driftprint.event.id": finding.id,
        "driftprint.incident.onset_unix_nano": START,
        "driftprint.incident.differences": ["save: gone"],
        "driftprint.url": "https://pages.example/agents/prod/migrator/incidents/i1",
    }
    assert expected.items() <= decode_attributes(record).items()


def test_a_finding_without_a_run_has_no_ids():
    [record] = render_events(Outcome(findings=[replace(DRIFT, trace_id=b"", span_id=b"")]))
    assert (record.trace_id, record.span_id, record.time_unix_nano) == (b"", b"", START)


def test_evaluations_have_a_label_or_an_error_and_external_ones_are_not_emitted():
    results = [
        make_evaluation(True),
        make_evaluation(False),
        make_evaluation(None),
        make_evaluation(None, error_type="timeout"),
        make_evaluation(True, external=True),
    ]
    attributes = map(decode_attributes, render_events(Outcome(evaluations=results)))
    assert [(each.get("gen_ai.evaluation.score.label"), each.get("error.type")) for each in attributes] == [
        ("pass", None),
        ("fail", None),
        ("not_evaluated", None),
        (None, "timeout"),
    ]


def test_requests_stay_small_count_their_events_and_carry_the_driftprint_scope():
    oversized = replace(DRIFT, explanation="\ud83d" + "x" * 10**7)
    requests = list(render.render_requests(Outcome([make_verdict()] * 3000, [oversized]), SETTINGS))
    assert sum(count for _, count in requests) == 3001
    for body, count in requests:
        [scope_logs] = LogsData.FromString(body).resource_logs[0].scope_logs
        assert (scope_logs.scope.name.encode(), len(scope_logs.log_records)) == (OWN_SCOPE, count)
        assert len(body) < 1_000_000


def test_an_empty_outcome_renders_no_request():
    assert list(render.render_requests(Outcome(), SETTINGS)) == []


def test_every_attribute_is_documented():
    page = (ROOT / "docs/events.md").read_text()
    assert {
        key
        for record in render_events(make_full_outcome())
        for key in decode_attributes(record)
        if f"`{key}`" not in page
    } == set()


def write_events(path, outcome, **options):
    with EventFile(path, **options) as file:
        for body, _ in render.render_requests(outcome, SETTINGS):
            file.write(body)


def test_the_file_has_the_same_events_as_the_protobuf_requests(tmp_path):
    (tmp_path / "events").write_text("older content")
    write_events(tmp_path / "events", outcome := make_full_outcome())
    assert read_records(tmp_path / "events") == (render_events(outcome), [])


def test_appending_after_a_crash_starts_a_new_line(tmp_path):
    (tmp_path / "events").write_text('{"resourceLogs":[{"reso')
    write_events(tmp_path / "events", outcome := make_full_outcome(), append=True)
    assert read_records(tmp_path / "events") == (
        render_events(outcome),
        [f"{tmp_path}/events, line 1: the record is truncated"],
    )


def test_an_unwritable_path_is_reported():
    with pytest.raises(InputError, match="cannot write events to missing/file: No such file"):
        EventFile(Path("missing/file"))
