"""Compares each matched pair of agents, and combines the reasons into a result."""

from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import zip_longest

from msgspec.structs import replace

from driftprint.analysis.diff.agent_matching import SamplePair, match_agents
from driftprint.analysis.diff.escalations import explain_escalation, find_escalations
from driftprint.analysis.diff.evaluations import compare_evaluations
from driftprint.analysis.diff.inputs import AgentSample, DiffInput
from driftprint.analysis.diff.results import AgentDiff, DiffReason, DiffResult, FingerprintDiff, get_worst_result
from driftprint.analysis.diff.run_comparison import compare_runs, find_nearest_run
from driftprint.analysis.diff.sample_comparison import compare_agent_samples
from driftprint.config.root import AgentSettings, Settings
from driftprint.detection.fingerprint.comparison import compare_fingerprints
from driftprint.detection.fingerprint.hash_key import describe_key_mismatch
from driftprint.detection.signature.optional_fields import (
    FIELD_DESCRIPTIONS,
    find_tools_without_actions,
    iter_optional_fields,
)
from driftprint.detection.signature.path_format import format_list
from driftprint.detection.signature.risk import find_tool_definition, get_tool_risk
from driftprint.model.action import ACTION_SEPARATOR, Risk
from driftprint.model.errors import InputError
from driftprint.model.run import Run, get_action_risks


def compare_agents(
    baseline: DiffInput,
    candidate: DiffInput,
    settings: Settings,
    *,
    strict: bool = False,
    agent_name: str | None = None,
) -> list[AgentDiff]:
    """Return the agents' results from worst to best. `agent_name` is a `name` or `namespace/name` in either input."""
    pairs = _select_pairs(baseline, candidate, agent_name)
    is_single_run = all(
        sum(len(sample.runs) for sample in samples.values() if not sample.is_sub_agent) == 1
        for samples in (baseline, candidate)
    )
    test_count = sum(all(pair) for pair in pairs)
    baseline_tools = {name for sample in baseline.values() for name in sample.tool_names}
    results = []
    for before, after in pairs:
        sample = after or before
        assert sample is not None
        agent_settings = settings.get_agent_settings(sample.agent)
        if not (before and after):
            diffs = [_describe_unmatched(sample, agent_settings, baseline_tools, is_new=before is None)]
        elif is_single_run:
            diffs = list(_compare_invocations(before, after, agent_settings))
        else:
            diffs = [_compare_pair(before, after, agent_settings, test_count)]
        results += [_assign_result(diff, strict=strict, is_sub_agent=sample.is_sub_agent) for diff in diffs]
    return sorted(results, key=lambda diff: -diff.result.rank)


def _select_pairs(baseline: DiffInput, candidate: DiffInput, agent_name: str | None) -> list[SamplePair]:
    pairs = list(match_agents(baseline, candidate))
    if agent_name is None:
        if any(map(all, pairs)):
            return pairs
        error = "BASELINE and CANDIDATE have no agent in common"
    else:
        agents = {
            agent for agent in baseline | candidate if agent_name in (agent.name, f"{agent.namespace}/{agent.name}")
        }
        if selected := [pair for pair in pairs if any(sample and sample.agent in agents for sample in pair)]:
            return selected
        error = f"--agent {agent_name} matches no agent"
    old_names, new_names = format_list(map(str, baseline)), format_list(map(str, candidate))
    raise InputError(f"{error}. The baseline has {old_names}; the candidate has {new_names}.")


def _compare_invocations(before: AgentSample, after: AgentSample, settings: AgentSettings) -> Iterator[AgentDiff]:
    """Compare the agent's invocations within one top-level run by position: first with first, and so on."""
    if len(before.runs) == len(after.runs) == 1:
        yield _compare_pair(before, after, settings)
        return
    known_tools = before.tool_names
    for number, (old, new) in enumerate(zip_longest(before.runs, after.runs), 1):
        if old and new:
            diff = _compare_pair(before.select_run(old), after.select_run(new), settings, known_tools=known_tools)
        else:
            sample = after.select_run(new) if new else before.select_run(old)
            diff = _describe_unmatched(sample, settings, known_tools, is_new=old is None)
        yield replace(diff, agent=f"{diff.agent} (call {number})")


def _compare_pair(
    before: AgentSample,
    after: AgentSample,
    settings: AgentSettings,
    test_count: int = 1,
    known_tools: Collection[str] = (),
) -> AgentDiff:
    get_risk = _make_risk_lookup([*after.runs, *before.runs], settings)
    if before.exported:
        known_tools = before.exported.known_tools
    known_tools = {*known_tools, *_find_incomparable_actions(before, after)}
    escalations = find_escalations(before.runs, after.runs, known_tools, get_risk)
    reasons = [explain_escalation(escalation, len(after.runs)) for escalation in escalations]
    run_comparison = sample_comparison = None
    if len(before.runs) == len(after.runs) == 1:
        run_comparison, run_reasons = compare_runs(before.runs[0], after.runs[0], get_risk)
        reasons += run_reasons
    else:
        sample_comparison, reason = compare_agent_samples(before, after, get_risk, test_count)
        reasons.insert(sum(not escalation.could_be_chance for escalation in escalations), reason)
        if len(after.runs) == 1:
            run_comparison, _ = compare_runs(find_nearest_run(before.runs, after.runs[0]), after.runs[0], get_risk)
    evaluators, evaluator_reasons = compare_evaluations(before, after, settings.evaluators)
    old, new, changes, incomparable = compare_fingerprints(
        before.exported or before.runs, after.exported or after.runs, settings
    )
    return AgentDiff(
        agent=str(after.agent),
        reasons=reasons + evaluator_reasons,
        baseline_run_count=len(before.runs),
        candidate_run_count=len(after.runs),
        escalations=escalations,
        run_comparison=run_comparison,
        sample_comparison=sample_comparison,
        fingerprint=FingerprintDiff(old.digest, new.digest, changes, tuple(incomparable)),
        evaluators=evaluators,
        notes=[*_iter_notes(before, after), *([describe_key_mismatch(incomparable)] if incomparable else [])],
    )


