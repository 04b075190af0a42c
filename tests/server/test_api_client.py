"""End-to-end tests of the `driftprint baseline` commands, which call the real service through `ApiClient`."""

import json
import os
import re

import pytest

from driftprint.model.run import SECOND
from tests.support.programs import find_free_address, run_driftprint, wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_trace_request

pytestmark = pytest.mark.slow

AGENT_URL = "/api/v1/agents/default/migrator"
READ_ONLY_CLIENT = {"headers": {"authorization": "Bearer reading"}}


@pytest.fixture
def service(tmp_path):
    access = {"read_token": "reading", "change_token": "changing"}
    with ServiceProcess(tmp_path, settings={"access": access}, client=READ_ONLY_CLIENT) as process:
        scripts = ["inspect backup migrate"] * 100 + ["drop_table migrate"] * 40
        runs = (make_agent_spans(script, start=START + minute * 60 * SECOND) for minute, script in enumerate(scripts))
        process.send_grpc(make_trace_request([span for spans in runs for span in spans]))
        process.wait_for_runs(140)
        wait_until(lambda: len(process.get(f"{AGENT_URL}/runs?limit=1000").json()) == 140)
        yield process


def run_baseline(service, *arguments):
    result = run_driftprint("baseline", *arguments, "--url", service.web, "--config", service.config_path)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def get_state(service, agent_url=AGENT_URL):
    document = service.get(agent_url).json()
    return document["status"], document["profiles"][0]["baseline"]["runs"]


def test_baseline_changes_take_effect_survive_a_crash_and_are_logged(service, tmp_path):
    assert get_state(service)[0] == "drifted"
    unauthorized = run_driftprint(
        "baseline",
        "reset",
        "migrator",
        "--url",
        service.web,
        env=os.environ | {"DRIFTPRINT_ACCESS_READ_TOKEN": "reading"},
    )
    assert (unauthorized.returncode, get_state(service)[0]) == (2, "drifted")
    assert "DRIFTPRINT_ACCESS_CHANGE_TOKEN" in unauthorized.stderr

    assert "Its incident is closed." in run_baseline(service, "accept", "migrator", "--reason", "planned")
    assert get_state(service)[0] == "healthy"
    run_baseline(
        service, "pin", "migrator", "--since", "2026-09-21T14:13Z", "--until", "2026-09-21T15:13Z", "-m", "good hour"
    )
    assert get_state(service) == ("healthy", 60)
    run_baseline(service, "export", "migrator", file := tmp_path / "migrator.json")
    run_baseline(service, "reset", "migrator", "-m", "start over")
    assert get_state(service) == ("learning", 0)
    run_baseline(service, "import", file, "-m", "from git")
    run_baseline(service, "import", file, "--agent", "prod/migrator")

    service.kill()
    service.start()
    assert get_state(service) == get_state(service, "/api/v1/agents/prod/migrator") == ("healthy", 60)
    run_baseline(service, "forget", "prod/migrator")
    assert service.get("/api/v1/agents/prod/migrator").status_code == 404
    changes = json.loads(run_baseline(service, "log", "migrator", "--json"))
    assert [(change["label"], change["explanation"].rpartition(": ")[2]) for change in changes] == [
        ("imported", "from git"),
        ("reset", "start over"),
        ("pinned", "good hour"),
        ("accepted", "planned"),
    ]


def test_decisions_are_previewed_made_logged_and_undone(service):
    preview = run_baseline(service, "accept", "migrator", "--preview")
    assert "    40  drop_table → migrate\nBecomes known: drop_table (destructive)" in preview
    assert (
        run_baseline(service, "allow", "migrator", "drop_table", "-m", "ok") == "migrator: drop_table was allowed: ok\n"
    )
    assert "snoozed until" in run_baseline(service, "snooze", "migrator", "4h")
    allow_id = re.search(r"allowed: ok  \[undo: (\w+)]", run_baseline(service, "log", "migrator"))[1]
    assert "(drop_table was allowed) was undone" in run_baseline(service, "undo", "migrator", allow_id)
    run_baseline(service, "accept", "migrator", "--preview-id", preview.split()[-1])
    assert "Its incident is open again." in run_baseline(service, "undo", "migrator")
    assert get_state(service)[0] == "drifted"


def test_connection_error_suggests_starting_the_service():
    result = run_driftprint("baseline", "accept", "migrator", "--url", find_free_address())
    assert result.returncode == 2
    assert "Start it with `driftprint serve`" in result.stderr
