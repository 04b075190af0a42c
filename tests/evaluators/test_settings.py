import pytest

from driftprint.config.root import Settings
from driftprint.evaluators.runner import needs_content
from driftprint.model.errors import InputError
from tests.support.evaluators import parse_settings


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("checks: [{type: sentences}]", "give `min`, `max` or both"),
        ("checks: [{type: length, min: 9, max: 3}]", "is above `max`"),
        ("checks: [{type: regex, pattern: '(?<=a)b'}]", "no lookaround"),
        ("checks: [{type: regex, pattern: '((a{999}){999}){999}'}]", "`pattern`: invalid repetition size"),
        ("checks: [{type: valid_json}, {type: valid_json}]", "give each a `name`"),
        ("checks: [{type: valid_json, name: driftprint.drift}]", "kept for Driftprint's own events"),
        ("checks: [{type: ends_with, token: ' '}]", "token"),
        ("providers: [{type: code, path: missing.py}]", "cannot read .*missing.py"),
        ("providers: [{type: code, path: judge.sh}]", "must end in one of .py"),
        ("providers: [{type: plugin, entry_point: nobody}]", "no installed package offers the evaluator 'nobody'"),
    ],
)
def test_invalid_evaluator_settings_are_rejected_on_load(tmp_path, section, message):
    with pytest.raises(InputError, match=message):
        parse_settings(tmp_path, f"evaluators: {{{section}}}")


def test_bundle_hash_depends_only_on_settings_that_affect_results(tmp_path):
    def compute_hash(directory, checks, provider="", source=b"print(1)\n"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "judge.py").write_bytes(source)
        text = f"evaluators: {{checks: [{checks}], providers: [{{type: code, path: judge.py, {provider}}}]}}"
        return parse_settings(tmp_path / directory, text).evaluators.compute_bundle_hash()

    checks = "{type: valid_json}, {type: length, max: 9}"
    first = compute_hash("first", checks)
    assert first.startswith("sha256:")
    assert first == compute_hash("same", "{max: 9, type: length}, {type: valid_json}", "timeout: 5", b"print(1)\r\n")
    assert first != compute_hash("limit", checks.replace("9", "8"))
    assert first != compute_hash("threshold", checks, "threshold: 0.9")
    assert first != compute_hash("source", checks, source=b"print(2)\n")
    assert Settings().evaluators.compute_bundle_hash() is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}", False),
        ("evaluators: {checks: [{type: required_tools, tools: [a]}]}", False),
        ("evaluators: {checks: [{type: required_tools, tools: [a], when_asked: migrate}]}", True),
        ("evaluators: {checks: [{type: valid_json}]}", True),
        ("agents: {support-*: {evaluators: {checks: [{type: length, max: 500}]}}}", True),
    ],
)
def test_content_is_kept_only_if_an_evaluator_reads_it(tmp_path, text, expected):
    assert needs_content(parse_settings(tmp_path, text)) is expected
