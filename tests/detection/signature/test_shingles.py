import pytest

from driftprint.detection.signature.path_format import format_list, format_path
from driftprint.detection.signature.shingles import compute_jaccard, compute_signature, describe_shingle
from driftprint.model.run import CallPath, ToolCall
from tests.support.runs import make_path


def describe_signature(path):
    return {describe_shingle(shingle) for shingle in compute_signature(path)}


def test_a_signature_holds_tools_order_repeats_failure_and_recovery():
    assert describe_signature(make_path("look save+tell apply! apply")) == {
        *("look", "save", "tell", "apply", "save + tell in one turn"),
        *("starts with look", "look → save", "look → tell", "save → apply", "tell → apply", "apply → apply"),
        *("finishes with apply", "apply called 2 or more times", "apply fails", "apply succeeds after failing"),
    }


def test_a_signature_holds_argument_names_result_shapes_and_an_unusual_ending():
    path = CallPath(((ToolCall("look", False, ("id", "limit"), "array"),),), "length")
    assert {"look(id, limit)", "look returns array", "ends with length"} < describe_signature(path)


def test_an_answer_without_tools_is_not_the_same_as_unknown_tools():
    assert describe_signature(make_path("")) == {"no tool calls"}
    assert compute_signature(CallPath(None)) == frozenset()


def test_close_repeat_counts_give_similar_signatures():
    nine, ten, two = (compute_signature(make_path("poll " * times)) for times in (9, 10, 2))
    assert compute_jaccard(nine, ten) == 1 > compute_jaccard(nine, two)


def test_wide_turns_give_a_signature_that_grows_with_the_calls_only():
    wide = " ".join("+".join(f"{side}{n}" for n in range(200)) for side in "ab")
    assert len(compute_signature(make_path(wide))) < 2 * 400


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (make_path("inspect_schema create_backup run_migration"), "inspect_schema → create_backup → run_migration"),
        (make_path("look look look b+a apply!"), "look ×3 → a + b → apply (fails)"),
        (make_path("a+a+b a+a+b"), "(a ×2 + b) ×2"),
        (make_path("a b c d e f g h i j"), "a → b → c → d → … 4 more … → i → j"),
        (make_path("a", ending="length"), "a [length]"),
        (make_path(""), "no tool calls"),
        (CallPath(None), "tool calls unknown"),
    ],
)
def test_format_path(path, name):
    assert format_path(path) == name


def test_long_lists_are_truncated():
    assert [format_list("abcdefg"[:n]) for n in (1, 2, 5, 7)] == [
        "a",
        "a and b",
        "a, b, c, d and e",
        "a, b, c, d and 3 more",
    ]
