"""Deploys, canaries and rollbacks, from OTLP spans to findings."""

from random import Random

import pytest

from driftprint.model.commands import AcceptBaseline
from driftprint.model.findings import Severity
from driftprint.pipeline.profile.rollout import TRANSITIONS, RolloutEvent, RolloutState
from tests.support.agent_scenarios import (
    AGENT,
    EDITED_PROMPT,
    PROMPT,
    analyze_scenario,
    analyze_specs,
    interleave_specs,
    make_specs,
    write_scenario,
)
from tests.support.config_variations import TOOL_CATALOG, fill_all_slots, sample_graph_path, sample_tools
from tests.support.programs import run_driftprint

REGRESSION = {"prompt": EDITED_PROMPT, "script": "check"}


def sample_script(index):
    return Random(index).choice(["look check", "look check", "look", "look look check"])


def sample_script_with_outage(index):
    return "check" if 80 <= index < 180 else sample_script(index)


def make_resource(version):
    return {"service.version": str(version)}


def is_rolled_out(index, start_index, duration=30):
    return Random(index).random() < (index - start_index) / duration


def get_health(result):
    return [profile.health for profile in result.view.profiles]


def get_incident_id(result, label):
    return result.get_only_finding(label).incident.id


@pytest.mark.parametrize("state", [RolloutState.STABLE, RolloutState.COMPARING, RolloutState.PROBING])
@pytest.mark.parametrize(
    "event", [RolloutEvent.RUNTIME_VERSION, RolloutEvent.RUNTIME_VERSION_IN_INCIDENT, RolloutEvent.ROLLBACK]
)
def test_deploy_is_reported_in_every_assigned_state_and_ends_no_test(state, event):
    next_state, label = TRANSITIONS[state, event]

    assert label is not None
    assert state is RolloutState.STABLE or next_state is state


def test_harmless_edit_ends_in_behavior_held():
    result = analyze_specs(make_specs(130, script=sample_script, prompt=lambda n: PROMPT if n < 60 else EDITED_PROMPT))

    assert result.labels == ["invalidated", "behavior_held"]
    assert "can miss a change to fewer than" in result.get_only_finding("behavior_held").explanation
    assert "learning" not in [verdict.match.label for verdict in result.verdicts[20:]]
    new, old = result.view.profiles
    assert (new.live, old.live, new.predecessor) == (True, False, old.fingerprint.digest)


def analyze_edit(after_scripts, then=()):
    """Edit the prompt of an agent that verifies an identity before a refund in one of ten runs."""
    before = make_specs(200, script=lambda n: "verify_identity refund" if n % 10 == 9 else "look check")
    return analyze_specs([*before, *({"prompt": EDITED_PROMPT, "script": script} for script in after_scripts), *then])


def test_behavior_is_not_reported_as_held_before_safeguard_is_confirmed():
    result = analyze_edit(["look check"] * 29 + ["verify_identity refund", *["look check"] * 9] * 4)

    assert result.fingerprint_labels == ["invalidated", "behavior_held"]
    assert result.get_run_index(result.get_only_finding("behavior_held")) == 200 + 59


@pytest.mark.slow
def test_dropped_safeguard_is_first_difference():
    result = analyze_edit(["refund" if index % 14 == 13 else "look check" for index in range(70)])

    assert result.fingerprint_labels == ["invalidated", "behavior_changed"]
    explanation = result.get_only_finding("behavior_changed").explanation
    assert "differ from the baseline: verify_identity before refund: 20 of 20 runs before, 0 of " in explanation


def test_comparison_without_risky_run_is_inconclusive():
    result = analyze_edit(["look check"] * 12, then=make_specs(40))

    assert "behavior_held" not in result.labels
    assert "verify_identity before refund" in result.get_only_finding("inconclusive").explanation


def test_comparison_that_ends_with_few_runs_is_inconclusive():
    result = analyze_specs(make_specs(60) + make_specs(5, prompt=EDITED_PROMPT) + make_specs(40))

    assert result.fingerprint_labels == ["invalidated", "inconclusive"]


def test_behavior_held_names_risky_tools_that_it_does_not_cover():
    specs = make_specs(140, prompt=lambda n: PROMPT if n < 100 else EDITED_PROMPT)
    specs[5] |= {"script": "cancel_order"}

    assert "does not cover cancel_order" in analyze_specs(specs).get_only_finding("behavior_held").explanation


