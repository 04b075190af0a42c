"""Runs that are old, delayed or misdated."""

import random

import pytest

from driftprint.config.root import Settings
from driftprint.model.configuration import Configuration, RequestConfig
from driftprint.model.findings import ConformanceLabel, FindingLabel
from driftprint.model.run import SECOND
from driftprint.pipeline.profile.event_time import EventTimeTracker
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.runs import START, make_run

MINUTE = 60 * SECOND
YEAR_1970, YEAR_2100 = -START // MINUTE + 1, 74 * 525_600
"""In minutes after `START`."""
NORMAL, FAULTY = "look save", "look! look!"


def add_runs(profiler, script, minutes, **fields):
    return profiler.add_runs([make_run(script, minute=minute, **fields) for minute in minutes])


@pytest.fixture
def profiler():
    profiler = Profiler(Settings())
    add_runs(profiler, NORMAL, range(300))
    return profiler


def get_labels(outcome):
    return [finding.label for finding in outcome.findings]


@pytest.mark.parametrize("minutes", [range(-9000, -8800), range(200, -500, -1)], ids=["oldest first", "newest first"])
def test_backfill_changes_no_profile(profiler, minutes):
    [before] = profiler.get_views()
    outcome = add_runs(profiler, FAULTY, minutes, configuration=Configuration((RequestConfig("openai", "old"),)))
    [after] = profiler.get_views()
    assert (outcome.findings, {verdict.match.label for verdict in outcome.verdicts}) == ([], {ConformanceLabel.LATE})
    assert (after.profiles, after.last_seen, after.totals.late_runs) == (
        before.profiles,
        before.last_seen,
        len(minutes),
    )


def test_backfill_neither_opens_nor_closes_an_incident_between_live_runs(profiler):
    def interleave_runs(live_script, old_script, minutes):
        scripts = (live_script, 0), (old_script, 9000)
        return profiler.add_runs(
            [make_run(script, minute=minute - age) for minute in minutes for script, age in scripts]
        )

    assert get_labels(interleave_runs(NORMAL, FAULTY, range(300, 400))) == []
    assert get_labels(interleave_runs(FAULTY, NORMAL, range(400, 410))) == [FindingLabel.DRIFTED]
    assert get_labels(add_runs(profiler, NORMAL, range(-500, 0))) == []


def test_late_run_still_escalates(profiler):
    assert get_labels(add_runs(profiler, "drop_table", [-9000])) == [FindingLabel.ESCALATION]


def test_delayed_runs_are_evidence_only_when_interleaved(profiler):
    assert get_labels(add_runs(profiler, FAULTY, range(240, 270))) == []
    pairs = [(make_run(NORMAL, minute=minute), make_run(FAULTY, minute=minute - 45)) for minute in range(300, 340)]
    assert get_labels(profiler.add_runs([run for pair in pairs for run in pair])) == [FindingLabel.DRIFTED]


@pytest.mark.parametrize("delayed_share", [0.1, 0.5, 0.8, 0.95])
def test_runs_that_routinely_wait_for_a_timeout_are_scored(delayed_share):
    """From logs alone, the last prompt of a coding agent's session arrives `timeout_seconds` after the others."""
    rng, tracker = random.Random(0), EventTimeTracker()
    arrivals = sorted((index / 30 + 15 * (rng.random() < delayed_share), index / 30) for index in range(3000))
    is_scored = [
        tracker.observe_run(make_run(NORMAL, minute=minute), round(arrival * MINUTE))
        for arrival, minute in arrivals
        if arrival < 100
    ]
    assert is_scored.count(False) < 0.03 * len(is_scored)
    assert is_scored[-1500:].count(False) < 0.005 * 1500


@pytest.mark.slow
@pytest.mark.parametrize("position", [0, 10, 100])
@pytest.mark.parametrize("wrong_minutes", [[YEAR_1970], [YEAR_2100], [YEAR_2100] * 5, [30_000]])
def test_misdated_runs_affect_neither_idle_time_nor_detection(wrong_minutes, position):
    profiler = Profiler(Settings())
    add_runs(profiler, NORMAL, [*range(position), *wrong_minutes, *range(position, 300)])
    [view] = profiler.get_views()
    assert view.totals.max_idle_time <= 2 * MINUTE
    assert view.last_seen // MINUTE == START // MINUTE + 299
    assert get_labels(add_runs(profiler, FAULTY, range(300, 320))) == [FindingLabel.DRIFTED]


@pytest.mark.parametrize("minute", [YEAR_1970, YEAR_2100])
def test_misdated_final_run_does_not_move_last_seen(profiler, minute):
    [before] = profiler.get_views()
    add_runs(profiler, NORMAL, [minute])
    assert profiler.get_views()[0].last_seen == before.last_seen


def test_real_idle_interval_is_kept(profiler):
    add_runs(profiler, NORMAL, range(3299, 3310))
    assert profiler.get_views()[0].totals.max_idle_time == pytest.approx(3000 * MINUTE, rel=0.01)


def test_scoring_resumes_after_a_sender_clock_is_corrected(profiler):
    add_runs(profiler, NORMAL, range(YEAR_2100, YEAR_2100 + 100))
    outcomes = [profiler.add_runs([make_run(NORMAL, minute=minute)], minute * MINUTE) for minute in range(400, 440)]
    labels = [outcome.verdicts[0].match.label for outcome in outcomes]
    assert labels == [ConformanceLabel.LATE] * 30 + [ConformanceLabel.TYPICAL] * 10
    assert profiler.get_views()[0].last_seen // MINUTE == START // MINUTE + 439
