import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftprint.config.modes import ExpectedMode, ModeSettings
from driftprint.config.risk import RiskSettings
from driftprint.detection.modes.classifier import ModeClassifier, ModeClassifierState
from driftprint.detection.modes.clustering import WINDOW_SIZE, Clustering
from driftprint.detection.signature.risk import get_tool_risk
from driftprint.detection.signature.shingles import compute_jaccard, compute_signature
from driftprint.model.run import CallPath, ToolCall
from tests.support.runs import make_path, make_run

TYPICAL_SCRIPT = "inspect_schema create_backup run_migration"


def make_classifier(*scripts, expected=(), max_modes=200, on_limit=None):
    classifier = ModeClassifier(
        ModeSettings(expected), Clustering(max_modes, on_limit), lambda name: get_tool_risk(name, RiskSettings())
    )
    for script in scripts:
        classify(classifier, script)
    return classifier


def classify(classifier, script, trusted=True, **fields):
    return classifier.classify_runs([make_run(script, **fields)], learning=False, trusted=trusted)[0]


def get_mode_names(classifier):
    return [mode.name for mode in classifier.get_top_modes()]


def test_a_mode_is_named_after_its_most_frequent_path_and_keeps_its_id():
    classifier = make_classifier(*[f"{TYPICAL_SCRIPT} notify"] * 3)
    (first,) = classifier.get_top_modes()
    for _ in range(20):
        classify(classifier, TYPICAL_SCRIPT)
    (later,) = classifier.get_top_modes()
    assert (later.id, later.name, later.run_count) == (first.id, "inspect_schema → create_backup → run_migration", 23)


def test_an_outlier_becomes_typical_only_after_three_runs():
    classifier = make_classifier(*[TYPICAL_SCRIPT] * 30)
    assert [classify(classifier, "drop_table").label for _ in range(4)] == ["outlier"] * 3 + ["typical"]


def test_a_path_that_stays_rare_stays_an_outlier():
    classifier = make_classifier()
    labels = set()
    for _ in range(12):
        for _ in range(400):
            classify(classifier, TYPICAL_SCRIPT)
        labels.add(classify(classifier, "drop_table").label)
    assert labels == {"outlier"}


def test_dissimilar_runs_do_not_chain_into_one_mode():
    tools, classifier, ids = [f"t{n}" for n in range(30)], make_classifier(), []
    for step in range(20):
        ids.append([classify(classifier, " ".join(tools[step : step + 8])) for _ in range(10 + 5 * step)][-1].mode_id)
    for step, mode_id in enumerate(ids[:-8]):
        assert mode_id != ids[step + 8]


def test_modes_merge_when_their_centers_converge_and_the_older_id_stays():
    classifier = make_classifier(*["a b c d"] * 3, *["b c d e f g h"] * 3)
    older, _ = classifier.get_top_modes()
    for script in ["a b c d e f"] * 6 + ["a b c d e f g h"] * 6:
        classify(classifier, script)
    (merged,) = classifier.get_top_modes()
    assert (merged.id, merged.run_count) == (older.id, 18)


def test_a_mode_outlives_the_window_and_retires_after_a_week_unused():
    classifier = make_classifier()
    for script in ["night_job"] * 5 + [TYPICAL_SCRIPT] * WINDOW_SIZE:
        classify(classifier, script, minute=0)
    classifier.clustering.retire_idle_modes(make_run("", minute=24 * 60).start)
    assert len(list(classifier.clustering.modes)) == 2
    classifier.clustering.retire_idle_modes(make_run("", minute=8 * 24 * 60).start)
    assert classify(classifier, "night_job").label == "outlier"


def test_untrusted_runs_establish_nothing():
    classifier = make_classifier(*[TYPICAL_SCRIPT] * 30)
    assert {classify(classifier, "drop_table", trusted=False).label for _ in range(30)} == {"outlier"}
    assert classifier.compute_scores().outlier_rate == 0.5


@pytest.mark.slow
def test_state_stays_bounded_when_every_run_is_new():
    rng, classifier, sizes = random.Random(0), make_classifier(), []
    for _ in range(3):
        for _ in range(WINDOW_SIZE):
            classify(classifier, " ".join(f"t{rng.randrange(100, 999)}" for _ in range(4)))
        sizes.append(len(msgspec.msgpack.encode(classifier.get_state())))
    assert max(sizes) < 1.05 * sizes[0]


