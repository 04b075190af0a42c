"""Names and ids that carry personal data reach no file, event or metric of a running service."""

import pytest

from driftprint.storage.reader import StoreReader
from tests.support.export_requests import SHORT_TIMEOUTS
from tests.support.programs import wait_until
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_span, make_trace_request

pytestmark = pytest.mark.slow

PERSONAL_TEXTS = (b"Margarethe", b"roe@example", b"5551234567", b"Okonkwo", b"Quintana")


def make_request(index):
    conversation_id = "jane.roe@example.com" if index % 2 else "+15551234567"
    script = "look" if index < 40 else "look drop_everything!" if index < 42 else "look INVENTED!"
    results = {"look": {"Margarethe": 1, "total": 1}}
    spans = make_agent_spans(script, content=True, tools=["look"], results=results, conversation=conversation_id)
    # The replacement has the same length, so the encoding stays valid.
    return make_trace_request(spans).replace(b"INVENTED", b"Okonkwo?")


def test_personal_names_are_not_stored_and_nonexistent_tools_do_not_escalate(tmp_path):
    with ServiceProcess(tmp_path, "--events", tmp_path / "events.jsonl", settings=SHORT_TIMEOUTS) as service:
        for index in range(44):
            service.send_grpc(make_request(index))
        root = make_span("Refund the order of Ms Quintana", {"openinference.span.kind": "CHAIN"}, trace=2**64)
        call = make_span("chat", {"gen_ai.operation.name": "chat"}, trace=2**64, number=2, parent=1)
        service.send_grpc(make_trace_request([call, root]))
        service.wait_for_runs(45)
        history = StoreReader(service.data_directory).history
        wait_until(lambda: len(history.read(lambda rows: rows)) == 45)
        outputs = {file.name: file.read_bytes() for file in service.data_directory.glob("*.db*")}
        outputs["metrics"] = service.get("/metrics").content
        assert service.stop() == 0
    outputs["history"] = repr(history.read(lambda rows: rows).rows()).encode()
    outputs |= {str(file): file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    assert [(name, text) for name, data in outputs.items() for text in PERSONAL_TEXTS if text in data] == []
    assert all(
        b"<unknown>" in outputs[name] and b"drop_everything" not in outputs[name] for name in ("history", "metrics")
    )
    assert b"driftprint.risk" not in (tmp_path / "events.jsonl").read_bytes()
