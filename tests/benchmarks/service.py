"""Benchmarks of `serve`: idle cost, forwarding, added latency and a large fleet."""

import time
from statistics import median, quantiles

from tests.benchmarks.measurement import (
    create_export_stubs,
    format_reference_ratio,
    get_cpu_seconds,
    run_service,
    send_grpc,
    time_request,
    wait_until_idle,
)
from tests.benchmarks.workloads import SPANS_PER_REQUEST, batch_runs, generate_http_spans, generate_runs


def measure_idle():
    """With no traffic."""
    with run_service() as (service, _):
        time.sleep(3)
        start = get_cpu_seconds(service)
        time.sleep(10)
        yield "CPU", f"{(get_cpu_seconds(service) - start) / 10:.2%} of a core"
        yield "memory", _format_memory(service)


def measure_forwarding():
    """Spans that are not gen_ai, uncompressed."""
    requests = generate_http_spans(600)
    for protocol in "grpc", "http":
        with run_service("--forward", protocol) as (service, _):
            # Once there are agents, each other span's trace id must be looked at, in case it is an agent's parent.
            send_grpc(service, batch_runs(generate_runs(50)))
            start = get_cpu_seconds(service)
            send_grpc(service, requests)
            cpu_seconds = get_cpu_seconds(service) - start
        yield f"to a next hop over {protocol}", format_reference_ratio(requests, cpu_seconds, gzipped=False)


def measure_delay():
    """The latency that forwarding adds to a request of 512 agent spans, at 50% load."""

    def measure_latencies(address, requests, interval_seconds):
        export, start = create_export_stubs(address), time.monotonic()
        for number, (signal, body) in enumerate(requests):
            time.sleep(max(0, start + number * interval_seconds - time.monotonic()))
            send_time = time.monotonic()
            export[signal](body)
            yield (time.monotonic() - send_time) * 1000

    requests, calibration_count = batch_runs(generate_runs(100_000)), 600
    with run_service("--forward") as (service, backend):
        start = get_cpu_seconds(service)
        send_grpc(service, requests[:calibration_count], senders=4)
        wait_until_idle(service, open_runs=1)  # The last run is cut off.
        interval_seconds = 2 * (get_cpu_seconds(service) - start) / calibration_count
        forwarded_ms = list(measure_latencies(service.grpc, requests[calibration_count:], interval_seconds))
        direct_ms = median(measure_latencies(backend.url.removeprefix("grpc://"), requests[:50], 0))
    added = (
        f"median {median(forwarded_ms) - direct_ms:.1f} ms, p99 {quantiles(forwarded_ms, n=100)[98] - direct_ms:.1f} ms"
    )
    yield f"at {SPANS_PER_REQUEST / interval_seconds:,.0f} spans a second", added


def measure_fleet(agents=1000, runs_per_agent=300, open_runs=50_000):
    """With 1,000 agents of 300 runs each, and 50,000 open runs."""
    finished = agents * runs_per_agent
    with run_service() as (service, _):
        send_grpc(service, batch_runs(generate_runs(finished, agents)))
        send_grpc(service, batch_runs(spans[:-1] for spans in generate_runs(open_runs, agents, first=finished)))
        wait_until_idle(service, open_runs)
        yield "memory", f"{_format_memory(service)} (target 500)"
        send_grpc(service, batch_runs(generate_runs(agents, agents, first=2 * finished)))
        time.sleep(4)
        for state in "every agent", "nothing":
            yield f"/metrics after {state} changed", f"{time_request(service.get, '/metrics'):.2f} s"
        for path in "/", "/api/v1/agents":
            yield f"page {path}", f"{time_request(service.get, path):.2f} s"
        for name, terminate in ("kill -9", service.kill), ("SIGTERM", service.stop):
            terminate()
            start = time.perf_counter()
            service.start()
            yield f"restart after {name}", f"{time.perf_counter() - start:.1f} s"


def _format_memory(service):
    return f"{service.get_metric('process_resident_memory_bytes') / 2**20:.0f} MiB"


MEASURES = measure_idle, measure_forwarding, measure_delay, measure_fleet
