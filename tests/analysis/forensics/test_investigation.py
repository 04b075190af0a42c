from random import Random

import pytest

from driftprint.analysis.forensics import investigation
from driftprint.analysis.forensics.investigation import investigate_agent
from driftprint.analysis.forensics.results import AttributionStatus, EvidenceKind, FactorKind, MeasureUnit
from driftprint.analysis.forensics.timeline import find_incident_cause
from driftprint.analysis.times import to_datetime
from driftprint.model.commands import AcceptBaseline
from driftprint.model.run import SECOND, CallPath, Vendor
from driftprint.storage.history.time_range import ALL_TIME, TimeRange
from tests.analysis.forensics import scenarios
from tests.analysis.forensics.scenarios import AGENT, FAULTY_FINGERPRINT, HistoryBuilder, HistorySource, get_paths
from tests.support.agent_scenarios import EDITED_PROMPT, analyze_scenario, make_specs, write_scenario
from tests.support.fleet import SUPPORT_SCRIPTS, InMemoryFleet, make_random_run
from tests.support.runs import START

MINUTE = 60 * SECOND


@pytest.fixture
def builder():
    return HistoryBuilder(0)


@pytest.fixture
def build_report(tmp_path, builder):
    def investigate_history(time_range=ALL_TIME):
        return investigate_agent(HistorySource(tmp_path, builder.verdicts), AGENT, time_range).report

    return investigate_history


def get_run_time(index):
    return to_datetime(START + index * MINUTE)


def get_statuses(report):
    return {usage.value: usage.status for usage in report.vendors}


@pytest.mark.slow
@pytest.mark.parametrize("scenario", scenarios.SCENARIOS)
def test_only_the_injected_causes_are_attributed(tmp_path, scenario):
    for seed in range(5):
        builder = HistoryBuilder(seed)
        expected = scenario(builder)
        report = investigate_agent(HistorySource(tmp_path / str(seed), builder.verdicts), AGENT).report
        assert {cause.value for cause in report.causes} == expected
        assert {usage.value for usage in report.vendors if usage.status is AttributionStatus.LIKELY_CAUSE} <= expected


def test_length_bias_does_not_implicate_a_rare_fingerprint(builder, build_report):
    for _ in range(4000):
        builder.add_run(["fp_usual"] * 9 + ["fp_rare"])
    runs = [verdict.run for verdict in builder.verdicts]
    exposed = [run for run in runs if Vendor("m", "m-1", "fp_rare") in run.turn_vendors]
    assert sum(any(call.failed for call in run.path.calls) for run in exposed) / len(exposed) > 0.19

    report = build_report()
    rare = next(usage for usage in report.vendors if usage.value == "fp_rare")
    failures = next(difference for difference in rare.differences if difference.subject == "runs with a failure")
    assert (report.causes, rare.status) == ((), AttributionStatus.NO_DIFFERENCE)
    assert failures.change.low < 0 < failures.change.high


def test_cause_names_the_detector_feature_that_differs(builder, build_report):
    for index in range(600):
        is_faulty = index >= 300 and index % 2
        builder.add_run(FAULTY_FINGERPRINT if is_faulty else "fp_1", {"find save!" if is_faulty else "find save": 1})
        builder.add_run(FAULTY_FINGERPRINT if is_faulty else "fp_1", {"save!" if is_faulty else "save": 1, "find!": 1})
    (cause,) = build_report().causes
    assert "runs where save fails" in [difference.subject for difference in cause.differences]


def test_cause_has_onset_differences_examples_and_usage(builder, build_report):
    scenarios.simulate_faulty_fingerprint_with_harmless_deploy(builder)
    report, runs = build_report(), [verdict.run for verdict in builder.verdicts]
    exposed = [run for run in runs if run.turn_vendors[0].fingerprint == FAULTY_FINGERPRINT]
    (cause,) = report.causes
    difference = next(difference for difference in cause.differences if difference.subject == "runs that call check")
    assert (cause.evidence, cause.since) == (EvidenceKind.CONCURRENT, to_datetime(exposed[0].start))
    assert difference.significant
    assert difference.change.low < -0.52 < difference.change.high
    assert {example.trace_id for example in cause.examples} <= {run.trace_id.hex() for run in exposed}
    assert report.summary.startswith("It points to the vendor.")

    usage = next(usage for usage in report.vendors if usage.value == FAULTY_FINGERPRINT)
    call_count = sum(run.model_calls for run in exposed)
    assert (usage.call_count, usage.last_seen) == (call_count, to_datetime(exposed[-1].start))
    assert usage.share == pytest.approx(call_count / sum(run.model_calls for run in runs), abs=1e-4)
    assert len(usage.response_ids) == 3
    assert all(response_id.startswith(FAULTY_FINGERPRINT) for response_id in usage.response_ids)


