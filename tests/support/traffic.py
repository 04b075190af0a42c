"""Scripted runs in bulk. Each script is built once with the stock classes, and then stamped with new ids and times."""

import struct
from functools import cache
from itertools import islice

from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans

from driftprint.translator.otlp.encoding import encode_delimited, encode_tag
from tests.support.runs import START
from tests.support.spans import make_agent_spans, make_key_values

_TRACE = 0xFEDCBA98_76543210_FEDCBA98_76543210
_TIMES = struct.Struct("<BQBQ")


def encode_resource(attributes):
    return encode_delimited(encode_tag(1), Resource(attributes=make_key_values(attributes)).SerializeToString())


_DEFAULT_RESOURCE = encode_resource({"service.name": "shop"})


def make_trace_id(number):
    return (2**127 + number).to_bytes(16, "big")


def encode_run_spans(script, agent, number, start, **options):
    """Return one run's encoded spans, children first. `options` are those of `agent_spans`, and must be hashable."""
    trace, shift = make_trace_id(number), start - START
    old_id, old_hex, new_hex = _TRACE.to_bytes(16, "big"), b"%x" % _TRACE, trace.hex().encode()
    return [
        (head + _TIMES.pack(0x39, begin + shift, 0x41, end + shift) + tail)
        .replace(old_id, trace)
        .replace(old_hex, new_hex)
        for head, begin, end, tail in _build_template(script, agent, **options)
    ]


def batch_requests(encoded_spans, size=512, resource=_DEFAULT_RESOURCE):
    """Yield serialized `ExportTraceServiceRequest`s of `size` spans. A run may straddle two."""
    remaining = iter(encoded_spans)
    while spans := b"".join(islice(remaining, size)):
        yield encode_delimited(encode_tag(1), resource + encode_delimited(encode_tag(2), spans))


@cache
def _build_template(script, agent, **options):
    template = []
    for span in make_agent_spans(script, agent=agent, trace=_TRACE, start=START, **options):
        begin, end = span.start_time_unix_nano, span.end_time_unix_nano
        encoded = ScopeSpans(spans=[span]).SerializeToString()
        head, tail = encoded.split(_TIMES.pack(0x39, begin, 0x41, end))
        template.append((head, begin, end, tail))
    return template
