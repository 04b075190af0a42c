import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftprint.analysis.diff.alignment import DriftKind, align_paths
from driftprint.model.run import CallPath, ToolCall
from tests.support.runs import make_path


def list_differences(before, after, **options):
    steps = align_paths(make_path(before), make_path(after), **options)
    return [
        (step.before and step.before.name, step.after and step.after.name, step.drift, step.reason)
        for step in steps
        if step.reason
    ]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("a b c", "a b c", []),
        ("a b c", "a x b c", [(None, "x", DriftKind.HARD, "new step")]),
        ("a b c", "a c", [("b", None, DriftKind.HARD, "skipped")]),
        ("a b c", "x c", [("a", "x", DriftKind.HARD, "another tool"), ("b", None, DriftKind.HARD, "skipped")]),
        ("a b", "a a b", [(None, "a", DriftKind.HARD, "one more call")]),
        ("a b c", "b c a", [("a", None, DriftKind.HARD, "moved away"), (None, "a", DriftKind.HARD, "moved here")]),
        ("a b", "a b!", [("b", "b", DriftKind.HARD, "now fails")]),
        ("a b", "a! a b", [(None, "a", DriftKind.SOFT, "failed, then retried")]),
        (
            "a b",
            "a! x a b",
            [
                (None, "a", DriftKind.SOFT, "failed, then retried"),
                (None, "x", DriftKind.SOFT, "recovery after a failed"),
            ],
        ),
        ("a! a b", "a b", [("a", None, None, "recovery is no longer needed")]),
        ("a+b c", "b a c", [("a", "a", DriftKind.SOFT, "takes a turn of its own after b")]),
        ("b a c", "a+b c", [("a", "a", DriftKind.HARD, "no longer waits for b")]),
        ("a+c", "a+b+c", [(None, "b", DriftKind.HARD, "new step")]),
        ("a+b c", "a!+b a c", [(None, "a", DriftKind.SOFT, "failed, then retried")]),
        ("", "a", [(None, "a", DriftKind.HARD, "new step")]),
    ],
)
def test_classifies_each_step(before, after, expected):
    assert list_differences(before, after) == expected


def test_turn_grouping_is_ignored_without_compare_turns():
    assert list_differences("b a c", "a+b c", compare_turns=False) == []


def test_unknown_fields_are_not_compared():
    array_call, text_call = ToolCall("a", False, ("id",), "array"), ToolCall("a", False, ("id", "force"), "text")

    def get_reason(old, new):
        return align_paths(CallPath(((old,),)), CallPath(((new,),)))[0].reason

    assert get_reason(array_call, text_call) == "result array → text; arguments (id) → (id, force)"
    assert get_reason(array_call, ToolCall("a", None)) == ""
    assert align_paths(CallPath(None), make_path("a")) == []


TURNS = st.lists(st.sampled_from(["a", "b", "c", "a!", "b!"]), min_size=1, max_size=3).map("+".join)
SCRIPTS = st.lists(TURNS, max_size=6).map(" ".join)


@pytest.mark.slow
@given(SCRIPTS, SCRIPTS)
def test_every_call_appears_once_and_in_order(before, after):
    steps = align_paths(make_path(before), make_path(after))
    assert [step.before_index for step in steps if step.before] == list(range(len(make_path(before).calls)))
    assert [step.after_index for step in steps if step.after] == list(range(len(make_path(after).calls)))


@given(SCRIPTS)
def test_path_has_no_difference_from_itself(script):
    assert list_differences(script, script) == []
