"""Helpers for tests of `driftprint diff`."""

from itertools import count

import pytest

from driftprint.analysis.diff.agent_comparison import compare_agents
from driftprint.analysis.diff.files import diff_files
from driftprint.analysis.diff.inputs import AgentSample
from driftprint.analysis.diff.results import DiffReport
from driftprint.cli.report.diff import build_diff_report
from driftprint.config.root import Settings
from driftprint.model.run import AgentId, CallPath, ToolCall
from tests.support.runs import make_run
from tests.support.spans import make_agent_spans, make_trace_request, write_requests

MARKUP_NAMES = [
    "<img src=x onerror=alert(1)>",
    "[red]x[/red] [link](https://example.com) ![](a.png)",
    "a|b\\|c`d``",
    "**@someone** #12 www.example.com :tada: &amp; $x$ ~~y~~",
    "x\n\n# heading\x1b[2J\u202e\x00]]>",
]


@pytest.fixture
def write_traces(tmp_path):
    """Return a function that writes a trace file. Each run is a list of spans, or a script built with `options`."""
    file_numbers = count()

    def write(*runs, resource=None, **options):
        span_lists = (make_agent_spans(run, **options) if isinstance(run, str) else run for run in runs)
        requests = [make_trace_request(spans, resource=resource) for spans in span_lists]
        return write_requests(tmp_path / f"{next(file_numbers)}.pb", requests)

    return write


def run_diff(baseline, candidate, settings=None, **options):
    return diff_files(baseline, candidate, settings or Settings(), **options)


def make_diff_report(old_tools, new_tools, agents=("migrator",)):
    """Return the report model for one run of each agent that calls `old_tools` before and `new_tools` after."""

    def make_input(tools):
        path = CallPath(tuple((ToolCall(name),) for name in tools))
        return {AgentId(agent): AgentSample(AgentId(agent), [make_run(path, agent=agent)]) for agent in agents}

    diffs = compare_agents(make_input(old_tools), make_input(new_tools), Settings())
    return build_diff_report(
        DiffReport(result=diffs[0].result, strict=False, baseline="a", candidate="b", agents=diffs)
    )
