"""Migrates a value with every field of format 1 populated, since recorded data leaves many of them empty."""

import ast
from importlib.resources import files

import msgspec
import pytest
import yaml

from driftprint.config.root import Settings
from driftprint.model.compression import compress
from driftprint.model.findings import Finding
from driftprint.model.views import AgentView
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.server.worker.messages import WorkerMessage
from driftprint.storage import codec, migrations
from driftprint.storage.journal import PAYLOAD_TYPES
from driftprint.storage.migrations.format_1 import records
from driftprint.storage.migrations.untyped import build_value

SCHEMA = yaml.safe_load(files(records.__package__).joinpath("schema.yaml").read_bytes())
SCALARS = {"int": 1, "float": 0.5, "bool": True, "bytes": bytes(range(24)), "None": None, "TemplateIndex": 0}
VALID_STRINGS = {
    "Change.layer": "behavior",
    "Coverage.last_missed": "generation knobs",
    "Coverage.last_seen": "tool calls",
    "Event.kind": "vendor",
    "Event.label": "new_model",
    "Facts.finish": "answer",
    "Finding.kind": "drift",
    "Finding.label": "drifted",
    "Finding.severity": "critical",
    "Incident.outcome": "recovered",
    "News.label": "recovered",
    "Path.ending": "answer",
    "ProfileView.health": "drifted",
    "Check.result": "pass",
    "Scores.confidence": "low",
    "Scores.gate": "pass",
    "Scores.outlier_grade": "good",
    "SuccessionState.waiting": "behavior 1",
    "ToolView.risk": "write",
    "Totals.findings": "risk/escalation/critical",
    "Totals.last_findings": "risk/escalation/critical",
    "VendorView.kind": "model",
}
"""The fields that do not allow arbitrary text."""
MAX_DEPTH = 14
"""Ends the recursion of types that contain themselves."""


def populate_type(old_type, text="text", depth=0):
    match old_type:
        case str():
            return populate_type(ast.parse(old_type, mode="eval").body, text, depth)
        case ast.BinOp(left, _, _):
            return populate_type(left, text, depth)
        case ast.Subscript(ast.Name("list"), item_type):
            return (populate_type(item_type, text, depth),) if depth < MAX_DEPTH else ()
        case ast.Subscript(ast.Name("tuple"), ast.Tuple(item_types)):
            return tuple(populate_type(item_type, text, depth) for item_type in item_types)
        case ast.Subscript(ast.Name("dict"), ast.Tuple([key_type, item_type])):
            return {populate_type(key_type, text, depth): populate_type(item_type, text, depth)}
        case ast.Subscript(ast.Name("Envelope"), body_type):
            return 1, [populate_type("Facts")], populate_type(body_type, text, depth)
        case ast.Name(name) if name in SCHEMA:
            struct = SCHEMA[name]
            fields = ({"type": struct["tag"]} if "tag" in struct else {}) | {
                field: populate_type(field_type, VALID_STRINGS.get(f"{name}.{field}", "text"), depth + 1)
                for field, field_type in (struct.get("array") or struct["map"]).items()
            }
            return tuple(fields.values()) if "array" in struct else fields
    return (SCALARS | {"str": text})[ast.unparse(old_type)]


def encode_example(old_type):
    return msgspec.msgpack.encode(populate_type(old_type))


@pytest.mark.parametrize(
    ("stage", "key", "old_type"),
    [
        ("assemble", b"trace/1", "Envelope[_Trace]"),
        ("link", b"chain/1", "Envelope[_Chain]"),
        ("conversations", encode_example("tuple[AgentId, str]"), "_Conversation"),
        ("profile", b"agent/" + encode_example("AgentId"), "AgentState"),
    ],
    ids=["trace", "chain", "conversation", "agent"],
)
def test_state_entry(stage, key, old_type):
    tables = {table.name: table for table in codec.list_tables(AnalysisPipeline(Settings()))}
    name, _, value = records.convert_entry(stage, key, encode_example(old_type))
    value_type = tables[name].value_type
    encoded = codec.encode_value(build_value(value, value_type))
    assert codec.encode_value(codec.decode_value(encoded, value_type)) == encoded


@pytest.mark.parametrize("row_type", [Finding, AgentView])
def test_row(row_type):
    value = migrations.decode_row(encode_example(row_type.__name__), row_type, version=1)
    assert codec.decode_value(codec.encode_value(value), row_type) == value


@pytest.mark.parametrize("old_type", ["Shipment", "Order", "Reply", "Portrait", "Found"])
def test_kafka_message(old_type):
    message = migrations.decode_message(records.VERSION_PREFIX + compress(encode_example(old_type)), WorkerMessage)
    assert type(codec.decode_current_message(codec.encode_message(message), WorkerMessage)) is type(message)


@pytest.mark.parametrize(
    ("kind", "old_type"),
    [(kind, member) for kind, union in records.JOURNAL_TYPES.items() for member in union.split(" | ")],
)
def test_journal_entry(kind, old_type):
    payload = migrations.upgrade_journal_payload(kind, encode_example(old_type), PAYLOAD_TYPES[kind])
    assert codec.decode_value(codec.encode_value(payload), PAYLOAD_TYPES[kind]) == payload
