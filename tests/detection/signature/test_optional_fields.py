from driftprint.detection.signature.optional_fields import project_to_common_fields
from driftprint.model.run import CallPath, ToolCall
from tests.support.runs import make_run

MINIMAL_PATH = CallPath(((ToolCall("look"),), ()), "answer")
DETAILED_PATH = CallPath(((ToolCall("look", False, ("id",), "array"),), ()), "answer")


def project_paths(left, right):
    return [
        {run.path for run in side} for side in project_to_common_fields([*map(make_run, left)], [*map(make_run, right)])
    ]


def test_a_field_that_one_side_lacks_is_removed_from_both():
    assert project_paths([DETAILED_PATH], [MINIMAL_PATH]) == [{MINIMAL_PATH}, {MINIMAL_PATH}]


def test_a_rarely_missing_field_is_kept():
    assert project_paths([DETAILED_PATH] * 30, [DETAILED_PATH] * 30 + [MINIMAL_PATH]) == [
        {DETAILED_PATH},
        {DETAILED_PATH, MINIMAL_PATH},
    ]


def test_a_side_without_tool_calls_makes_all_paths_unknown():
    assert project_paths([DETAILED_PATH], [CallPath(None)]) == [{CallPath(None)}, {CallPath(None)}]
