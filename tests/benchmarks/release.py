"""Installs the previous release from the git history, as the baseline of the benchmarks."""

import subprocess
import sys
from functools import cache

import pytest

from tests.benchmarks.measurement import temporary_directory
from tests.support.programs import ROOT, TOOLS

RELEASE_COMMIT = "4496ba1"
"""Release 0.1.0."""


@cache
def install_release():
    """Return the release's command. It has its own virtual environment, with the dependencies that it pinned."""
    environment = TOOLS / f"release-{RELEASE_COMMIT}-{sys.implementation.cache_tag}"
    if not (environment / "bin/driftprint").exists():
        archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"needs commit {RELEASE_COMMIT}, which `git fetch --unshallow` adds to a shallow clone")
        with temporary_directory() as source:
            subprocess.run(["tar", "x"], cwd=source, input=archive.stdout, check=True)
            subprocess.run([sys.executable, "-m", "venv", environment], check=True)
            install = [environment / "bin/pip", "install", "--quiet", "--constraint", "constraints.txt", ".[kafka]"]
            subprocess.run(install, cwd=source, check=True)
    return [environment / "bin/driftprint"]
