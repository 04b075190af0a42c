"""Helpers that locate and run external programs and the `driftprint` command."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DRIFTPRINT = [sys.executable, "-m", "driftprint"]
TOOLS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "driftprint-ci")
"""The directory in which `.ci/run` installs external programs."""


def require_library(name):
    """Import a library that `pyproject.toml` omits on Python 3.15, or skip the test."""
    return pytest.importorskip(name, reason=f"needs {name}, which is installed only with Python 3.14")


def require_program(name):
    """Return the path of an external program, or skip the test if it is not installed."""
    search_path = os.pathsep.join([str(TOOLS / "bin"), os.environ["PATH"]])
    return shutil.which(name, path=search_path) or pytest.skip(f"needs {name}, which .ci/run installs")


def run_driftprint(*arguments, **options):
    return subprocess.run([*DRIFTPRINT, *map(str, arguments)], capture_output=True, text=True, **options)


_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 10_000 + (os.getppid() + _WORKER) % 20 * 1000
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))


def find_free_address():
    """Return a free port from this xdist worker's own range, which is below the ephemeral ports."""
    for port in itertools.islice(_ports, 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise OSError("no free port")


def wait_until(predicate, timeout_seconds=90):
    """Poll `predicate` and return its first truthy result. Retry on `OSError`."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            if value := predicate():
                return value
        except OSError as error:
            value = error
        assert time.monotonic() < deadline, f"timeout_seconds={timeout_seconds} exceeded; last result: {value!r}"
        time.sleep(0.1)
