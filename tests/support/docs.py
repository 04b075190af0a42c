"""The pages of the manual, their code blocks, and a shell that runs those against services on free ports."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.programs import ROOT, TOOLS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_blocks(page, *languages):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in blocks if language in languages]


def run_script(script, directory, addresses, timeout_seconds=300):
    """Run `script` with `directory` as its home. `addresses` replaces the default ports in its text and settings."""
    for port, address in addresses.items():
        script = re.sub(rf"(?:127\.0\.0\.1|localhost):{port}\b", address, script)
    env = {
        "HOME": str(directory),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), str(TOOLS / "bin"), os.environ["PATH"]]),
        "DRIFTPRINT_GRPC": addresses[4317],
        "DRIFTPRINT_HTTP": addresses[4318],
        "DRIFTPRINT_WEB": addresses[9464],
    }
    output_path = directory / "script.log"
    with output_path.open("w") as output:
        process = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        return process.wait(timeout_seconds), output_path.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
