"""The input and result of an evaluator."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from driftprint.config.evaluators import RequiredInput
from driftprint.model.content import RunContent
from driftprint.model.run import Run

NO_CONTENT = RunContent(None, None, (), ())

_MISSING_INPUT_MESSAGES = {
    "question": "The user's prompt was not captured.",
    "answer": "The run has no captured answer.",
    "tool_calls": "The telemetry does not show tool calls.",
    "tool_arguments": "Tool arguments were not captured.",
    "tool_results": "Tool results were not captured.",
}


class EvaluatorErrorType(StrEnum):
    """The values of `error.type`, apart from the class names of exceptions that an evaluator raises."""

    TIMEOUT = "timeout"
    CRASHED = "crashed"
    BAD_OUTPUT = "bad_output"
    START_FAILED = "start_failed"
    SUSPENDED = "suspended"
    OVERLOADED = "overloaded"


class EvaluationResult(NamedTuple):
    """`explanation` is exported and stored, so it must not quote the run's content unless `keep_details` is set."""

    passed: bool | None
    explanation: str
    score: float | None = None
    error_type: str | None = None


def create_error_result(error_type: str, explanation: str) -> EvaluationResult:
    return EvaluationResult(None, explanation, error_type=error_type)


class EvaluationInput(NamedTuple):
    run: Run
    content: RunContent

    def check_preconditions(
        self, needs: Iterable[RequiredInput], when_asked: str | None = None
    ) -> EvaluationResult | None:
        """Return a "not evaluated" result if the run lacks one of `needs` or its prompt lacks `when_asked`."""
        for required_input in needs:
            if not self._has_input(required_input):
                return EvaluationResult(None, _MISSING_INPUT_MESSAGES[required_input])
        if when_asked is None:
            return None
        if self.content.question is None:
            return EvaluationResult(None, _MISSING_INPUT_MESSAGES["question"])
        if normalize_text(when_asked) not in normalize_text(self.content.question):
            return EvaluationResult(None, "The prompt does not contain the `when_asked` text.")
        return None

    def _has_input(self, required_input: RequiredInput) -> bool:
        if required_input == "question":
            return self.content.question is not None
        if required_input == "answer":
            return self.content.answer is not None
        if self.run.path.turns is None:
            return False
        if required_input == "tool_calls" or not any(self.run.path.turns):
            return True
        if required_input == "tool_arguments":
            return any(payload.arguments is not None for payload in self.content.tool_payloads)
        return any(payload.result is not None for payload in self.content.tool_payloads)


def normalize_text(text: str) -> str:
    """Fold the case of `text` and collapse its whitespace."""
    return " ".join(text.casefold().split())
