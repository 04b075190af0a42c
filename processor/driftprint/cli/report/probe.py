"""Builds the report of `driftprint probe`."""

from pathlib import Path

from driftprint.analysis.probe.comparison import PromptSummary
from driftprint.analysis.probe.verdict import ProbeReport
from driftprint.cli.report.diff import build_agent_details, build_table, format_counts
from driftprint.cli.report.model import (
    RESULT_LABELS,
    RESULT_STYLES,
    Block,
    Fragment,
    Lines,
    Report,
    ResultList,
    Section,
    Text,
    make_dim,
)
from driftprint.model.text import format_count

_MAX_PATHS = 2


def build_probe_report(probe: ProbeReport, endpoint: str, baseline: Path | None) -> Report:
    sides = ("Baseline", "Candidate") if baseline else ("Calls",)
    check_rows: list[list[Text]] = [
        [
            check.name,
            Fragment(RESULT_LABELS[check.result], RESULT_STYLES[check.result]),
            *(format_counts(side) if side else "" for side in (check.baseline, check.candidate)[-len(sides) :]),
        ]
        for check in probe.checks
    ]
    prompt_rows: list[list[Text]] = [
        [
            prompt.name,
            Fragment(RESULT_LABELS[prompt.result], RESULT_STYLES[prompt.result]),
            *(_format_summary(side) if side else "" for side in (prompt.baseline, prompt.candidate)[-len(sides) :]),
        ]
        for prompt in sorted(probe.prompts, key=lambda prompt: -prompt.result.rank)
    ]
    blocks: list[Block] = [
        ResultList([(reason.result, reason.text) for reason in probe.reasons]),
        build_table(("Check", "Result", *sides), check_rows),
        build_table(("Prompt", "Result", *sides), prompt_rows),
    ]
    if probe.comparison:
        blocks += build_agent_details(probe.comparison.agents[0])
    subtitle = format_count(probe.call_count, "call")
    if probe.call_count < probe.planned_call_count:
        subtitle += f" of {probe.planned_call_count:,}, stopped early"
    section = Section(str(probe.candidate.behavior.agent), blocks, make_dim(subtitle), probe.result)
    return Report([section], probe.result, f"{endpoint} against {baseline}" if baseline else endpoint, command="probe")


def _format_summary(summary: PromptSummary) -> Text:
    lines = [f"{count}/{summary.calls} {path}" for path, count in list(summary.paths.items())[:_MAX_PATHS]]
    lines += [f"{count}/{summary.calls} fail {name}" for name, count in summary.failures.items()]
    length = "no reply" if summary.median_characters is None else format_count(summary.median_characters, "character")
    return Lines([*lines, make_dim(length)])
