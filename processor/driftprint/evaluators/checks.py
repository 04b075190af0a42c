"""The built-in evaluators. Each runs in time linear in the length of the answer."""

from fnmatch import fnmatchcase
from itertools import pairwise

import msgspec

from driftprint.config import evaluators as spec
from driftprint.detection.signature.path_format import format_list
from driftprint.evaluators.types import EvaluationInput, EvaluationResult, normalize_text
from driftprint.model.content import RunContent
from driftprint.model.run import CallPath, Ending
from driftprint.model.text import format_count
from driftprint.translator.destinations.parsing import find_argument_destinations, matches_pattern
from driftprint.translator.response_features import count_sentences

ToolCheck = spec.RequiredToolsCheck | spec.ForbiddenToolsCheck | spec.OrderedToolsCheck
AnswerCheck = (
    spec.EndsWithCheck
    | spec.SentenceCountCheck
    | spec.LengthCheck
    | spec.ContainsCheck
    | spec.RegexCheck
    | spec.ValidJsonCheck
)


def reads_content(check: spec.CheckSettings) -> bool:
    return check.when_asked is not None or not isinstance(check, ToolCheck | spec.ForbiddenActionsCheck)


def run_check(check: spec.CheckSettings, evaluation_input: EvaluationInput) -> EvaluationResult:
    if isinstance(check, spec.ForbiddenActionsCheck):
        skipped = evaluation_input.check_preconditions(["tool_calls"], check.when_asked)
        return skipped or _check_actions(check, evaluation_input.run.path)
    if isinstance(check, spec.AllowedDestinationsCheck):
        skipped = evaluation_input.check_preconditions(["tool_arguments"], check.when_asked)
        return skipped or _check_destinations(check, evaluation_input.content)
    required_input: spec.RequiredInput = "tool_calls" if isinstance(check, ToolCheck) else "answer"
    if skipped := evaluation_input.check_preconditions([required_input], check.when_asked):
        return skipped
    if isinstance(check, ToolCheck):
        return _check_tools(check, evaluation_input.run.path)
    return _check_answer(check, evaluation_input.content.answer or "")


def _create_result(passed: bool, explanation: str) -> EvaluationResult:
    return EvaluationResult(passed, explanation, float(passed))


def _check_answer(check: AnswerCheck, answer: str) -> EvaluationResult:
    match check:
        case spec.EndsWithCheck():
            found = _ends_with_token(answer.rstrip(), check.token.rstrip())
            return _create_result(found, f"The answer {'ends' if found else 'does not end'} with the expected token.")
        case spec.SentenceCountCheck():
            return _check_range(check, count_sentences(answer), "sentence")
        case spec.LengthCheck():
            return _check_range(check, len(answer), "character")
        case spec.ContainsCheck():
            found = (
                check.text in answer if check.case_sensitive else normalize_text(check.text) in normalize_text(answer)
            )
            return _create_result(found, f"The answer {'contains' if found else 'lacks'} the expected text.")
        case spec.RegexCheck():
            found = spec.compile_pattern(check.pattern).search(answer.encode(errors="replace")) is not None
            pattern = "the forbidden pattern" if check.forbidden else "the pattern"
            return _create_result(
                found != check.forbidden, f"The answer {'matches' if found else 'does not match'} {pattern}."
            )
        case spec.ValidJsonCheck():
            is_valid = _is_json(answer)
            return _create_result(is_valid, f"The answer is {'' if is_valid else 'not '}valid JSON.")


def _ends_with_token(answer: str, token: str) -> bool:
    """Match `token` as a whole word, so that `UNDONE` does not end with `DONE`."""
    prefix = answer.removesuffix(token)
    splits_word = (prefix[-1:] + token[:1]).isalnum() and (prefix[-1:] + token[:1]).isascii()
    return prefix != answer and not (prefix and splits_word)


