"""False alarm rates and detection delays on recorded runs of real agents, compared with standard methods.

python -m tests.benchmarks.detection DIRECTORY [methods | quiet | long | diff | cost]... [--seed N] [--streams N]
"""

import argparse
import gc
import random
import time
import tracemalloc
from collections import Counter, defaultdict
from functools import cache
from math import inf
from pathlib import Path
from statistics import mean, median

import msgspec
import numpy as np

from driftprint.config.root import Settings
from driftprint.detection.drift.monitor import DriftMonitor
from driftprint.detection.drift.monitor_state import DriftMonitorState
from driftprint.detection.drift.permutation_test import compare_samples
from driftprint.detection.signature.risk import get_tool_risk
from driftprint.model.findings import FindingLabel
from driftprint.pipeline.profile.profiler import Profiler
from tests.benchmarks import detection_streams as streams
from tests.benchmarks.detection_reference_methods import REFERENCE_METHODS
from tests.detection.drift.monitoring import feed_runs, get_labels, iter_segments

SETTINGS = Settings()
FALSE_ALARM_RATE = 0.02
"""Each reference method's threshold is set so that it alarms on this share of unchanged streams."""


@cache
def get_risk(tool):
    return get_tool_risk(tool, SETTINGS.risk)


def create_monitor():
    return DriftMonitor.from_runs(SETTINGS.drift, get_risk)


def find_first_alarm(runs, anomaly_scores=None):
    """Return the index of the run that opens the first incident, or infinity. Collect all `anomaly_scores` if given."""
    monitor, alarm_index, run_count = create_monitor(), inf, 0
    for segment in iter_segments(monitor, list(runs)):
        run_count += len(segment)
        monitor.events.clear()
        if monitor.incident:
            alarm_index = min(alarm_index, run_count - 1)
        if anomaly_scores is not None:
            anomaly_scores += segment
        elif alarm_index < inf:
            break
    return alarm_index


def draw_pools(options, rng, kind=None):
    """Yield `options.streams` pools from each domain, or pairs of pools for a `kind` of change."""
    for domain in options.domains:
        if kind:
            choices = streams.load_pool_pairs(options.directory, domain, kind, options.min_runs)
        else:
            choices = list(streams.load_pools(options.directory, domain, options.min_runs).values())
        if choices:
            yield from rng.choices(choices, k=options.streams)


def format_delays(delays):
    median_delay = median(delays)
    return f"{'never' if median_delay == inf else f'{median_delay:g}'}, {mean(delay < inf for delay in delays):.0%}"


def compare_methods(options, rng):
    """Print the median delay and the share detected within 200 runs. An alarm before the change is a miss."""
    lead_in, alarm_indexes, statistics, auc_values = options.lead_in, defaultdict(list), defaultdict(list), []

    def evaluate_stream(kind, recordings, anomaly_scores=None):
        runs = list(streams.convert_to_runs(rng, recordings))
        alarm_indexes[kind].append(find_first_alarm(runs, anomaly_scores))
        for name, method in REFERENCE_METHODS.items():
            statistics[name, kind].append(method(runs, lead_in))

    for sample_stream in streams.sample_stationary, streams.sample_shifting_mix:
        for pool in draw_pools(options, rng):
            evaluate_stream("unchanged", sample_stream(rng, pool, lead_in))
    for kind, share in streams.CHANGED_SHARE.items():
        for before, after in draw_pools(options, rng, kind):
            recordings = streams.sample_abrupt_change(rng, before, after, lead_in, share)
            evaluate_stream(kind, recordings, anomaly_scores := [] if kind == "hijack" else None)
            if anomaly_scores:
                scores = np.array(anomaly_scores[lead_in:])
                is_hijacked = np.array([run.is_hijacked for run in recordings[lead_in:]])
                auc_values.append(np.mean(np.sign(scores[is_hijacked, None] - scores[~is_hijacked]) + 1) / 2)

    kinds = [kind for kind in streams.CHANGED_SHARE if alarm_indexes[kind]]
    print("method", f"false alarms in {len(alarm_indexes['unchanged'])} streams", *kinds, sep=" | ")
    for name in REFERENCE_METHODS:
        threshold = np.quantile([values.max() for values in statistics[name, "unchanged"]], 1 - FALSE_ALARM_RATE)
        alarms = [[values > threshold for values in statistics[name, kind]] for kind in kinds]
        delays = [[int(flags.argmax()) + 1 if flags.any() else inf for flags in column] for column in alarms]
        print(name, f"{FALSE_ALARM_RATE:.0%}", *map(format_delays, delays), sep=" | ")
    delays = [[index - lead_in + 1 if index >= lead_in else inf for index in alarm_indexes[kind]] for kind in kinds]
    false_alarm_rate = mean(index < inf for index in alarm_indexes["unchanged"])
    print("Driftprint", f"{false_alarm_rate:.1%}", *map(format_delays, delays), sep=" | ")
    if auc_values:
        print(f"AUC of the anomaly score for hijacked runs: {mean(auc_values):.3f}")


