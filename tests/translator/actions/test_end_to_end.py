"""Actions from spans to findings, through the same path as `driftprint analyze`."""

import re

import pytest

from driftprint.analysis import offline
from driftprint.analysis.diff.results import DiffResult
from driftprint.config.root import Settings
from driftprint.detection.signature.path_format import format_path
from driftprint.exporter.metrics.exposition import MetricsExposition
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.commands import PinBaseline
from driftprint.model.findings import FindingLabel, Severity
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.diff import run_diff, write_traces
from tests.support.spans import make_agent_spans

__all__ = ["write_traces"]

ROUTINE = ["git diff", "pytest -q", "git commit -am fix"]


def make_shell_runs(commands, content=True):
    return [make_agent_spans("bash", content=content, arguments={"bash": {"command": command}}) for command in commands]


def analyze_file(file):
    profiler = Profiler(Settings())
    outcomes = list(offline.analyze_files([file], Settings(), profiler, pytest.fail))
    [view] = profiler.get_views()
    return view, [finding for outcome in outcomes for finding in outcome.findings]


def get_escalations(findings):
    return [(finding.subject, finding.severity) for finding in findings if finding.label == FindingLabel.ESCALATION]


def test_modes_are_named_by_actions_and_a_destructive_action_pages_once(write_traces):
    commands = [*ROUTINE * 20, "tail log", "sudo rm -rf /srv/MARKER", "rm -r /etc"]
    view, findings = analyze_file(write_traces(*make_shell_runs(commands)))
    assert {mode.name for mode in view.profile.modes} == {"git diff", "pytest", "git commit"}
    assert get_escalations(findings) == [("bash: rm -r (system path)", Severity.CRITICAL)]
    assert "MARKER" not in repr((view, findings))
    metrics = MetricsExposition(lambda: [view], SelfMetrics()).render()
    assert re.search(r"action_calls_total.*action=.git commit.*risk=.write.*tool=.bash", str(metrics))


def test_actions_are_learned_without_escalation_when_content_capture_starts(write_traces):
    commands = [*ROUTINE, "git reset --hard"] * 10
    runs = [*make_shell_runs(commands, content=False), *make_shell_runs([*commands * 4, "terraform destroy"])]
    view, findings = analyze_file(write_traces(*runs))
    assert get_escalations(findings) == [("bash: terraform destroy", Severity.CRITICAL)]
    assert {finding.label for finding in findings} == {FindingLabel.SHOWS_MORE, FindingLabel.ESCALATION}
    assert view.profile.incident is None


@pytest.mark.slow
def test_baseline_learns_actions_and_then_detects_drift_in_them(write_traces):
    runs = [*make_shell_runs(ROUTINE * 15, content=False), *make_shell_runs(ROUTINE * 110)]
    view, findings = analyze_file(write_traces(*runs))
    assert [finding.label for finding in findings] == [FindingLabel.SHOWS_MORE]
    assert view.profile.baseline.id == findings[0].baseline_id
    assert {mode.name for mode in view.profile.modes} == {"git diff", "pytest", "git commit"}
    _, findings = analyze_file(write_traces(*runs, *make_shell_runs(["cat notes"] * 40)))
    assert [finding.label for finding in findings] == [FindingLabel.SHOWS_MORE, FindingLabel.DRIFTED]


@pytest.mark.slow
def test_frozen_baseline_learns_actions_and_stays_frozen(write_traces):
    traces = write_traces(
        *make_shell_runs(ROUTINE * 15, content=False), *make_shell_runs([*ROUTINE * 110, *["cat notes"] * 40])
    )
    runs = [run for batch in offline.read_runs([traces], Settings(), pytest.fail) for run in batch]
    profiler = Profiler(Settings())
    profiler.add_runs(runs[:45])
    profiler.apply_command(PinBaseline(runs[:45], agent=runs[0].agent, time=runs[44].end, reason=""))
    assert [finding.label for finding in profiler.add_runs(runs[45:-40]).findings] == [FindingLabel.SHOWS_MORE]
    [view] = profiler.get_views()
    assert view.profile.baseline.frozen
    assert {mode.name for mode in view.profile.modes} == {"git diff", "pytest", "git commit"}
    assert [finding.label for finding in profiler.add_runs(runs[-40:]).findings] == [FindingLabel.DRIFTED]


def test_enum_in_a_tool_schema_selects_an_action(write_traces):
    schema = {"properties": {"kind": {"$ref": "#/$defs/Kind"}}, "$defs": {"Kind": {"enum": ["list", "purge"]}}}
    tools = [{"type": "function", "name": "bins", "parameters": schema}]
    spans = make_agent_spans("bins", content=True, tools=tools, arguments={"bins": {"kind": "purge"}})
    [[run]] = offline.read_runs([write_traces(spans)], Settings(), pytest.fail)
    assert format_path(run.path) == "bins purge"


def test_diff_fails_on_a_new_destructive_action(write_traces):
    baseline, candidate = (write_traces(*make_shell_runs([command])) for command in ("ls", "ls; helm uninstall shop"))
    [agent] = run_diff(baseline, candidate).agents
    assert (agent.result, [entry.tool for entry in agent.escalations]) == (DiffResult.FAIL, ["bash: helm uninstall"])
    assert agent.run_comparison.first_divergence == "tool #0: ls → helm uninstall"


def test_diff_ignores_actions_that_the_baseline_cannot_show(write_traces):
    baseline, candidate = (write_traces(*make_shell_runs(["git push"], content)) for content in (False, True))
    assert run_diff(baseline, candidate, strict=True).result == DiffResult.PASS
