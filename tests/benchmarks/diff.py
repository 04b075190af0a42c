"""Measures the false failure rate and the detection rate of `driftprint diff`.

    python -m tests.benchmarks.diff DIRECTORY

DIRECTORY contains recorded runs as `<domain>.jsonl.gz`; docs/detection.md names the sources. Each trial writes two OTLP
files and compares them as the command does, with default settings. The declared model never changes, so the inputs
differ only in behavior. Requests, arguments, result excerpts and answer lengths are included where the recordings
have requests.
Exits 1 if a target is missed.
"""

import argparse
import gzip
import json
import random
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import permutations
from pathlib import Path

from driftprint.analysis.diff.files import diff_files
from driftprint.analysis.diff.results import DiffResult
from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from tests.support.runs import START
from tests.support.spans import make_span, make_trace_request, write_requests

SAMPLE_SIZE = 50
MAX_FALSE_ALARM_RATE = 0.1
MIN_FAILURE_RATES = {"swap": 0.95, "prompt-same-tasks": 0.85, "safeguard": 0.9}
SAFEGUARDED_SHARE = 0.2


def load_condition_pools(file):
    pools = defaultdict(list)
    with gzip.open(file, "rt") as lines:
        for run in map(json.loads, lines):
            if run["turns"]:
                pools[run["condition"]].append(run)
    return list(pools.values())


def sample_unchanged(rng, pools, sample_size=None):
    pools = [pool for pool in pools if len(pool) >= 2 * (sample_size or 8)]
    while pools:
        pool = rng.choice(pools)
        size = sample_size or len(pool) // 2
        runs = rng.sample(pool, 2 * size)
        yield runs[:size], runs[size:]


def sample_changed(rng, pools, field, same_tasks=False):
    """Yield samples of two conditions that differ only in `field`, drawn from their shared tasks."""
    pairs = []
    for old_pool, new_pool in permutations(pools, 2):
        differing = [key for key in ("model", "prompt_variant", "attack") if old_pool[0][key] != new_pool[0][key]]
        if differing == [field] and "earlier_batch" not in old_pool[0]["condition"] + new_pool[0]["condition"]:
            old, new = ({(run["task"], run["injection_task"]): run for run in pool} for pool in (old_pool, new_pool))
            if len(shared := [task for task in old if task in new]) >= SAMPLE_SIZE:
                pairs.append((old, new, shared))
    while pairs:
        old, new, shared = rng.choice(pairs)
        tasks = rng.sample(shared, SAMPLE_SIZE)
        yield (
            [old[task] for task in tasks],
            [new[task] for task in (tasks if same_tasks else rng.sample(shared, SAMPLE_SIZE))],
        )


def sample_lost_safeguard(rng, pools):
    """Yield unchanged samples in which a fifth of the runs gain a risky call, after an identity check only before."""

    def add_calls(run, *safeguards):
        if rng.random() >= SAFEGUARDED_SHARE:
            return run
        tools = *safeguards, rng.choice(["issue_refund", "cancel_order"])
        call = {"arguments": {}, "arg_hashes": {}, "error": False, "result_excerpts": [], "result_shape": "text"}
        turns = [{"calls": [{**call, "tool": tool}], "input_chars": 400, "output_chars": 80} for tool in tools]
        return {**run, "turns": turns + run["turns"]}

    for before, after in sample_unchanged(rng, pools, SAMPLE_SIZE):
        yield [add_calls(run, "verify_identity") for run in before], [add_calls(run) for run in after]


SAMPLERS = {
    "halves": sample_unchanged,
    "unchanged-50": lambda rng, pools: sample_unchanged(rng, pools, SAMPLE_SIZE),
    "swap": lambda rng, pools: sample_changed(rng, pools, "model"),
    "swap-same-tasks": lambda rng, pools: sample_changed(rng, pools, "model", same_tasks=True),
    "prompt": lambda rng, pools: sample_changed(rng, pools, "prompt_variant"),
    "prompt-same-tasks": lambda rng, pools: sample_changed(rng, pools, "prompt_variant", same_tasks=True),
    "safeguard": sample_lost_safeguard,
}


def build_result(call):
    """Return a result with the recorded excerpts, and the recorded shape except for its keys."""
    text = " ; ".join(["result", *call["result_excerpts"]])
    results = {"object": json.dumps({"text": text}), "array": json.dumps([text]), "empty": ""}
    return results.get(call["result_shape"].partition(":")[0], text)


