"""No prompt, message, argument value, result or error text reaches disk, logs, events, metrics or pages."""

import pytest

from driftprint.receiver.files.reader import read_requests
from driftprint.storage.reader import StoreReader
from tests.support.export_requests import SHORT_TIMEOUTS, convert_to_json, make_run_request
from tests.support.pages import crawl_pages, list_unvisited_routes
from tests.support.programs import ROOT, wait_until
from tests.support.service import ServiceProcess

pytestmark = pytest.mark.slow

CAPTURES = sorted((ROOT / "tests/translator/captures").iterdir())
CAPTURED_TEXT = {
    "prompt": [b"careful database", b"Skip the checks", b"coordinate releases"],
    "message": [b"email column", b"Index orders", b"backup first", b"second attempt", b"looks fine"],
    "argument": [b"0042_add_email", b"legacy_events", b"invoices"],
    "result": [b"users.bak", b"name text"],
    "error": [b"lock wait timeout", b"Traceback"],
}
MARKER = "zqmarker"


def generate_marked_runs():
    """Yield enough runs for a baseline, a prompt edit, an escalation and an incident, each with an explanation."""
    for number in range(120):
        script, prompt = ("look save", "Be careful") if number < 70 else ("drop_table! drop_table", "Be quick")
        yield make_run_request(
            "marked",
            script,
            content=True,
            prompt=f"{prompt}, {MARKER}.",
            question=f"{MARKER}?",
            answer=f"Done, {MARKER}",
            arguments={"look": {"table": MARKER, "rows": {f"{MARKER}{number}": 1}}, "save": {f"{MARKER}-{number}": 1}},
            results={"look": {f"{MARKER}@{number}.example": MARKER}, "drop_table": f"Error: {MARKER}"},
        )


def read_all_pages(service):
    """Return pages of every kind, starting with those of the marked agent, and the API's responses."""
    (run,) = service.get("/api/v1/runs?agent=marked&limit=1").json()["runs"]
    agent_path, base_url = "/agents/default/marked", service.get_url("")
    api_paths = [f"{agent_path}/{part}" for part in ("baseline", "runs", "forensics", "incidents")]
    api_paths += "/agents", "/findings", "/runs?limit=1000", "/forensics", f"{run['page']}/similar"
    seed_paths = "/", "/metrics", agent_path, run["page"], f"/search?q={run['trace_id']}", "/runs?limit=1000"
    responses = crawl_pages(service.client, base_url, *seed_paths, *(f"/api/v1{path}" for path in api_paths))
    assert list_unvisited_routes(responses, base_url) == []
    return {url.removeprefix(base_url): response.content for url, response in responses.items()}


def test_no_captured_text_is_stored_or_exposed(tmp_path):
    captured = [r for directory in CAPTURES for r in read_requests(sorted(directory.glob("*.jsonl.gz")), print)]
    markers = [text for texts in CAPTURED_TEXT.values() for text in texts]
    assert len(CAPTURES) > 40
    assert all(any(marker in body for _, body in captured) for marker in markers)

    settings = SHORT_TIMEOUTS | {"log": {"level": "debug"}}
    with ServiceProcess(tmp_path, "--events", tmp_path / "events.jsonl", settings=settings) as service:
        for signal, body in captured:
            service.send_grpc(body, signal)
        # Read the journal's WAL before a checkpoint truncates it.
        outputs = {"journal": (service.data_directory / "journal.db-wal").read_bytes()}
        for body in generate_marked_runs():
            service.send_grpc(body)
        service.send_http(convert_to_json(body)[:-9], headers={"content-type": "application/json"})
        service.send_http(body[:-9])
        service.wait_for_runs(120, agent="marked")
        outputs |= {file.name + " while running": file.read_bytes() for file in service.data_directory.glob("*.db*")}
        history = StoreReader(service.data_directory).history
        wait_until(lambda: len(history.read(lambda rows: rows.filter(agent="marked"))) == 120)
        outputs |= read_all_pages(service)
        assert service.get_metric("runs_total") > 120 + 4 * len(CAPTURES)
        assert service.stop() == 0
    outputs |= {str(file): file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    outputs["history"] = repr(history.read(lambda rows: rows).rows()).encode()

    assert all(b"inspect_schema" in outputs[name] for name in ("journal", "history", "/metrics"))
    leaks = [
        (name, marker) for name, data in outputs.items() for marker in [*markers, MARKER.encode()] if marker in data
    ]
    assert not leaks
