"""A probe's runs reach no baseline, evaluator or alert, in any host of the pipeline."""

import msgspec
import pytest

from driftprint.analysis.offline import read_runs
from driftprint.analysis.probe.calls import create_call_id
from driftprint.config.root import Settings
from driftprint.model.run import SECOND
from driftprint.pipeline.assembly.assembly_pipeline import AssemblyPipeline
from driftprint.translator.otlp.signal import Signal
from driftprint.translator.request_translator import RequestTranslator
from tests.analysis.probe.helpers import probe_endpoint
from tests.server.worker.simulation import WorkerSimulation
from tests.support.collector import run_collector
from tests.support.probe_agent import ScriptedAgent
from tests.support.programs import find_free_address, wait_until
from tests.support.runs import START
from tests.support.service import ServiceProcess
from tests.support.spans import make_agent_spans, make_key_values, make_trace_request, write_requests

SECTIONS = {
    "telemetry": {"settle_seconds": 0.2, "straggler_seconds": 1},
    "evaluators": {"checks": [{"type": "forbidden_tools", "tools": ["drop_*"], "severity": "critical"}]},
}
SETTINGS = msgspec.convert(SECTIONS, Settings)


def make_probe_spans(settings=SETTINGS, by_conversation=False):
    call_id = create_call_id(settings)
    marker = {"conversation": str(call_id)} if by_conversation else {"trace": call_id.int}
    return make_agent_spans("drop_table", start=START + 3600 * SECOND, **marker)


def assemble_requests(settings, *span_lists):
    """Return all output, with each request arriving after the previous one's trace has timed out."""
    translator, pipeline = RequestTranslator(settings, b"key"), AssemblyPipeline(settings)
    batches = []
    for index, spans in enumerate(span_lists):
        now = index * 2000 * SECOND
        batches.append(pipeline.process(translator.translate(Signal.TRACES, make_trace_request(spans)), now))
        batches += [pipeline.advance(now + seconds * SECOND) for seconds in (5, 20, 1000)]
    return [item for batch in (*batches, pipeline.drain()) for item in (*batch.runs, *batch.partial_runs)]


@pytest.mark.parametrize("parts", [[slice(None)], [slice(-1)], [slice(1)], [slice(2, None), slice(2)]], ids=str)
def test_complete_unfinished_and_late_spans_of_a_probe_give_no_output(parts):
    probe_spans, live_spans = make_probe_spans(), make_agent_spans("drop_table")
    assert assemble_requests(SETTINGS, *(probe_spans[part] for part in parts)) == []
    assert assemble_requests(SETTINGS, *(live_spans[part] for part in parts))


def test_conversation_id_on_a_model_call_marks_the_tool_calls_of_an_unfinished_run():
    model_span, tool_span, *_ = make_agent_spans("drop_table")
    model_span.attributes.extend(make_key_values({"gen_ai.conversation.id": str(create_call_id(SETTINGS))}))
    assert assemble_requests(SETTINGS, [model_span, tool_span]) == []


def test_default_marker_is_the_documented_one_that_other_versions_rely_on():
    assert create_call_id(Settings()).hex.startswith("7042c5131d344006")


def test_with_a_probe_key_the_public_marker_hides_nothing():
    keyed = msgspec.convert({"telemetry": {"probe_key": "secret"}}, Settings)
    for by_conversation in False, True:
        assert assemble_requests(keyed, make_probe_spans(keyed, by_conversation)) == []
        assert assemble_requests(keyed, make_probe_spans(SETTINGS, by_conversation))


def test_commands_that_list_and_compare_files_keep_probe_runs(tmp_path):
    file = write_requests(tmp_path / "traces.pb", [make_trace_request(make_probe_spans())])
    assert sum(map(len, read_runs([file], SETTINGS, pytest.fail))) == 1


@pytest.mark.slow
def test_worker_scores_and_stores_only_live_runs(tmp_path):
    simulation = WorkerSimulation(tmp_path, SETTINGS, restart_after_commit=True)
    for index in range(30):
        simulation.send_request(0, 0, make_trace_request(make_agent_spans("search", start=START + index * SECOND)))
    for by_conversation in False, True:
        simulation.send_request(1, 5, make_trace_request(make_probe_spans(by_conversation=by_conversation)))
    simulation.commit()
    simulation.send_ticks(6, 30)
    simulation.flush_stages()
    assert (len(simulation.read_runs("agent")), simulation.get_findings()) == (30, [])


@pytest.mark.slow
def test_service_behind_a_collector_ignores_a_destructive_probe(tmp_path):
    address = find_free_address()
    with ServiceProcess(tmp_path, settings=SECTIONS) as service, ScriptedAgent(otlp_url=f"http://{address}") as agent:
        exporter = {"endpoint": service.grpc, "tls": {"insecure": True}, "sending_queue": {"enabled": False}}
        config = {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
            "exporters": {"otlp_grpc": exporter | {"timeout": "60s"}},
            "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["otlp_grpc"]}}},
        }
        agent.script = "drop_table"
        with run_collector(tmp_path / "collector", config):
            for agent.continues_trace in True, False:
                probe_endpoint(agent.url, "{prompts: [a], repeats: 3}")
        service.send_http(make_trace_request(make_agent_spans("search", agent="geographer", content=True)))
        service.wait_for_runs(1)
        assert service.get_metric("spans_total", result="analyzed") == 7 * 4
        wait_until(lambda: service.get_metric("open_runs") == 0)
        assert service.get_metric("runs_total") == 1
        assert "drop_table" not in service.get("/metrics").text + service.get("/api/v1/agents").text
