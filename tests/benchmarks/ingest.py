"""The CPU cost of `serve` for agents' spans, with default settings."""

from statistics import median

from driftprint.translator.otlp.request import JSON_MEDIA_TYPE, PROTOBUF_MEDIA_TYPE
from tests.benchmarks.measurement import SHORT_TIMEOUTS, format_reference_ratio, measure_reference, measure_service_cpu
from tests.benchmarks.workloads import (
    RUNS,
    add_canary,
    batch_by_pod,
    batch_runs,
    generate_runs,
    generate_unique_scripts,
    replay_capture,
)
from tests.receiver.files.encoding import encode_json
from tests.support import captures


def measure_interfaces():
    """The same spans, without content, through the other receivers and exporters."""
    requests = batch_runs(generate_runs(RUNS))
    json_requests = [(signal, encode_json(body)) for signal, body in requests]
    yield "over gRPC, and forwarded", format_reference_ratio(requests, measure_service_cpu(requests, "--forward"))
    yield (
        "over HTTP as protobuf",
        format_reference_ratio(requests, measure_service_cpu(requests, media_type=PROTOBUF_MEDIA_TYPE)),
    )
    yield (
        "over HTTP as JSON",
        format_reference_ratio(requests, measure_service_cpu(json_requests, media_type=JSON_MEDIA_TYPE)),
    )


def measure_growth():
    """CPU for each run, as the workload changes."""
    workloads = {
        "20 agents": (RUNS, {}, batch_runs),
        "ten times the runs": (10 * RUNS, {}, batch_runs),
        "1,000 agents, 260 runs each": (10 * RUNS, {"agents": 1000}, batch_runs),
        "every signature new": (RUNS, {"scripts": generate_unique_scripts()}, batch_runs),
        "a canary for each agent": (RUNS, {}, lambda runs: batch_runs(add_canary(runs))),
        "from 300 pods": (RUNS, {}, batch_by_pod),
    }
    first_seconds = None
    for name, (runs, options, make_requests) in workloads.items():
        seconds = measure_service_cpu(make_requests(generate_runs(runs, **options))) / runs
        first_seconds = first_seconds or seconds
        yield name, f"{seconds * 1e6:6,.0f} µs, {seconds / first_seconds:.1f} times the first"


def measure_dialects():
    """Each library's capture, replayed to 40,000 spans."""
    ratios = []
    for name in captures.CAPTURE_NAMES:
        requests = list(replay_capture(name, 80))
        seconds = measure_service_cpu(requests, settings=SHORT_TIMEOUTS)
        ratios.append(measure_reference(requests)[1] / seconds)
        yield name, f"ratio {ratios[-1]:.2f}"
    yield "all", f"ratio {min(ratios):.2f} to {max(ratios):.2f}, median {median(ratios):.2f}"


MEASURES = measure_interfaces, measure_growth, measure_dialects
