import re
import subprocess
import sys

import pytest

from tests.fuzz.targets import TARGETS
from tests.support.programs import ROOT, require_library


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_complete_and_truncated_seeds_raise_no_unexpected_error(name):
    seeds = TARGETS[name].load_seeds()
    assert seeds
    for seed in seeds:
        for data in seed, seed[: len(seed) // 2], seed[1:]:
            TARGETS[name].run(data)


@pytest.mark.slow
def test_the_fuzzer_runs(tmp_path):
    require_library("atheris")
    command = [sys.executable, "-m", "tests.fuzz", "traces", "-runs=200", "-seed=1", f"-artifact_prefix={tmp_path}/"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-3000:]
    # libFuzzer rereads its corpus on a timer, which can take it past the limit.
    assert int(re.search(r"Done (\d+) runs", result.stderr)[1]) >= 200
