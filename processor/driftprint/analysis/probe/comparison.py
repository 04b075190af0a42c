"""Compares two results with `diff`, pairing their runs by prompt."""

from collections import Counter, defaultdict
from collections.abc import Collection
from hashlib import shake_128
from statistics import median_low

from msgspec import Struct
from msgspec.structs import replace

from driftprint.analysis.diff.agent_comparison import compare_agents
from driftprint.analysis.diff.inputs import AgentSample
from driftprint.analysis.diff.results import AgentDiff
from driftprint.analysis.probe.result_file import CallRecord, ProbeResult
from driftprint.config.root import Settings
from driftprint.detection.signature.path_format import format_path
from driftprint.model.run import CallPath, Evaluation, Run
from driftprint.translator.request_sketch import SKETCH_BYTES


class PromptSummary(Struct, frozen=True):
    """What an agent did for one prompt."""

    calls: int
    paths: dict[str, int]
    """The number of calls for each sequence of tools, the most frequent first."""
    median_characters: int | None
    failures: dict[str, int]
    """The number of failed calls, by check."""


def summarize_prompts(result: ProbeResult) -> dict[str, PromptSummary]:
    """Return a summary for the digest of each prompt."""
    groups: dict[str, list[tuple[CallRecord, Run]]] = defaultdict(list)
    for call, run in zip(result.calls, result.behavior.runs, strict=True):
        groups[call.prompt].append((call, run))
    summaries = {}
    for digest, group in groups.items():
        paths = Counter(format_path(run.path) for call, run in group if run.path.turns is not None and not call.is_lost)
        lengths = [run.answer.characters for _, run in group if run.answer]
        failures = Counter(name for call, _ in group for name, check in call.checks.items() if check.passed is False)
        median_length = median_low(lengths) if lengths else None
        summaries[digest] = PromptSummary(len(group), dict(paths.most_common()), median_length, failures)
    return summaries


def compare_results(
    baseline: ProbeResult, candidate: ProbeResult, check_names: Collection[str], settings: Settings, strict: bool
) -> AgentDiff | None:
    """Compare behavior and the pass rates of `check_names`. Return `None` if no prompt has a run in both results."""
    old_calls, new_calls = _select_calls(baseline), _select_calls(candidate)
    common_checks = {
        digest: {
            name
            for name, _ in baseline.prompts[digest].check_versions.items()
            & candidate.prompts[digest].check_versions.items()
            if name in check_names
        }
        for digest in {call.prompt for call, _ in old_calls} & {call.prompt for call, _ in new_calls}
    }
    if not common_checks:
        return None
    agent = candidate.behavior.agent
    has_telemetry = old_calls[0][0].has_telemetry and new_calls[0][0].has_telemetry
    before, after = AgentSample(agent, exported=baseline.behavior), AgentSample(agent)
    for sample, calls in (before, old_calls), (after, new_calls):
        for call, run in calls:
            if call.prompt in common_checks:
                sketch = shake_128(call.prompt.encode()).digest(SKETCH_BYTES)
                sample.runs.append(replace(run if has_telemetry else _keep_only_reply(run), request_sketch=sketch))
                sample.evaluations += [
                    Evaluation(agent, run.trace_id, run.span_id, run.end, name, check.passed, None, check.explanation)
                    for name, check in call.checks.items()
                    if name in common_checks[call.prompt]
                ]
    [diff] = compare_agents({agent: before}, {agent: after}, settings, strict=strict)
    if has_telemetry:
        return replace(diff, evaluators=[])
    return replace(diff, evaluators=[], fingerprint=None, notes=["Only replies are compared, for lack of telemetry."])


def _keep_only_reply(run: Run) -> Run:
    return Run(run.agent, run.trace_id, run.span_id, run.start, run.end, CallPath(None), answer=run.answer)


def _select_calls(result: ProbeResult) -> list[tuple[CallRecord, Run]]:
    """Omit lost calls that used no tool and, unless all lack it, calls without telemetry."""
    has_telemetry = any(call.has_telemetry for call in result.calls)
    return [
        (call, run)
        for call, run in zip(result.calls, result.behavior.runs, strict=True)
        if call.has_telemetry == has_telemetry and (run.path.calls or not call.is_lost)
    ]
