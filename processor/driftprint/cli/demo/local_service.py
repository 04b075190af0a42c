"""Runs `driftprint serve` as a subprocess of the demo, and reads the events that it exports."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import httpx

from driftprint.model.errors import InputError

TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.05


@dataclass
class LocalService:
    process: subprocess.Popen[bytes]
    grpc_endpoint: str
    web_url: str
    event_stream: BinaryIO
    log_path: Path
    _partial_line: bytes = b""

    def read_new_events(self) -> Iterator[dict[str, Any]]:
        """Yield the attributes of each event exported since the previous call."""
        *lines, self._partial_line = (self._partial_line + self.event_stream.read()).split(b"\n")
        for line in lines:
            for resource in json.loads(line)["resourceLogs"]:
                for record in (record for scope in resource["scopeLogs"] for record in scope["logRecords"]):
                    yield {entry["key"]: next(iter(entry["value"].values())) for entry in record["attributes"]}

    def wait_until(self, predicate: Callable[[], bool]) -> None:
        """Poll `predicate`. Raise `InputError` if the service exits or `TIMEOUT_SECONDS` pass first."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if predicate():
                return
            time.sleep(_POLL_INTERVAL_SECONDS)
        raise InputError(f"The demo's service exited or timed out. Its log:\n{self.log_path.read_text()[-2000:]}")


@contextmanager
def run_local_service(web_address: str | None) -> Iterator[LocalService]:
    """Run the service on free ports and in a temporary directory, isolated from any other instance."""
    grpc_address, web_address = _find_free_address(), web_address or _find_free_address()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("DRIFTPRINT_", "OTEL_"))}
    with TemporaryDirectory(prefix="driftprint-demo-") as directory:
        data_path, events_path, log_path = (Path(directory, name) for name in ("data", "events.jsonl", "service.log"))
        command = [sys.executable, "-m", "driftprint", "serve", f"--data-dir={data_path}", f"--events={events_path}"]
        command += f"--grpc={grpc_address}", f"--http={_find_free_address()}", f"--web={web_address}"
        events_path.touch()
        with log_path.open("wb") as log_stream, events_path.open("rb") as event_stream:
            process = subprocess.Popen(command, env=environment, stdout=log_stream, stderr=log_stream)
            try:
                service = LocalService(
                    process, f"http://{grpc_address}", f"http://{web_address}", event_stream, log_path
                )
                with httpx.Client(base_url=service.web_url, trust_env=False) as client:
                    service.wait_until(lambda: _is_ready(client))
                yield service
            finally:
                process.terminate()
                process.wait()


def _is_ready(client: httpx.Client) -> bool:
    try:
        return client.get("/readyz").is_success
    except httpx.TransportError:
        return False


def _find_free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"
