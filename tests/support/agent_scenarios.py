"""Builds a sequence of one agent's runs as an OTLP file, and analyzes it."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from driftprint.analysis import offline
from driftprint.config.root import Settings
from driftprint.model.findings import FindingKind
from driftprint.model.run import SECOND, AgentId
from driftprint.pipeline.profile.profiler import Profiler
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_trace_request, write_requests
from tests.support.state import copy_state

PROMPT = (
    "You are a support agent for a shoe shop. Always look up the order before you answer.\n"
    "Refund up to 50 dollars without asking, and hand anything larger to a person.\n"
    "Keep your answers short and never promise a delivery date."
)
EDITED_PROMPT = PROMPT.replace("Always look up", "Never bother with")
DEFAULT_SPEC = {
    "script": "look check",
    "prompt": PROMPT,
    "tools": ["look", "check"],
    "parameters": {"temperature": 0.2},
}
AGENT = AgentId("migrator")

_trace_numbers = count(2**70)


def make_specs(run_count, **overrides):
    """Return `run_count` overrides of `DEFAULT_SPEC`. A callable value is called with each run's index."""
    return [
        {key: value(index) if callable(value) else value for key, value in overrides.items()}
        for index in range(run_count)
    ]


def interleave_specs(specs, other, every):
    """Return `specs` with `other` in place of one in `every`."""
    return [other if index % every == every - 1 else spec for index, spec in enumerate(specs)]


def write_scenario(path, specs, minutes_apart=1, start=START):
    """Write one run per spec, and return `path`.

    A spec holds arguments of `make_agent_spans`, and optionally `resource`, `steps` (overrides for each model call) and
    `sub_agent` (overrides for a nested run).
    """
    start_times = (start + round(index * minutes_apart * 60 * SECOND) for index in count())
    return write_requests(path, map(_build_request, specs, start_times, strict=False))


def _build_request(spec, start):
    spec = DEFAULT_SPEC | spec | {"start": start, "trace": next(_trace_numbers)}
    resource, steps, sub_agent = (spec.pop(key, None) for key in ("resource", "steps", "sub_agent"))
    if steps:
        spec["script"] = " ".join(["look"] * (len(steps) - 1))
    spans = make_agent_spans(**spec)
    for index, step in enumerate(steps or ()):
        spans[2 * index] = make_agent_spans(**spec | step)[2 * index]
    if sub_agent is not None:
        nested_spec = spec | {"agent": "specialist", "script": "check", "start": start + SECOND} | sub_agent
        nested_spans = make_agent_spans(**nested_spec)
        for span in nested_spans:
            span.span_id = b"\1" + span.span_id[1:]
            span.parent_span_id = b"\1" + span.parent_span_id[1:] if span.parent_span_id else spans[1].span_id
        spans = nested_spans + spans
    return make_trace_request(spans, resource=resource)


@dataclass
class ScenarioResult:
    profiler: Profiler
    verdicts: list
    findings: list

    @property
    def digests(self):
        return [verdict.fingerprint for verdict in self.verdicts]

    @property
    def labels(self):
        return [finding.label for finding in self.findings]

    @property
    def fingerprint_labels(self):
        return [finding.label for finding in self.findings if finding.kind is FindingKind.FINGERPRINT]

    @property
    def view(self):
        return self.profiler.get_view(AGENT)

    def get_only_finding(self, label):
        (finding,) = (finding for finding in self.findings if finding.label == label)
        return finding

    def get_only_change(self, label):
        """Return the component, old value and new value of the only change in the only finding with `label`."""
        (change,) = self.get_only_finding(label).changes
        return change.component, change.before, change.after

    def get_run_index(self, finding):
        return [verdict.run.trace_id for verdict in self.verdicts].index(finding.trace_id)


def analyze_scenario(path, profiler=None, restart_every=None, **settings):
    """Return the results for `AGENT`. With `restart_every`, save and restore the state after that many runs."""
    settings = msgspec.convert(settings, Settings)
    profiler, outcomes, warnings = profiler or Profiler(settings), [], []
    if restart_every:
        runs = [run for batch in offline.read_runs([path], settings, warnings.append) for run in batch]
        for start in range(0, len(runs), restart_every):
            profiler = copy_state(profiler, Profiler(settings))
            outcomes.append(profiler.add_runs(runs[start : start + restart_every]))
    else:
        outcomes = list(offline.analyze_files([path], settings, profiler, warnings.append))
    assert not warnings
    verdicts = [verdict for outcome in outcomes for verdict in outcome.verdicts if verdict.run.agent == AGENT]
    return ScenarioResult(profiler, verdicts, [f for outcome in outcomes for f in outcome.findings if f.agent == AGENT])


def analyze_specs(specs, minutes_apart=1, profiler=None, **options):
    """Write `specs` to a temporary file, and analyze it with `options`. The runs follow those that `profiler` has."""
    view = profiler and profiler.get_view(AGENT)
    start = view.last_seen + 60 * SECOND if view and view.totals.runs else START
    with TemporaryDirectory() as directory:
        path = write_scenario(Path(directory, "runs.pb"), specs, minutes_apart, start)
        return analyze_scenario(path, profiler, **options)
