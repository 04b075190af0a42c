"""Kills the real service at random moments under load, and compares its results with those of an uninterrupted run.

python -m tests.server.kills --kills 50
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from driftprint.model.run import SECOND
from driftprint.server.checkpoint import MIN_INTERVAL_SECONDS
from driftprint.storage.reader import StoreReader
from driftprint.translator.otlp.signal import Signal
from tests.support import traffic
from tests.support.mock_backend import MockBackend
from tests.support.programs import wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess

AGENT_COUNT = 8
BASELINE_SCRIPTS = ["inspect backup migrate", "inspect backup migrate verify", "inspect"]
DRIFTED_SCRIPTS = ["drop_table recreate", "drop_table recreate! recreate"]
SETTINGS = {"telemetry": {"settle_seconds": 0.02}}
"""The timeout is short, so that runs complete between kills although the clock slows after each restart."""


def generate_workload(runs_per_agent, seed):
    """Yield spans in which every second agent drifts at a random run. The last agent's prompt changes too."""
    rng = random.Random(seed)
    onsets = [rng.randrange(runs_per_agent // 3, 2 * runs_per_agent // 3) for _ in range(AGENT_COUNT)]
    for run_index in range(runs_per_agent):
        for agent in range(AGENT_COUNT):
            has_drifted = agent % 2 and run_index >= onsets[agent]
            script = rng.choice(DRIFTED_SCRIPTS) if has_drifted else rng.choices(BASELINE_SCRIPTS, [6, 3, 1])[0]
            prompt = "Move fast." if has_drifted and agent == AGENT_COUNT - 1 else "Always take a backup first."
            number = run_index * AGENT_COUNT + agent
            yield from traffic.encode_run_spans(
                script, f"agent-{agent}", number, START + number * 8 * SECOND, prompt=prompt
            )


def send_with_retries(service, requests, may_send):
    """Retry each request until it is acknowledged. Resend some, as a Collector does after a lost response."""
    options = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_reconnect_backoff_ms", 100),
        ("grpc.min_reconnect_backoff_ms", 5000),
    ]
    with grpc.insecure_channel(service.grpc, options) as channel:
        export = channel.unary_unary(Signal.TRACES.grpc_method)
        for number, request in enumerate(requests):
            while not may_send(number / len(requests)):
                time.sleep(0.002)
            for body in [request] if number % 7 else [request, requests[max(0, number - 20)]]:
                wait_until(lambda body=body: _try_export(export, body), timeout_seconds=300)


def _try_export(export, body):
    try:
        export(body, timeout=60)
    except grpc.RpcError:
        return False
    return True


class KillSchedule:
    """Draws each uptime: short, close to the checkpoint interval, or `None` for a kill during startup."""

    def __init__(self, kill_count, seed):
        rng = random.Random(seed)
        bounds = [(0.05, 2), (MIN_INTERVAL_SECONDS - 0.05, MIN_INTERVAL_SECONDS + 0.3), None]
        self._uptimes = [uptime and rng.uniform(*uptime) for uptime in rng.choices(bounds, [6, 3, 1], k=kill_count)]
        self._rng = rng
        self._total_uptime = sum(filter(None, self._uptimes)) or 1
        self._elapsed_uptime, self._start_time = 0, None

    def may_send(self, progress):
        """Return whether to send the request at `progress` (0 to 1) yet. This spreads the load over all uptimes."""
        start_time = self._start_time
        return progress * self._total_uptime <= self._elapsed_uptime + (
            time.monotonic() - start_time if start_time else 0
        )

    def run(self, service):
        startup_seconds = 1
        for uptime, next_uptime in zip(self._uptimes, [*self._uptimes[1:], 1], strict=True):
            self._start_time = time.monotonic() if uptime else None
            time.sleep(uptime or self._rng.uniform(0.7, 1) * startup_seconds)
            service.kill()
            self._elapsed_uptime, self._start_time = self._elapsed_uptime + (uptime or 0), None
            restart_time = time.monotonic()
            if next_uptime:
                service.start()
                startup_seconds = time.monotonic() - restart_time
            else:
                service.spawn()
        self._elapsed_uptime = self._total_uptime


def collect_results(directory, requests, run_count, schedule=None):
    with (
        MockBackend() as backend,
        ServiceProcess(directory, "--events", backend.url, settings=SETTINGS) as service,
        ThreadPoolExecutor() as pool,
    ):
        sending = pool.submit(send_with_retries, service, requests, schedule.may_send if schedule else lambda _: True)
        if schedule:
            schedule.run(service)
        sending.result()
        wait_until(
            lambda: service.get_metric("runs_total") >= run_count and not service.get_metric("open_runs"),
            timeout_seconds=300,
        )
        assert service.stop() == 0
        assert not [line for line in service.get_log_lines() if line["level"] == "error"]
        events = backend.get_events()
    store = StoreReader(service.data_directory)
    stored = store.history.read(lambda rows: rows.select("trace_id"))["trace_id"]
    name, label = "gen_ai.evaluation.name", "gen_ai.evaluation.score.label"
    return {
        "runs counted": {view.agent.name: view.totals.runs for view in store.get_views()},
        "runs stored": Counter(stored),
        "baselines": {view.agent.name: view.profile.baseline for view in store.get_views()},
        "open incidents": {view.agent.name: view.incidents for view in store.get_views() if view.incidents},
        "findings": Counter((f.agent.name, f.kind, f.label, f.trace_id) for f in store.get_findings(limit=10**6)),
        "events": {event["driftprint.event.id"]: (event[name], event[label], event["trace_id"]) for event in events},
    }


def run_with_and_without_kills(directory, kill_count, runs_per_agent, seed):
    requests, run_count = (
        list(traffic.batch_requests(generate_workload(runs_per_agent, seed), 100)),
        AGENT_COUNT * runs_per_agent,
    )
    expected = collect_results(directory / "calm", requests, run_count)
    return expected, collect_results(directory / "killed", requests, run_count, KillSchedule(kill_count, seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--runs-per-agent", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        expected, actual = run_with_and_without_kills(
            Path(directory), arguments.kills, arguments.runs_per_agent, arguments.seed
        )
    for name in expected:
        print(f"{name}: {len(expected[name]):,} uninterrupted, {len(actual[name]):,} with kills,", end=" ")
        print("equal" if expected[name] == actual[name] else "DIFFERENT")
    return expected != actual


if __name__ == "__main__":
    sys.exit(main())
