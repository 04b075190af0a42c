import pytest

from driftprint.detection.modes.scores import compute_scores


def test_scores_follow_from_the_mode_counts():
    scores = compute_scores(100, [85, 7], {})
    assert (scores.modes, scores.stability, scores.uncertainty) == (2, 0.85, 0.15)
    assert (scores.outlier_rate, scores.outlier_grade, scores.predictability) == (0.08, "good", 0.92)


@pytest.mark.parametrize(
    ("run_count", "modes", "gate", "violations"),
    [
        (100, [80, 20], "pass", {}),
        (100, [79, 21], "fail", {"stability": "fail"}),
        (100, [75, 25], "fail", {"stability": "fail"}),
        (100, [74, 26], "fail", {"stability": "fail", "uncertainty": "warn"}),
        (100, [81], "pass", {}),
        (100, [80], "fail", {"outlier rate": "fail"}),
        (19, [19], "no_verdict", {}),
    ],
)
def test_gate_result_and_violated_checks(run_count, modes, gate, violations):
    scores = compute_scores(run_count, modes, {})
    assert scores.gate == gate
    assert {check.name: check.result for check in scores.checks if check.advice} == violations


def test_no_modes_fails_from_ten_runs_on():
    results = [
        {check.name: check.result for check in compute_scores(run_count, [], {}).checks} for run_count in (9, 10)
    ]
    assert [(result["modes"], result["predictability"]) for result in results] == [("pass", "warn"), ("fail", "warn")]


@pytest.mark.parametrize(("outliers", "grade"), [(5, "excellent"), (10, "good"), (19, "acceptable"), (20, "poor")])
def test_outlier_grades(outliers, grade):
    assert compute_scores(100, [100 - outliers], {}).outlier_grade == grade


@pytest.mark.parametrize(
    ("run_count", "modes", "confidence"),
    [
        *[(14, [14], "low"), (15, [15], "medium"), (30, [30], "high")],
        *[(39, [20, 19], "low"), (79, [40, 39], "medium"), (80, [40, 40], "high")],
        *[(74, [30, 30, 14], "low"), (75, [25] * 3, "medium"), (150, [50] * 3, "high")],
        *[(199, [160], "high"), (200, [190], "high"), (200, [189], "medium"), (200, [179], "low")],
    ],
)
def test_confidence(run_count, modes, confidence):
    assert compute_scores(run_count, modes, {}).confidence == confidence
