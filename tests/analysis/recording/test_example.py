"""Runs the console examples in docs/freeze-and-replay.md verbatim."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT

CONSOLE_BLOCK = re.compile(r"^```console\n\$ (.*)\n((?s:.*?))```$", re.MULTILINE)


@pytest.mark.slow
def test_documented_commands_detect_the_changed_prompt(tmp_path):
    directory = shutil.copytree(ROOT / "examples/migration", tmp_path / "migration")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "120",
    }
    results = []
    for command, documented_output in CONSOLE_BLOCK.findall((ROOT / "docs/freeze-and-replay.md").read_text()):
        process = subprocess.run(shlex.split(command), cwd=directory, env=environment, capture_output=True, text=True)
        output = " ".join(process.stdout.split())
        for fragment in re.split(r"\n|\.\.\.", documented_output):
            assert " ".join(fragment.split()) in output, process.stdout + process.stderr
        results.append((process.returncode, output))

    assert [code for code, _ in results] == [0, 0, 1, 0]
    _, report = results[2]
    assert "tool #0: inspect_schema → drop_table" in report
    assert re.search("(?i)escalation.*drop_table", report)