def test_regression_is_scored_against_predecessor_baseline():
    result = analyze_specs(make_specs(60) + make_specs(60, **REGRESSION))

    assert result.fingerprint_labels == ["invalidated", "behavior_changed"]
    assert "look" in result.get_only_finding("behavior_changed").explanation
    assert result.verdicts[60].match.label == "outlier"
    (nearby,) = result.get_only_finding("drifted").incident.nearby_changes
    assert "system prompt edited" in nearby
    assert result.view.profile.incident.nearby_changes == (nearby,)


def test_incident_lists_change_established_after_it_opened():
    specs = make_specs(60, prompt="Reply in English.") + make_specs(30, prompt="Reply in French.", script="check")
    result = analyze_specs(specs)

    assert result.labels == ["drifted", "invalidated", "behavior_changed"]
    assert "system prompt edited" in result.view.profile.incident.nearby_changes[0]


def test_second_deploy_does_not_mask_regression():
    result = analyze_specs(make_specs(60) + make_specs(6, **REGRESSION) + make_specs(60, **REGRESSION, model="gpt-5"))

    assert "behavior_held" not in result.labels
    assert result.view.profile.health == "drifted"
    assert result.labels.count("drifted") == 1


def test_first_run_of_new_fingerprint_can_escalate():
    result = analyze_specs(make_specs(40) + make_specs(5, prompt=EDITED_PROMPT, script="drop_table"))

    assert result.get_run_index(result.get_only_finding("escalation")) == 40


