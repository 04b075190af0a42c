"""Measures how early stopping changes the error rates of `driftprint probe`.

    python -m tests.benchmarks.probe DIRECTORY

DIRECTORY contains recorded runs, as for `tests.benchmarks.diff`. A simulated agent answers each prompt with a random
recorded run of that task. Each trial judges the same calls with and without early stopping.
"""

import argparse
import random
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from driftprint.analysis.diff.results import DiffResult
from driftprint.analysis.probe.calls import CallEvaluator, ProbeCall, create_call_id
from driftprint.analysis.probe.endpoint import Reply
from driftprint.analysis.probe.eval_set import parse_eval_set
from driftprint.analysis.probe.runner import plan_analyses
from driftprint.analysis.probe.verdict import ProbeJudge
from driftprint.config.root import Settings
from driftprint.model.run import AgentId, CallPath, Run, ToolCall
from tests.benchmarks.diff import load_condition_pools

PROMPT_COUNT, MIN_RUNS_PER_TASK = 10, 4
EVAL_SET = parse_eval_set(
    "{repeats: 12, min_pass_rate: 0.8, checks: [{type: contains, text: ok}]}",
    "benchmark",
    prompts=[{"prompt": str(number)} for number in range(PROMPT_COUNT)],
)
SCENARIOS = {
    "unchanged": (0, 0),
    "another model in 20% of calls": (0.2, 0),
    "another model": (1, 0),
    "check fails 20% of calls": (0, 0.2),
}
"""The share of the candidate's calls that another model answers, and the share that fail the check."""
SETTINGS = Settings()


def load_agents(file):
    """Return the runs by task of each condition that has enough repeated tasks."""
    agents = []
    for pool in load_condition_pools(file):
        tasks = defaultdict(list)
        for record in pool:
            tasks[record["task"]].append(record)
        if len(tasks := {task: runs for task, runs in tasks.items() if len(runs) >= MIN_RUNS_PER_TASK}) >= PROMPT_COUNT:
            agents.append(tasks)
    return agents


def get_condition(agent):
    record = next(iter(agent.values()))[0]
    return record["model"], record["prompt_variant"], record["attack"]


def build_call(prompt, record, passes):
    turns = tuple(
        tuple(ToolCall(call["tool"], bool(call["error"])) for call in sorted(turn["calls"], key=lambda c: c["tool"]))
        for turn in record["turns"]
    )
    tokens = tuple(1 + turn["output_chars"] // 4 for turn in record["turns"])
    run = Run(AgentId("agent"), bytes(16), bytes(8), 0, 1, CallPath(turns, "answer"), model_calls=len(turns))
    run.output_tokens, run.turn_output_tokens = sum(tokens), tokens
    reply = Reply("ok" if passes else "no")
    return ProbeCall(prompt, create_call_id(SETTINGS), reply=reply, observed_runs=[(run, None)])


def run_trial(rng, agent, other_agent, swap_share, failure_share):
    tasks = rng.sample(sorted(agent.keys() & other_agent.keys()), PROMPT_COUNT)
    plan = list(zip(EVAL_SET.prompts, tasks, strict=True)) * EVAL_SET.repeat_count

    def sample_calls(share):
        return [
            build_call(
                prompt,
                rng.choice((other_agent if rng.random() < share else agent)[task]),
                rng.random() >= failure_share,
            )
            for prompt, task in plan
        ]

    with closing(CallEvaluator(EVAL_SET, SETTINGS)) as evaluator:
        judge = ProbeJudge(EVAL_SET, SETTINGS, None if failure_share else evaluator.build_result(sample_calls(0)))
        calls = sample_calls(swap_share)
        complete = judge.build_report(evaluator.build_result(calls))
        interim = (judge.build_report(evaluator.build_result(calls[:n])) for n in plan_analyses(EVAL_SET)[:-1])
        early = next((report for report in interim if report.is_decided), complete)
    complete_fails, early_fails = (report.result is DiffResult.FAIL for report in (complete, early))
    return {
        "all calls fail": complete_fails,
        "early fails": early_fails,
        "added failures": early_fails and not complete_fails,
        "lost failures": complete_fails and not early_fails,
        "calls made": early.call_count / complete.call_count,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    pairs = []
    for file in sorted(arguments.directory.glob("*.jsonl.gz")):
        agents = [(get_condition(agent), agent) for agent in load_agents(file)]
        pairs += [
            (old, new)
            for old_key, old in agents
            for new_key, new in agents
            if old_key[0] != new_key[0] and old_key[1:] == new_key[1:] and len(old.keys() & new.keys()) >= PROMPT_COUNT
        ]
    for name, shares in SCENARIOS.items():
        rng, totals = random.Random(f"{name}/{arguments.seed}"), Counter()
        for _ in range(arguments.trials):
            totals.update(run_trial(rng, *rng.choice(pairs), *shares))
        print(f"{name:32}", *(f"{key} {total / arguments.trials:6.1%} " for key, total in totals.items()), flush=True)


if __name__ == "__main__":
    main()
