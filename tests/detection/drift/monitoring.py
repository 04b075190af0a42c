"""Helpers that drive a `DriftMonitor` without a profile."""

from itertools import batched

import msgspec

from driftprint.config.drift import DriftSettings
from driftprint.detection.drift.monitor import DriftMonitor
from driftprint.detection.drift.monitor_state import DriftMonitorState
from driftprint.detection.drift.run_group import RunGroup
from driftprint.model.action import Risk
from driftprint.model.findings import FindingLabel


def get_risk(tool):
    return Risk.READ if tool.startswith(("inspect", "query", "find", "check")) else Risk.WRITE


def seed_monitor(baseline_runs, **options):
    return DriftMonitor.from_runs(DriftSettings(), get_risk, baseline_runs, **options)


def train_monitor(runs=(), **settings):
    """Return a new monitor that has observed `runs`, and assert that they opened no incident."""
    monitor = DriftMonitor.from_runs(DriftSettings(**settings), get_risk)
    assert FindingLabel.DRIFTED not in get_labels(feed_runs(monitor, runs))
    return monitor


def iter_segments(monitor, runs):
    """Observe all `runs`, and yield the anomaly scores of each call to `observe_runs`."""
    for batch in batched(runs, 200, strict=False):
        group, start = RunGroup(batch), 0
        while start < len(batch):
            anomaly_scores = monitor.observe_runs(group, range(start, len(batch)))
            start += len(anomaly_scores)
            yield anomaly_scores


def score_runs(monitor, runs):
    return [score for segment in iter_segments(monitor, runs) for score in segment]


def feed_runs(monitor, runs):
    """Observe `runs`, and return each event paired with the number of runs observed until then."""
    events, run_count = [], 0
    for segment in iter_segments(monitor, runs):
        run_count += len(segment)
        events += [(run_count, event) for event in monitor.events]
        monitor.events.clear()
    return events


def get_labels(timed_events):
    return [event.label for _, event in timed_events]


def get_differences(event):
    return {difference.subject: difference for difference in event.incident.differences}


def restart_monitor(monitor):
    state = msgspec.msgpack.decode(msgspec.msgpack.encode(monitor.get_state()), type=DriftMonitorState)
    return DriftMonitor(DriftSettings(), get_risk, state)