def test_at_the_limit_a_busier_mode_replaces_the_least_used():
    limit_calls = []
    classifier = make_classifier(
        *["a"] * 9, *["b"] * 4, *["c"] * 6, max_modes=2, on_limit=lambda: limit_calls.append(1)
    )
    assert (get_mode_names(classifier), len(limit_calls)) == (["a", "c"], 2)


@given(st.lists(st.lists(st.sampled_from("abcde"), max_size=5).map(" ".join), max_size=150), st.integers(0, 150))
def test_verdicts_equal_an_exact_search_and_survive_a_restart(scripts, restart_at):
    uninterrupted, restarted = make_classifier(), make_classifier()
    for number, script in enumerate(scripts):
        if number == restart_at:
            encoded_state = msgspec.msgpack.encode(restarted.get_state())
            restarted = make_classifier()
            restarted.restore_state(msgspec.msgpack.decode(encoded_state, type=ModeClassifierState))
        centers = [compute_signature(mode.center) for mode in uninterrupted.clustering.modes]
        exact = max((compute_jaccard(compute_signature(make_path(script)), center) for center in centers), default=0)
        match = classify(uninterrupted, script, minute=number)
        assert match == classify(restarted, script, minute=number)
        assert (match.similarity, match.label) == (exact, "typical" if exact >= 0.4 else "outlier")


@pytest.mark.parametrize(
    ("script", "fields", "severity", "causes"),
    [
        (
            "drop_table",
            {},
            "critical",
            {
                "unseen_tool": "calls drop_table, which no mode uses",
                "missing_step": "skips inspect_schema, create_backup and run_migration",
            },
        ),
        (
            "run_migration create_backup inspect_schema",
            {},
            "info",
            {"changed_order": "calls run_migration before create_backup, not after"},
        ),
        (
            "inspect_schema " + "run_migration! " * 9,
            {"tokens": 90, "seconds": 60},
            "warning",
            {
                "missing_step": "skips create_backup",
                "loop": "calls run_migration 9 times (usually 1)",
                "failure": "run_migration failed",
                "tokens": "990 output tokens (usually 160)",
                "duration": "took 60 s (usually 5 s)",
            },
        ),
    ],
)
def test_an_outlier_has_a_severity_and_causes(script, fields, severity, causes):
    match = classify(make_classifier(*[TYPICAL_SCRIPT] * 30), script, **fields)
    assert (match.label, match.severity) == ("outlier", severity)
    assert {cause.kind: cause.text for cause in match.causes} == causes
    assert "inspect_schema → create_backup → run_migration" in match.explanation


def test_changed_arguments_results_and_ending_are_causes():
    typical_path = CallPath(((ToolCall("look", False, ("id",), "array"),),), "answer")
    outlier_path = CallPath(((ToolCall("look", False, ("key",), "text"),),), "length")
    match = classify(make_classifier(*[typical_path] * 30), outlier_path)
    assert [cause.kind for cause in match.causes] == ["arguments", "result_shape", "ending"]


def test_runs_without_visible_tool_calls_are_in_no_mode():
    classifier = make_classifier(*[CallPath(None)] * 30)
    assert classify(classifier, CallPath(None)).label == "typical"
    assert (get_mode_names(classifier), classifier.compute_scores().gate) == ([], "no_verdict")


def test_expected_modes_count_jointly_and_each_has_a_range():
    scripts = [TYPICAL_SCRIPT] * 20 + ["answer_question"] * 20
    migrate = ExpectedMode("migrate", tuple(TYPICAL_SCRIPT.split()))
    assert make_classifier(*scripts).compute_scores().gate == "fail"
    both = make_classifier(*scripts, expected=(migrate, ExpectedMode("help", ("answer_question",))))
    assert (both.compute_scores().stability, both.compute_scores().gate, get_mode_names(both)[1]) == (
        1,
        "pass",
        "help: answer_question",
    )
    capped = make_classifier(*scripts, expected=(migrate, ExpectedMode("help", ("answer_question",), max_share=0.2)))
    assert [c.detail for c in capped.compute_scores().checks if c.result == "fail"] == ["50%, expected 0% to 20%"]
