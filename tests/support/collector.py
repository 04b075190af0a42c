"""The real OpenTelemetry Collector, on loopback."""

import json
from contextlib import contextmanager

import yaml

from tests.support.daemons import run_daemon
from tests.support.programs import find_free_address, require_program


@contextmanager
def run_collector(directory, config, *flags, env=None):
    """Run a Collector and yield its process. `config` is a path, a dictionary, or `None` if `flags` name it."""
    directory.mkdir(parents=True, exist_ok=True)
    if isinstance(config, dict):
        (directory / "collector.yaml").write_text(yaml.safe_dump(config))
        config = directory / "collector.yaml"
    log = directory / "collector.log"
    log.write_text("")
    # Its own metrics would take the fixed port 8888.
    command = [require_program("otelcol"), *([f"--config={config}"] if config else []), *flags]
    command.append("--set=service.telemetry.metrics.level=none")
    with run_daemon(command, log, lambda: "Everything is ready" in log.read_text(), env) as process:
        yield process


class CollectorBackend:
    """Reads the output file of a Collector at the end of a pipeline."""

    def __init__(self, address, file):
        self.address = address
        self._file = file
        self._bytes_read = 0
        self._requests = []

    def read_spans(self):
        return self._read_items("resourceSpans", "scopeSpans", "spans")

    def read_log_records(self):
        return self._read_items("resourceLogs", "scopeLogs", "logRecords")

    def read_metrics(self):
        return self._read_items("resourceMetrics", "scopeMetrics", "metrics")

    def _read_items(self, resources, scopes, items):
        with self._file.open("rb") as file:
            file.seek(self._bytes_read)
            *complete_lines, _ = file.read().split(b"\n")
        self._bytes_read += sum(len(line) + 1 for line in complete_lines)
        self._requests += map(json.loads, complete_lines)
        groups = [
            scope for request in self._requests for resource in request.get(resources, ()) for scope in resource[scopes]
        ]
        return [item for group in groups for item in group[items]]


@contextmanager
def run_backend(directory, max_request_mib=4):
    """Run a Collector that receives every signal over gRPC and writes it to a file."""
    address, file = find_free_address(), directory / "received.jsonl"
    pipeline = {"receivers": ["otlp"], "exporters": ["file"]}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": address, "max_recv_msg_size_mib": max_request_mib}}}},
        "exporters": {"file": {"path": str(file), "flush_interval": "100ms"}},
        "service": {"pipelines": dict.fromkeys(("traces", "logs", "metrics"), pipeline)},
    }
    with run_collector(directory, config):
        yield CollectorBackend(address, file)


def get_attributes(item):
    """Return the attributes of an OTLP/JSON span or log record."""
    return {pair["key"]: next(iter(pair["value"].values()), None) for pair in item.get("attributes", ())}
