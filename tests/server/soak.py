"""Soak test: sends the real service a long stream of runs and samples its memory.

python -m tests.server.soak --spans 5000000
"""

import argparse
import random
import sys
import tempfile
from itertools import count, islice
from pathlib import Path
from statistics import median

import grpc

from driftprint.model.run import SECOND
from driftprint.translator.otlp.signal import Signal
from tests.support import traffic
from tests.support.mock_backend import MockBackend
from tests.support.programs import wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess

AGENT_COUNT = 20
TOOLS = ["search", "read_order", "read_user", "check_stock", "update_order", "notify"]
SAMPLE_COUNT = 20
MAX_GROWTH_RATIO = 1.1


def generate_spans():
    """Yield an infinite stream of runs whose paths follow a Zipf distribution."""
    rng = random.Random(1)
    scripts = [" ".join(rng.choices(TOOLS, k=rng.randint(1, 5))) for _ in range(200)]
    weights = [1 / rank**1.5 for rank in range(1, len(scripts) + 1)]
    for number in count():
        [script] = rng.choices(scripts, weights)
        yield from traffic.encode_run_spans(
            script, f"agent-{number % AGENT_COUNT}", number, START + number * 2 * SECOND
        )


def run_soak(directory, span_count):
    """Yield samples of the sent span count, the resident memory in MiB and the database size in MiB."""
    requests, requests_per_sample = (
        traffic.batch_requests(generate_spans()),
        max(1, round(span_count / 512 / SAMPLE_COUNT + 0.5)),
    )
    with MockBackend() as backend, ServiceProcess(directory, "--forward", backend.url) as service:
        channel = grpc.insecure_channel(service.grpc, [("grpc.enable_http_proxy", 0)])
        export = channel.unary_unary(Signal.TRACES.grpc_method)
        for sample in range(1, SAMPLE_COUNT + 1):
            for request in islice(requests, requests_per_sample):
                wait_until(lambda request=request: not export.future(request).exception())
                backend.received.clear()
            database_size = sum(file.stat().st_size for file in service.data_directory.glob("*.db*"))
            yield (
                sample * requests_per_sample * 512,
                service.get_metric("process_resident_memory_bytes") / 2**20,
                database_size / 2**20,
            )
        assert service.get_metric("spans_total", result="analyzed") == SAMPLE_COUNT * requests_per_sample * 512
        assert service.get_metric("errors_total") == service.get_metric("events_total", result="dropped") == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=5_000_000)
    memory_samples = []
    with tempfile.TemporaryDirectory() as directory:
        for span_count, resident_mib, database_size in run_soak(Path(directory), parser.parse_args().spans):
            print(
                f"{span_count:>12,} spans  {resident_mib:5.0f} MiB resident  {database_size:5.0f} MiB in SQLite",
                flush=True,
            )
            memory_samples.append(resident_mib)
    middle, last = (
        median(memory_samples[SAMPLE_COUNT * 2 // 5 : SAMPLE_COUNT * 3 // 5]),
        median(memory_samples[SAMPLE_COUNT * 4 // 5 :]),
    )
    print(f"The middle fifth took {middle:.0f} MiB and the last {last:.0f} MiB.")
    return last > MAX_GROWTH_RATIO * middle


if __name__ == "__main__":
    sys.exit(main())
