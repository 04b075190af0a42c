"""Requests and settings for tests of a running service."""

import json
from base64 import b64decode

import grpc
import pytest
from google.protobuf.json_format import MessageToDict
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.spans import make_agent_spans, make_trace_request

SHORT_TIMEOUTS = {"telemetry": {"settle_seconds": 0.05, "straggler_seconds": 0.1}}


def make_run_request(agent="migrator", script="look save", **options):
    """Return a request with one run, which has six spans with the default `script`."""
    return make_trace_request(make_agent_spans(script, agent=agent, **options))


def make_runs_request(count, agent="migrator", script="look save", service="shop"):
    return make_trace_request(
        [span for _ in range(count) for span in make_agent_spans(script, agent=agent)], service=service
    )


def convert_to_json(body):
    document = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        span |= {key: b64decode(value).hex() for key, value in span.items() if key.endswith("Id")}
    return json.dumps(document).encode()


def get_grpc_error(service, body, *arguments, **options):
    """Send `body`, which must be rejected. Return the gRPC code and the retry delay in seconds, or `None`."""
    with pytest.raises(grpc.RpcError) as raised:
        service.send_grpc(body, *arguments, **options)
    status = Status.FromString(dict(raised.value.trailing_metadata()).get("grpc-status-details-bin", b""))
    retry_delays = [RetryInfo.FromString(detail.value).retry_delay.ToSeconds() for detail in status.details]
    return raised.value.code(), retry_delays[0] if retry_delays else None
