"""The eval set and the result file."""

import json
from pathlib import Path

import pytest

from driftprint.analysis.probe.eval_set import parse_eval_set
from driftprint.analysis.probe.result_file import decode_result, encode_result
from driftprint.model.errors import InputError
from tests.analysis.probe.test_verdict import judge_calls, make_run


def test_scalar_prompts_stay_text():
    eval_set = parse_eval_set("prompts: [no, 0123, {prompt: 1.10, name: 7}]", "evals.yaml")
    assert [(p.name, p.prompt) for p in eval_set.prompts] == [("prompt 1", "no"), ("prompt 2", "0123"), ("7", "1.10")]


def test_check_type_is_read_in_any_case():
    assert parse_eval_set("{prompts: a, checks: {type: VALID_JSON}}", "evals.yaml").checks[0].title == "valid_json"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "evals.yaml: Object missing required field `prompts`"),
        ("prompts: [a]\nrepeat: 2", "line 2: repeat: no such key. Did you mean `repeats`"),
        ("prompts:\n- a\n-\n", r"line 3: prompts\[1\]"),
        ("prompts: [a]\nconcurrency: 65", "line 2: concurrency: Expected `int` <= 64"),
        ("prompts: [a, b]\nrepeats: 251", r"2 prompts × 251 repeats exceed `max_calls` \(500\)"),
        ("prompts: [a b, 'a  b ']", "prompts 1 and 2 are equal"),
        ("prompts: [{prompt: a, checks: [{type: valid_json, name: reply}]}]", "'reply' is reserved"),
        ("prompts: [a]\nproviders: [{type: code, path: a.py}]", "allowed only in an eval set that is read from a file"),
    ],
)
def test_invalid_eval_set_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_eval_set(text, "evals.yaml", None if "providers" in text else Path())


@pytest.mark.parametrize(("prompt_count", "repeats", "expected"), [(4, 20, (4, 7)), (100, 2, (30, 1)), (2, 3, (2, 3))])
def test_limit_reduces_repeats_before_prompts(prompt_count, repeats, expected):
    eval_set = parse_eval_set(f"{{prompts: {list(range(prompt_count))}, repeats: {repeats}}}", "").limit_calls(30)
    assert (len(eval_set.prompts), eval_set.repeat_count) == expected


@pytest.fixture
def result_data():
    return encode_result(judge_calls("{prompts: [a], repeats: 2}", [[make_run("search")], "ok"]).candidate)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reformatted_result_is_read_unchanged(result_data, encoding):
    reformatted = json.dumps(json.loads(result_data), indent=4).replace("\n", "\r\n").encode(encoding)
    assert encode_result(decode_result(reformatted, "result.json")) == result_data


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "driftprint-baseline"}, "not a result from `driftprint probe --save`"),
        ({"version": 2, "extra": 1}, "needs a newer Driftprint"),
        ({"calls": []}, "0 calls and 2 runs"),
        ({"prompts": {}}, "`prompts` lacks"),
    ],
)
def test_invalid_result_names_the_cause(result_data, change, message):
    with pytest.raises(InputError, match=message):
        decode_result(json.dumps(json.loads(result_data) | change).encode(), "result.json")
