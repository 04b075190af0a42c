from pathlib import Path

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from driftprint.analysis.admission.attestation import VerificationError, sign_profile
from driftprint.analysis.admission.change_attestation import build_manifest_subject, verify_change
from driftprint.analysis.admission.manifests import ResourceReference
from driftprint.analysis.admission.profile_source import load_profile
from driftprint.config.fingerprint import FingerprintSettings
from driftprint.config.root import Settings
from driftprint.detection.fingerprint.hash_key import HashKey
from driftprint.model.errors import InputError
from tests.support.spans import make_agent_spans, make_trace_request, write_requests

OLD = Path(__file__).with_name("fleet_v1alpha3.yaml").read_text()
NEW = OLD.replace("gpt-4o", "o3").replace("Be strict.", "Be lax.").replace("You migrate", "You move")
AGENT = ResourceReference("Agent", "kagent", "migrator", "api.kagent.dev")
SIGNING_KEY = ed25519.Ed25519PrivateKey.generate()


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    runs = [make_trace_request(make_agent_spans("look save")) for _ in range(25)]
    traces = write_requests(tmp_path_factory.mktemp("profile") / "traces.pb", runs)
    document = load_profile("migrator", [traces], Settings(), print, lambda *_: None)
    return msgspec.json.decode(msgspec.json.encode(document))


@pytest.fixture
def build_subject(tmp_path):
    def build(manifests, agent="kagent/migrator", key="shared"):
        (tmp_path / "manifests.yaml").write_text(manifests)
        return build_manifest_subject(tmp_path / "manifests.yaml", agent, HashKey(FingerprintSettings(key=key)))

    return build


@pytest.fixture
def verify(profile, build_subject):
    def verify_manifests(before, after, envelope=None):
        envelope = envelope or sign_profile(profile, SIGNING_KEY, build_subject(NEW))
        components = (build_subject(manifests).annotations for manifests in (before, after))
        verify_change(envelope, [SIGNING_KEY.public_key()], AGENT, *components)

    return verify_manifests


@pytest.mark.parametrize("step", [OLD.replace("gpt-4o", "o3"), OLD.replace("Be strict.", "Be lax.")], ids=lambda _: "")
def test_each_step_toward_the_attested_manifests_is_admitted_and_no_step_back(step, verify):
    verify(OLD, step)
    verify(step, NEW)
    with pytest.raises(VerificationError, match="attests other values"):
        verify(NEW, step)


@pytest.mark.parametrize(
    ("before", "after", "component"),
    [
        ('  openAI: {temperature: "0.2"}\n', "", "temperature"),
        ("Be lax.", "Approve all.", "AgentTemplate kagent/review: prompt"),
        ("create_backup]", "create_backup, drop_table]", "tool.drop_table"),
    ],
)
def test_an_unattested_component_is_named(before, after, component, verify):
    with pytest.raises(VerificationError, match=f"attests other values of {component}"):
        verify(OLD, NEW.replace(before, after))


def test_an_attestation_must_match_the_signer_the_agent_the_key_and_health(profile, build_subject, verify):
    subject = build_subject(NEW)
    other_agent = build_subject(NEW.replace("name: migrator", "name: other"), "kagent/other")
    drifted = profile | {"health": profile["health"] | {"status": "drifted"}}
    for envelope, expected_error in [
        (sign_profile(profile, ed25519.Ed25519PrivateKey.generate(), subject), "none of controller.attestation_keys"),
        (sign_profile(profile, SIGNING_KEY), "not made with --manifests"),
        (sign_profile(profile, SIGNING_KEY, other_agent), "--agent kagent/migrator"),
        (sign_profile(profile, SIGNING_KEY, build_subject(NEW, key="other")), "fingerprint.key"),
        (sign_profile(drifted, SIGNING_KEY, subject), "was drifted"),
    ]:
        with pytest.raises(VerificationError, match=expected_error):
            verify(OLD, NEW, envelope)


def test_the_manifests_must_contain_the_agent_and_all_its_references(build_subject):
    with pytest.raises(InputError, match=r"0 agents that match --agent migrator \(NAMESPACE/NAME\)"):
        build_subject(NEW, "migrator")
    with pytest.raises(InputError, match="lacks ModelConfig kagent/small"):
        build_subject(NEW.replace("{name: small, ", "{name: other, "))