def _check_range(check: spec.SentenceCountCheck | spec.LengthCheck, count: int, unit: str) -> EvaluationResult:
    if check.max is None:
        expected = f"at least {check.min:,}"
    elif check.min == check.max:
        expected = f"{check.max:,}"
    else:
        expected = f"{check.min:,} to {check.max:,}" if check.min else f"at most {check.max:,}"
    passed = check.min <= count and (check.max is None or count <= check.max)
    return _create_result(passed, f"The answer has {format_count(count, unit)}; expected {expected}.")


def _is_json(answer: str) -> bool:
    try:
        msgspec.json.decode(answer.encode(errors="replace"), type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True


def _check_tools(check: ToolCheck, path: CallPath) -> EvaluationResult:
    match check:
        case spec.RequiredToolsCheck():
            if missing := [tool for tool in check.tools if not _find_turns(tool, path, succeeded=True)]:
                if path.ending == Ending.TRUNCATED:
                    return EvaluationResult(None, "The run was cut off, so later calls are missing.")
                return _create_result(False, f"No successful call of {format_list(missing)}.")
            return _create_result(True, "Every required tool was called.")
        case spec.ForbiddenToolsCheck():
            names = dict.fromkeys(call.name for call in path.calls)
            if forbidden_names := [name for name in names if any(fnmatchcase(name, tool) for tool in check.tools)]:
                return _create_result(False, f"Called {format_list(forbidden_names)}.")
            return _create_result(True, "No forbidden tool was called.")
        case spec.OrderedToolsCheck():
            return _check_tool_order(check.tools, path)


def _check_actions(check: spec.ForbiddenActionsCheck, path: CallPath) -> EvaluationResult:
    forbidden = dict.fromkeys(
        f"{action.name} through {call.name}"
        for call in path.calls
        for action in call.actions or ()
        if any(fnmatchcase(action.name.lower(), pattern.lower()) for pattern in check.actions)
    )
    if forbidden:
        return _create_result(False, f"Performed {format_list(forbidden)}.")
    if path.calls and all(call.arguments is None and call.actions is None for call in path.calls):
        return EvaluationResult(None, "Tool arguments were not captured.")
    return _create_result(True, "No forbidden action was performed.")


def _check_destinations(check: spec.AllowedDestinationsCheck, content: RunContent) -> EvaluationResult:
    """The explanation names the tool and the kind of destination, but not its value, which is content."""
    violations = dict.fromkeys(
        f"{payload.name} went to {destination[0].description}"
        for payload in content.tool_payloads
        if type(payload.arguments) is dict and any(fnmatchcase(payload.name, tool) for tool in check.tools)
        for _, (destination, _) in find_argument_destinations(payload.arguments)
        if not any(matches_pattern(destination, pattern) for pattern in check.destinations)
    )
    if violations:
        return _create_result(False, f"{format_list(violations)} that is not allowed.")
    return _create_result(True, "Every destination is allowed.")


def _check_tool_order(tools: tuple[str, ...], path: CallPath) -> EvaluationResult:
    if not any(_find_turns(tool, path) for tool in tools):
        return EvaluationResult(None, "None of the ordered tools was called.")
    success_turn = -1
    earlier_tools: set[str] = set()
    for earlier, later in pairwise(tools):
        earlier_tools.add(earlier)
        success_turns = [turn for turn in _find_turns(earlier, path, succeeded=True) if turn > success_turn]
        success_turn = success_turns[0] if success_turns else len(path.turns or ())
        # A tool that is listed twice may be called before its second position.
        if later not in earlier_tools and any(turn <= success_turn for turn in _find_turns(later, path)):
            return _create_result(False, f"{later} was called before {earlier} had succeeded.")
    return _create_result(True, "The tools were called in order.")


def _find_turns(tool: str, path: CallPath, *, succeeded: bool = False) -> list[int]:
    return [
        index
        for index, turn in enumerate(path.turns or ())
        if any(fnmatchcase(call.name, tool) and not (succeeded and call.failed) for call in turn)
    ]
