"""The real `driftprint serve` process, on free loopback ports.

with ServiceProcess(tmp_path, "--events", tmp_path / "events.jsonl", settings={"limits": {"agents": 3}}) as service:
    service.send_grpc(make_trace_request(make_agent_spans("look save")))
    service.wait_for_runs(1)
"""

import json
import os
import signal
import subprocess

import grpc
import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from driftprint.translator.otlp.signal import Signal
from tests.support.programs import DRIFTPRINT, find_free_address, wait_until


class ServiceProcess:
    """`grpc`, `http` and `web` are addresses. They and the data directory stay the same across restarts."""

    def __init__(self, directory, *flags, settings=None, env=None, command=DRIFTPRINT, client=None):
        """`client` contains options for the httpx client of the web and HTTP ports."""
        directory.mkdir(parents=True, exist_ok=True)
        self.data_directory = directory / "data"
        self.log_path = directory / "service.log"
        self.config_path = directory / "driftprint.yaml"
        self.config_path.write_text(yaml.safe_dump(settings or {}))
        self.flags = [str(flag) for flag in flags]
        self.env = env or {}
        self.command = command
        self.scheme = "https" if "tls" in (settings or {}) else "http"
        self.client = httpx.Client(trust_env=False, timeout=90, **client or {})
        self.process = None
        self._choose_addresses()

    def _choose_addresses(self):
        addresses = set()
        while len(addresses) < 3:
            addresses.add(find_free_address())
        self.grpc, self.http, self.web = addresses

    def get_subcommand(self):
        return ["serve", "--grpc", self.grpc, "--http", self.http]

    def spawn(self):
        """Start the process without waiting until it is ready."""
        flags = ["--config", self.config_path, "--data-dir", self.data_directory, "--web", self.web, *self.flags]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DRIFTPRINT_", "OTEL_"))}
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [*self.command, *self.get_subcommand(), *flags], stderr=log, env=inherited | self.env
            )

    def start(self):
        is_first_start = self.process is None
        for _ in range(20):
            self.spawn()
            wait_until(
                lambda: self.process.poll() is not None or '"event": "ready"' in self._read_current_log(),
                timeout_seconds=180,
            )
            if self.process.poll() is None:
                return self
            # Another test can take a free port before the service binds it.
            if "cannot listen" not in self._read_current_log():
                break
            if is_first_start:
                self._choose_addresses()
        raise AssertionError(f"the service did not start:\n{self._read_current_log()}")

    def _read_current_log(self):
        return self.log_path.read_bytes()[self._log_start :].decode()

    def stop(self):
        """Send SIGTERM and return the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(90)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def send_grpc(self, body, signal=Signal.TRACES, **options):
        """Return the serialized response, or raise `grpc.RpcError`."""
        with grpc.insecure_channel(
            self.grpc, [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        ) as channel:
            return channel.unary_unary(signal.grpc_method)(body, timeout=90, **options)

    def send_http(self, body, signal=Signal.TRACES, headers=None):
        headers = {"content-type": "application/x-protobuf"} | (headers or {})
        return self.client.post(f"{self.scheme}://{self.http}{signal.http_path}", content=body, headers=headers)

    def get_url(self, path):
        return f"{self.scheme}://{self.web}{path}"

    def get(self, path, **options):
        return self.client.get(self.get_url(path), **options)

    def get_metric(self, name, **labels):
        """Return the sum of the series of `driftprint_<name>` that have these labels."""
        [response] = wait_until(lambda: [response] if (response := self.get("/metrics")).status_code != 503 else None)
        lines = response.raise_for_status().text.splitlines()
        matching_lines = "\n".join(line for line in lines if line.startswith(f"driftprint_{name}"))
        return sum(
            sample.value
            for family in text_string_to_metric_families(matching_lines)
            for sample in family.samples
            if sample.name == f"driftprint_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_for_runs(self, count, **labels):
        wait_until(lambda: self.get_metric("runs_total", **labels) >= count)
        assert self.get_metric("runs_total", **labels) == count

    def get_log_lines(self, event_substring=""):
        """Return the parsed log lines whose event contains `event_substring`."""
        lines = [json.loads(line) for line in self.log_path.read_text().splitlines() if line.startswith("{")]
        return [line for line in lines if event_substring in line["event"]]
