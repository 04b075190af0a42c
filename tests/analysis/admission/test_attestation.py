import json
from base64 import b64decode, b64encode, urlsafe_b64encode

import jsonschema
import msgspec
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from driftprint.analysis.admission.attestation import (
    PAYLOAD_TYPE,
    VerificationError,
    VerificationPolicy,
    sign_profile,
    verify_attestation,
)
from driftprint.analysis.admission.envelope import encode_pae, read_private_key, read_public_key, sign_payload
from driftprint.analysis.admission.profile_resource import parse_profile, read_profile, render_resource
from driftprint.model.errors import InputError
from tests.support.programs import ROOT, run_driftprint
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request, write_requests

RELEASED = ROOT / "tests/analysis/admission/released"
KEY = ed25519.Ed25519PrivateKey.generate()
PEM = serialization.Encoding.PEM


@pytest.fixture(scope="module")
def resource(tmp_path_factory):
    directory = tmp_path_factory.mktemp("profile")
    traces = write_requests(
        directory / "traces.pb", [make_trace_request(make_agent_spans("look save")) for _ in range(30)]
    )
    process = run_driftprint("profile", "migrator", traces)
    assert process.returncode == 0, process.stderr
    (directory / "profile.yaml").write_text(process.stdout)
    return directory / "profile.yaml"


@pytest.fixture
def document(resource):
    return read_profile(resource)


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="attestation.json"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else msgspec.json.encode(content))
        return tmp_path / name

    return write


def encode_private_key(key, password=None):
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption)


def verify_with_key(file):
    return verify_attestation(file, KEY.public_key(), VerificationPolicy())


def encode_public_key(key):
    return key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


@pytest.mark.slow
def test_resource_conforms_to_the_crd(resource):
    definition = yaml.safe_load((ROOT / "config/agentprofile-crd.yaml").read_text())["spec"]
    [version], exported = definition["versions"], yaml.safe_load(resource.read_text())
    jsonschema.validate(exported, version["schema"]["openAPIV3Schema"])
    assert exported["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert (exported["kind"], exported["metadata"]) == (definition["names"]["kind"], {"name": "migrator"})


def test_resource_names_are_valid_and_unique_and_strings_are_quoted(document):
    names = set()
    for name in "helm_agent", "Helm Agent", "helm-agent", "エージェント", "x" * 300, "12e3", "y", "a: b\n- c":
        document["agent"] |= {"name": name, "namespace": "prod"}
        text = render_resource(parse_profile(document, ""))
        assert yaml.safe_load(text)["spec"] == document
        assert not {"name: 12e3", "name: y"} & set(map(str.strip, text.splitlines()))
        names.add(yaml.safe_load(text)["metadata"]["name"])
    assert len(names) == 8
    for name in names:
        jsonschema.validate(name, {"pattern": r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.prod$"})


def test_nulls_dropped_by_kubectl_are_restored(resource, document, write_file):
    lines = resource.read_bytes().splitlines(keepends=True)
    non_null_lines = [line for line in lines if not line.endswith(b": null\n")]
    assert len(non_null_lines) < len(lines)
    assert read_profile(write_file(b"".join(non_null_lines))) == document


def test_released_attestation_verifies_against_its_profile():
    policy = VerificationPolicy("steady", document=read_profile(RELEASED / "steady.profile.yaml"), require_healthy=True)
    profile = verify_attestation(RELEASED / "attestation.json", read_public_key(RELEASED / "key.pub"), policy)
    assert msgspec.json.decode(msgspec.json.encode(profile)) == policy.document


def test_pae_matches_the_dsse_test_vector():
    encoded = encode_pae("http://example.com/HelloWorld", b"hello world")
    assert encoded == b"DSSEv1 29 http://example.com/HelloWorld 11 hello world"


@pytest.mark.slow
def test_attest_and_verify_commands_round_trip(resource, document, write_file):
    signed = run_driftprint(
        "attest", "-", "--key", write_file(encode_private_key(KEY), "key.pem"), input=resource.read_text()
    )
    envelope, fingerprint = json.loads(signed.stdout), document["fingerprint"]["sum"]
    payload = b64decode(envelope["payload"])
    message = b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(payload), payload)
    KEY.public_key().verify(b64decode(envelope["signatures"][0]["sig"]), message)
    assert json.loads(payload) == {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "migrator", "digest": {"sha256": fingerprint.removeprefix("sha256:")}}],
        "predicateType": "urn:driftprint:agent-profile:v1",
        "predicate": document,
    }

    verify_arguments = (
        "verify",
        write_file(envelope),
        "--key",
        write_file(encode_public_key(KEY), "key.pub"),
        "--profile",
        resource,
        "--healthy",
    )
    process = run_driftprint(*verify_arguments, "--fingerprint", fingerprint)
    assert (process.returncode, process.stdout) == (
        0,
        f"Verified: migrator was healthy after 30 runs under {fingerprint}\n",
    )
    process = run_driftprint(*verify_arguments, "--agent", "prod/migrator")
    assert (process.returncode, process.stdout) == (1, "")
    assert "the signed agent is migrator, expected prod/migrator" in process.stderr


