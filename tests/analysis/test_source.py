from driftprint.analysis.source import select_runs_to_pin
from driftprint.detection.drift.baseline import MAX_BASELINE_RUNS
from driftprint.storage.history.time_range import ALL_TIME
from tests.analysis.forensics.scenarios import AGENT, HistoryBuilder, HistorySource


def test_pinned_runs_are_a_systematic_sample_even_within_one_conversation(tmp_path):
    builder = HistoryBuilder(0)
    for _ in range(3 * MAX_BASELINE_RUNS):
        builder.add_run("fp_1", conversation_id="constant")
    runs = select_runs_to_pin(HistorySource(tmp_path, builder.verdicts).history, AGENT, ALL_TIME)
    assert runs == [verdict.run for verdict in builder.verdicts[::3]]
