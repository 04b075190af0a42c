"""Clients for evaluators that run user code. Every failure becomes a result with an `error.type`."""

import sys
import time
from abc import ABC, abstractmethod
from threading import Event
from typing import Any

import msgspec

from driftprint.config import evaluators as spec
from driftprint.evaluators import plugin_process, protocol
from driftprint.evaluators.subprocess_client import ProviderError, SubprocessClient
from driftprint.evaluators.types import EvaluationInput, EvaluationResult, EvaluatorErrorType, create_error_result
from driftprint.model.content import ToolPayload
from driftprint.model.run import SECOND

CIRCUIT_BREAKER_THRESHOLD = 3
CIRCUIT_BREAKER_SECONDS = 60
STARTUP_TIMEOUT_SECONDS = 60
"""A plug-in may load a model before its first run."""
MAX_DETAILS_BYTES = 1000

_STOPPED_RESULT = EvaluationResult(None, "Driftprint stopped before the provider responded.")


class ProviderClient(ABC):
    """Calls a provider through a circuit breaker. Not thread-safe."""

    def __init__(self, settings: spec.ProviderSettings, stop_event: Event) -> None:
        self._settings = settings
        self._stop_event = stop_event
        self._subprocess: SubprocessClient | None = None
        self._failure_count = 0
        self._suspended_until = 0.0

    def evaluate(self, evaluation_input: EvaluationInput) -> EvaluationResult:
        if self._stop_event.is_set():
            return _STOPPED_RESULT
        if skipped := evaluation_input.check_preconditions((), self._settings.when_asked):
            return skipped
        if time.monotonic() < self._suspended_until:
            return create_error_result(
                EvaluatorErrorType.SUSPENDED,
                f"The provider is suspended for {CIRCUIT_BREAKER_SECONDS} s after repeated timeouts or failed starts.",
            )
        try:
            result = self._call_provider(evaluation_input)
        except InterruptedError:
            return _STOPPED_RESULT
        except ProviderError as error:
            result = self._create_failure(error.error_type, str(error))
            self.close()
        if result.error_type in (EvaluatorErrorType.TIMEOUT, EvaluatorErrorType.START_FAILED):
            self._failure_count += 1
            if self._failure_count >= CIRCUIT_BREAKER_THRESHOLD:
                self._suspended_until = time.monotonic() + CIRCUIT_BREAKER_SECONDS
        elif result.passed is not None:
            self._failure_count = 0
        return result

    def close(self) -> None:
        if self._subprocess:
            self._subprocess.terminate()
            self._subprocess = None

    @abstractmethod
    def _call_provider(self, evaluation_input: EvaluationInput) -> EvaluationResult: ...

    def _convert_result(self, result: protocol.Result) -> EvaluationResult:
        details = self._format_details(msgspec.json.encode(result.details)) if result.details else ""
        if result.status == "NOT_EVALUATED":
            return EvaluationResult(None, f"The provider did not evaluate the run.{details}")
        if result.status:
            return EvaluationResult(
                result.status == "PASSED", f"The provider scored it {result.score:g}.{details}", result.score
            )
        threshold = self._settings.threshold
        explanation = f"The provider scored it {result.score:g}; {threshold:g} passes.{details}"
        return EvaluationResult(result.score >= threshold, explanation, result.score)

    def _create_failure(self, error_type: str, explanation: str) -> EvaluationResult:
        if self._subprocess and self._subprocess.stderr_tail:
            explanation += (
                self._format_details(self._subprocess.stderr_tail) or " Set `keep_details` to see its error output."
            )
        return create_error_result(error_type, explanation)

    def _format_details(self, text: bytes) -> str:
        """Return `text` only if `keep_details` is set, because it may quote the run."""
        return f" {text[:MAX_DETAILS_BYTES].decode(errors='replace').strip()}" if self._settings.keep_details else ""