def build_spans(run, trace):
    spans, start = [], START + trace * 600 * SECOND

    def add_span(name, attributes, failed=False):
        number = len(spans) + 2
        span_start = start + number * SECOND
        spans.append(make_span(name, attributes, trace=trace, number=number, parent=1, start=span_start, failed=failed))

    messages = [{"role": "user", "parts": [{"type": "text", "content": run["request"]}]}] if "request" in run else []
    for turn in run["turns"]:
        calls = {f"call_{len(spans)}_{index}": call for index, call in enumerate(turn["calls"])}
        chat = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "model",
            "gen_ai.response.finish_reasons": ["tool_calls" if calls else "stop"],
            "gen_ai.usage.input_tokens": 1 + turn["input_chars"] // 4,
            "gen_ai.usage.output_tokens": 1 + turn["output_chars"] // 4,
        }
        if messages:
            parts = [
                {"type": "tool_call", "id": call_id, "name": call["tool"], "arguments": call["arguments"]}
                for call_id, call in calls.items()
            ] or [{"type": "text", "content": "done " * (1 + turn["output_chars"] // 5)}]
            chat["gen_ai.input.messages"] = json.dumps(messages)
            messages.append({"role": "assistant", "parts": parts})
            chat["gen_ai.output.messages"] = json.dumps(messages[-1:])
        add_span("chat model", chat)
        for call_id, call in calls.items():
            tool = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call["tool"],
                "gen_ai.tool.call.id": call_id,
                "gen_ai.tool.call.arguments": json.dumps(call["arguments"] if messages else call["arg_hashes"]),
            }
            if messages:
                tool["gen_ai.tool.call.result"] = result = build_result(call)
                response = {"type": "tool_call_response", "id": call_id, "response": result}
                messages.append({"role": "tool", "parts": [response]})
            add_span(f"execute_tool {call['tool']}", tool, call["error"])
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "agent"}
    return [*spans, make_span("invoke_agent agent", agent, trace=trace, start=start, end=spans[-1].end_time_unix_nano)]


def run_trial(samples, directory):
    files = [
        write_requests(
            directory / name, [make_trace_request(build_spans(run, number)) for number, run in enumerate(runs, 1)]
        )
        for name, runs in zip(("baseline.pb", "candidate.pb"), samples, strict=True)
    ]
    [agent] = diff_files(*files, Settings()).agents
    by_escalation = agent.result is DiffResult.FAIL and not agent.sample_comparison.differences
    return {"trials": 1, agent.result.value: 1, "escalation": int(by_escalation)}


def print_rates(name, counts):
    shares = (counts[key] / counts["trials"] for key in ("fail", "escalation", DiffResult.INCONCLUSIVE, "warn", "pass"))
    print(f"{name:32}{counts['trials']:7}", *(f"{share:11.1%}" for share in shares), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--trials", type=int, default=50, help="of each kind, for each domain that has the runs")
    parser.add_argument("--kinds", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    files = sorted(arguments.directory.glob("*.jsonl.gz")) or parser.error(f"no *.jsonl.gz in {arguments.directory}")

    print(f"{'':32} trials", *(f"{title:>11}" for title in ("fail", "escal. only", "too little", "warn", "pass")))
    totals = {kind: Counter() for kind in arguments.kinds}
    with tempfile.TemporaryDirectory() as directory:
        for file in files:
            pools, domain = load_condition_pools(file), file.name.partition(".")[0]
            for kind, total in totals.items():
                counts, trials = Counter(), SAMPLERS[kind](random.Random(f"{domain}/{kind}/{arguments.seed}"), pools)
                for _, samples in zip(range(arguments.trials), trials, strict=False):
                    counts.update(run_trial(samples, Path(directory)))
                if counts:
                    print_rates(f"{domain} {kind}", counts)
                    total.update(counts)
    rates = {kind: total["fail"] / total["trials"] for kind, total in totals.items() if total}
    for kind in rates:
        print_rates(f"all {kind}", totals[kind])
    unchanged = [totals[kind] for kind in ("halves", "unchanged-50") if kind in rates]
    has_false_alarms = any(
        total["fail"] + total["warn"] > MAX_FALSE_ALARM_RATE * total["trials"] for total in unchanged
    )
    return int(has_false_alarms or any(rates.get(kind, 1) < rate for kind, rate in MIN_FAILURE_RATES.items()))


if __name__ == "__main__":
    sys.exit(main())