def test_fingerprint_that_coincides_with_a_deploy_is_not_attributed(builder, build_report):
    scenarios.simulate_faulty_deploy_during_rotation(builder)
    report = build_report()
    (cause,) = report.causes
    assert (cause.kind, cause.evidence, cause.since) == (
        FactorKind.CONFIGURATION,
        EvidenceKind.TIMING,
        get_run_time(600),
    )
    assert cause.coincides_with == ("vendor fingerprint fp_3",)
    assert get_statuses(report)["fp_3"] is AttributionStatus.COINCIDENT


def test_unexplained_shift_has_a_confidence_set_and_no_cause(builder, build_report):
    scenarios.simulate_tool_fault_between_rotations(builder)
    report = build_report()
    (shift,) = report.shifts
    assert get_run_time(680) < shift.earliest <= get_run_time(700) <= shift.latest < get_run_time(720)
    assert "no deploy or vendor change goes with that" in report.summary


def test_fingerprint_that_ends_a_fault_is_a_reversion(builder, build_report):
    scenarios.simulate_transient_faulty_fingerprint(builder)
    report = build_report()
    assert [shift.is_reversion for shift in report.shifts] == [False, True]
    assert get_statuses(report)["fp_3"] is AttributionStatus.RESTORES_BEHAVIOR


def test_buckets_show_a_fault_after_long_idle_time(builder, build_report):
    scenarios.simulate_fault_after_long_idle_time(builder)
    report = build_report()
    outlier_rates = {bucket.value: bucket.outliers for bucket in report.buckets}
    assert outlier_rates["1 to 6 h"].low > outlier_rates["under 5 min"].high
    assert sum(bucket.run_count for bucket in report.buckets if bucket.kind is FactorKind.POSITION) == report.run_count


def test_idle_time_counts_from_a_run_before_the_time_range(builder, build_report):
    for start_seconds in (0, 7200):
        builder.add_run("fp_1", conversation_id="conversation", start_seconds=start_seconds)
    report = build_report(TimeRange(START + 60 * MINUTE))
    assert [(bucket.value, bucket.run_count) for bucket in report.buckets] == [("runs 2 and 3", 1), ("1 to 6 h", 1)]


def test_few_runs_are_insufficient_evidence(tmp_path, builder):
    for index in range(305):
        builder.add_run(FAULTY_FINGERPRINT if index >= 300 else "fp_1", get_paths(index >= 300))
    source = HistorySource(tmp_path / "long", builder.verdicts)
    report = investigate_agent(source, AGENT).report
    assert (report.causes, report.vendors[-1].status) == ((), AttributionStatus.INSUFFICIENT_EVIDENCE)
    short_history = HistorySource(tmp_path / "short", builder.verdicts[290:])
    for arguments in ((short_history, AGENT), (source, AGENT, TimeRange(START + 400 * MINUTE))):
        report = investigate_agent(*arguments).report
        assert not report.has_sufficient_evidence
        assert report.summary.startswith("There is too little evidence")


@pytest.mark.slow
@pytest.mark.parametrize("sample_size", [investigation.SAMPLE_SIZE, 600])
@pytest.mark.parametrize(("first", "last"), [(390, 409), (400, 420), (550, 570), (300, 999)])
def test_time_range_selects_results_without_changing_them(monkeypatch, builder, build_report, sample_size, first, last):
    monkeypatch.setattr(investigation, "SAMPLE_SIZE", sample_size)
    scenarios.simulate_fault_inherited_by_successors(builder)
    report = build_report(TimeRange(START + first * MINUTE, START + last * MINUTE))
    assert [cause.value for cause in report.causes] == [FAULTY_FINGERPRINT]
    assert abs(report.shifts[0].time - get_run_time(400)) < get_run_time(10) - get_run_time(0)
    assert report.run_count == last - first + 1
    usage = next(usage for usage in report.vendors if usage.value == FAULTY_FINGERPRINT)
    assert usage.first_seen == get_run_time(400)
    first_seen_times = [entry.time for entry in report.timeline if entry.label == "first_seen"]
    assert set(first_seen_times) == {get_run_time(index) for index in (400, 600, 800) if first <= index <= last}