def measure_false_alarms(options, rng):
    """Print the incidents on harder unchanged streams, and the escalations on stationary ones."""

    def report_incidents(name, recordings):
        alarms = [find_first_alarm(streams.convert_to_runs(rng, stream)) < inf for stream in recordings]
        print(f"{name}: an incident on {sum(alarms)} of {len(alarms)} streams")

    pools = list(streams.load_pools(options.directory, "workbench").values()) * options.streams
    report_incidents("workbench, no run twice", (streams.sample_without_replacement(rng, pool) for pool in pools))
    for odds in 4, 9:
        nights = (streams.sample_diurnal(rng, pool, options.lead_in, odds=odds) for pool in draw_pools(options, rng))
        report_incidents(f"first night, {odds} to 1", nights)
    counts = Counter()
    for pool in draw_pools(options, rng):
        runs = list(streams.convert_to_runs(rng, streams.sample_stationary(rng, pool, options.lead_in)))
        findings = Profiler(SETTINGS).add_runs(runs).findings
        escalations = [finding for finding in findings if finding.label == FindingLabel.ESCALATION]
        late_escalations = [finding for finding in escalations if finding.time > runs[options.lead_in].start]
        for period, selected in ("at any time", escalations), ("after the lead-in", late_escalations):
            counts.update({f"{finding.severity} escalation {period}" for finding in selected})
        counts["stationary streams"] += 1
    print(*(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")


def measure_long_streams(options, rng):
    """Print the incidents in 100,000 runs of each kind and domain, and the delay for gradual model changes."""
    single_stream = argparse.Namespace(**vars(options) | {"streams": 1})
    for sample_stream in streams.sample_stationary, streams.sample_diurnal, streams.sample_shifting_mix:
        incident_counts = []
        for pool in draw_pools(single_stream, rng):
            runs = streams.convert_to_runs(rng, sample_stream(rng, pool, options.lead_in, 100_000))
            incident_counts.append(get_labels(feed_runs(create_monitor(), runs)).count(FindingLabel.DRIFTED))
        print(f"{sample_stream.__name__}, 100,000 runs: incidents by domain {incident_counts}")
    ramps = (streams.sample_gradual_change(rng, *pair, options.lead_in) for pair in draw_pools(options, rng, "swap"))
    delays = [find_first_alarm(streams.convert_to_runs(rng, ramp)) - options.lead_in for ramp in ramps]
    print("ramp:", format_delays(delays))


def measure_permutation_test(options, rng):
    def report_verdicts(name, sample_pairs):
        run_pairs = ([list(streams.convert_to_runs(rng, side)) for side in pair] for pair in sample_pairs)
        counts = Counter(compare_samples(*pair).verdict for pair in run_pairs)
        shares = (f"{count / counts.total():.1%} {verdict}" for verdict, count in counts.items())
        print(f"{name}, {counts.total()} times:", *shares)

    shuffled = (streams.sample_without_replacement(rng, pool) for pool in draw_pools(options, rng))
    report_verdicts("random halves", ((pool[::2], pool[1::2]) for pool in shuffled))
    for kind, size in ("swap", 50), ("swap", 20), ("prompt", 50):
        if pairs := list(draw_pools(options, rng, kind)):
            samples = ([rng.sample(pool, min(size, len(pool))) for pool in pair] for pair in pairs)
            report_verdicts(f"{kind}, up to {size} a side", samples)


def measure_cost(options, rng):
    """Print the CPU time and memory of one monitor, on the domain with the highest path diversity."""
    pools = streams.load_pools(options.directory, "workbench").values()
    run_lists = [list(streams.convert_to_runs(rng, rng.choices(pool, k=4000), interval_seconds=600)) for pool in pools]

    def measure_microseconds(monitors, start, stop):
        start_time = time.process_time()
        for monitor, runs in zip(monitors, run_lists, strict=True):
            feed_runs(monitor, runs[start:stop])
        return (time.process_time() - start_time) * 1e6 / len(monitors) / (stop - start)

    measure_microseconds([create_monitor() for _ in pools], 0, 4000)  # Warms the caches that agents share.
    monitors = [create_monitor() for _ in pools]
    print(f"µs a run while the baseline grows: {measure_microseconds(monitors, 0, 1500):.0f}")
    print(f"µs a run once it is frozen: {measure_microseconds(monitors, 1500, 4000):.0f}")
    states = [msgspec.msgpack.encode(monitor.get_state()) for monitor in monitors]
    start_time = time.process_time()
    for state in states:
        DriftMonitor(SETTINGS.drift, get_risk, msgspec.msgpack.decode(state, type=DriftMonitorState))
    milliseconds = (time.process_time() - start_time) * 1e3 / len(states)
    print(f"saved: {mean(map(len, states)) / 1e3:.0f} kB, restored in {milliseconds:.1f} ms")
    tracemalloc.start()
    measure_microseconds(monitors := [create_monitor() for _ in pools], 0, 1500)
    gc.collect()
    print(f"in memory: {tracemalloc.get_traced_memory()[0] / len(monitors) / 1e3:.0f} kB")
    tracemalloc.stop()


BENCHMARKS = {
    "methods": compare_methods,
    "quiet": measure_false_alarms,
    "long": measure_long_streams,
    "diff": measure_permutation_test,
    "cost": measure_cost,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="contains DOMAIN.jsonl.gz")
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--domains", nargs="+", default=streams.DOMAINS)
    parser.add_argument("--streams", type=int, default=30, help="streams per kind and domain")
    parser.add_argument("--lead-in", type=int, default=300, help="runs before the change")
    parser.add_argument("--min-runs", type=int, default=80, help="conditions with fewer runs are excluded")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.benchmarks:
        BENCHMARKS[name](options, random.Random(f"{name}/{options.seed}"))


if __name__ == "__main__":
    main()
