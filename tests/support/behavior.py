"""A synthetic support agent with several tasks, random variation and injectable faults."""

import random
from dataclasses import dataclass, replace
from functools import cache

from driftprint.model.run import SECOND, AgentId, AnswerFeatures, CallPath, Ending, Run, ToolCall
from tests.support.runs import START

TASKS = {
    "migrate": ("inspect_schema create_backup run_migration", 120),
    "report": ("inspect_schema query_table", 400),
    "refund": ("find_order check_policy send_refund", 60),
    "chat": ("", 200),
}
"""The tools of each task, and the median token count of its answer."""


@dataclass(frozen=True)
class AgentBehavior:
    task_weights: tuple[float, ...] = (5, 3, 1, 1)
    skipped_tool: str = ""
    tool_substitution: tuple[str, str] = ("", "")
    """A tool and its replacement."""
    failing_tool: str = ""
    looping_tool: str = ""
    reshaped_tool: str = ""
    answer_scale: float = 1.0
    reasoning_tokens: int | None = 300
    sentence_count: int | None = None
    """If set, runs have answer features, as with content capture."""
    last_word: int = 7
    input_scale: float = 1.0
    duration_seconds: float = 5.0
    lacks_tool_calls: bool = False


DEFAULT_BEHAVIOR = AgentBehavior()


class SyntheticAgent:
    def __init__(self, seed=0, interval_seconds=60.0):
        self.random = random.Random(seed)
        self.interval_seconds = interval_seconds
        self.run_count = 0

    def generate_runs(self, count, behavior=DEFAULT_BEHAVIOR, conversation_id=None, **changes):
        behavior = replace(behavior, **changes)
        return [self.generate_run(behavior, conversation_id) for _ in range(count)]

    def generate_run(self, behavior=DEFAULT_BEHAVIOR, conversation_id=None):
        script, answer_tokens = self.random.choices(list(TASKS.values()), behavior.task_weights)[0]
        calls = self._generate_calls(script, behavior)
        sample = self._sample_lognormal
        outputs = (*(sample(30, 0.1) for _ in calls), sample(answer_tokens * behavior.answer_scale, 0.2))
        inputs = tuple(sample(500 * (index + 1) * behavior.input_scale, 0.3) for index in range(len(outputs)))
        self.run_count += 1
        start = START + round(self.run_count * self.interval_seconds * SECOND)
        return Run(
            AgentId("support"),
            self.run_count.to_bytes(16, "big"),
            self.run_count.to_bytes(8, "big"),
            start,
            start + round(behavior.duration_seconds * SECOND),
            _intern_path(None if behavior.lacks_tool_calls else calls),
            conversation_id=conversation_id,
            model_calls=len(outputs),
            input_tokens=sum(inputs),
            output_tokens=sum(outputs),
            reasoning_tokens=behavior.reasoning_tokens and sample(behavior.reasoning_tokens * len(outputs), 0.4),
            turn_input_tokens=inputs,
            turn_output_tokens=outputs,
            answer=behavior.sentence_count
            and AnswerFeatures(4 * outputs[-1], behavior.sentence_count, "text", behavior.last_word, False),
        )

    def _generate_calls(self, script, behavior):
        calls = []
        original, replacement = behavior.tool_substitution
        for name in script.split():
            name = replacement if name == original else name
            call = ToolCall(name, False, ("id",), "array" if name == behavior.reshaped_tool else "object:id,status")
            failure = ToolCall(name, True, ("id",))
            if name == behavior.failing_tool:
                calls.append(failure)
            elif name != behavior.skipped_tool:
                calls += [failure] * (self.random.random() < 0.02)
                calls += [call] * (8 if name == behavior.looping_tool else 1)
        return tuple(calls)

    def _sample_lognormal(self, median, sigma):
        return round(median * self.random.lognormvariate(0, sigma))


@cache
def _intern_path(calls):
    return CallPath(None) if calls is None else CallPath((*((call,) for call in calls), ()), Ending.ANSWER)
