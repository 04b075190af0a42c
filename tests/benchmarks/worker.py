"""Benchmark of one real worker, with the Kafka broker that `.ci/run` installs."""

import random
import time

from driftprint.model.run import SECOND
from tests.benchmarks.measurement import get_cpu_seconds, measure_ingest_cpu, run_service, temporary_directory
from tests.benchmarks.workloads import batch_runs
from tests.support import kafka, traffic
from tests.support.programs import wait_until
from tests.support.runs import START

AGENT_COUNT, PARTITION_COUNT = 100, 12
SCRIPTS = ("look backup migrate", "look check report", "search read answer")
WARM_UP_RUNS, BACKLOG_RUNS, RUNS_PER_SECOND, RATE_LIMITED_RUNS = 10_000, 20_000, 1_000, 20_000


def encode_run(number):
    script, agent = random.Random(number).choice(SCRIPTS), f"agent-{number % AGENT_COUNT}"
    return traffic.encode_run_spans(script, agent, number, START + number * SECOND // 10)


class TraceProducer:
    """Writes one record per trace, as the Collector does."""

    def __init__(self, broker):
        self._producer = broker.create_producer({"compression.type": "zstd", "linger.ms": 100, "log_level": 0})
        self.sent_count = 0

    def send_runs(self, run_count):
        for number in range(self.sent_count, self.sent_count + run_count):
            (body,) = traffic.batch_requests(encode_run(number))
            self._producer.produce("otlp_spans", body, traffic.make_trace_id(number))
        self._producer.flush()
        self.sent_count += run_count

    def send_at_fixed_rate(self, run_count):
        start = time.monotonic()
        for interval_index in range(10 * run_count // RUNS_PER_SECOND):
            self.send_runs(RUNS_PER_SECOND // 10)
            time.sleep(max(0, start + interval_index / 10 - time.monotonic()))


def wait_for_runs(worker, count):
    """Poll every five seconds, because scrapes add to the measured CPU time."""
    wait_until(lambda: time.sleep(5) or sum(worker.get_run_counts().values()) >= count, timeout_seconds=900)


def get_internal_topic_bytes(directory):
    return sum(file.stat().st_size for file in directory.glob("data/*driftprint*/*.log"))


def measure_serve_rate():
    """Return the runs per CPU-second of `serve` on the same runs, in requests of 512 spans."""
    with run_service() as (service, _):
        measure_ingest_cpu(service, batch_runs(map(encode_run, range(WARM_UP_RUNS))))
        requests = batch_runs(map(encode_run, range(WARM_UP_RUNS, WARM_UP_RUNS + BACKLOG_RUNS)))
        return BACKLOG_RUNS / measure_ingest_cpu(service, requests)


def measure_worker():
    """With 100 agents on 12 partitions, and one record for each run of eight spans."""
    with temporary_directory() as directory, kafka.start_broker(directory) as broker:
        serve_rate = measure_serve_rate()
        kafka_settings = {
            "brokers": [broker.address],
            "partitions": PARTITION_COUNT,
            "history": str(directory / "history"),
        }
        with kafka.WorkerProcess(directory / "worker", settings={"kafka": kafka_settings}) as worker:
            producer = TraceProducer(broker)
            producer.send_runs(WARM_UP_RUNS)
            wait_for_runs(worker, producer.sent_count)
            for name, send, run_count in (
                ("backlog", producer.send_runs, BACKLOG_RUNS),
                ("paced", producer.send_at_fixed_rate, RATE_LIMITED_RUNS),
            ):
                cpu, written = get_cpu_seconds(worker), get_internal_topic_bytes(directory)
                send(run_count)
                wait_for_runs(worker, producer.sent_count)
                cpu, written = get_cpu_seconds(worker) - cpu, get_internal_topic_bytes(directory) - written
                yield (
                    name,
                    f"{run_count / cpu / serve_rate:5.2f} times `serve` (target 0.67); "
                    f"{run_count / cpu:,.0f} runs per CPU-second; {written / run_count:,.0f} internal bytes per run",
                )
            cpu = get_cpu_seconds(worker)
            time.sleep(10)
            yield "idle", f"{(get_cpu_seconds(worker) - cpu) / 10:.1%} of a core"
            yield "memory", f"{worker.get_metric('process_resident_memory_bytes') / 2**20:.0f} MiB"


MEASURES = (measure_worker,)
