import pytest

from driftprint.analysis.recording.shapes import find_shape_differences


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"rows": 3, "name": "a"}, {"name": "b", "rows": 4.5}),
        ({"rows": [{"id": 1}]}, {"rows": []}),
        ({"owner": {"id": 1}}, {"owner": None}),
        ([{"id": 1, "note": "a"}, {"id": 2}], [{"id": 3}]),
        ({"2026-01-01": 1, "order_1001": 2}, {"2027-05-05": 1, "a@example.com": 2}),
        ({"result": ["a"]}, ["b", "c"]),
        ("42", {"result": 7}),
    ],
)
def test_data_changes_are_ignored(before, after):
    assert find_shape_differences(before, after) == []


@pytest.mark.parametrize(
    ("before", "after", "differences"),
    [
        ({"columns": []}, {"fields": []}, ["result.columns is gone", "result.fields is new"]),
        ({"rows": [{"id": 1}]}, {"rows": [{"id": "1"}]}, ["result.rows[].id was a number and is now text"]),
        (["a"], {"items": ["a"]}, ["result was an array and is now an object"]),
        ("done", {"status": "done"}, ["result was text and is now an object"]),
    ],
)
def test_shape_change_is_reported_with_its_path(before, after, differences):
    assert find_shape_differences(before, after) == differences