@pytest.mark.parametrize("curve", [ec.SECP256R1(), ec.SECP384R1()])
def test_encrypted_ecdsa_key_round_trips(curve, document, write_file):
    key = ec.generate_private_key(curve)
    private = read_private_key(
        write_file(encode_private_key(key, b"open sesame"), "key.pem"), write_file(b"open sesame\n", "password")
    )
    public = read_public_key(write_file(encode_public_key(key), "key.pub"))
    assert (
        verify_attestation(write_file(sign_profile(document, private)), public, VerificationPolicy()).agent.name
        == "migrator"
    )


def test_additional_signatures_and_url_safe_base64_are_accepted(document, write_file):
    envelope = sign_profile(document, KEY)
    envelope.payload = urlsafe_b64encode(b64decode(envelope.payload)).decode()
    envelope.signatures[0].keyid = "misleading"
    envelope.signatures.insert(0, sign_profile(document, ed25519.Ed25519PrivateKey.generate()).signatures[0])
    assert verify_with_key(write_file(envelope)).health.status == "healthy"


def test_modified_envelope_is_rejected(document, write_file):
    envelope = sign_profile(document, KEY)
    modified_payload = b64encode(b64decode(envelope.payload).replace(b'"runs":30', b'"runs":99')).decode()
    other_signatures = sign_profile(document, ec.generate_private_key(ec.SECP256R1())).signatures
    changes = (
        {"payload": modified_payload},
        {"payload": "?"},
        {"payload_type": "x"},
        {"signatures": []},
        {"signatures": other_signatures},
    )
    for change in changes:
        with pytest.raises(VerificationError, match="no signature is valid"):
            verify_with_key(write_file(msgspec.structs.replace(envelope, **change)))


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"predicateType": "other"}, "predicateType is other"),
        ({"subject": [{"digest": {"sha256": "0"}}]}, "the subject's digest"),
    ],
)
def test_other_statement_signed_by_the_same_key_is_rejected(change, expected_error, document, write_file):
    statement = json.loads(b64decode(sign_profile(document, KEY).payload)) | change
    with pytest.raises(VerificationError, match=expected_error):
        verify_with_key(write_file(sign_payload(PAYLOAD_TYPE, json.dumps(statement).encode(), KEY)))


@pytest.mark.parametrize(
    ("policy", "expected_error"),
    [
        (VerificationPolicy(fingerprint="sha256:"), "the signed fingerprint is"),
        (VerificationPolicy(fingerprint=""), "the signed fingerprint is"),
        (VerificationPolicy(document={}), "--profile differs"),
        (VerificationPolicy(require_healthy=True), "the agent was drifted"),
    ],
)
def test_policy_violation_is_rejected(policy, expected_error, document, write_file):
    document["health"]["status"] = "drifted"
    with pytest.raises(VerificationError, match=expected_error):
        verify_attestation(write_file(sign_profile(document, KEY)), KEY.public_key(), policy)


def test_api_document_is_accepted_as_a_profile(document, write_file):
    assert read_profile(write_file(document)) == document


def test_invalid_files_are_rejected(document, write_file):
    cases = [
        (read_private_key, encode_public_key(KEY), "not a private key"),
        (read_private_key, encode_private_key(KEY, b"secret"), "--password-file"),
        (read_private_key, encode_private_key(rsa.generate_private_key(65537, 2048)), "Ed25519 or ECDSA"),
        (read_public_key, encode_private_key(KEY), "not a public key"),
        (read_profile, {"kind": "Agent"}, "expected one AgentProfile"),
        (read_profile, document | {"schema_version": 2}, "requires a newer Driftprint"),
        (read_profile, document | {"health": {}}, "not a valid profile"),
        (verify_with_key, document, "not a DSSE envelope"),
    ]
    for read, content, expected_error in cases:
        with pytest.raises(InputError, match=expected_error):
            read(write_file(content))


@pytest.mark.slow
def test_profile_command_reads_the_data_directory(tmp_path):
    with ServiceProcess(tmp_path) as service:
        service.send_grpc(make_trace_request(make_agent_spans("look save")))
        service.wait_for_runs(1)
        service.stop()
    process = run_driftprint("profile", "migrator", "--data-dir", service.data_directory)
    assert yaml.safe_load(process.stdout)["spec"]["provenance"]["runs"] == 1