def _find_incomparable_actions(before: AgentSample, after: AgentSample) -> set[str]:
    """Return the candidate's actions of the tools whose actions the baseline cannot show."""
    tools = find_tools_without_actions(before.runs)
    if not before.exported:  # An export of release 0.1 has argument names and still no actions.
        tools -= {call.name for run in before.runs for call in run.path.calls if call.arguments is not None}
    return {name for name in after.tool_names if name.partition(ACTION_SEPARATOR)[0] in tools}


def _describe_unmatched(
    sample: AgentSample, settings: AgentSettings, known_tools: set[str], *, is_new: bool
) -> AgentDiff:
    """Describe an agent that occurs in one input only. A new agent is still checked for destructive tools."""
    new_runs = sample.runs if is_new else []
    escalations = [
        escalation
        for escalation in find_escalations([], new_runs, known_tools, _make_risk_lookup(new_runs, settings))
        if escalation.risk is Risk.DESTRUCTIVE
    ]
    reasons = [explain_escalation(escalation, len(new_runs)) for escalation in escalations]
    text = f"It ran only in the {'candidate' if is_new else 'baseline'}, so there is nothing to compare it with."
    return AgentDiff(
        agent=str(sample.agent),
        reasons=[*reasons, DiffReason(DiffResult.INCONCLUSIVE, text)],
        baseline_run_count=len(sample.runs) - len(new_runs),
        candidate_run_count=len(new_runs),
        escalations=escalations,
        notes=[] if sample.is_sub_agent else ["`--agent NAME` compares one agent and leaves out the rest."],
    )


def _assign_result(diff: AgentDiff, *, strict: bool, is_sub_agent: bool) -> AgentDiff:
    """Set the result to that of the worst reason.

    Strict mode fails on any warning or escalation. Lenient mode demotes a sub-agent's inconclusive result to a warning,
    because a rarely called sub-agent may never have enough runs.
    """
    overrides = {}
    if strict:
        overrides[DiffResult.WARN] = DiffResult.FAIL
        escalation_reasons = {explain_escalation(entry, diff.candidate_run_count) for entry in diff.escalations}
        promoted = [replace(r, result=DiffResult.FAIL) if r in escalation_reasons else r for r in diff.reasons]
        diff = replace(diff, reasons=promoted)
    elif is_sub_agent:
        overrides[DiffResult.INCONCLUSIVE] = DiffResult.WARN
    ordered = sorted(
        diff.reasons, key=lambda reason: (-overrides.get(reason.result, reason.result).rank, -reason.result.rank)
    )
    reasons = [DiffReason(overrides.get(reason.result, reason.result), reason.text) for reason in ordered]
    return replace(diff, result=get_worst_result(reason.result for reason in reasons), reasons=reasons)


def _make_risk_lookup(runs: list[Run], settings: AgentSettings) -> Callable[[str], Risk]:
    configurations = dict.fromkeys(run.configuration for run in runs)
    action_risks = {name: risk for run in runs for name, risk in get_action_risks(run.path).items()}

    @cache
    def get_risk(tool: str) -> Risk:
        definitions = (find_tool_definition(tool, configuration) for configuration in configurations)
        return action_risks.get(tool) or get_tool_risk(tool, settings.risk, next(filter(None, definitions), None))

    return get_risk


def _iter_notes(before: AgentSample, after: AgentSample) -> Iterator[str]:
    if before.agent != after.agent:
        yield f"In the baseline it is called {before.agent}."
    if len(before.runs) > len(after.runs) == 1:
        yield "The steps are aligned with the most similar baseline run. They do not decide the result."
    old, new = _compute_field_presence(before), _compute_field_presence(after)
    for input_name, presence, other_presence in (("baseline", old, new), ("candidate", new, old)):
        if fields := [name for name in presence if presence[name] and other_presence.get(name) is False]:
            yield f"Not compared, since only the {input_name} shows them: {format_list(fields)}."


def _compute_field_presence(sample: AgentSample) -> dict[str, bool]:
    """Map each optional field that applies to the sample's runs to whether any run has a value for it."""
    paths = dict.fromkeys(run.path for run in sample.runs)
    presence = {
        "tool calls": any(path.turns is not None for path in paths),
        "tokens": any(run.output_tokens is not None for run in sample.runs),
    }
    for (field, _), value in (entry for path in paths for entry in iter_optional_fields(path)):
        name = FIELD_DESCRIPTIONS[field]
        presence[name] = presence.get(name, False) or value is not None
    return presence