class ScriptClient(ProviderClient):
    """Starts a process for each run."""

    _settings: spec.ScriptProviderSettings

    def _call_provider(self, evaluation_input: EvaluationInput) -> EvaluationResult:
        script = self._settings
        if skipped := evaluation_input.check_preconditions(script.needs):
            return skipped
        request = protocol.ProviderRequest(
            script.title, script.threshold, script.config, [_build_invocation(evaluation_input)]
        )
        self._subprocess = SubprocessClient(
            [sys.executable if script.path.endswith(".py") else "node", script.path], self._stop_event
        )
        response = self._subprocess.send_request(msgspec.json.encode(request), script.timeout, until_exit=True)
        result = _decode_response(response, protocol.Result)
        self.close()
        return self._convert_result(result)


class PluginClient(ProviderClient):
    """Uses one process for all runs, and restarts it after a crash or a timeout."""

    _settings: spec.PluginProviderSettings
    _needs: tuple[spec.RequiredInput, ...] = ()

    def _call_provider(self, evaluation_input: EvaluationInput) -> EvaluationResult:
        subprocess = self._subprocess or self._start_subprocess()
        if skipped := evaluation_input.check_preconditions(self._needs):
            return skipped
        line = subprocess.send_request(msgspec.json.encode(_build_invocation(evaluation_input)), self._settings.timeout)
        response = _decode_response(line, protocol.PluginResult | protocol.PluginFailure)
        if isinstance(response, protocol.PluginFailure):
            return self._create_failure(response.exception, f"The provider raised {response.exception}.")
        return self._convert_result(response.result)

    def _start_subprocess(self) -> SubprocessClient:
        # -P prevents a module in the working directory from shadowing an installed one.
        command = [sys.executable, "-P", "-m", plugin_process.__name__, self._settings.entry_point]
        self._subprocess = SubprocessClient(command, self._stop_event)
        try:
            line = self._subprocess.send_request(
                msgspec.json.encode(self._settings.config), max(STARTUP_TIMEOUT_SECONDS, self._settings.timeout)
            )
            self._needs = _decode_response(line, protocol.PluginReady).needs
        except ProviderError as error:
            raise ProviderError(
                EvaluatorErrorType.START_FAILED, "The plug-in did not load, or declares no valid `needs`."
            ) from error
        return self._subprocess


def create_provider_client(settings: spec.ProviderSettings, stop_event: Event) -> ProviderClient:
    return (ScriptClient if isinstance(settings, spec.ScriptProviderSettings) else PluginClient)(settings, stop_event)


def _decode_response(response: bytes, response_type: Any) -> Any:
    try:
        return msgspec.json.decode(response, type=response_type)
    except (ValueError, RecursionError) as error:
        # The parser's message is omitted because it may quote the run.
        raise ProviderError(
            EvaluatorErrorType.BAD_OUTPUT, "The provider's output is not one result with a score from 0 to 1."
        ) from error


def _build_invocation(evaluation_input: EvaluationInput) -> protocol.Invocation:
    run, content = evaluation_input
    payloads = content.tool_payloads or [
        ToolPayload(call.name, None, None, None, call.failed) for call in run.path.calls
    ]
    calls = [
        protocol.InvocationToolCall(payload.name, _convert_to_object(payload.arguments), payload.call_id)
        for payload in payloads
    ]
    responses = [
        protocol.InvocationToolResponse(
            payload.name,
            _convert_to_text(payload.result),
            payload.result,
            "error" if payload.failed else None,
            payload.call_id,
        )
        for payload in payloads
        if payload.result is not None or payload.failed
    ]
    usage = {
        "duration_seconds": (run.end - run.start) / SECOND,
        "model_calls": run.model_calls,
        "input_tokens": run.input_tokens,
        "output_tokens": run.output_tokens,
    }
    steps, span_id = protocol.IntermediateSteps(calls, responses), run.span_id.hex()
    return protocol.Invocation(
        span_id, content.question or "", content.answer, steps, usage, run.trace_id.hex(), span_id
    )


def _convert_to_object(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, dict):
        return arguments
    return {} if arguments is None else {"value": arguments}


def _convert_to_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    return "" if result is None else msgspec.json.encode(result).decode()
