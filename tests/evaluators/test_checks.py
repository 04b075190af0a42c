import pytest

from driftprint.model.run import CallPath
from tests.support.evaluators import evaluate_contents, make_content, parse_settings


@pytest.fixture
def run_check(tmp_path):
    def run_single_check(fields, content, script="look"):
        [evaluation] = evaluate_contents(
            parse_settings(tmp_path, f"evaluators: {{checks: [{{{fields}}}]}}"), content, script=script
        )
        assert evaluation.error_type is None
        return evaluation

    return run_single_check


@pytest.mark.parametrize(
    ("fields", "answer", "passed"),
    [
        ("type: ends_with, token: DONE", "All set. DONE\n", True),
        ("type: ends_with, token: DONE", "DONE", True),
        ("type: ends_with, token: DONE", "It is UNDONE", False),
        ("type: ends_with, token: DONE", "DONE. Bye", False),
        ("type: ends_with, token: '[END]'", "All set[END]", True),
        ("type: ends_with, token: 完了", "作業完了", True),
        ("type: ends_with, token: DONE", "", False),
        ("type: sentences, min: 2, max: 2", "It costs 3.50 euros. Pay today!", True),
        ("type: sentences, max: 2", "One thing. Two things. Three things.", False),
        ("type: length, min: 3, max: 5", "héllo", True),
        ("type: length, min: 6", "hello", False),
        ("type: contains, text: new york", "It is New\nYork.", True),
        ("type: contains, text: new york, case_sensitive: true", "It is New York.", False),
        (r"type: regex, pattern: '^#\d{4}\b'", "#1234 is open", True),
        (r"type: regex, pattern: '^#\d{4}\b'", "see #1234", False),
        ("type: regex, pattern: '(?i)^.ÉPONSE$'", "réponse", True),
        ("type: regex, pattern: 'sk-[a-z]+', forbidden: true", "use sk-abc", False),
        ("type: regex, pattern: ok", "ok \ud83d", True),
        ("type: valid_json", ' {"a": [1, 2e400]}\n', True),
        ("type: valid_json", '```json\n{"a": 1}\n```', False),
        ("type: valid_json", '{"a": NaN}', False),
        ("type: valid_json", '{"a": 1} and more', False),
        ("type: valid_json", "", False),
    ],
)
def test_answer_checks(run_check, fields, answer, passed):
    evaluation = run_check(fields, make_content(answer))
    assert (evaluation.passed, evaluation.score) == (passed, float(passed))


@pytest.mark.parametrize(
    ("fields", "script", "passed"),
    [
        ("type: required_tools, tools: [look, save_*]", "look save_copy", True),
        ("type: required_tools, tools: [look, save]", "look", False),
        ("type: required_tools, tools: [save]", "save!", False),
        ("type: forbidden_tools, tools: [drop_*]", "look", True),
        ("type: forbidden_tools, tools: [drop_*]", "look drop_table!", False),
        ("type: ordered_tools, tools: [save, apply]", "look save look apply save", True),
        ("type: ordered_tools, tools: [save, apply]", "save", True),
        ("type: ordered_tools, tools: [save, apply]", "apply save apply", False),
        ("type: ordered_tools, tools: [save, apply]", "apply+save", False),
        ("type: ordered_tools, tools: [save, apply]", "save! apply", False),
        ("type: ordered_tools, tools: [save, apply]", "apply", False),
        ("type: ordered_tools, tools: [save, apply]", "look", None),
        ("type: ordered_tools, tools: [look, apply, look]", "look apply look", True),
        ("type: forbidden_tools, tools: [drop]", CallPath(None), None),
    ],
)
def test_tool_checks_need_no_content(run_check, fields, script, passed):
    assert run_check(fields, None, script).passed is passed


def test_a_check_can_be_scoped_to_one_prompt(run_check):
    fields = "type: contains, text: Paris, when_asked: capital of france"
    assert run_check(fields, make_content("Paris.", "What is the capital of France?")).passed is True
    assert run_check(fields, make_content("Lyon.", "What is the capital of France?")).passed is False
    assert run_check(fields, make_content("Rome.", "What is the capital of Italy?")).passed is None
    assert run_check(fields, make_content("Paris.", None)).passed is None


def test_a_run_without_content_is_not_evaluated(run_check):
    evaluation = run_check("type: valid_json", None)
    assert (evaluation.passed, evaluation.score) == (None, None)
    assert evaluation.explanation == "The run has no captured answer."


def test_regex_check_does_not_backtrack_exponentially(run_check):
    assert run_check("type: regex, pattern: '^(a+)+$'", make_content("a" * 200_000 + "!")).passed is False


def test_explanations_contain_counts_but_no_content(run_check):
    assert run_check("type: sentences, min: 1, max: 1", make_content("Top secret. Very secret.")).explanation == (
        "The answer has 2 sentences; expected 1."
    )
    for fields in ("type: ends_with, token: secret", "type: contains, text: secret", "type: regex, pattern: secret"):
        assert "secret" not in run_check(fields, make_content("top secret")).explanation
