"""The reference workload, and helpers that drive and time real processes."""

import gzip
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from driftprint.translator.otlp.signal import Signal
from tests.support.mock_backend import MockBackend
from tests.support.programs import DRIFTPRINT, wait_until
from tests.support.service import ServiceProcess

SHORT_TIMEOUTS = {"telemetry": {"straggler_seconds": 2, "timeout_seconds": 2}}
"""Replayed captures share their call ids and times, so some lone calls wait for a partner until the timeout."""


def measure_reference(requests, gzipped=True):
    """Return the span count, and the CPU seconds to unpack spans and log records with the stock protobuf classes."""
    bodies = [(signal, gzip.compress(body, 1) if gzipped else body) for signal, body in requests]
    spans, start = 0, time.process_time()
    for signal, body in bodies:
        body = gzip.decompress(body) if gzipped else body
        if signal is Signal.LOGS:
            for group in ExportLogsServiceRequest.FromString(body).resource_logs:
                for record in (record for scope in group.scope_logs for record in scope.log_records):
                    values = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in record.attributes}
                    _ = record.trace_id, record.span_id, record.time_unix_nano, record.body, values
            continue
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in group.scope_spans:
                for record in scope.spans:
                    values = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in record.attributes}
                    _ = record.trace_id, record.span_id, record.parent_span_id, record.start_time_unix_nano, values
                    spans += 1
    return spans, time.process_time() - start


def format_reference_ratio(requests, seconds, gzipped=True):
    spans, reference_seconds = measure_reference(requests, gzipped)
    return f"{spans / seconds:9,.0f} spans per CPU-second, ratio {reference_seconds / seconds:.2f}"


@contextmanager
def temporary_directory():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@contextmanager
def run_service(flag="--events", protocol="grpc", **options):
    """Run the real service, and a mock backend for the destination that `flag` sets."""
    with (
        temporary_directory() as directory,
        MockBackend(protocol) as backend,
        ServiceProcess(directory, flag, backend.url, **options) as service,
    ):
        yield service, backend


def get_cpu_seconds(service):
    return time.clock_gettime((~service.process.pid << 3) | 2)  # Linux's CPU clock of another process


def create_export_stubs(address, gzipped=False):
    compression = grpc.Compression.Gzip if gzipped else None
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)], compression)
    return {signal: channel.unary_unary(signal.grpc_method) for signal in Signal}


def send_grpc(service, requests, senders=1, gzipped=False):
    export = create_export_stubs(service.grpc, gzipped)

    def send_until_accepted(request):
        signal, body = request
        wait_until(lambda: not export[signal].future(body).exception())

    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(send_until_accepted, requests))


def wait_until_idle(service, open_runs=0):
    while service.get_metric("open_runs") > open_runs or service.get_metric("backlog_bytes"):
        time.sleep(1)


def send_http(service, requests, media_type):
    headers = {"content-type": media_type, "content-encoding": "gzip"}
    for signal, body in requests:
        service.send_http(gzip.compress(body, 1), signal, headers).raise_for_status()


def measure_ingest_cpu(service, requests, senders=1, media_type=None):
    """Return the CPU seconds from gzipped requests to stored runs and exported events. `media_type` selects HTTP."""
    start = get_cpu_seconds(service)
    if media_type:
        send_http(service, requests, media_type)
    else:
        send_grpc(service, requests, senders, gzipped=True)
    wait_until_idle(service)
    idle_time = time.time()
    # A checkpoint comes within five seconds of a step, unless there was one after the last.
    while service.get_metric("last_checkpoint_timestamp_seconds") < idle_time and time.time() < idle_time + 5:
        time.sleep(1)
    return get_cpu_seconds(service) - start


def measure_service_cpu(requests, flag="--events", settings=None, command=DRIFTPRINT, **send_options):
    """Return the result of `measure_ingest_cpu` for a new service."""
    with run_service(flag, settings=settings, command=command) as (service, _):
        return measure_ingest_cpu(service, requests, **send_options)


def measure_command(*arguments, command=DRIFTPRINT, **options):
    """Return the wall time and the CPU time of a command."""

    def read_clocks():
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = read_clocks()
    result = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, **options)
    after = read_clocks()
    assert result.returncode in (0, 1, 3), result.stderr
    return after[0] - before[0], after[1] - before[1]


def format_command_time(*arguments, **options):
    return "{:6.2f} s, {:.2f} s of CPU".format(*measure_command(*arguments, **options))


def time_request(send, request):
    start = time.perf_counter()
    send(request).raise_for_status()
    return time.perf_counter() - start
