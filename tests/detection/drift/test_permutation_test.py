import os
import subprocess
import sys

import pytest

from driftprint.detection.drift.permutation_test import ComparisonVerdict, compare_samples
from tests.support.behavior import SyntheticAgent
from tests.support.programs import ROOT

CHANGED, HELD, UNDECIDED = ComparisonVerdict.CHANGED, ComparisonVerdict.HELD, ComparisonVerdict.UNDECIDED
HASH_SEED_SCRIPT = """
from driftprint.detection.drift.permutation_test import compare_samples
from tests.detection.drift.monitoring import feed_runs, train_monitor
from tests.support.behavior import SyntheticAgent

agent = SyntheticAgent()
before, after = agent.generate_runs(90), agent.generate_runs(40, looping_tool="query_table")
print(compare_samples(before[:40], before[40:]), compare_samples(before, after))
print(feed_runs(train_monitor(before), after))
"""


@pytest.mark.slow
def test_false_positive_rate_is_near_alpha():
    agent = SyntheticAgent()
    verdicts = [compare_samples(agent.generate_runs(30), agent.generate_runs(30)).verdict for _ in range(100)]
    assert verdicts.count(CHANGED) <= 6
    assert verdicts.count(HELD) >= 88


@pytest.mark.parametrize(
    ("change", "expected_subject"),
    [
        ({"skipped_tool": "create_backup"}, "create_backup"),
        ({"failing_tool": "inspect_schema"}, "inspect_schema fails"),
        ({"answer_scale": 0.5}, "answers"),
        ({"reasoning_tokens": 0}, "reasoning"),
    ],
)
def test_change_is_detected_and_ranked_first(change, expected_subject):
    agent = SyntheticAgent()
    result = compare_samples(agent.generate_runs(50), agent.generate_runs(50, **change))
    assert (result.verdict, result.differences[0].subject) == (CHANGED, expected_subject)
    assert result.p_value < 0.01
    assert result.effect > 0.3


def test_answer_features_are_compared():
    agent = SyntheticAgent()
    before, after = agent.generate_runs(10, sentence_count=2), agent.generate_runs(10, sentence_count=3, last_word=8)
    subjects = {difference.subject for difference in compare_samples(before, after).differences}
    assert {"answers of 3 sentences", "answers without the usual last word"} <= subjects


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"duration_seconds": 500},
        {"input_scale": 20},
        {"answer_scale": 1.04},
        {"reasoning_tokens": None},
        {"sentence_count": 2},
    ],
)
def test_timing_input_size_negligible_effects_and_coverage_are_ignored(change):
    agent = SyntheticAgent(1)
    assert compare_samples(agent.generate_runs(2000), agent.generate_runs(2000, **change)).verdict is HELD


def test_partially_captured_answers_are_compared_without_bias():
    agent = SyntheticAgent()
    before = agent.generate_runs(60, sentence_count=2) + agent.generate_runs(40)
    assert compare_samples(before, agent.generate_runs(50, sentence_count=2)).verdict is HELD
    assert compare_samples(before, agent.generate_runs(50, sentence_count=5)).verdict is CHANGED


@pytest.mark.parametrize(
    ("before_count", "after_count", "runs_needed"), [(0, 0, 40), (1, 1, 38), (500, 5, 15), (0, 50, 20)]
)
def test_small_samples_report_runs_needed(before_count, after_count, runs_needed):
    agent = SyntheticAgent()
    result = compare_samples(agent.generate_runs(before_count), agent.generate_runs(after_count))
    assert (result.verdict, result.runs_needed, result.differences) == (UNDECIDED, runs_needed, ())


def test_five_runs_per_sample_detect_abrupt_change():
    agent = SyntheticAgent()
    before = agent.generate_runs(5, task_weights=(1, 0, 0, 0))
    after = agent.generate_runs(5, task_weights=(1, 0, 0, 0), skipped_tool="create_backup")
    assert compare_samples(before, after).verdict is CHANGED


@pytest.mark.slow
def test_small_alpha_is_attainable():
    agent = SyntheticAgent()
    before, after = agent.generate_runs(50), agent.generate_runs(50, answer_scale=0.3)
    assert compare_samples(before, after, alpha=0.0003).verdict is CHANGED


def test_runs_of_one_conversation_are_not_independent_observations():
    agent = SyntheticAgent()
    burst = agent.generate_runs(100, conversation_id="one user", task_weights=(0, 0, 1, 0))
    assert compare_samples(agent.generate_runs(50), agent.generate_runs(50) + burst).verdict is HELD


@pytest.mark.parametrize(("after_counts", "expected"), [((20, 30), CHANGED), ((43, 7), HELD), ((50, 0), HELD)])
def test_only_significant_increase_of_evaluator_failures_is_a_change(after_counts, expected):
    runs = SyntheticAgent().generate_runs(50)
    result = compare_samples(runs, runs, evaluations=({"valid_json": (45, 5)}, {"valid_json": after_counts}))
    assert result.verdict is expected
    rates = [(difference.subject, difference.before, difference.after) for difference in result.differences]
    assert rates == [("evaluator valid_json fails", 0.1, 0.6)] * (expected is CHANGED)


@pytest.mark.slow
def test_results_are_independent_of_hash_seed():
    command = [sys.executable, "-c", HASH_SEED_SCRIPT]
    outputs = {subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(outputs) == 1
    assert b"drifted" in outputs.pop()
