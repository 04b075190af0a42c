"""Seeds for the telemetry parsers, and a mutator that keeps protobuf valid so that it reaches the translator."""

import random
from functools import cache

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from driftprint.receiver.files.reader import read_requests
from driftprint.translator.otlp.signal import Signal
from tests.support.programs import ROOT, require_library
from tests.support.spans import make_any_value

SEED_BYTES = 12_000
MESSAGE_TYPES = {Signal.TRACES: TracesData, Signal.LOGS: LogsData}
EDGE_VALUES = ["", "null", "{}", "[]", "[[]]", "[null]", "[{}]", '"', "NaN", "1e999", "-1", "9" * 30, '"\\ud800"']
EDGE_VALUES += [-1, 2**63 - 1, 1e308, float("nan"), True, b"\xff", [], {}, [[1]], {"a": {"b": []}}, "[" * 2000]


@cache
def load_seeds(signal):
    """Return each library's first request, truncated to a size that fuzzes quickly."""
    seeds = []
    for file in sorted(ROOT.glob(f"tests/translator/captures/*/{signal}.jsonl.gz")):
        message = MESSAGE_TYPES[signal].FromString(next(iter(read_requests([file], print)))[1])
        for records in _get_record_lists(message):
            while len(records) > 1 and message.ByteSize() > SEED_BYTES:
                del records[-1]
        seeds.append(message.SerializeToString())
    return seeds


def make_mutator(signal):
    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        try:
            message = MESSAGE_TYPES[signal].FromString(data)
        except DecodeError:
            return rng.choice(load_seeds(signal))[:max_size]
        lists = [records for records in _get_record_lists(message) if records]
        if not lists or rng.random() < 0.15:
            return require_library("atheris").Mutate(data, max_size)
        for _ in range(rng.randint(1, 3)):
            records = rng.choice(lists)
            _mutate_record(rng.choice(records), records, rng)
        return message.SerializeToString()[:max_size]

    return mutate


def _get_record_lists(message):
    if isinstance(message, TracesData):
        return [scope.spans for resource in message.resource_spans for scope in resource.scope_spans]
    return [scope.log_records for resource in message.resource_logs for scope in resource.scope_logs]


@cache
def _load_known_attributes():
    lists = [
        records for body in load_seeds(Signal.TRACES) for records in _get_record_lists(TracesData.FromString(body))
    ]
    return list({pair.key: pair for records in lists for span in records for pair in span.attributes}.values())


def _mutate_record(record, siblings, rng):
    pair = rng.choice(record.attributes) if record.attributes else KeyValue()
    is_span = hasattr(record, "parent_span_id")
    value = pair.value if is_span or rng.random() < 0.5 else record.body
    while value.kvlist_value.values and rng.random() < 0.8:
        value = rng.choice(value.kvlist_value.values).value
    match rng.randrange(10):
        case 0:
            record.attributes.append(rng.choice(_load_known_attributes()))
        case 1:
            pair.key = rng.choice(_load_known_attributes()).key
        case 2:
            pair.key = _mutate_text(pair.key)
        case 3 | 4:
            value.CopyFrom(make_any_value(rng.choice(EDGE_VALUES)))
        case 5 if is_span:
            record.parent_span_id = rng.choice([b"", b"x", *(span.span_id for span in siblings)])
        case 6 if is_span:
            setattr(record, rng.choice(["start_time_unix_nano", "end_time_unix_nano"]), rng.choice([0, 1, 2**64 - 1]))
        case 7:
            siblings.append(record)
            siblings[-1].span_id = rng.randbytes(rng.choice([0, 8, 8, 9]))
        case _:
            value.string_value = _mutate_text(value.string_value)


def _mutate_text(text):
    return require_library("atheris").Mutate(text.encode(), len(text.encode()) + 40).decode(errors="ignore")
