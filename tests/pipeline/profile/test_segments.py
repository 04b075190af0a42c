import random

import msgspec
import pytest

from driftprint.config.root import Settings
from driftprint.model.commands import AcceptBaseline
from driftprint.model.findings import FindingKind, FindingLabel
from driftprint.model.run import AgentId
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.assembly import AssemblyHarness
from tests.support.behavior import SyntheticAgent
from tests.support.spans import make_agent_spans, make_span
from tests.support.state import InMemoryCheckpoint

AGENT = AgentId("support")
TENANTS = [f"tenant-{number}" for number in range(10)]
USUAL_MIX, REFUND_MIX = (5, 3, 1, 1), (0, 0, 1, 0)


class TenantTraffic:
    """Ten equal tenants. The last one is healthy, but unlike the others only asks for refunds."""

    def __init__(self, seed=0):
        self.agent, self.rng = SyntheticAgent(seed), random.Random(seed)

    def generate(self, count, faulty=(), tenants=TENANTS, **fault):
        runs = []
        for tenant in self.rng.choices(tenants, k=count):
            mix = REFUND_MIX if tenant == TENANTS[-1] else USUAL_MIX
            [run] = self.agent.generate_runs(1, task_weights=mix, **fault if tenant in faulty else {})
            run.segment = tenant
            runs.append(run)
        return runs


def get_incident_findings(outcome):
    return [finding for finding in outcome.findings if finding.kind == FindingKind.DRIFT and finding.incident]


@pytest.mark.slow
def test_tenants_that_differ_from_each_other_open_no_incident():
    assert get_incident_findings(Profiler(Settings()).add_runs(TenantTraffic().generate(2500))) == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"answer_scale": 0.5}, {"skipped_tool": "inspect_schema"}], ids=str)
def test_a_fault_in_one_tenant_opens_one_incident_that_names_it_and_recovers(fault):
    traffic, profiler = TenantTraffic(), Profiler(Settings())
    profiler.add_runs(traffic.generate(1000))
    [opened] = get_incident_findings(profiler.add_runs(traffic.generate(500, ["tenant-3"], **fault)))
    assert (opened.label, opened.incident.segment) == (FindingLabel.DRIFTED, "tenant-3")
    assert "tenant-3" in opened.explanation
    assert [incident.id for incident in profiler.get_view(AGENT).incidents] == [opened.incident.id]
    [closed] = get_incident_findings(profiler.add_runs(traffic.generate(900)))
    assert (closed.label, closed.incident.id) == (FindingLabel.RECOVERED, opened.incident.id)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_segment_incident_stays_one_incident_when_the_whole_agent_shows_it_too(seed):
    traffic, profiler = TenantTraffic(seed), Profiler(Settings())
    runs = traffic.generate(700) + traffic.generate(400, ["tenant-3"], answer_scale=0.4)
    [opened] = get_incident_findings(profiler.add_runs(runs))
    assert [(each.id, each.segment) for each in profiler.get_view(AGENT).incidents] == [
        (opened.incident.id, "tenant-3")
    ]


@pytest.mark.slow
def test_a_fault_in_all_tenants_is_one_incident_of_no_segment():
    traffic, profiler = TenantTraffic(), Profiler(Settings())
    profiler.add_runs(traffic.generate(1000))
    [opened] = get_incident_findings(profiler.add_runs(traffic.generate(500, TENANTS, answer_scale=0.3)))
    assert opened.incident.segment is None
    [closed] = get_incident_findings(profiler.add_runs(traffic.generate(200)))
    assert (closed.incident.id, closed.incident.segment) == (opened.incident.id, None)


