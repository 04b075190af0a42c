"""Recomputes digests from the canonical form in docs/fingerprints.md."""

import hmac
import json
import os
from hashlib import sha256

import pytest

from tests.support.agent_scenarios import EDITED_PROMPT, PROMPT, analyze_specs, make_specs, write_scenario
from tests.support.config_variations import fill_all_slots
from tests.support.programs import run_driftprint

KEY = "example"


def list_digests(directory, specs):
    environment = os.environ | {"DRIFTPRINT_FINGERPRINT_KEY": KEY}
    process = run_driftprint("runs", write_scenario(directory / "runs.pb", specs), "--json", env=environment)
    assert process.returncode == 0, process.stderr
    return [json.loads(line)["fingerprint"] for line in process.stdout.splitlines()]


def hash_text(text):
    return sha256(text.encode()).hexdigest()


def hash_json(value):
    return hash_text(json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False))


def apply_key(unkeyed):
    mac, key_id = (
        hmac.digest(KEY.encode(), text.encode(), "sha256").hex() for text in (f"hash {unkeyed[:32]}", "key id")
    )
    return f"{mac[:32]}@{key_id[:8]}"


@pytest.mark.slow
def test_digest_follows_documented_form(tmp_path):
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    tools = [{"name": "look", "description": "Finds an order.", "parameters": schema}]
    runtime = {"service.version": "1.4"}
    specs = make_specs(1, prompt="Today is 2 January 2027.\nBe  brief.", tools=tools, resource=runtime)
    behavior = {
        "provider": "openai",
        "model": "gpt-4o-mini",
        "temperature": "0.2",
        "prompt": apply_key(hash_text("Today is <time>. Be brief.")),
        "tool.look": "offered",
        "tool.look.description": apply_key(hash_text("Finds an order.")),
        "tool.look.schema": apply_key(hash_json(schema)),
    }
    expected = "sha256:" + hash_json({"behavior": behavior, "runtime": runtime})

    assert list_digests(tmp_path, specs) == [expected]
    assert expected == "sha256:ee04160a29ea8132256936e3e7e756f73565fd2dcfa60a97da819dc571bee803"


def test_template_hash_follows_documented_form():
    def compute_token(phrase, bit_count):
        return 0x4000 + (int(hash_text(f"{KEY}\n\n{phrase}")[:4], 16) >> (16 - bit_count))

    names = ["Ana", "Bob", "Eve", "Gus", "Ida"]
    result = analyze_specs(
        [{"prompt": f"Always greet {name} first. Be brief."} for name in names], fingerprint={"key": KEY}
    )

    first, second = compute_token("Always greet \0 first.", 12), compute_token("Be brief.", 8)
    assert result.view.profile.fingerprint.behavior["prompt"] == apply_key(hash_text(f"? {first:04x} {second:04x}"))


@pytest.mark.slow
def test_runs_command_gives_early_runs_their_final_digest(tmp_path):
    specs = make_specs(41, prompt=lambda n: fill_all_slots(n, PROMPT if n < 40 else EDITED_PROMPT))
    digests = list_digests(tmp_path, specs)

    assert len(set(digests[:40])) == 1
    assert digests[40] != digests[0]
