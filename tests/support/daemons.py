"""External servers that run for the duration of a test."""

import os
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.programs import wait_until


@contextmanager
def run_daemon(command, log, ready=lambda: True, env=None, **options):
    """Run `command` for the duration of the block, which starts once `ready()` is true. `env` extends `os.environ`."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=os.environ | (env or {}), **options
        )
    try:
        wait_until(lambda: process.poll() is not None or ready(), timeout_seconds=180)
        assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
        yield process
    except BaseException:
        print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")
        raise
    finally:
        process.kill()
        process.wait()


def try_get(url, **options):
    """Return the response if its status is 200, and `None` on any other status or a transport error."""
    try:
        response = httpx.get(url, trust_env=False, timeout=60, **{"verify": False} | options)
    except httpx.TransportError:
        return None
    return response if response.status_code == 200 else None
