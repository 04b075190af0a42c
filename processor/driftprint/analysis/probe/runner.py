"""Runs a probe in rounds, each of which sends every prompt once, and stops when the result is decided."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from math import ceil

import httpx

from driftprint.analysis.probe.calls import CallEvaluator, ProbeCall, create_call_id
from driftprint.analysis.probe.endpoint import AgentClient, AgentEndpoint
from driftprint.analysis.probe.eval_set import EvalSet
from driftprint.analysis.probe.result_file import ProbeResult
from driftprint.analysis.probe.telemetry import ProbeTelemetry
from driftprint.analysis.probe.transport import CallError, CallErrorKind, create_http_client
from driftprint.analysis.probe.verdict import ProbeJudge, ProbeReport
from driftprint.config.root import Settings
from driftprint.model.errors import InputError

MAX_CONSECUTIVE_ERRORS = 5
"""A failure that the agent itself reports does not count."""
_ANALYSIS_SHARES = 1 / 8, 1 / 4, 1 / 2, 1
"""The shares of the rounds after which the calls are judged."""


async def run_probe(
    eval_set: EvalSet,
    endpoint: AgentEndpoint,
    settings: Settings,
    baseline: ProbeResult | None = None,
    telemetry: ProbeTelemetry | None = None,
    *,
    strict: bool = False,
    stop_early: bool = True,
    on_progress: Callable[[int], None] = lambda _: None,
) -> ProbeReport:
    """Raise `InputError` if `endpoint` accepts no call. `on_progress` receives 1 after each call."""
    if baseline and not any(prompt.digest in baseline.prompts for prompt in eval_set.prompts):
        raise InputError("The baseline has none of the eval set's prompts.")
    judge = ProbeJudge(eval_set, settings, baseline, telemetry is not None, strict)
    calls = [ProbeCall(prompt, create_call_id(settings)) for prompt in eval_set.prompts * eval_set.repeat_count]
    async with create_http_client(httpx.URL(endpoint.url), endpoint.headers) as http_client:
        sender = _CallSender(endpoint.create_client(http_client), eval_set, on_progress)
        with (
            telemetry.register_calls([call.id for call in calls]) if telemetry else nullcontext(),
            closing(CallEvaluator(eval_set, settings)) as evaluator,
        ):
            for call_count in plan_analyses(eval_set):
                new_calls = await sender.send_calls(calls[len(sender.sent_calls) : call_count])
                _check_endpoint(endpoint, sender.sent_calls)
                if telemetry:
                    run_ids = [c.id for c in new_calls if not c.error or c.error.kind is CallErrorKind.FAILED]
                    await telemetry.wait_for_calls(run_ids, eval_set.telemetry_timeout)
                    for call in sender.sent_calls:
                        call.observed_runs = telemetry.assemble_runs(call.id)
                result = await asyncio.to_thread(evaluator.build_result, sender.sent_calls)
                report = await asyncio.to_thread(judge.build_report, result, sender.is_aborted)
                lacks_telemetry = telemetry and not any(call.observed_runs for call in sender.sent_calls)
                if sender.is_aborted or lacks_telemetry or (stop_early and report.is_decided):
                    break
    return report


def plan_analyses(eval_set: EvalSet) -> list[int]:
    """Return the numbers of calls after which the result is judged."""
    return sorted({ceil(eval_set.repeat_count * share) * len(eval_set.prompts) for share in _ANALYSIS_SHARES})


class _CallSender:
    """Sends each call once. A call is not retried, because the agent may have acted on it."""

    def __init__(self, client: AgentClient, eval_set: EvalSet, on_progress: Callable[[int], None]) -> None:
        self._client, self._eval_set, self._on_progress = client, eval_set, on_progress
        self.sent_calls: list[ProbeCall] = []
        self._error_count = 0
        self.is_aborted = False

    async def send_calls(self, calls: Sequence[ProbeCall]) -> list[ProbeCall]:
        """Return those of `calls` that were sent."""
        pending_calls, first_index = iter(calls), len(self.sent_calls)

        async def send_pending_calls() -> None:
            while not self.is_aborted and (call := next(pending_calls, None)):
                self.sent_calls.append(call)
                await self._send_call(call)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._eval_set.concurrency):
                tasks.create_task(send_pending_calls())
        return self.sent_calls[first_index:]

    async def _send_call(self, call: ProbeCall) -> None:
        call.start = time.time_ns()
        try:
            async with asyncio.timeout(self._eval_set.timeout):
                call.reply = await self._client.send_prompt(call.prompt.prompt, call.id)
        except TimeoutError:
            call.error = CallError(CallErrorKind.UNAVAILABLE, f"`timeout` ({self._eval_set.timeout:g} s) expired")
        except CallError as error:
            call.error = error
        call.end = time.time_ns()
        self._error_count = self._error_count + 1 if call.error and call.error.kind is not CallErrorKind.FAILED else 0
        self.is_aborted |= self._error_count >= MAX_CONSECUTIVE_ERRORS
        self._on_progress(1)


def _check_endpoint(endpoint: AgentEndpoint, calls: Sequence[ProbeCall]) -> None:
    if all(call.error and call.error.kind in (CallErrorKind.INVALID, CallErrorKind.UNREACHABLE) for call in calls):
        raise InputError(f"cannot use {endpoint}: {calls[0].error}")
