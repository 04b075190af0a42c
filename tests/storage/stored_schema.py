"""Describes every stored type. `python -m tests.storage.stored_schema` rewrites the pinned copy in `schema/`."""

import shutil
from collections import defaultdict
from pathlib import Path

import msgspec
import yaml
from msgspec import inspect

from driftprint.config.root import Settings
from driftprint.detection.features.sample import RunSample
from driftprint.exporter.metrics.self_metrics import SelfMetrics
from driftprint.model.findings import Finding, OutlierCause
from driftprint.model.views import AgentView
from driftprint.pipeline.assembly.stage_output import RunContentBuffer
from driftprint.pipeline.core import AnalysisPipeline
from driftprint.server.worker.messages import WorkerMessage
from driftprint.server.worker.partition_pipeline import PartitionPipeline, ShuffleOutputs
from driftprint.storage import codec
from driftprint.storage.baseline_file import BaselineFile
from driftprint.storage.checkpoint import METADATA_TYPES
from driftprint.storage.history.schema import SCHEMA
from driftprint.storage.journal import PAYLOAD_TYPES
from driftprint.translator.batch import SpanMetadata

PINNED_DIRECTORY = Path(__file__).with_name("schema")


def list_root_types():
    partition = PartitionPipeline(Settings(), ShuffleOutputs(1, RunContentBuffer(), print), SelfMetrics())
    tables = [*codec.list_tables(AnalysisPipeline(Settings())), *codec.list_tables(partition)]
    return {
        **{f"state {table.name}": tuple[table.key_type, table.value_type] for table in tables},
        **{f"journal {kind.value}": payload_type for kind, payload_type in PAYLOAD_TYPES.items()},
        **{f"metadata {name}": value_type for name, value_type in METADATA_TYPES.items()},
        "findings": Finding,
        "views": AgentView,
        "baseline files": BaselineFile,
        "kafka messages": WorkerMessage,
        # These are nested in other values as bytes or as JSON.
        "span metadata": SpanMetadata,
        "run samples": list[RunSample],
        "history causes": list[OutlierCause],
    }


class SchemaDescriber:
    def __init__(self):
        self.structs = {}
        self.roots = {name: self._describe(inspect.type_info(root)) for name, root in list_root_types().items()}

    def render_files(self):
        """Return the text of one file for the roots and one for each package that declares stored structs."""
        documents = defaultdict(dict)
        documents["roots"] = {"version": codec.FORMAT_VERSION, **dict(sorted(self.roots.items()))}
        documents["history"] = {name: str(column_type) for name, column_type in SCHEMA.items()}
        for cls in sorted(self.structs, key=lambda cls: cls.__name__):
            package = cls.__module__.removeprefix("driftprint.").rpartition(".")[0]
            assert cls.__name__ not in documents[package]
            documents[package][cls.__name__] = self.structs[cls]
        return {f"{name}.yaml": yaml.safe_dump(each, sort_keys=False, width=1000) for name, each in documents.items()}

    def _describe(self, info):
        match info:
            case inspect.Metadata():
                return self._describe(info.type)
            case inspect.StructType() | inspect.NamedTupleType():
                return self._describe_struct(info)
            case inspect.UnionType():
                return " | ".join(map(self._describe, info.types))
            case inspect.TupleType():
                return f"tuple[{', '.join(map(self._describe, info.item_types))}]"
            case inspect.DictType():
                return f"dict[{self._describe(info.key_type)}, {self._describe(info.value_type)}]"
            case inspect.CollectionType():
                return f"list[{self._describe(info.item_type)}]"
            case inspect.EnumType() if issubclass(info.cls, str):
                return f"Literal{[member.value for member in info.cls]}"
            case inspect.EnumType():
                return f"Enum({', '.join(f'{member.name}={member.value}' for member in info.cls)})"
            case inspect.LiteralType():
                return f"Literal{list(info.values)}"
            case inspect.CustomType():
                return info.cls.__name__
            case inspect.NoneType():
                return "None"
        return type(info).__name__.removesuffix("Type").lower()

    def _describe_struct(self, info):
        if info.cls not in self.structs:
            config = getattr(info.cls, "__struct_config__", None)
            description = self.structs[info.cls] = {"tag": config.tag} if config and config.tag else {}
            fields = {field.encode_name: self._describe(field.type) for field in info.fields}
            description["map" if config and not config.array_like else "array"] = fields
            if config and config.omit_defaults:
                defaults = [field for field in info.fields if field.default is not msgspec.NODEFAULT]
                description["omitted defaults"] = {field.encode_name: repr(field.default) for field in defaults}
        return info.cls.__name__


if __name__ == "__main__":
    shutil.rmtree(PINNED_DIRECTORY, ignore_errors=True)
    PINNED_DIRECTORY.mkdir()
    for file_name, text in SchemaDescriber().render_files().items():
        (PINNED_DIRECTORY / file_name).write_text(text)
