"""Renders pipeline output as events. docs/events.md lists the names, labels and attributes."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import chain

from driftprint.config.root import Settings
from driftprint.exporter.events import records
from driftprint.exporter.events.records import EventAttributeValue, StringAttributeEncoder
from driftprint.model import urls
from driftprint.model.findings import (
    ConformanceLabel,
    EvaluationRecord,
    Finding,
    Incident,
    ModeMatch,
    Outcome,
    Severity,
    Verdict,
)
from driftprint.model.run import AgentId

NAME = "gen_ai.evaluation.name"
LABEL = "gen_ai.evaluation.score.label"
SCORE = "gen_ai.evaluation.score.value"
EXPLANATION = "gen_ai.evaluation.explanation"
EVENT_ID = "driftprint.event.id"
INCIDENT_ID = "driftprint.incident.id"
URL = "driftprint.url"

_EVALUATION_LABELS = {True: "pass", False: "fail", None: "not_evaluated"}

_encode_event_id = StringAttributeEncoder(EVENT_ID).encode
_encode_conversation_id = StringAttributeEncoder("gen_ai.conversation.id").encode
_encode_response_id = StringAttributeEncoder("gen_ai.response.id").encode
_encode_url = StringAttributeEncoder(URL).encode
_encode_explanation = StringAttributeEncoder(EXPLANATION).encode
_encode_mode_id = StringAttributeEncoder("driftprint.mode.id").encode
_encode_mode_name = StringAttributeEncoder("driftprint.mode.name").encode
_SCORE_PREFIX, _SURPRISE_PREFIX = (
    records.encode_double_prefix(SCORE),
    records.encode_double_prefix("driftprint.surprise"),
)
_pack_double = struct.Struct("<d").pack


def render_requests(outcome: Outcome, settings: Settings) -> Iterator[tuple[bytes, int]]:
    """Yield serialized `ExportLogsServiceRequest`s, each with its event count."""
    base_url = settings.pages.url and settings.pages.url.rstrip("/")
    conformance = (_render_verdict(verdict, base_url) for verdict in outcome.verdicts)
    evaluations = (_render_evaluation(record) for record in outcome.evaluations if not record.evaluation.external)
    findings = (_render_finding(finding, base_url) for finding in outcome.findings)
    return records.batch_into_requests(chain(conformance, evaluations, findings))


def _render_verdict(verdict: Verdict, base_url: str | None) -> bytes:
    run, match = verdict.run, verdict.match
    parts = [
        records.encode_time_and_ids(run.end, run.trace_id, run.span_id),
        _encode_match(match),
        _encode_run_context(run.agent, verdict.fingerprint, verdict.baseline_id, verdict.profile, verdict.incident_id),
        _SURPRISE_PREFIX,
        _pack_double(verdict.surprise),
        _encode_event_id((run.trace_id + run.span_id).hex()),
    ]
    if run.conversation_id:
        parts.append(_encode_conversation_id(run.conversation_id))
    if run.turn_response_ids:
        parts.append(_encode_response_id(run.turn_response_ids[-1]))
    if base_url and match.label == ConformanceLabel.OUTLIER:
        parts.append(_encode_url(base_url + urls.build_run_url(run.agent, run.trace_id.hex(), run.span_id.hex())))
    return b"".join(parts)


@lru_cache(maxsize=4096)
def _encode_match(match: ModeMatch) -> bytes:
    result = _encode_conformance_result(match.label, match.severity, *[cause.kind for cause in match.causes])
    mode = _encode_mode_id(match.mode_id), _encode_mode_name(match.mode_name)
    return b"".join(
        [result, _encode_explanation(match.explanation), _SCORE_PREFIX, _pack_double(match.similarity), *mode]
    )


@lru_cache(maxsize=1024)
def _encode_conformance_result(label: str, severity: Severity, *causes: str) -> bytes:
    return _encode_result(
        "driftprint.conformance", label, "", severity, {"driftprint.causes": tuple(dict.fromkeys(causes))}
    )


@lru_cache(maxsize=4096)
def _encode_run_context(
    agent: AgentId, fingerprint: str, baseline_id: str, profile: str, incident_id: str | None
) -> bytes:
    attributes = {"driftprint.profile": profile if profile != fingerprint else None, INCIDENT_ID: incident_id}
    return _encode_provenance(agent, fingerprint, baseline_id) + records.encode_attributes(attributes)


def _render_evaluation(record: EvaluationRecord) -> bytes:
    result = record.evaluation
    event_id = blake2b(result.trace_id + result.span_id + result.name.encode(errors="replace"), digest_size=16)
    return (
        records.encode_time_and_ids(result.time, result.trace_id, result.span_id)
        + _encode_evaluation_result(result.name, result.passed, result.score, result.explanation, result.error_type)
        + _encode_provenance(result.agent, record.fingerprint, record.baseline_id)
        + _encode_event_id(event_id.hexdigest())
    )


@lru_cache(maxsize=1024)
def _encode_evaluation_result(
    name: str, passed: bool | None, score: float | None, explanation: str, error_type: str | None
) -> bytes:
    if error_type:
        return _encode_result(name, None, explanation, Severity.WARNING, {"error.type": error_type})
    severity = Severity.WARNING if passed is False else Severity.INFO
    return _encode_result(name, _EVALUATION_LABELS[passed], explanation, severity, {SCORE: _to_double(score)})


def _render_finding(finding: Finding, base_url: str | None) -> bytes:
    attributes: dict[str, EventAttributeValue] = {
        SCORE: _to_double(finding.score),
        EVENT_ID: finding.id,
        "driftprint.subject": finding.subject,
        "driftprint.changes": tuple(change.text for change in finding.changes),
        URL: base_url and base_url + urls.build_finding_url(finding),
    }
    if finding.incident:
        attributes |= _get_incident_attributes(finding.incident)
        attributes["driftprint.incident.fleet_id"] = finding.fleet_incident_id or finding.incident.id
    return (
        records.encode_time_and_ids(finding.time, finding.trace_id, finding.span_id)
        + _encode_result(f"driftprint.{finding.kind}", finding.label, finding.explanation, finding.severity, attributes)
        + _encode_provenance(finding.agent, finding.fingerprint, finding.baseline_id)
    )


def _get_incident_attributes(incident: Incident) -> dict[str, EventAttributeValue]:
    return {
        INCIDENT_ID: incident.id,
        "driftprint.incident.onset_unix_nano": min(incident.onset, 2**63 - 1),
        "driftprint.incident.segment": incident.segment,
        "driftprint.incident.runs": incident.run_count,
        "driftprint.incident.effect": float(incident.effect),
        "driftprint.incident.differences": tuple(difference.text for difference in incident.differences),
        "driftprint.incident.example_traces": incident.example_traces,
        "driftprint.incident.nearby_changes": incident.nearby_changes,
    }


def _encode_result(
    name: str, label: str | None, explanation: str, severity: Severity, extra_attributes: dict[str, EventAttributeValue]
) -> bytes:
    attributes = {NAME: name, LABEL: label, EXPLANATION: explanation, "driftprint.severity": severity.value}
    header = records.encode_record_header(severity, f"{name}: {label or 'error'}")
    return header + records.encode_attributes(attributes | extra_attributes)


@lru_cache(maxsize=4096)
def _encode_provenance(agent: AgentId, fingerprint: str, baseline_id: str) -> bytes:
    return records.encode_attributes(
        {
            "gen_ai.agent.name": agent.name,
            "driftprint.agent.namespace": agent.namespace,
            "driftprint.fingerprint": fingerprint,
            "driftprint.baseline.id": baseline_id,
        }
    )


def _to_double(number: float | None) -> float | None:
    return None if number is None else float(number)
