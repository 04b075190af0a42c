"""Signs and verifies a profile as an in-toto statement whose subject is the agent's fingerprint."""

import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from driftprint.analysis.admission.envelope import (
    DsseEnvelope,
    PrivateKey,
    PublicKey,
    parse_envelope,
    sign_payload,
    verify_envelope,
)
from driftprint.analysis.admission.file_io import read_small_file
from driftprint.analysis.admission.profile_resource import parse_profile
from driftprint.analysis.profile_document import SCHEMA_ID, AgentProfileDocument
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"


class VerificationError(Exception):
    """The attestation is well formed, but its signature is invalid or it violates the policy."""


class StatementSubject(Struct, omit_defaults=True):
    digest: dict[str, str]
    name: str = ""
    annotations: dict[str, str] = {}


class InTotoStatement(Struct, rename="camel"):
    type: str = field(name="_type")
    subject: list[StatementSubject]
    predicate_type: str
    predicate: dict[str, Any] = {}


class VerificationPolicy(Struct, frozen=True):
    """Requirements in addition to a valid signature. `None` matches any value."""

    agent: str | None = None
    fingerprint: str | None = None
    document: dict[str, Any] | None = None
    require_healthy: bool = False


def sign_profile(document: dict[str, Any], key: PrivateKey, *other_subjects: StatementSubject) -> DsseEnvelope:
    subject = _build_subject(parse_profile(document, "the profile"))
    statement = InTotoStatement(STATEMENT_TYPE, [subject, *other_subjects], SCHEMA_ID, document)
    return sign_payload(PAYLOAD_TYPE, json.dumps(msgspec.to_builtins(statement), separators=(",", ":")).encode(), key)


def verify_attestation(file: Path, key: PublicKey, policy: VerificationPolicy) -> AgentProfileDocument:
    return verify_statement(parse_envelope(read_small_file(file), str(file)), key, policy, str(file))[1]


def verify_statement(
    envelope: DsseEnvelope, key: PublicKey, policy: VerificationPolicy, source: str
) -> tuple[InTotoStatement, AgentProfileDocument]:
    """Return the statement and its profile, or raise `VerificationError`. Only a validly signed payload is parsed."""
    if (payload := verify_envelope(envelope, key)) is None:
        raise VerificationError("no signature is valid for --key: another key signed it, or it was modified")
    if envelope.payload_type != PAYLOAD_TYPE:
        raise VerificationError(f"payloadType is {envelope.payload_type}, expected {PAYLOAD_TYPE}")
    try:
        statement = msgspec.json.decode(payload, type=InTotoStatement)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not an in-toto statement: {error}") from None
    if statement.type != STATEMENT_TYPE:
        raise VerificationError(f"_type is {statement.type}, expected {STATEMENT_TYPE}")
    if statement.predicate_type != SCHEMA_ID:
        raise VerificationError(f"predicateType is {statement.predicate_type}, expected {SCHEMA_ID}")
    profile = parse_profile(statement.predicate, source)
    if [subject.digest for subject in statement.subject[:1]] != [_build_subject(profile).digest]:
        raise VerificationError(f"the subject's digest is not the profile's fingerprint {profile.fingerprint.sum}")
    if policy.document not in (None, statement.predicate):
        raise VerificationError("--profile differs from the signed profile")
    _enforce_policy(profile, policy)
    return statement, profile


def get_agent_id(profile: AgentProfileDocument) -> AgentId:
    return AgentId(profile.agent.name, profile.agent.namespace)


def _build_subject(profile: AgentProfileDocument) -> StatementSubject:
    return StatementSubject({"sha256": profile.fingerprint.sum.removeprefix("sha256:")}, str(get_agent_id(profile)))


def _enforce_policy(profile: AgentProfileDocument, policy: VerificationPolicy) -> None:
    agent, fingerprint = get_agent_id(profile), profile.fingerprint.sum
    if policy.agent not in (None, str(agent), f"{agent.namespace}/{agent.name}"):
        raise VerificationError(f"the signed agent is {agent}, expected {policy.agent}")
    if policy.fingerprint not in (None, fingerprint, fingerprint.removeprefix("sha256:")):
        raise VerificationError(
            f"the signed fingerprint is {fingerprint}, expected {policy.fingerprint} "
            "(fingerprints under different values of fingerprint.key cannot be compared)"
        )
    if policy.require_healthy and profile.health.status != "healthy":
        raise VerificationError(f"the agent was {profile.health.status}: {profile.health.detail}")
