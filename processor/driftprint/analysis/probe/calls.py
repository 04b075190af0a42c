"""Turns each call, with its reply and its telemetry, into one evaluated run."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from msgspec.structs import replace

from driftprint.analysis.probe.endpoint import Reply
from driftprint.analysis.probe.eval_set import REPLY_CHECK, EvalPrompt, EvalSet
from driftprint.analysis.probe.result_file import CallRecord, CheckOutcome, ProbeResult, PromptRecord
from driftprint.analysis.probe.transport import CallError
from driftprint.config.evaluators import EvaluatorSettings
from driftprint.config.root import Settings
from driftprint.detection.fingerprint.export import export_masks
from driftprint.detection.fingerprint.fingerprinter import Fingerprinter
from driftprint.evaluators.checks import run_check
from driftprint.evaluators.runner import EvaluatorRunner
from driftprint.evaluators.types import EvaluationInput, EvaluationResult
from driftprint.model.commands import ExportedBaseline
from driftprint.model.content import RunContent
from driftprint.model.run import AgentId, CallPath, Ending, Evaluation, Run, Turn, get_tool_names
from driftprint.pipeline.assembly.run_builder import sum_counts
from driftprint.translator.response_features import count_sentences, extract_answer_features

UNNAMED_AGENT = AgentId("agent")
_SUMMED_FIELDS = "model_calls", "input_tokens", "output_tokens", "reasoning_tokens"


@dataclass
class ProbeCall:
    prompt: EvalPrompt
    id: UUID
    start: int = 0
    end: int = 0
    reply: Reply | None = None
    error: CallError | None = None
    observed_runs: list[tuple[Run, RunContent | None]] = field(default_factory=list)
    """The runs in the agent's telemetry."""


def create_call_id(settings: Settings) -> UUID:
    """Return an id that starts with the probe marker. Samplers read the last seven bytes, which are random."""
    marker = settings.telemetry.probe_marker
    return UUID(bytes=marker + secrets.token_bytes(16 - len(marker)), version=4)


class CallEvaluator:
    """Evaluates a call again only if its run has changed, since a provider may be slow or paid for."""

    def __init__(self, eval_set: EvalSet, settings: Settings) -> None:
        self._eval_set, self._settings = eval_set, settings
        self._content: RunContent | None = None
        evaluators = EvaluatorSettings(eval_set.checks, eval_set.providers)
        self._runner = EvaluatorRunner(Settings(evaluators=evaluators), lambda _: self._content)
        self._records: dict[tuple[UUID, CallPath], CallRecord] = {}

    def build_result(self, calls: Sequence[ProbeCall]) -> ProbeResult:
        runs, records = [], []
        for call in calls:
            runs.append(run := _build_run(call))
            if (key := (call.id, run.path)) not in self._records:
                self._records[key] = self._evaluate_call(call, run)
            records.append(self._records[key])
        prompts = {
            prompt.digest: PromptRecord(prompt.name, self._eval_set.get_evaluators(prompt).compute_versions())
            for prompt in dict.fromkeys(call.prompt for call in calls)
        }
        observed_runs = [run for run, record in zip(runs, records, strict=True) if record.has_telemetry]
        return ProbeResult(prompts, records, _export_runs(runs, observed_runs or runs, self._settings))

    def close(self) -> None:
        self._runner.close()

    def _evaluate_call(self, call: ProbeCall, run: Run) -> CallRecord:
        contents = [content for _, content in call.observed_runs if content]
        self._content = RunContent(
            call.prompt.prompt,
            call.reply.text if call.reply else None,
            tuple(payload for content in contents for payload in content.tool_payloads),
            tuple(definition for content in contents for definition in content.tool_definitions),
        )
        results: list[tuple[str, Evaluation | EvaluationResult]] = [
            *((evaluation.name, evaluation) for evaluation in self._runner.evaluate_runs([run])),
            *((check.title, run_check(check, EvaluationInput(run, self._content))) for check in call.prompt.checks),
        ]
        checks = {REPLY_CHECK: CheckOutcome(True)}
        if call.error:
            checks[REPLY_CHECK] = CheckOutcome(False if call.error.kind.is_evidence else None, f"{call.error}.")
        for name, result in results:
            checks[name] = CheckOutcome(result.passed, "" if result.passed else result.explanation, result.error_type)
        return CallRecord(
            prompt=call.prompt.digest,
            trace_id=run.trace_id.hex(),
            has_telemetry=bool(call.observed_runs),
            error_kind=call.error.kind if call.error else None,
            last_word_hash=run.answer.ending if run.answer else 0,
            checks=checks,
        )


def _build_run(call: ProbeCall) -> Run:
    """Return the call's run, whose steps come from the telemetry and whose answer comes from the reply."""
    run = Run(UNNAMED_AGENT, call.id.bytes, b"", call.start, call.end, CallPath(None, Ending.ANSWER))
    if call.observed_runs:
        run = _merge_runs(sorted((run for run, _ in call.observed_runs), key=lambda run: (run.start, -run.end)))
    ending = Ending.PAUSED if call.reply and call.reply.is_paused else run.path.ending
    if call.error:
        ending = Ending.ERROR if call.error.kind.is_evidence else Ending.TRUNCATED
    answer = None
    if call.reply:
        # The key is empty, so that results from different machines can be compared.
        features = extract_answer_features(call.reply.text, hash_key=b"")
        answer = replace(features, sentences=count_sentences(call.reply.text))
    return replace(run, path=CallPath(run.path.turns, ending), answer=answer, conversation_id=None)


def _merge_runs(runs: list[Run]) -> Run:
    """Return the first run with the steps of the others, so that checks cover what sub-agents do."""
    if len(runs) == 1:
        return runs[0]
    turns: list[Turn] = []
    next_indexes = Counter[AgentId]()
    for run in runs:
        delegations = (
            index + 1
            for index in range(next_indexes[run.agent], len(turns))
            if any(call.name.endswith(run.agent.name) for call in turns[index])
        )
        index = next(delegations, len(turns))
        turns[index:index] = run.path.turns or ()
        next_indexes[run.agent] = index
    has_turns = any(run.path.turns is not None for run in runs)
    runs_with_usage = [run for run in runs if run.model_calls] or runs
    return replace(
        runs[0],
        path=CallPath(tuple(turns) if has_turns else None, max(runs, key=lambda run: run.end).path.ending),
        turn_output_tokens=(),
        **{name: sum_counts([getattr(run, name) for run in runs_with_usage]) for name in _SUMMED_FIELDS},
    )


def _export_runs(runs: list[Run], observed_runs: list[Run], settings: Settings) -> ExportedBaseline:
    [(agent, _)] = Counter(run.agent for run in observed_runs).most_common(1)
    fingerprinter = Fingerprinter(settings.get_agent_settings(agent))
    observations = [(run, fingerprinter.observe_run(run)) for run in observed_runs]
    [(fingerprint, _)] = Counter(fingerprinter.reclassify_run(*pair) for pair in observations).most_common(1)
    return ExportedBaseline(
        agent=agent,
        id="probe",
        fingerprint=fingerprinter.build_view(fingerprint),
        masks=export_masks(fingerprinter, fingerprint.behavior),
        known_tools=tuple(sorted({name for run in runs for name in get_tool_names(run.path)})),
        runs=runs,
    )