@pytest.mark.slow
def test_a_fault_that_spreads_stays_one_incident_and_can_be_accepted():
    traffic, profiler = TenantTraffic(), Profiler(Settings())
    runs = traffic.generate(1000) + traffic.generate(500, ["tenant-3"], answer_scale=0.5)
    runs += traffic.generate(300, TENANTS, answer_scale=0.5)
    [opened] = get_incident_findings(profiler.add_runs(runs))
    [closed] = get_incident_findings(profiler.apply_command(AcceptBaseline(agent=AGENT, time=runs[-1].end, reason="")))
    assert (closed.incident.id, profiler.get_view(AGENT).incidents) == (opened.incident.id, [])
    assert get_incident_findings(profiler.add_runs(traffic.generate(500, TENANTS, answer_scale=0.5))) == []


@pytest.mark.slow
def test_batch_size_and_restarts_change_nothing():
    traffic = TenantTraffic()
    runs = traffic.generate(700) + traffic.generate(500, ["tenant-3"], answer_scale=0.4)
    expected, checkpoint, findings, verdicts = Profiler(Settings()).add_runs(runs), InMemoryCheckpoint(), [], []
    for start in range(0, len(runs), 97):
        outcome = (profiler := checkpoint.restore_state(Profiler(Settings()))).add_runs(runs[start : start + 97])
        checkpoint.save_state(profiler)
        findings += outcome.findings
        verdicts += outcome.verdicts
    assert get_incident_findings(expected)
    assert (findings, verdicts) == (expected.findings, expected.verdicts)


def test_the_number_of_segments_is_bounded_and_a_large_one_displaces_a_small_one():
    traffic, profiler = TenantTraffic(), Profiler(msgspec.convert({"drift": {"max_segments": 2}}, Settings))
    many = [f"small-{number}" for number in range(5000)]
    profiler.add_runs(traffic.generate(300) + traffic.generate(1500, tenants=many + ["large"] * 1000))
    entry, *_ = profiler.snapshot()
    [(profile, _)] = entry.value.profile_manager.profiles
    assert len(profile.segments.monitors) == 2
    assert "large" in profile.segments.monitors
    assert len(profile.segments.counts) < 600


def assemble_run(spans, telemetry=None, **options):
    [run] = AssemblyHarness(telemetry=telemetry or {}).send(spans, **options).finish()
    return run


def test_the_segment_comes_from_the_agent_span_the_root_span_or_the_resource():
    assert assemble_run(make_agent_spans("look")).segment is None
    assert assemble_run(make_agent_spans("look", attributes={"tenant.id": 42})).segment == "42"
    assert assemble_run(make_agent_spans("look"), resource={"tenant.id": "acme"}).segment == "acme"
    spans = make_agent_spans("look", trace=7)
    root = make_span("POST /chat", {"org": "globex"}, trace=7, number=99, start=spans[-1].start_time_unix_nano)
    spans[-1].parent_span_id = root.span_id
    assert assemble_run([*spans, root], {"segment_attributes": ["org"]}).segment == "globex"


@pytest.mark.parametrize("value", ["ada@example.com", "+1-202-555-0143", "Ada Lovelace"])
def test_a_personal_segment_is_hashed(value):
    assert assemble_run(make_agent_spans("look", attributes={"tenant.id": value})).segment.startswith("hash:")
    assert assemble_run(make_agent_spans("look"), resource={"tenant.id": value}).segment.startswith("hash:")


@pytest.mark.parametrize("agent", ["billing", "support"])
def test_segment_among_agent_attributes_separates_agents_without_merging_them(agent):
    spans = make_agent_spans("look", agent=agent, attributes={"tenant.id": "acme"})
    run = assemble_run(spans, {"agent_attributes": ["tenant.id"]})
    assert (run.agent.name, run.agent.namespace) == (agent, "acme")


def test_only_custom_namespace_attributes_are_read_from_spans():
    spans = make_agent_spans("look", attributes={"region": "eu", "deployment.environment": "copied"})
    assert assemble_run(spans).agent.namespace == "default"
    run = assemble_run(spans, {"namespace_attributes": ["stage", "region"]}, resource={"stage": "prod"})
    assert run.agent.namespace == "prod.eu"
