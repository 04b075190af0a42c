from hypothesis import given
from hypothesis import strategies as st

from driftprint.translator.otlp import values
from tests.support.spans import make_any_value
from tests.translator.otlp.reference_json import python_values


@given(python_values)
def test_values_round_trip(value):
    assert values.decode_value(make_any_value(value).SerializeToString()) == value


@given(st.binary(max_size=30))
def test_truncated_value_decodes_to_none(raw):
    assert values.decode_value(b"\x0a\x7f" + raw) is None


@given(st.lists(python_values, max_size=4))
def test_split_array_returns_each_encoded_item(items):
    assert list(map(values.decode_value, values.split_array(make_any_value(items).SerializeToString()))) == items


def test_corrupt_array_and_map_have_no_members():
    array, mapping = (make_any_value(value).SerializeToString() for value in (["user"], {"role": "user"}))
    assert values.find_member_text(mapping, b"role") == "user"
    assert (values.split_array(array[:-1]), values.find_member_text(mapping[:-1], b"role")) == ([], None)
