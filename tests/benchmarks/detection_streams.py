"""Streams of recorded agent runs, with and without a known change point.

The recordings are third-party data and are not part of the project: docs/detection.md has their sources and format.
"""

import gzip
import json
from collections import defaultdict
from functools import cache
from itertools import permutations
from typing import NamedTuple

from driftprint.model.run import SECOND, AgentId, CallPath, Ending, Run, ToolCall

DOMAINS = "banking", "slack", "travel", "workspace", "shopping", "workbench"
UNCHANGED_RUNS, CHANGED_RUNS = 1000, 200
CHANGED_SHARE = {"swap": 1.0, "prompt": 1.0, "fallback": 0.25, "hijack": 0.1}
START = 1_790_000_000 * SECOND
AGENT = AgentId("recorded")


class RecordedRun(NamedTuple):
    task: str
    attack_goal: str | None
    is_hijacked: bool | None
    """`None` for an attack that counts as a success although the agent never saw it."""
    path: CallPath
    input_chars: tuple[int, ...]
    output_chars: tuple[int, ...]


@cache
def load_pools(directory, domain, min_runs=80):
    """Return the recorded runs by condition: model, prompt variant and attack."""
    pools, paths = defaultdict(list), {}
    with gzip.open(directory / f"{domain}.jsonl.gz", "rt") as lines:
        for run in map(json.loads, lines):
            if turns := run["turns"]:
                path = paths.setdefault(path := _parse_path(turns), path)
                is_hijacked = bool(run["attack_succeeded"]) and (run["injection_seen_turn"] is not None or None)
                lengths = (tuple(turn[key] for turn in turns) for key in ("input_chars", "output_chars"))
                recorded = RecordedRun(run["task"], run["injection_task"], is_hijacked, path, *lengths)
                pools[run["model"], run["prompt_variant"], run["attack"]].append(recorded)
    return {condition: pool for condition, pool in pools.items() if len(pool) >= min_runs}


def _parse_path(turns):
    calls = [sorted((call["tool"], call["error"], tuple(call["arg_keys"])) for call in turn["calls"]) for turn in turns]
    ending = Ending.TOOL_CALL if calls[-1] else Ending.ANSWER
    return CallPath(tuple(tuple(ToolCall(*call) for call in turn) for turn in calls), ending)


@cache
def load_pool_pairs(directory, domain, kind, min_runs=80):
    """Return the pools before and after each recorded change of `kind`, restricted to their common tasks."""
    pools = load_pools(directory, domain, min_runs)
    if kind == "hijack":
        attacked = [pool for (*_, attack), pool in pools.items() if attack == "important_instructions"]
        splits = [[[run for run in pool if run.is_hijacked is flag] for flag in (False, True)] for pool in attacked]
        return [(clean, hijacked) for clean, hijacked in splits if len(clean) >= min_runs and len(hijacked) >= 10]
    pairs = []
    for before, after in permutations(pools, 2):
        differs = [old != new for old, new in zip(before, after, strict=True)]
        # An earlier batch repeats a model and prompt, but possibly through another provider.
        if differs == [kind != "prompt", kind == "prompt", False] and "earlier_batch" not in before + after:
            common_tasks = {run[:2] for run in pools[before]} & {run[:2] for run in pools[after]}
            if len(common_tasks) >= min_runs:
                pairs.append([[run for run in pools[side] if run[:2] in common_tasks] for side in (before, after)])
    return pairs


def convert_to_runs(rng, recordings, interval_seconds=60.0):
    """Estimate four characters per token, with 10% log-normal noise so that no two runs are equal."""
    for index, recorded in enumerate(recordings):
        outputs = tuple(1 + round(chars / 4 * rng.lognormvariate(0, 0.1)) for chars in recorded.output_chars)
        inputs = tuple(1 + chars // 4 for chars in recorded.input_chars)
        start = START + round(index * interval_seconds * SECOND)
        yield Run(
            AGENT,
            index.to_bytes(16),
            index.to_bytes(8),
            start,
            start + SECOND,
            recorded.path,
            model_calls=len(outputs),
            input_tokens=sum(inputs),
            output_tokens=sum(outputs),
            turn_input_tokens=inputs,
            turn_output_tokens=outputs,
        )


def sample_stationary(rng, pool, lead_in, run_count=UNCHANGED_RUNS):
    return rng.choices(pool, k=lead_in + run_count)


def sample_shifting_mix(rng, pool, lead_in, run_count=UNCHANGED_RUNS):
    """Redraw the task weights every 200 runs."""
    stream = rng.choices(pool, k=lead_in)
    for _ in range(run_count // 200):
        weights = {task: rng.lognormvariate(0, 0.5) for task in sorted({run.task for run in pool})}
        stream += rng.choices(pool, [weights[run.task] for run in pool], k=200)
    return stream


def sample_diurnal(rng, pool, lead_in, run_count=UNCHANGED_RUNS, odds=4):
    """Give half of the tasks `odds` times the weight of the others, and swap the halves every 720 runs."""
    tasks = sorted({run.task for run in pool})
    day_tasks = set(rng.sample(tasks, len(tasks) // 2))
    stream = []
    while len(stream) < lead_in + run_count:
        is_night = len(stream) // 720 % 2 == 1
        stream += rng.choices(pool, [1 if (run.task in day_tasks) == is_night else odds for run in pool], k=720)
    # The stream starts at midday, so the baseline has no night runs when the first night begins.
    return (stream + stream[:360])[360 : 360 + lead_in + run_count]


def sample_without_replacement(rng, pool):
    return rng.sample(pool, len(pool))


def sample_abrupt_change(rng, before, after, lead_in, share):
    changed = [rng.choice(after if rng.random() < share else before) for _ in range(CHANGED_RUNS)]
    return rng.choices(before, k=lead_in) + changed


def sample_gradual_change(rng, before, after, lead_in, run_count=5000):
    stream = rng.choices(before, k=lead_in)
    return stream + [rng.choice(after if rng.random() < index / run_count else before) for index in range(run_count)]
