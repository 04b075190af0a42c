import pytest

from driftprint.analysis.diff.results import DiffResult
from driftprint.model.errors import InputError
from tests.support.diff import run_diff
from tests.support.spans import make_agent_spans


def get_results(report):
    return [(agent.agent, agent.result) for agent in report.agents]


def test_worst_agent_result_is_the_overall_result(write_traces):
    def write_two_agents(billing):
        return write_traces(make_agent_spans("look", agent="support"), make_agent_spans(billing, agent="billing"))

    report = run_diff(write_two_agents("look pay"), write_two_agents("pay"))
    assert (report.result, get_results(report)) == (
        DiffResult.FAIL,
        [("billing", DiffResult.FAIL), ("support", DiffResult.PASS)],
    )
    assert get_results(run_diff(write_two_agents("look pay"), write_two_agents("pay"), agent_name="support")) == [
        ("support", DiffResult.PASS)
    ]
    assert get_results(run_diff(write_two_agents("pay"), write_traces("look", agent="support"))) == [
        ("billing", DiffResult.INCONCLUSIVE),
        ("support", DiffResult.PASS),
    ]
    with pytest.raises(InputError, match=r"no agent in common\. The baseline has support and billing"):
        run_diff(write_two_agents("pay"), write_traces("look", agent="sales"))
    with pytest.raises(InputError, match="--agent sales matches no agent"):
        run_diff(write_two_agents("pay"), write_two_agents("pay"), agent_name="sales")


def test_agents_match_across_namespaces_and_single_agents_across_names(write_traces):
    runs = [make_agent_spans("look", agent=name) for name in ("support", "billing")]
    live, staged = (write_traces(*runs, resource={"deployment.environment.name": name}) for name in ("prod", "ci"))
    assert get_results(run_diff(live, staged)) == [("ci/support", DiffResult.PASS), ("ci/billing", DiffResult.PASS)]
    [agent] = run_diff(write_traces("look", agent="careful"), write_traces("look", agent="bold")).agents
    assert (agent.result, agent.notes) == (DiffResult.PASS, ["In the baseline it is called careful."])


def make_delegating_spans(*scripts):
    """Return the spans of a planner's run that calls a worker once for each script."""
    spans = make_agent_spans("look", agent="planner")
    root = spans[-1]
    for call, script in enumerate(scripts, 1):
        trace = int.from_bytes(root.trace_id, "big")
        worker = make_agent_spans(script, agent="worker", trace=trace, start=root.end_time_unix_nano)
        for span in worker:
            span.span_id = bytes([call]) + span.span_id[1:]
            span.parent_span_id = bytes([call]) + span.parent_span_id[1:] if span.parent_span_id else root.span_id
        root.end_time_unix_nano = worker[-1].end_time_unix_nano
        spans = worker + spans
    return spans


def test_sub_agent_invocations_are_compared_by_position(write_traces):
    baseline = write_traces(make_delegating_spans("read", "read save"))
    assert (
        run_diff(baseline, write_traces(make_delegating_spans("read", "read save")), strict=True).result
        == DiffResult.PASS
    )
    assert get_results(run_diff(baseline, write_traces(make_delegating_spans("read", "save"))))[0] == (
        "worker (call 2)",
        DiffResult.FAIL,
    )


def test_rarely_called_sub_agent_is_a_warning(write_traces):
    def write_planner_traces(worker):
        return write_traces(
            *["look"] * 48, make_delegating_spans(worker), make_delegating_spans(worker), agent="planner"
        )

    assert get_results(run_diff(write_planner_traces("read"), write_planner_traces("read"))) == [
        ("worker", DiffResult.WARN),
        ("planner", DiffResult.PASS),
    ]
    assert get_results(run_diff(write_traces(*["look"] * 50, agent="planner"), write_planner_traces("drop_table")))[
        :2
    ] == [
        ("planner", DiffResult.FAIL),
        ("worker", DiffResult.FAIL),
    ]
