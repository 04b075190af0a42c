import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftprint.pipeline.state import StateMap, StateTable
from tests.support.state import InMemoryCheckpoint

TABLE = StateTable("test.lists", int, list[int])


@given(st.lists(st.tuples(st.sampled_from(["set", "mutate", "delete", "snapshot"]), st.integers(0, 3))))
def test_accumulated_snapshots_equal_the_live_map(operations):
    state, checkpoint = StateMap(TABLE), InMemoryCheckpoint()
    for index, (operation, key) in enumerate(operations):
        if operation == "snapshot":
            checkpoint.save_state(state)
        elif operation == "set" or key not in state:
            state[key] = [index]
        elif operation == "mutate":
            state[key].append(index)
            state.mark_dirty(key)
        else:
            state.pop(key)
    restored = checkpoint.save_state(state).restore_state(StateMap(TABLE))
    assert dict(restored) == dict(state)
    assert list(state.snapshot()) == list(restored.snapshot()) == []


def test_a_failed_conversion_skips_only_its_entry():
    state = StateMap(TABLE)
    state[1], state[2] = [], [5]
    with pytest.raises(ValueError, match="empty"):
        list(state.snapshot(max))
    assert list(state.snapshot(max)) == [(TABLE, 2, 5)]
