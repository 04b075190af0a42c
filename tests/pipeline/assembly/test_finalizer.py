from itertools import batched

import pytest

from tests.pipeline.assembly.helpers import HOUR, get_scripts, make_evaluation_record, reparent_spans
from tests.support.assembly import AssemblyHarness
from tests.support.runs import START
from tests.support.spans import make_agent_spans


@pytest.mark.parametrize("first", [slice(0, 5), slice(0, 2), slice(2, 6), slice(5, 6)])
def test_a_late_span_never_makes_a_second_run(first):
    spans = make_agent_spans("look save")
    harness = AssemblyHarness().send(spans[first]).advance_clock(1_000).restart()
    for span in spans:
        harness.send([span]).advance_clock(1_000)
    assert len(harness.send(spans).finish()) == 1


def test_resends_count_once_across_a_restart_and_many_other_runs():
    harness, runs = AssemblyHarness(), [make_agent_spans("look") for _ in range(400)]
    for _ in range(2):
        harness.send([span for spans in runs for span in spans]).advance_clock(5).restart()
    assert len(harness.finish()) == 400


def test_later_runs_in_a_completed_trace_are_separate_runs():
    harness = AssemblyHarness()
    for number in range(3):
        harness.send(
            reparent_spans(99, make_agent_spans("look", trace=1, start=START + number * HOUR), 100 * number)
        ).advance_clock(20)
    assert get_scripts(harness) == ["look"] * 3


@pytest.mark.parametrize("delay", [-60, 0, 600])
def test_an_external_evaluation_is_attached_to_its_run_once(delay):
    harness, spans = AssemblyHarness(), make_agent_spans("look", trace=1)
    if delay < 0:
        harness.send_logs([make_evaluation_record(number=2)], service="judge").advance_clock(-delay)
    harness.send(spans).advance_clock(max(delay, 0))
    for _ in range(2):
        harness.send_logs([make_evaluation_record(number=2)], service="judge").advance_clock(5).restart()
    (run,), (evaluation,) = harness.finish(), harness.evaluations
    assert (evaluation.agent, evaluation.span_id, evaluation.name) == (run.agent, run.span_id, "groundedness")
    assert (evaluation.passed, evaluation.score, evaluation.external) == (False, 0.25, True)
    assert b"SECRET" not in b"".join(harness.journal)


@pytest.mark.slow
@pytest.mark.parametrize("runs_per_request", [1_000, 50])
def test_resending_a_trace_with_many_runs_adds_none(runs_per_request):
    runs = [
        reparent_spans(99, make_agent_spans("look", trace=1, start=START + index * HOUR), 100 * (index + 1))
        for index in range(1_000)
    ]
    harness = AssemblyHarness()
    for _ in range(2):
        for batch in batched(runs, runs_per_request, strict=True):
            harness.send([span for spans in batch for span in spans])
        harness.advance_clock(20).restart()
    assert len(harness.finish()) == 1_000
