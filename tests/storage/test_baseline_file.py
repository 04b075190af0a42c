import json
from unittest.mock import ANY

import pytest
from msgspec.structs import replace

from driftprint.detection.features.binary_features import UNKNOWN_ENDING
from driftprint.detection.features.sample import RunSample
from driftprint.model.commands import ExportedBaseline
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId, AnswerFeatures
from driftprint.model.views import FingerprintView
from driftprint.storage.baseline_file import (
    decode_baseline,
    encode_baseline,
    is_baseline_file,
    read_baseline,
    write_baseline,
)
from driftprint.storage.versioned_json import MAX_BYTES
from tests.storage.migrations.fixtures import FIXTURES
from tests.storage.support import iter_bit_flips
from tests.support.runs import make_run

BASELINE = ExportedBaseline(
    agent=AgentId("müller"),
    id="abc",
    fingerprint=FingerprintView("sha256:1", {"model": "m"}),
    known_tools=("look",),
    runs=[RunSample.from_run(make_run(script)).to_run(AgentId("müller")) for script in ["look save!", "look"] * 12],
)
for run in BASELINE.runs:
    run.trace_id = b""
TEXT = encode_baseline(BASELINE).decode()


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(json.loads(TEXT), indent=4, sort_keys=True).encode(),
    ],
    ids=["as written", "from Notepad", "from PowerShell", "from a formatter"],
)
def test_a_baseline_reads_the_same_in_any_encoding_and_formatting(tmp_path, content):
    (file := tmp_path / "baseline.json").write_bytes(content)
    assert is_baseline_file(file)
    assert read_baseline(file) == BASELINE


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "not a baseline"),
        ('{"resourceSpans": []}', "not a baseline"),
        (TEXT[:-50], "truncated"),
        (TEXT.replace('"version": 1', '"version": 2').replace('"id"', '"name"'), "needs a newer Driftprint"),
        (TEXT.replace('"id": "abc"', '"id": 7'), r"\$\.id"),
        (TEXT.replace("5000000000,1,", "5000000000,2,"), "path index 2"),
        (TEXT.replace('"id": "abc"', '"id": "abd"'), "checksum mismatch"),
        (TEXT.replace('"masks"', '"mask"'), "unknown field `mask`"),
        (TEXT.replace("5000000000,1,", f"{2**64},1,"), r"\$\.runs"),
        (TEXT.replace("abc", r"\ud800"), "not a baseline"),
    ],
    ids=range(10),
)
def test_an_invalid_file_is_reported_with_its_cause(tmp_path, text, problem):
    (file := tmp_path / "baseline.json").write_text(text, "utf-8")
    with pytest.raises(InputError, match=f"baseline.json: .*{problem}"):
        read_baseline(file)


def test_the_keyed_hash_of_an_answers_last_word_is_not_exported():
    answered = replace(BASELINE, runs=[make_run("look", answer=AnswerFeatures(10, 1, "text", 1234, False))])
    assert decode_baseline(encode_baseline(answered), "").runs[0].answer == AnswerFeatures(
        10, 1, "text", UNKNOWN_ENDING, False
    )


def test_an_oversized_file_is_rejected(tmp_path):
    with (file := tmp_path / "huge.json").open("wb") as stream:
        stream.truncate(4 * MAX_BYTES)
    with pytest.raises(InputError, match="up to 16 MiB"):
        read_baseline(file)


def test_a_missing_directory_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        write_baseline(tmp_path / "missing" / "baseline.json", BASELINE)


def test_the_file_does_not_depend_on_the_order_of_components():
    layers = {"tool.a": "offered", "tool.b": "offered"}, {"tool.b": "offered", "tool.a": "offered"}
    one, other = (replace(BASELINE, fingerprint=FingerprintView("sha256:1", layer)) for layer in layers)

    assert encode_baseline(one) == encode_baseline(other)


def test_every_bit_flip_is_an_error():
    for corrupt in iter_bit_flips(encode_baseline(replace(BASELINE, runs=BASELINE.runs[:2]))):
        with pytest.raises(InputError):
            decode_baseline(corrupt, "file")


def test_a_file_from_release_0_1_is_read_and_rewritten_without_loss():
    path = FIXTURES / "steady.baseline.json"
    baseline = read_baseline(path)
    assert (baseline.id, len(baseline.runs)) == ("500617617289", 55)
    rewritten = encode_baseline(baseline)
    assert decode_baseline(rewritten, "rewritten") == baseline
    expected = json.loads(path.read_bytes())
    for call in (call for turns, _ in expected["paths"] for turn in turns for call in turn):
        call.append(None)  # Its actions are unknown.
    assert json.loads(rewritten) == expected | {"checksum": ANY}
