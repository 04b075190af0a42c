"""Builds the report of `driftprint diff`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from driftprint.analysis.diff.alignment import AlignedStep
from driftprint.analysis.diff.results import AgentDiff, DiffReport, DiffResult, EvaluatorCounts
from driftprint.cli.report.model import (
    RESULT_LABELS,
    RESULT_STYLES,
    Block,
    Column,
    DefinitionList,
    Fragment,
    Lines,
    Paragraph,
    Report,
    ResultList,
    Section,
    Table,
    Text,
    TextStyle,
    make_dim,
)
from driftprint.model.run import ToolCall
from driftprint.model.text import format_count, shorten_digest

MAX_ROWS = 40
MAX_REASONS = 10
_CONTEXT_STEPS = 3
"""Steps shown at each end of a long sequence of unchanged steps."""


def build_diff_report(diff: DiffReport) -> Report:
    summary = f"{diff.candidate} against {diff.baseline} ({'strict' if diff.strict else 'lenient'}"
    if len(diff.agents) > 1:
        result_counts = Counter(agent.result for agent in diff.agents)
        summary += "; " + ", ".join(f"{count} {RESULT_LABELS[result]}" for result, count in result_counts.items())
    summary += "). Some input could not be read." if diff.read_errors else ")"
    return Report([_build_agent_section(agent) for agent in diff.agents], diff.result, summary, diff.read_errors)


def _build_agent_section(agent: AgentDiff) -> Section:
    reasons = [(reason.result, reason.text) for reason in agent.reasons]
    if len(reasons) > MAX_REASONS + 1:
        reasons[MAX_REASONS:] = [(reasons[MAX_REASONS][0], _format_omitted(len(reasons) - MAX_REASONS))]
    baseline_runs = format_count(agent.baseline_run_count, "baseline run")
    candidate_runs = format_count(agent.candidate_run_count, "candidate run")
    blocks = [ResultList(reasons), *build_agent_details(agent)]
    return Section(agent.agent, blocks, make_dim(f"{baseline_runs}, {candidate_runs}"), agent.result)


def build_agent_details(agent: AgentDiff) -> list[Block]:
    blocks: list[Block] = []
    if statistics := [(make_dim(name), value) for name, value in _iter_statistics(agent)]:
        blocks.append(DefinitionList(statistics))
    blocks += [table for table in _iter_tables(agent) if table.rows]
    if agent.notes:
        blocks.append(Paragraph(Lines([make_dim(note) for note in agent.notes])))
    return blocks


def _iter_statistics(agent: AgentDiff) -> Iterator[tuple[str, str]]:
    if agent.run_comparison and agent.run_comparison.first_divergence:
        yield "First divergence", agent.run_comparison.first_divergence
    if agent.run_comparison and (score := agent.run_comparison.score):
        tokens = "unknown" if score.tokens is None else f"{score.tokens:.2f}"
        parts = f"order {score.order:.2f}, frequency {score.frequency:.2f}, risk {score.risk:.2f}, tokens {tokens}"
        yield "Score", f"{score.overall:.2f} of 1 ({parts})"
    if (test := agent.sample_comparison) and not test.runs_needed:
        yield "Effect size", f"{test.effect:.2f} (0: no run differs, 1: all do)"
        yield "p-value", f"{test.p_value:.2g}"
        if test.paired_run_count:
            yield "Paired by request", f"{test.paired_run_count:,} of {agent.candidate_run_count:,} candidate runs"
    if fingerprint := agent.fingerprint:
        old_digest, new_digest = shorten_digest(fingerprint.baseline), shorten_digest(fingerprint.candidate)
        if fingerprint.changes:
            yield "Fingerprint", f"{old_digest} → {new_digest}"
        else:
            yield "Fingerprint", "cannot be compared" if fingerprint.incomparable else f"unchanged ({new_digest})"


def _iter_tables(agent: AgentDiff) -> Iterator[Table]:
    if agent.run_comparison:
        headers = "#", "Baseline", "#", "Candidate", "Drift", "Reason"
        yield build_table(headers, _build_step_rows(agent.run_comparison.steps))
    if agent.sample_comparison:
        yield build_table(("What differs",), [[entry.text] for entry in agent.sample_comparison.differences])
    if agent.fingerprint:
        yield build_table(("Layer", "Change"), [[change.layer, change.text] for change in agent.fingerprint.changes])
    if agent.sample_comparison:
        yield build_table(
            ("New tool", "Risk", "Runs", "First trace"),
            [
                [
                    entry.tool,
                    "new destination" if entry.destination else entry.risk,
                    f"{entry.run_count:,}",
                    entry.trace_id,
                ]
                for entry in agent.escalations
            ],
        )
    yield build_table(
        ("Evaluator", "Baseline", "Candidate"),
        [[entry.name, format_counts(entry.baseline), format_counts(entry.candidate)] for entry in agent.evaluators],
    )


def build_table(headers: tuple[str, ...], rows: Sequence[Sequence[Text]]) -> Table:
    if len(rows) > MAX_ROWS + 1:
        rows = [*rows[:MAX_ROWS], [*[""] * (len(headers) - 1), _format_omitted(len(rows) - MAX_ROWS)]]
    return Table([Column(header) for header in headers], rows)


def _format_omitted(count: int) -> str:
    return f"… and {count:,} more in the JSON output"


def _build_step_rows(steps: list[AlignedStep]) -> list[list[Text]]:
    rows: list[list[Text]] = []
    for is_changed, group in groupby(steps, key=lambda step: bool(step.reason)):
        group_rows = [_build_step_row(step) for step in group]
        if not is_changed and (hidden_count := len(group_rows) - 2 * _CONTEXT_STEPS) > 2:
            group_rows[_CONTEXT_STEPS:-_CONTEXT_STEPS] = [["", "…", "", "…", "same", f"{hidden_count:,} more steps"]]
        rows += group_rows
    return rows


def _build_step_row(step: AlignedStep) -> list[Text]:
    style = RESULT_STYLES[DiffResult.from_drift(step.drift)] if step.drift else TextStyle.PLAIN
    cells = (
        *_format_call(step.before_index, step.before),
        *_format_call(step.after_index, step.after),
        step.drift or ("none" if step.reason else "same"),
        step.reason,
    )
    return [Fragment(cell, style) for cell in cells]


def _format_call(index: int | None, call: ToolCall | None) -> tuple[str, str]:
    return ("", "") if call is None else (str(index), f"{call.label} (fails)" if call.failed else call.label)


def format_counts(counts: EvaluatorCounts) -> str:
    by_label = {
        "pass": counts.passed,
        "fail": counts.failed,
        "not evaluated": counts.not_evaluated,
        "error": counts.errors,
    }
    if sum(by_label.values()) == 1:
        return max(by_label, key=by_label.__getitem__)
    return ", ".join(f"{count:,} {label}" for label, count in by_label.items() if count) or "not run"
