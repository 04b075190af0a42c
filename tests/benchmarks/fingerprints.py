"""Measures the false-positive and false-negative rates of fingerprint changes.

    python -m tests.benchmarks.fingerprints [--agents 27] [--seed 2000] [KIND...]

Each agent runs unchanged for 150 runs. It then gets one change, for all of its traffic or as a canary, and 150 more.
"""

import argparse
from collections import Counter
from statistics import median

from driftprint.config.root import Settings
from driftprint.detection.fingerprint.fingerprinter import Fingerprinter
from driftprint.detection.fingerprint.version_policy import LEARNING_RUNS, MIN_RECURRENCES
from tests.benchmarks.fingerprint_agents import EDITS, VaryingAgent
from tests.support.runs import make_run

RUN_COUNT = 150
KINDS = [
    "nothing",
    "time",
    "name",
    "name, few users",
    "name, sessions",
    "name, lowercase",
    "name, lowercase, few users",
    "name, Chinese",
    "edit next to the name",
    "edit next to the name, lowercase",
    "balance",
    "retrieval",
    "retrieval, Chinese",
    "memory, sessions",
    "memory, few users",
    "time, name, retrieval, one line",
    "dynamic tools",
    "max_tokens",
    "missing components, name",
    "graph",
    "graph, shared preamble",
    "graph, name, retrieval",
    "graph, no content",
]


def simulate_agent(agent, edited_share):
    """Return the indexes of the runs that invalidate a profile, and the number of digests that differ by mistake."""
    fingerprinter, versions, invalidations, digests = Fingerprinter(Settings()), [], [], []
    for index in range(2 * RUN_COUNT):
        is_edited = index >= RUN_COUNT and agent.random.random() < edited_share
        run = make_run("", minute=index, configuration=agent.make_configuration(index, is_edited))
        fingerprint = fingerprinter.observe_run(run)
        digests.append(fingerprint.digest)
        if (version := fingerprint.behavior).established and version not in versions:
            if versions and versions[-1].run_count >= MIN_RECURRENCES:
                invalidations.append(index)
            versions.append(version)
    unchanged = digests[LEARNING_RUNS:RUN_COUNT]
    return invalidations, len(unchanged) - max(Counter(unchanged).values())


def measure_variation(kinds, agent_count, seed, verbose):
    edits = EDITS[:2] if "edit next to the name" in kinds else EDITS[4:] if "no content" in kinds else EDITS
    false_count = duplicate_count = unstable_count = 0
    misses_by_share, delays = dict.fromkeys((1, 0.5, 0.05), 0), []
    for index in range(agent_count):
        edit = edits[index % len(edits)]
        for share in misses_by_share:
            # A canary at 5% has about 7 runs, and in a graph fewer of them reach the edit.
            invalidations, unstable = simulate_agent(VaryingAgent(kinds, seed + index, edit), share)
            detections = [run_index - RUN_COUNT + 1 for run_index in invalidations if run_index >= RUN_COUNT]
            misses_by_share[share] += not detections
            if share == 1:
                false_count += len(detections) < len(invalidations)
                duplicate_count += len(detections) > 1
                unstable_count += unstable
                delays += detections[:1]
            if verbose and share > 0.1 and (len(invalidations) != 1 or not detections):
                print(f"  seed {seed + index}, {edit}, share {share}: {invalidations}")
    unstable_rate = f"{unstable_count / agent_count / (RUN_COUNT - LEARNING_RUNS):.1%}"
    cells = false_count, unstable_rate, *misses_by_share.values(), duplicate_count, median(delays or [0])
    print(f"| {', '.join(kinds)} | " + " | ".join(map(str, cells)) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--agents", type=int, default=27)
    parser.add_argument("--seed", type=int, default=2000)
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    print("| What varies | False | Unstable digests | Missed | At 50% | At 5% | Reported twice | Median runs |")
    print("|---" * 8 + "|")
    for kinds in arguments.kinds:
        measure_variation(kinds.split(", "), arguments.agents, arguments.seed, arguments.verbose)


if __name__ == "__main__":
    main()
