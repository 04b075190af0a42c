"""Encodes requests in the supported file formats, and reads them back."""

import json

from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from driftprint.receiver.files.reader import read_requests
from driftprint.translator.otlp.signal import Signal
from tests.translator.otlp.reference_json import encode_otlp_json


def encode_frames(messages):
    return b"".join(len(message).to_bytes(4, "big") + message for message in messages)


def encode_json(body, message_type=TracesData, **layout):
    layout = layout or {"separators": (",", ":")}
    return json.dumps(encode_otlp_json(message_type.FromString(body)), ensure_ascii=False, **layout).encode()


def encode_json_lines(bodies, message_type=TracesData):
    return b"".join(encode_json(body, message_type) + b"\n" for body in bodies)


def extract_records(requests):
    """Return the spans and log records of `requests` in order."""
    records = []
    for signal, body in requests:
        if signal is Signal.TRACES:
            records += [s for r in TracesData.FromString(body).resource_spans for c in r.scope_spans for s in c.spans]
        else:
            resources = LogsData.FromString(body).resource_logs
            records += [record for r in resources for c in r.scope_logs for record in c.log_records]
    return records


def read_records(*paths, **options):
    """Return the records of `paths` and the error messages."""
    errors = []
    return extract_records(read_requests(paths, errors.append, **options)), errors
