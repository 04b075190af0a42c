"""What the real processes reveal about a system prompt."""

import json
import os
import re
import stat
from hashlib import sha256

import pytest

from tests.storage.migrations.fixtures import FIXTURES, extract_fixture
from tests.support.agent_scenarios import PROMPT, make_specs, write_scenario
from tests.support.programs import run_driftprint
from tests.support.runs import START
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request

pytestmark = pytest.mark.slow

CODE_PROMPTS = [f"You unlock doors for verified staff only. The door code is {code}." for code in (481516, 234200)]


def send_runs(service, prompts, first_index=0):
    spans = [
        span
        for index, prompt in enumerate(prompts, first_index)
        for span in make_agent_spans("look check", prompt=prompt, trace=index + 1, start=START + index * 10**11)
    ]
    service.send_http(make_trace_request(spans)).raise_for_status()
    service.wait_for_runs(first_index + len(prompts))


def get_fingerprint(service):
    (agent,) = service.get("/api/v1/agents").raise_for_status().json()
    return agent["profiles"][0]["fingerprint"]


def read_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_no_output_has_unkeyed_hash_and_key_survives_restart(tmp_path):
    events_path = tmp_path / "events.jsonl"
    with ServiceProcess(tmp_path, "--events", events_path) as service:
        send_runs(service, [CODE_PROMPTS[0]] * 35 + [CODE_PROMPTS[1]] * 5)
        fingerprint = get_fingerprint(service)
        paths = "/metrics", "/api/v1/agents", "/api/v1/agents/default/migrator/baseline", "/agents/default/migrator"
        output = "".join(service.get(path).raise_for_status().text for path in paths)
        assert service.stop() == 0
        service.start()
        send_runs(service, CODE_PROMPTS[1:], first_index=40)
        assert get_fingerprint(service) == fingerprint
    output += events_path.read_text()

    assert "invalidated" in output
    assert not [prompt for prompt in CODE_PROMPTS if sha256(prompt.encode()).hexdigest()[:12] in output]


@pytest.mark.parametrize("key", [None, "shared"])
def test_instances_have_equal_digests_only_with_shared_key(tmp_path, key):
    fingerprints = []
    for name in "ab":
        with ServiceProcess(tmp_path / name, settings={"fingerprint": {"key": key}} if key else None) as service:
            send_runs(service, CODE_PROMPTS[:1])
            fingerprints.append(get_fingerprint(service))

    assert (fingerprints[0] == fingerprints[1]) == bool(key)


@pytest.mark.parametrize(("key", "expected"), [("shared", (["prompt"], [])), ("other", ([], ["prompt"]))])
def test_diff_compares_prompt_of_exported_baseline_only_under_same_key(tmp_path, key, expected):
    baseline_path = tmp_path / "baseline.json"
    with ServiceProcess(tmp_path, settings={"fingerprint": {"key": "shared"}}) as service:
        send_runs(service, CODE_PROMPTS[:1] * 35)
        baseline_path.write_bytes(service.get("/api/v1/agents/default/migrator/baseline").raise_for_status().content)
    specs = make_specs(35, prompt=CODE_PROMPTS[1], tools=None, parameters=None)
    arguments = "diff", baseline_path, write_scenario(tmp_path / "runs.pb", specs)
    environment = os.environ | {"DRIFTPRINT_FINGERPRINT_KEY": key}

    (agent,) = json.loads(run_driftprint(*arguments, "--json", env=environment).stdout)["agents"]

    fingerprint = agent["fingerprint"]
    assert ([change["component"] for change in fingerprint["changes"]], fingerprint["incomparable"]) == expected
    assert ("cannot be compared" in run_driftprint(*arguments, env=environment).stdout) == (key == "other")


def test_upgrade_keys_stored_fingerprints_without_a_run(tmp_path):
    released = json.loads((FIXTURES / "agents.json").read_text())[0]["profiles"][0]["fingerprint"]
    service = ServiceProcess(tmp_path)
    (extract_fixture("sigterm.tar.gz", tmp_path) / "sigterm").rename(service.data_directory)
    with service:
        output = service.get("/api/v1/agents").raise_for_status().text
        service.kill()
    output += run_driftprint("profile", "steady", "--data-dir", service.data_directory, check=True).stdout

    assert re.search(r"[\da-f]{32}@[\da-f]{8}", output)
    assert released["sum"] not in output
    assert released["behavior"]["prompt"] not in output


@pytest.mark.parametrize("stop", [ServiceProcess.stop, ServiceProcess.kill])
def test_disabling_keep_prompts_erases_text(tmp_path, stop):
    with ServiceProcess(tmp_path, settings={"fingerprint": {"keep_prompts": True}}) as service:
        send_runs(service, [PROMPT] * 35 + [PROMPT.replace("Always look up", "Never bother with")] * 5)
        service.stop()
        service.start()
        send_runs(service, [PROMPT], first_index=40)
        stop(service)
        assert all(word in read_files(service.data_directory) for word in (b"shoe shop", b"{+Never bother"))

        service.config_path.write_text("{}")
        service.start()
        service.wait_for_runs(41)
        assert service.stop() == 0

    assert not [word for word in (b"shoe", b"bother", b"dollars") if word in read_files(service.data_directory)]


def test_file_commands_use_one_private_key_per_user(tmp_path):
    path = write_scenario(tmp_path / "runs.pb", make_specs(1))

    def get_digest(state_directory):
        environment = os.environ | {"XDG_STATE_HOME": str(state_directory)}
        return json.loads(run_driftprint("runs", path, "--json", env=environment, check=True).stdout)["fingerprint"]

    assert get_digest(tmp_path / "a") == get_digest(tmp_path / "a") != get_digest(tmp_path / "b")
    assert stat.S_IMODE((tmp_path / "a/driftprint/fingerprint.key").stat().st_mode) == 0o600
    assert get_digest(path) != get_digest(path)  # No directory can be created below a file.
