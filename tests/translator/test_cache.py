from driftprint.translator.cache import SizedCache


def test_entries_are_kept_within_the_budget_and_evicted_beyond_it():
    cache = SizedCache(max_mebibytes=1)
    entry_counts = []
    for key in range(100):
        assert cache.put(key, str(key), size=2**17) == cache[key] == str(key)
        entry_counts.append(len(cache))
    assert max(entry_counts) == max(entry_counts[50:]) == 8
