import subprocess
import sys

import pytest

SCRIPT = """
import sys
import driftprint.pipeline.core
from driftprint.detection.minhash import MinHashLSH
print("scipy.integrate" in sys.modules, MinHashLSH(threshold=0.5, num_perm=16).b > 1, "scipy.integrate" in sys.modules)
"""


@pytest.mark.slow
def test_scipy_integrate_is_imported_only_when_datasketch_calls_it():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.stdout.split() == ["False", "True", "True"], result.stderr