def test_runtime_change_is_probed_and_carried_forward():
    result = analyze_specs(make_specs(100, script=sample_script, resource=lambda n: make_resource(n // 60)))

    assert result.labels == ["probing", "carried_forward"]
    assert result.get_only_change("probing") == ("service.version", "0", "1")
    conclusion = result.get_only_finding("carried_forward")
    assert 10 <= result.get_run_index(conclusion) - 59 <= 30
    assert "drift detection" in conclusion.explanation
    (profile,) = result.view.profiles
    assert (profile.run_count, profile.fingerprint.digest) == (100, result.digests[-1])
    assert result.digests[0] != result.digests[-1]


@pytest.mark.parametrize(
    ("change", "health"), [({"resource": make_resource(2)}, "probing"), ({"model": "o3"}, "comparing")]
)
def test_health_shows_test_in_progress(change, health):
    result = analyze_specs(make_specs(40, resource=make_resource(1)) + make_specs(5, **change))

    assert result.view.profile.health == health


def test_failed_probe_invalidates():
    specs = make_specs(60, resource=make_resource(1)) + make_specs(60, resource=make_resource(2), script="check")
    result = analyze_specs(specs)

    assert result.fingerprint_labels == ["probing", "invalidated", "behavior_changed"]
    assert [profile.fingerprint.digest for profile in result.view.profiles] == [result.digests[-1], result.digests[0]]
    assert get_health(result) == ["drifted", "healthy"]
    assert result.labels.count("drifted") == 1


def test_regression_after_probe_is_detected():
    specs = make_specs(80, resource=lambda n: make_resource(n // 60))
    specs += make_specs(50, resource=make_resource(1), script="check")

    assert analyze_specs(specs).labels == ["probing", "carried_forward", "drifted"]


def test_probe_reports_net_change_of_all_joined_deploys():
    specs = make_specs(60, resource=make_resource(0))
    specs += make_specs(16, resource=lambda n: make_resource(1 + n // 4), script="check")

    assert analyze_specs(specs).get_only_change("behavior_changed") == ("service.version", "0", "3")


@pytest.mark.slow
@pytest.mark.parametrize("runs_per_deploy", [4, 25])
def test_ten_deploys_per_day_cause_no_alert_or_relearning(runs_per_deploy):
    specs = make_specs(
        30 * runs_per_deploy, script=sample_script, resource=lambda n: make_resource(n // runs_per_deploy)
    )
    result = analyze_specs(specs, minutes_apart=144 / runs_per_deploy)

    assert set(result.fingerprint_labels) == {"probing", "carried_forward"}
    assert {finding.severity for finding in result.findings} == {Severity.INFO}
    assert [verdict.match.label for verdict in result.verdicts].count("learning") == 20
    assert len(result.view.profiles) == 1


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.05, 0.5])
@pytest.mark.parametrize("fill_slots", [lambda n, prompt: prompt, fill_all_slots], ids=["literal", "with slots"])
def test_canary_and_old_profile_both_stay_live(share, fill_slots):
    def make_prompt(n):
        return fill_slots(n, EDITED_PROMPT if n >= 50 and Random(-n).random() < share else PROMPT)

    result = analyze_specs(make_specs(260, prompt=make_prompt))

    assert result.fingerprint_labels in (["invalidated"], ["invalidated", "behavior_held"])
    assert [profile.live for profile in result.view.profiles] == [True, True]
    assert len(set(result.digests[30:])) == 2


def test_faulty_canary_drifts_alone():
    result = analyze_specs(make_specs(60) + interleave_specs(make_specs(200), REGRESSION, every=5))

    assert result.fingerprint_labels == ["invalidated", "behavior_changed"]
    assert get_health(result) == ["healthy", "drifted"]


def test_incident_of_runtime_canary_lists_its_change_once():
    stable, canary = {"resource": make_resource(1)}, {"resource": make_resource(2), "script": "check"}
    result = analyze_specs([stable] * 60 + interleave_specs([stable] * 200, canary, every=10))

    finding = result.get_only_finding("drifted")
    assert len(finding.incident.nearby_changes) == 1
    assert finding.explanation.endswith("part of the runs.")


def test_rolling_deploy_does_not_flap():
    result = analyze_specs(make_specs(200, resource=lambda n: make_resource(int(is_rolled_out(n, 50, duration=100)))))

    assert result.labels == ["probing", "carried_forward"]
    assert result.view.profile.fingerprint.digest == result.digests[-1]


def test_idle_profile_does_not_stay_primary():
    specs = make_specs(
        200,
        prompt=lambda n: EDITED_PROMPT if is_rolled_out(n, 50) else PROMPT,
        resource=lambda n: make_resource(n // 4),
    )

    assert [profile.live for profile in analyze_specs(specs).view.profiles] == [True, False]


def test_rollback_resumes_old_profile_and_closes_incident():
    result = analyze_specs(make_specs(60) + make_specs(50, **REGRESSION) + make_specs(60))

    assert result.fingerprint_labels == ["invalidated", "behavior_changed", "carried_forward"]
    assert result.get_only_finding("carried_forward").explanation.startswith("Rolled back")
    assert (result.view.profile.fingerprint.digest, result.view.profile.run_count) == (result.digests[0], 120)
    assert get_incident_id(result, "recovered") == get_incident_id(result, "drifted")
    assert result.view.incidents == []


def test_fix_inherits_incident_and_recovers():
    fix = make_specs(150, prompt=PROMPT + " Really, look it up.")
    result = analyze_specs(make_specs(60) + make_specs(50, **REGRESSION) + fix)

    assert result.fingerprint_labels == ["invalidated", "behavior_changed", "invalidated", "behavior_held"]
    assert get_incident_id(result, "recovered") == get_incident_id(result, "drifted")


def test_least_recently_used_profile_is_evicted():
    result = analyze_specs(make_specs(200, model=lambda n: f"model-{n // 30}"), limits={"profiles_per_agent": 3})

    models = [profile.fingerprint.behavior["model"] for profile in result.view.profiles]
    assert models == ["model-6", "model-5", "model-4"]
    assert not result.profiler.limits_reached


def test_live_fingerprints_over_limit_share_primary_profile():
    specs = make_specs(30) + make_specs(60, model=lambda n: f"model-{n % 3}")
    result = analyze_specs(specs, limits={"profiles_per_agent": 2})

    assert len(result.view.profiles) == 2
    assert result.labels.count("invalidated") <= 3
    assert result.profiler.limits_reached["profiles_per_agent"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "specs",
    [
        make_specs(
            130,
            prompt=lambda n: fill_all_slots(n, EDITED_PROMPT if 50 < n < 90 else PROMPT),
            resource=lambda n: make_resource(n // 35),
            vendor_fingerprint=lambda n: f"fp_{n // 40}",
        ),
        make_specs(
            150,
            steps=sample_graph_path,
            tools=lambda n: sample_tools(n, TOOL_CATALOG if n < 60 else [*TOOL_CATALOG, "new"]),
        ),
        make_specs(45, sub_agent=lambda n: {"model": f"model-{n // 30}"}),
    ],
    ids=["slots and deploys", "graph", "sub-agent"],
)
def test_restarts_do_not_change_results(tmp_path, specs):
    path = write_scenario(tmp_path / "runs.pb", specs)
    continuous, restarted = analyze_scenario(path), analyze_scenario(path, restart_every=3)

    assert "invalidated" in continuous.labels
    assert (restarted.digests, restarted.findings) == (continuous.digests, continuous.findings)
    assert restarted.view.profiles == continuous.view.profiles


@pytest.mark.slow
@pytest.mark.parametrize("runs_per_deploy", [3, 7, 25])
def test_deploys_during_incident_do_not_open_another(runs_per_deploy):
    specs = make_specs(260, script=sample_script_with_outage, resource=lambda n: make_resource(n // runs_per_deploy))
    result = analyze_specs(specs)

    assert get_incident_id(result, "recovered") == get_incident_id(result, "drifted")
    assert result.labels.count("behavior_changed") <= 1
    assert result.view.profile.fingerprint.digest in result.digests[-4:]


def test_finding_mentions_incident_that_preceded_edit():
    result = analyze_specs(make_specs(60) + make_specs(30, script="check") + make_specs(30, **REGRESSION))

    assert result.get_only_finding("behavior_changed").explanation.endswith("An incident was open before this change.")


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        {"prompt": lambda n: EDITED_PROMPT if is_rolled_out(n, 110) else PROMPT},
        {"prompt": lambda n: EDITED_PROMPT if 70 < n < 130 else PROMPT},
        {"resource": lambda n: make_resource(int(is_rolled_out(n, 70)))},
        {"resource": lambda n: make_resource((n + Random(n).randrange(5)) // 8)},
    ],
    ids=["rolling edit", "ineffective rollback", "rolling deploy", "many rolling deploys"],
)
def test_one_fault_is_one_incident_across_profiles(overrides):
    result = analyze_specs(make_specs(290, script=sample_script_with_outage, **overrides), restart_every=50)

    incident_id = get_incident_id(result, "drifted")
    assert get_incident_id(result, "recovered") == incident_id
    assert {verdict.incident_id for verdict in result.verdicts} == {None, incident_id}
    assert result.view.incidents == []


def analyze_canary_during_outage(canary):
    outage = make_specs(20, script="check") + interleave_specs(make_specs(100, script="check"), canary, every=3)
    return analyze_specs(make_specs(60) + outage)


def test_shared_incident_is_listed_once():
    result = analyze_canary_during_outage(REGRESSION)

    assert (get_health(result), len(result.view.incidents)) == (["drifted"] * 2, 1)


def test_different_fault_has_its_own_incident():
    result = analyze_canary_during_outage({"prompt": EDITED_PROMPT, "script": "look look look look look check"})

    assert len(result.view.incidents) == 2


def test_accepting_shared_incident_closes_it_once():
    result = analyze_canary_during_outage(REGRESSION)

    command = AcceptBaseline(agent=AGENT, time=result.verdicts[-1].run.end, reason="")
    closed, recorded = result.profiler.apply_command(command).findings

    assert closed.incident.id == get_incident_id(result, "drifted")
    assert closed.explanation == f"The incident is closed. {recorded.explanation}"
    assert get_health(result) == ["healthy"] * 2


@pytest.mark.slow
def test_analyze_command_emits_rollout_events_in_order(tmp_path):
    specs = make_specs(
        110, model=lambda n: "gpt-4o-mini" if n < 50 else "gpt-4o", resource=lambda n: make_resource(1 + n // 90)
    )
    events_path = tmp_path / "events.jsonl"

    process = run_driftprint("analyze", write_scenario(tmp_path / "runs.pb", specs), "--events", events_path)

    assert process.returncode in (0, 1), process.stderr
    events = events_path.read_text()
    offsets = [events.index(f'"{label}"') for label in ("invalidated", "behavior_held", "probing", "carried_forward")]
    assert offsets == sorted(offsets)
    assert "shoe" not in events
