"""Runs each agent's evaluators on background threads, outside the pipeline.

The built-in checks share one thread and each provider has its own, so a slow one delays only itself. Threads
and processes are started on first use.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from threading import Event
from typing import NamedTuple, Self

import msgspec

from driftprint.config import evaluators as spec
from driftprint.config.root import Settings
from driftprint.evaluators import checks
from driftprint.evaluators.providers import ProviderClient, create_provider_client
from driftprint.evaluators.types import (
    NO_CONTENT,
    EvaluationInput,
    EvaluationResult,
    EvaluatorErrorType,
    create_error_result,
)
from driftprint.model.content import RunContent
from driftprint.model.run import AgentId, Evaluation, Run

MAX_QUEUED_CHARACTERS = 32 * 2**20
MAX_QUEUED_CHECK_RUNS = 100_000
MAX_QUEUED_PROVIDER_RUNS = 1_000
SHUTDOWN_TIMEOUT_SECONDS = 5
"""How long `close` waits for queued checks."""

_OVERLOADED_RESULT = create_error_result(
    EvaluatorErrorType.OVERLOADED, "Runs arrive faster than the evaluator can process them."
)

_Evaluators = dict[str, Callable[[EvaluationInput], EvaluationResult]]


def needs_content(settings: Settings) -> bool:
    """Return whether any agent has an evaluator that reads text, which the translator must then keep."""
    sections = [settings.evaluators]
    sections += [settings.apply_overrides(override).evaluators for override in settings.agents.values()]
    return any(map(_reads_content, sections))


def _reads_content(section: spec.EvaluatorSettings) -> bool:
    return any(map(checks.reads_content, section.checks)) or any(
        isinstance(provider, spec.PluginProviderSettings) or provider.when_asked or set(provider.needs) - {"tool_calls"}
        for provider in section.providers
    )


class _EvaluatorWorker:
    """One thread with a bounded queue. Each counter has a single writer, so none needs a lock."""

    def __init__(self, max_queued_runs: int) -> None:
        self.executor = ThreadPoolExecutor(1, "evaluator")
        self._max_queued_runs = max_queued_runs
        self._queued_runs = self._completed_runs = self._queued_characters = self._completed_characters = 0

    def try_reserve(self, character_count: int) -> bool:
        pending_runs = self._queued_runs - self._completed_runs
        if (
            pending_runs >= self._max_queued_runs
            or self._queued_characters - self._completed_characters > MAX_QUEUED_CHARACTERS
        ):
            return False
        self._queued_runs += 1
        self._queued_characters += character_count
        return True

    def release_reservation(self, character_count: int) -> None:
        self._completed_runs += 1
        self._completed_characters += character_count


class _EvaluationPlan(NamedTuple):
    """The evaluators of one agent, grouped by worker."""

    reads_content: bool
    workers: list[tuple[_EvaluatorWorker, _Evaluators]]


class EvaluatorRunner:
    """Not thread-safe. `get_content` is called on the thread that submits the runs."""

    def __init__(self, settings: Settings, get_content: Callable[[Run], RunContent | None]) -> None:
        self._settings = settings
        self._get_content = get_content
        has_overrides = any("evaluators" in override for override in settings.agents.values())
        self._is_disabled = not (settings.evaluators.all or has_overrides)
        self._get_plan = lru_cache(maxsize=settings.limits.agents)(self._build_plan)
        self._check_worker = _EvaluatorWorker(MAX_QUEUED_CHECK_RUNS)
        self._providers: dict[bytes, tuple[_EvaluatorWorker, ProviderClient]] = {}
        self._stop_event = Event()
        self._results: deque[Evaluation] = deque()

    def submit_runs(self, runs: Iterable[Run]) -> None:
        """Queue `runs` without blocking. An evaluator whose queue is full reports `overloaded` instead."""
        for worker, evaluators, evaluation_input in self._iter_jobs(runs):
            character_count = _count_characters(evaluation_input.content)
            if worker.try_reserve(character_count):
                worker.executor.submit(self._run_job, worker, evaluators, evaluation_input, character_count)
            else:
                self._results.extend(
                    _build_evaluation(name, evaluation_input.run, _OVERLOADED_RESULT) for name in evaluators
                )

    def pop_results(self) -> list[Evaluation]:
        """Return the results of `submit_runs` that have completed since the previous call."""
        return [self._results.popleft() for _ in range(len(self._results))]

    def evaluate_runs(self, runs: Iterable[Run]) -> list[Evaluation]:
        """Evaluate `runs`, blocking until done, and return the results in the same order."""
        futures: list[Future[list[Evaluation]]] = [
            worker.executor.submit(_run_evaluators, evaluators, evaluation_input)
            for worker, evaluators, evaluation_input in self._iter_jobs(runs)
        ]
        return [evaluation for future in futures for evaluation in future.result()]

    def close(self) -> None:
        """Finish the queued checks and terminate the providers. Runs queued for a provider are not evaluated."""
        if self._is_disabled or self._stop_event.is_set():
            return
        self._stop_event.set()
        wait([self._check_worker.executor.submit(lambda: None)], SHUTDOWN_TIMEOUT_SECONDS)
        self._check_worker.executor.shutdown(cancel_futures=True)
        for worker, provider in self._providers.values():
            worker.executor.shutdown()
            provider.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _iter_jobs(self, runs: Iterable[Run]) -> Iterator[tuple[_EvaluatorWorker, _Evaluators, EvaluationInput]]:
        for run in () if self._is_disabled else runs:
            plan = self._get_plan(run.agent)
            evaluation_input = EvaluationInput(
                run, (self._get_content(run) if plan.reads_content else None) or NO_CONTENT
            )
            for worker, evaluators in plan.workers:
                yield worker, evaluators, evaluation_input

    def _run_job(
        self, worker: _EvaluatorWorker, evaluators: _Evaluators, evaluation_input: EvaluationInput, character_count: int
    ) -> None:
        evaluations = _run_evaluators(evaluators, evaluation_input)
        worker.release_reservation(character_count)
        self._results.extend(evaluations)

    def _build_plan(self, agent: AgentId) -> _EvaluationPlan:
        section = self._settings.get_agent_settings(agent).evaluators
        workers: list[tuple[_EvaluatorWorker, _Evaluators]] = []
        if section.checks:
            workers.append(
                (self._check_worker, {check.title: partial(checks.run_check, check) for check in section.checks})
            )
        for settings in section.providers:
            key = msgspec.json.encode(settings, order="sorted")
            if key not in self._providers:
                self._providers[key] = (
                    _EvaluatorWorker(MAX_QUEUED_PROVIDER_RUNS),
                    create_provider_client(settings, self._stop_event),
                )
            worker, provider = self._providers[key]
            workers.append((worker, {settings.title: provider.evaluate}))
        return _EvaluationPlan(_reads_content(section), workers)


def _run_evaluators(evaluators: _Evaluators, evaluation_input: EvaluationInput) -> list[Evaluation]:
    evaluations = []
    for name, evaluate in evaluators.items():
        try:
            result = evaluate(evaluation_input)
        except Exception as error:
            # The exception's message is omitted because it may quote the run.
            result = create_error_result(type(error).__name__, "The evaluator could not read this run.")
        evaluations.append(_build_evaluation(name, evaluation_input.run, result))
    return evaluations


def _build_evaluation(name: str, run: Run, result: EvaluationResult) -> Evaluation:
    passed, explanation, score, error_type = result
    return Evaluation(run.agent, run.trace_id, run.span_id, run.end, name, passed, score, explanation, error_type)


def _count_characters(content: RunContent) -> int:
    return len(content.question or "") + len(content.answer or "") + len(repr(content.tool_payloads))