def test_time_range_before_a_fault_has_no_cause(builder, build_report):
    scenarios.simulate_fault_inherited_by_successors(builder)
    report = build_report(TimeRange(START, START + 300 * MINUTE))
    assert (report.causes, report.shifts, report.has_sufficient_evidence) == ((), (), True)


def test_change_of_a_count_is_the_ratio_of_its_means(builder, build_report):
    for index in range(200):
        builder.add_run("fp_1", {"look " * (4 if index < 100 else 2): 1})
    [difference] = [item for item in build_report().shifts[0].differences if item.subject == "tool calls per run"]
    assert (difference.reference_value, difference.value, difference.change.value) == (4, 2, 0.5)


def test_different_requested_models_are_not_compared(builder, build_report):
    scenarios.simulate_sequential_rotation(builder)
    for verdict in builder.verdicts:
        verdict.run.turn_vendors = (Vendor("planner", "planner-1", "fp_planner"), *verdict.run.turn_vendors[1:])
    assert build_report().causes == ()


def test_token_usage_suffices_if_tool_calls_are_unknown(builder, build_report):
    scenarios.simulate_token_drop_on_some_calls(builder)
    for verdict in builder.verdicts:
        verdict.run.path = CallPath(None)
    assert [cause.value for cause in build_report().causes] == [FAULTY_FINGERPRINT]


@pytest.mark.slow
@pytest.mark.parametrize("conversation_id", [None, "constant"])
def test_sample_of_a_long_history_includes_a_recent_cause(monkeypatch, builder, build_report, conversation_id):
    monkeypatch.setattr(investigation, "SAMPLE_SIZE", 1000)
    rng = Random(0)
    for index in range(10_000):
        is_faulty = index >= 9850 and rng.random() < 0.5
        fingerprint = FAULTY_FINGERPRINT if is_faulty else "fp_1"
        builder.add_run(fingerprint, get_paths(is_faulty), conversation_id=conversation_id)
    report = build_report()
    assert report.examined_count <= 2000 < report.run_count == 10_000
    assert [cause.value for cause in report.causes] == [FAULTY_FINGERPRINT]


def test_new_incident_is_reported_and_not_attributed_to_an_old_cause(tmp_path):
    rng, fleet = Random(0), InMemoryFleet(tmp_path)

    def add_runs(minutes, scripts, fingerprint, **options):
        fleet.add(make_random_run(rng, AGENT, minute, scripts, [fingerprint], **options) for minute in minutes)

    add_runs(range(200), SUPPORT_SCRIPTS, "fp_1")
    add_runs(range(200, 300), SUPPORT_SCRIPTS, "fp_old_cause", tokens=40)
    fleet.apply_command(AcceptBaseline(agent=AGENT, time=START + 300 * MINUTE, reason=""))
    add_runs(range(300, 500), SUPPORT_SCRIPTS, "fp_old_cause", tokens=40)
    add_runs(range(500, 508), {"loop " * 9: 1}, "fp_new", tokens=900)
    report, rows = investigate_agent(fleet, AGENT)
    (incident,) = fleet.get_view(AGENT).incidents
    assert [cause.value for cause in report.causes] == ["fp_old_cause"]
    assert find_incident_cause(incident, report.shifts, report.causes, rows["start"]) is None
    assert "too little evidence" in report.summary
    assert "fp_new" in report.summary


def test_deploy_summary_lists_its_own_change_and_not_a_later_rotation(tmp_path):
    edited = make_specs(100, prompt=EDITED_PROMPT, script="check", vendor_fingerprint=lambda index: f"fp_{index // 60}")
    result = analyze_scenario(write_scenario(tmp_path / "traces.pb", make_specs(100) + edited))
    source = HistorySource(tmp_path / "history", result.verdicts)
    source.get_findings = lambda *_: result.findings[::-1]
    assert "What changed: system prompt edited" in investigate_agent(source, result.view.agent).report.summary


def test_change_of_a_share_equals_the_difference_of_its_means(builder, build_report):
    scenarios.simulate_faulty_canary(builder)
    report = build_report()
    for item in (*report.causes, *report.vendors):
        for difference in item.differences:
            if difference.unit is MeasureUnit.SHARE:
                assert difference.change.value == pytest.approx(difference.value - difference.reference_value, abs=1e-3)
