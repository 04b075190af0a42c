import random

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from driftprint.detection.usage import UsageMeasure, UsageMonitor
from driftprint.model.findings import FindingKind, FindingLabel, Severity
from driftprint.model.run import SECOND
from tests.support.agent_scenarios import analyze_scenario, make_specs, write_scenario
from tests.support.runs import make_run

RESULT_TOKENS = {"look": 50, "read_file": 8000}


class Workload:
    """Runs whose input grows with each tool result and with the conversation, and whose latency follows the output."""

    def __init__(self, seed=0, minutes_apart=1.0):
        self.rng, self.minute, self.minutes_apart = random.Random(seed), 0, minutes_apart

    def generate(
        self,
        count,
        *,
        cost=1,
        latency=1,
        output=1,
        heavy_share=0.2,
        conversation_length=1,
        seconds=5,
        request_length=100,
    ):
        runs = []
        for index in range(count):
            self.minute += self.minutes_apart
            position = index % conversation_length
            tools = ["read_file", "look"] if self.rng.random() < heavy_share else ["look"]
            sizes = [500 + request_length // 4 + 2000 * position, *(RESULT_TOKENS[tool] for tool in tools)]
            inputs = [self._vary(cost * sum(sizes[: step + 1])) for step in range(len(sizes))]
            outputs = [self._vary(output * 100) for _ in sizes]
            run = make_run(" ".join(tools), minute=self.minute, seconds=seconds)
            runs.append(
                replace(
                    run,
                    conversation_id=f"{self.minute - position * self.minutes_apart:.3f}",
                    request_length=request_length,
                    turn_input_tokens=tuple(inputs),
                    turn_output_tokens=tuple(outputs),
                    turn_durations=tuple(self._vary(latency * tokens * SECOND / 50) for tokens in outputs),
                )
            )
        return runs

    def _vary(self, value):
        return round(value * self.rng.lognormvariate(0, 0.3))


def detect(runs):
    monitor = UsageMonitor()
    return [(index, regression) for index, run in enumerate(runs) for regression in monitor.observe_run(run)]


@pytest.mark.parametrize("baseline_size", [40, 400])
@pytest.mark.parametrize("factor", [3, 10])
@pytest.mark.parametrize(
    ("change", "measure"), [("cost", UsageMeasure.INPUT_TOKENS), ("latency", UsageMeasure.LATENCY)]
)
def test_a_regression_is_reported_once_with_its_ratio(baseline_size, factor, change, measure):
    workload = Workload()
    [(index, regression)] = detect(workload.generate(baseline_size) + workload.generate(300, **{change: factor}))
    assert baseline_size < index < baseline_size + 25
    assert (regression.measure, regression.ratio) == (measure, pytest.approx(factor, rel=0.25))


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"heavy_share": 0.95},
        {"conversation_length": 20},
        {"output": 4},
        {"seconds": 500},
        {"cost": 1.3},
        {"request_length": 40_000},
    ],
    ids=str,
)
def test_changes_that_explain_their_usage_are_not_reported(change):
    workload = Workload()
    assert detect(workload.generate(200) + workload.generate(1000, **change)) == []


def test_a_brief_slowdown_is_not_reported():
    workload = Workload(minutes_apart=0.05)
    assert detect(workload.generate(300) + workload.generate(60, latency=5) + workload.generate(300)) == []


def test_an_improvement_becomes_the_reference_without_a_report():
    workload = Workload()
    [(index, _)] = detect(workload.generate(100, cost=5) + workload.generate(100) + workload.generate(100, cost=5))
    assert index > 200


def test_a_gradual_increase_is_reported():
    workload = Workload()
    assert detect([run for step in range(40) for run in workload.generate(100, cost=1.04**step)])


def test_restoring_after_every_run_changes_nothing():
    workload, monitor, regressions = Workload(), UsageMonitor(), []
    runs = workload.generate(60, conversation_length=3) + workload.generate(60, cost=4, conversation_length=3)
    for index, run in enumerate(runs):
        monitor = msgpack.decode(msgpack.encode(monitor), type=UsageMonitor)
        regressions += [(index, regression) for regression in monitor.observe_run(run)]
    assert regressions == detect(runs) != []


def test_a_regression_in_the_spans_is_a_warning_and_no_incident(tmp_path):
    specs = make_specs(60) + make_specs(30, input_tokens=5000)
    result = analyze_scenario(write_scenario(tmp_path / "traces", specs))
    [finding] = result.findings
    assert (finding.kind, finding.label) == (FindingKind.USAGE, FindingLabel.COST_REGRESSION)
    assert (finding.severity, finding.score) == (Severity.WARNING, pytest.approx(10, rel=0.1))
    assert result.verdicts[0].run.turn_durations == (SECOND,) * 3
