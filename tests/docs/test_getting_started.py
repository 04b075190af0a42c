import pytest

from tests.support.docs import list_blocks, run_script
from tests.support.programs import ROOT, find_free_address, require_program

pytestmark = pytest.mark.slow


def test_commands_lead_to_an_alert_and_its_acceptance(tmp_path):
    """`tests/e2e/test_installation.py` covers the first block, which installs the package."""
    for name in "prometheus", "curl", "jq":
        require_program(name)
    (tmp_path / "config").symlink_to(ROOT / "config")
    _, *blocks = list_blocks(ROOT / "docs/getting-started.md", "sh")
    addresses = {port: find_free_address() for port in (4317, 4318, 9464, 9090)}
    exit_code, output = run_script("".join(blocks), tmp_path, addresses)
    assert exit_code == 0, output
    assert "support-agent (default) has drifted" in output
    assert "The new model is fine" in output
