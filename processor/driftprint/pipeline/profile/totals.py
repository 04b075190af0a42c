"""Updates of an agent's lifetime counters."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from driftprint.detection.fingerprint.prompt_diff import remove_word_diff
from driftprint.model.decisions import ALERTED_LABELS, OpenFinding
from driftprint.model.findings import Finding, FindingLabel, Severity
from driftprint.model.run import SECOND, Evaluation, Run
from driftprint.model.views import AgentTotals, FindingKey, LastFinding

MAX_OPEN_FINDINGS = 32
MAX_EXPLANATION_LENGTH = 600
REPEAT_WINDOW = 3 * 3600 * SECOND


def count_runs(totals: AgentTotals, runs: Sequence[Run]) -> None:
    for run in runs:
        totals.model_calls += run.model_calls or 0
        totals.input_tokens += run.input_tokens or 0
        totals.output_tokens += run.output_tokens or 0
        totals.reasoning_tokens += run.reasoning_tokens or 0
        totals.duration += (run.end - run.start) / SECOND
    totals.runs += len(runs)
    totals.last_trace = runs[-1].trace_id


def count_findings(totals: AgentTotals, findings: Iterable[Finding]) -> None:
    for finding in findings:
        key = FindingKey(finding.kind, FindingLabel(finding.label), finding.severity)
        totals.findings[key] = totals.findings.get(key, 0) + 1
        totals.last_findings[key] = LastFinding(finding.time, finding.trace_id, finding.subject)
        if key.label in ALERTED_LABELS:
            totals.open_findings = merge_open_findings(totals.open_findings, [_open_finding(finding, totals)])
        elif key.label is FindingLabel.RECOVERED:
            totals.open_findings = tuple(
                item for item in totals.open_findings if item.label is not FindingLabel.BEHAVIOR_CHANGED
            )


def merge_open_findings(earlier: Iterable[OpenFinding], later: Iterable[OpenFinding]) -> tuple[OpenFinding, ...]:
    """Keep the last finding of each key. Beyond `MAX_OPEN_FINDINGS`, drop the oldest, warnings first."""
    latest = {item.key: item for item in (*earlier, *later)}.values()
    kept = sorted(latest, key=lambda item: (item.severity is Severity.CRITICAL, item.time))[-MAX_OPEN_FINDINGS:]
    return tuple(sorted(kept, key=lambda item: item.time))


def count_evaluation(totals: AgentTotals, evaluation: Evaluation) -> None:
    counts = totals.evaluations.setdefault(evaluation.name, {})
    result = (
        "error" if evaluation.error_type else {True: "pass", False: "fail", None: "not_evaluated"}[evaluation.passed]
    )
    counts[result] = counts.get(result, 0) + 1


def _open_finding(finding: Finding, totals: AgentTotals) -> OpenFinding:
    ids, location = (finding.trace_id, finding.span_id), (finding.step, finding.destination)
    explanation = remove_word_diff(finding.explanation)[:MAX_EXPLANATION_LENGTH]
    new = OpenFinding(finding.label, finding.severity, finding.subject, finding.time, *ids, *location, explanation)
    for old in totals.open_findings:
        if (old.key, old.severity) == (new.key, new.severity) and abs(new.time - old.time) < REPEAT_WINDOW:
            return replace(old, time=new.time)
    return new
