from itertools import permutations

import pytest
from msgspec.structs import replace

from driftprint.config.root import Settings
from driftprint.model.commands import AcceptBaseline
from driftprint.model.configuration import Configuration, RequestConfig
from driftprint.model.findings import FindingLabel, Severity
from driftprint.model.run import AgentId, Vendor
from driftprint.model.text import format_timestamp
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.runs import make_run
from tests.support.state import InMemoryCheckpoint

CRITICAL, WARNING = Severity.CRITICAL, Severity.WARNING


def generate_runs(agent, onset=100, *, provider="openai", model="big", shows_fingerprint=False, deploys=False):
    """Return one run a minute, which skip a step for 40 minutes from minute `onset` on."""
    runs = []
    for minute in range(onset + 40):
        has_changed = minute >= onset
        config = RequestConfig(provider, model, (("temperature", 1 if deploys and has_changed else 0),))
        vendor = Vendor(model, model, ("fp_new" if has_changed else "fp_old") if shows_fingerprint else None)
        run = make_run("save" if has_changed else "look save", agent=agent, minute=minute)
        runs.append(replace(run, configuration=Configuration((config,)), turn_vendors=(vendor,) * run.model_calls))
    return runs


def interleave(*streams):
    return sorted((run for runs in streams for run in runs), key=lambda run: run.start)


def get_openings(findings):
    return {finding.agent.name: finding for finding in findings if finding.label == FindingLabel.DRIFTED}


def list_diagnoses(*profilers):
    return [each for profiler in profilers for view in profiler.get_views() for each in view.diagnoses.values()]


@pytest.mark.parametrize("observer", "abc")
def test_one_vendor_change_pages_once_whichever_agent_shows_the_fingerprint(observer):
    streams = (generate_runs(agent, shows_fingerprint=agent == observer) for agent in "abc")
    openings = get_openings(Profiler(Settings()).add_runs(interleave(*streams)).findings)
    assert {name: each.severity for name, each in openings.items()} == {"a": CRITICAL, "b": WARNING, "c": WARNING}
    assert {each.fleet_incident_id for each in openings.values()} == {openings["a"].incident.id}
    assert "fp_new" in openings["c"].explanation


def test_without_a_vendor_change_the_incidents_share_an_id_and_an_alert():
    profiler = Profiler(Settings())
    openings = get_openings(profiler.add_runs(interleave(generate_runs("a"), generate_runs("b", 110))).findings)
    assert (openings["b"].severity, openings["b"].fleet_incident_id) == (CRITICAL, openings["a"].incident.id)
    assert profiler.get_view(AgentId("b")).fleet_lead == AgentId("a")
    assert list_diagnoses(profiler) == [openings["a"].diagnosis] * 2
    outcome = profiler.apply_command(AcceptBaseline(agent=AgentId("b"), time=openings["b"].time, reason=""))
    assert [each.fleet_incident_id for each in outcome.findings if each.incident] == [openings["a"].incident.id]
    assert profiler.get_view(AgentId("b")).fleet_lead is None


@pytest.mark.parametrize("options", [{"provider": "acme", "model": "own"}, {"onset": 300}, {"deploys": True}], ids=str)
def test_another_vendor_another_time_or_an_own_deploy_is_a_separate_page(options):
    runs = interleave(generate_runs("a", 90, shows_fingerprint=True), generate_runs("b", **options))
    openings = get_openings(Profiler(Settings()).add_runs(runs).findings)
    assert openings["b"].severity == CRITICAL
    assert openings["b"].fleet_incident_id != openings["a"].incident.id


def test_batch_size_and_restarts_change_nothing():
    runs = interleave(*(generate_runs(agent, shows_fingerprint=agent == "b") for agent in "abc"))
    checkpoint, findings = InMemoryCheckpoint(), []
    for start in range(0, len(runs), 23):
        findings += (
            (profiler := checkpoint.restore_state(Profiler(Settings()))).add_runs(runs[start : start + 23]).findings
        )
        checkpoint.save_state(profiler)
    assert get_openings(findings) == get_openings(Profiler(Settings()).add_runs(runs).findings)


def test_an_incident_joins_one_that_another_partition_has_broadcast():
    first, second = Profiler(Settings()), Profiler(Settings())
    findings = first.add_runs(generate_runs("a", shows_fingerprint=True)).findings
    second.record_remote_findings(findings)
    opening = get_openings(second.add_runs(generate_runs("b", 110)).findings)["b"]
    assert (opening.severity, opening.fleet_incident_id) == (WARNING, get_openings(findings)["a"].incident.id)


@pytest.mark.slow
def test_partitions_that_open_incidents_in_one_commit_converge_in_any_order_of_delivery():
    checkpoints, broadcasts = [], []
    for agents, onset in ("cd", 104), ("ab", 100), ("ef", 108):
        profiler = Profiler(Settings())
        broadcasts.append(profiler.add_runs(interleave(*(generate_runs(agent, onset) for agent in agents))).findings)
        checkpoints.append(InMemoryCheckpoint())
        checkpoints[-1].save_state(profiler)
    for order in permutations(broadcasts):
        profilers = [checkpoint.restore_state(Profiler(Settings())) for checkpoint in checkpoints]
        assert len(set(list_diagnoses(*profilers))) == 3
        for profiler in profilers:
            profiler.record_remote_findings([finding for findings in order for finding in findings])
        assert list_diagnoses(*profilers) == [get_openings(broadcasts[1])["a"].diagnosis] * 6


def test_a_replayed_broadcast_does_not_merge_an_incident_into_one_that_has_closed():
    first, second = Profiler(Settings()), Profiler(Settings())
    findings = first.add_runs(generate_runs("a")).findings
    findings += first.apply_command(AcceptBaseline(agent=AgentId("a"), time=findings[-1].time, reason="")).findings
    second.record_remote_findings(findings)
    opening = get_openings(second.add_runs(generate_runs("b", 110)).findings)["b"]
    second.record_remote_findings(findings)
    assert [each.incident_id for each in list_diagnoses(second)] == [opening.incident.id]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "no deploy or vendor change"), ({"shows_fingerprint": True}, "fp_new"), ({"deploys": True}, "temperature")],
)
def test_the_diagnosis_names_the_onset_the_difference_and_the_cause_and_then_stays_constant(options, cause):
    profiler, runs = Profiler(Settings()), generate_runs("a", **options)
    opening = get_openings(profiler.add_runs(runs[:115]).findings)["a"]
    for expected in format_timestamp(runs[100].start), opening.incident.differences[0].text, cause:
        assert expected in opening.diagnosis.text
    assert opening.diagnosis.example_trace in {run.trace_id.hex() for run in runs[100:]}
    profiler.add_runs(runs[115:])
    assert list_diagnoses(profiler) == [opening.diagnosis]
