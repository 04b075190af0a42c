"""Tests that the trimmed schemas in `proto/` match opentelemetry-proto and their generated code."""

import subprocess
import sys

import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from driftprint.translator.otlp import entries_pb2, view_pb2
from driftprint.translator.otlp.signal import Signal
from tests.support.programs import ROOT

WIRE_COMPATIBLE_TYPES = {
    (FieldDescriptor.TYPE_BYTES, FieldDescriptor.TYPE_STRING),
    (FieldDescriptor.TYPE_BYTES, FieldDescriptor.TYPE_MESSAGE),
    (FieldDescriptor.TYPE_INT32, FieldDescriptor.TYPE_ENUM),
}


def assert_compatible(trimmed, upstream, seen):
    seen.add(trimmed)
    for field in trimmed.fields:
        original = upstream.fields_by_number[field.number]
        assert field.name.removesuffix("s") == original.name.removesuffix("s") or field.name == "statuses"
        assert field.type == original.type or (field.type, original.type) in WIRE_COMPATIBLE_TYPES
        if field.message_type and field.message_type not in seen:
            assert_compatible(field.message_type, original.message_type, seen)


@pytest.mark.parametrize(
    ("trimmed", "upstream"),
    [
        (view_pb2.Traces, TracesData),
        (view_pb2.Span, Span),
        (view_pb2.Spans, Span),
        (view_pb2.Logs, LogsData),
        (view_pb2.AnyValue, AnyValue),
        (entries_pb2.Traces, TracesData),
        (entries_pb2.Entries, Span),
        (entries_pb2.Logs, LogsData),
    ],
)
def test_every_field_matches_opentelemetry_proto(trimmed, upstream):
    assert_compatible(trimmed.DESCRIPTOR, upstream.DESCRIPTOR, set())


@pytest.mark.parametrize("module", [view_pb2, entries_pb2])
def test_generated_code_matches_its_source(module, tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", f"--descriptor_set_out={tmp_path / 'set'}"]
    subprocess.run([*protoc, module.DESCRIPTOR.name], cwd=ROOT / "proto", check=True)
    [compiled] = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in compiled.message_type:
        for field in message.field:
            field.ClearField("json_name")
    assert compiled == FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb), "run proto/generate"


def test_grpc_methods_match_opentelemetry_proto():
    upstream = [trace_service_pb2, logs_service_pb2, metrics_service_pb2]
    methods = [
        f"/{service.full_name}/Export" for module in upstream for service in module.DESCRIPTOR.services_by_name.values()
    ]
    assert [signal.grpc_method for signal in Signal] == methods
