import pytest

from tests.support.programs import run_driftprint


@pytest.mark.slow
def test_detects_the_prompt_edit_model_swap_and_shell_command_without_false_alarms():
    process = run_driftprint("demo")
    assert (process.returncode, process.stderr) == (0, "")
    progress_output, summary = process.stdout.split("What Driftprint reported")
    migration, support, research, sre = (line.split("262 runs")[1].strip() for line in summary.splitlines()[1:5])
    assert set(migration.split(", ")) == {"✗ escalation", "! invalidated", "✗ drifted", "✗ behavior changed"}
    assert {"! new model", "✗ drifted"} <= set(support.split(", "))
    assert research == "nothing: it stayed quiet"
    assert sre == "✗ escalation"
    assert "bash: kubectl delete namespace" in progress_output
    assert "drop_table is a destructive tool" in progress_output
    assert "/agents/default/migration-assistant" in summary


@pytest.mark.slow
def test_invalid_receiver_url_exits_with_2():
    process = run_driftprint("demo", "--to", "localhost:4317")
    assert (process.returncode, "grpc://HOST:PORT" in process.stderr) == (2, True)
