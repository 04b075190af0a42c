import pytest

from driftprint.analysis.forensics import fleet
from driftprint.analysis.forensics.fleet import investigate_fleet
from driftprint.analysis.forensics.investigation import investigate_agent
from driftprint.analysis.forensics.results import AttributionStatus
from driftprint.config.history import HistorySettings
from driftprint.model.run import SECOND, AgentId
from driftprint.storage.history.time_range import TimeRange
from driftprint.storage.history.writer import HistoryWriter
from tests.analysis.forensics import scenarios
from tests.analysis.forensics.scenarios import AGENT, FAULTY_FINGERPRINT, HistoryBuilder, HistorySource
from tests.support.runs import START


@pytest.mark.slow
def test_affected_agents_are_distinguished_from_exposed_agents(tmp_path):
    verdicts = []
    for name, is_exposed, is_affected in (("support", 1, 1), ("sales", 1, 1), ("immune", 1, 0), ("unexposed", 0, 0)):
        builder = HistoryBuilder(0, AgentId(name))
        for index in range(600):
            is_faulty = is_exposed and index >= 300 and builder.rng.random() < 0.5
            fingerprints = FAULTY_FINGERPRINT if is_faulty else scenarios.get_rotating_fingerprints(index)
            builder.add_run(fingerprints, scenarios.get_paths(is_faulty and is_affected))
        verdicts += builder.verdicts
    source = HistorySource(tmp_path, verdicts)

    faulty, *harmless = investigate_fleet(source).vendors
    assert (faulty.value, faulty.affected_count) == (FAULTY_FINGERPRINT, 2)
    assert sum(exposure.affected_count for exposure in harmless) == 0
    assert {exposure.agent: exposure.status for exposure in faulty.agents} == {
        "support": AttributionStatus.LIKELY_CAUSE,
        "sales": AttributionStatus.LIKELY_CAUSE,
        "immune": AttributionStatus.NO_DIFFERENCE,
    }
    (others,) = investigate_agent(source, AGENT).report.other_agents
    assert [exposure.agent for exposure in others.agents] == ["sales", "immune"]
    narrowed = investigate_fleet(source, TimeRange(START + 580 * 60 * SECOND)).vendors[0]
    assert (narrowed.value, narrowed.affected_count, narrowed.first_seen) == (faulty.value, 2, faulty.first_seen)
    assert narrowed.call_count < faulty.call_count / 10
    limited = investigate_fleet(source, values=[FAULTY_FINGERPRINT], max_examined=1)
    assert (limited.agent_count, limited.examined_count) == (3, 1)
    assert [exposure.status for exposure in limited.vendors[0].agents].count(AttributionStatus.NOT_EXAMINED) == 2


@pytest.mark.slow
def test_large_history_is_examined_around_the_first_exposure(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet, "MAX_SEGMENT_ROWS", 100)
    monkeypatch.setattr(fleet, "MAX_SEGMENTS_PER_AGENT", 4)
    builder = HistoryBuilder(0)
    scenarios.simulate_transient_faulty_fingerprint(builder)
    for start in range(0, 1000, 100):
        source = HistorySource(tmp_path, builder.verdicts[start : start + 100])
    assert investigate_fleet(source, values=[FAULTY_FINGERPRINT]).vendors[0].affected_count == 1
    statuses = {exposure.value: exposure.agents[0].status for exposure in investigate_fleet(source).vendors}
    assert statuses[FAULTY_FINGERPRINT] is AttributionStatus.INSUFFICIENT_EVIDENCE
    assert investigate_fleet(source, is_exhaustive=True).vendors[0].value == FAULTY_FINGERPRINT


@pytest.mark.slow
def test_a_cause_in_a_small_segment_is_found_by_examining_that_segment(tmp_path):
    builder = HistoryBuilder(0)
    for index in range(1600):
        segment, is_late = "acme" if index % 16 == 0 else "globex", index >= 800
        tokens = 30 if is_late and segment == "acme" else 100
        builder.add_run(FAULTY_FINGERPRINT if is_late else "fp_1", get_tokens=lambda _, tokens=tokens: tokens)
        builder.verdicts[-1].run.segment = segment
    for start in range(0, 1600, 100):
        source = HistorySource(tmp_path, builder.verdicts[start : start + 100])
    report = investigate_agent(source, AGENT, segment="acme").report
    assert (report.run_count, [cause.value for cause in report.causes]) == (100, [FAULTY_FINGERPRINT])
    assert investigate_agent(source, AGENT, segment="globex").report.causes == ()
    HistoryWriter(tmp_path, HistorySettings()).run_maintenance()
    assert investigate_agent(source, AGENT, segment="acme").report == report


def test_an_agent_is_examined_again_after_new_runs(tmp_path):
    builder = HistoryBuilder(0)
    for index in range(200):
        builder.add_run(FAULTY_FINGERPRINT if index >= 100 else "fp_1", get_tokens=scenarios.get_reduced_tokens)
    source = HistorySource(tmp_path, builder.verdicts[:102])
    assert investigate_fleet(source, values=[FAULTY_FINGERPRINT]).vendors[0].affected_count == 0
    HistorySource(tmp_path, builder.verdicts[102:])
    assert investigate_fleet(source, values=[FAULTY_FINGERPRINT]).vendors[0].affected_count == 1
