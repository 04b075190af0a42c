"""Runs written as scripts: `run("look save+notify apply!")` is three turns, the second parallel, the third failed."""

from itertools import count

from driftprint.model.run import SECOND, AgentId, CallPath, Run, ToolCall

START = 1_790_000_000 * SECOND
_numbers = count(1)


def make_path(script, ending="answer"):
    turns = [
        tuple(ToolCall(name.rstrip("!"), name.endswith("!")) for name in sorted(turn.split("+")))
        for turn in script.split()
    ]
    return CallPath((*turns, ()), ending)


def make_run(script, *, agent="migrator", minute=None, tokens=40, seconds=5, **fields):
    """`minute` defaults to one minute after the previous run. `tokens` is the output of each turn."""
    number = next(_numbers)
    path = make_path(script) if isinstance(script, str) else script
    calls = len(path.turns or [()])
    start = START + round((number if minute is None else minute) * 60 * SECOND)
    usage = {
        "model_calls": calls,
        "input_tokens": 500 * calls,
        "output_tokens": tokens * calls,
        "turn_input_tokens": (500,) * calls,
        "turn_output_tokens": (tokens,) * calls,
    }
    ids = number.to_bytes(16, "big"), number.to_bytes(8, "big")
    return Run(AgentId(agent), *ids, start, start + round(seconds * SECOND), path, **usage | fields)
