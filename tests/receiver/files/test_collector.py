"""Reads the files that the real Collector writes."""

import json

import httpx
import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from driftprint.translator.otlp.signal import Signal
from tests.receiver.files.encoding import read_records
from tests.support.collector import run_collector
from tests.support.programs import find_free_address, run_driftprint
from tests.support.spans import make_agent_spans, make_log_record, make_logs_request, make_trace_request

EXPORTERS = {
    f"file/{name}-{compression}": {"format": name, "compression": compression}
    for name in ("json", "proto")
    for compression in ("", "zstd")
}
METRICS = MetricsData(
    resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "up", "gauge": {"data_points": [{}]}}]}]}]
)


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["-", "+"])
def test_every_file_exporter_format_is_read(gate, tmp_path):
    spans, record, address = (
        make_agent_spans("look apply!", content=True),
        make_log_record("gen_ai.choice", {"a": [1.5]}),
        find_free_address(),
    )
    files = {name: tmp_path / name.removeprefix("file/") for name in EXPORTERS}
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
        "exporters": {name: options | {"path": str(files[name])} for name, options in EXPORTERS.items()},
        "service": {
            "pipelines": {str(signal): {"receivers": ["otlp"], "exporters": list(EXPORTERS)} for signal in Signal}
        },
    }
    bodies = make_trace_request(spans), make_logs_request([record]), METRICS.SerializeToString()
    with run_collector(tmp_path, config, f"--feature-gates={gate}exporter.file.nativeCompression") as process:
        for signal, body in zip(Signal, bodies, strict=True):
            url, headers = f"http://{address}{signal.http_path}", {"content-type": "application/x-protobuf"}
            httpx.post(url, content=body, headers=headers, timeout=60).raise_for_status()
        process.terminate()
        process.wait()

    for file in files.values():
        records, errors = read_records(file)
        assert ([item.attributes for item in records], errors) == ([item.attributes for item in [*spans, record]], [])
    [run] = map(json.loads, run_driftprint("runs", "--json", *files.values()).stdout.splitlines())
    assert [call["name"] for call in run["tool_calls"]] == ["look", "apply"]
