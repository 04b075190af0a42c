"""The file format of an exported baseline: JSON with one path or run per line, so that it diffs well."""

from pathlib import Path
from typing import Annotated, Any
from zlib import crc32

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from driftprint.detection.features.binary_features import UNKNOWN_ENDING
from driftprint.model.commands import ExportedBaseline
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId, AnswerFeatures, CallPath, Run
from driftprint.model.views import FingerprintView
from driftprint.storage.versioned_json import FileHeader, decode_text, read_limited_bytes

FORMAT = "driftprint-baseline"
VERSION = 1
MAX_STEPS = 2_000_000

_Count = Annotated[int, Meta(ge=0, le=2**62)]
_USAGE_FIELDS = ("model_calls", "input_tokens", "output_tokens", "reasoning_tokens", "turn_output_tokens")


class _AnswerRecord(Struct, array_like=True, forbid_unknown_fields=True):
    """Omits the hash of the last word, whose key is private to one data directory."""

    characters: _Count
    sentences: _Count
    format: str
    refusal: bool


class _RunRecord(Struct, array_like=True, forbid_unknown_fields=True):
    """Omits all ids, so that the file identifies no trace, conversation or person."""

    start: _Count
    duration: _Count
    path_index: _Count
    model_calls: _Count | None
    input_tokens: _Count | None
    output_tokens: _Count | None
    reasoning_tokens: _Count | None
    turn_output_tokens: tuple[_Count | None, ...]
    answer: _AnswerRecord | None


class _FingerprintRecord(Struct, forbid_unknown_fields=True):
    digest: str = msgspec.field(name="sum")
    behavior: dict[str, str] = {}
    runtime: dict[str, str] = {}
    slots: tuple[str, ...] = ()


class BaselineFile(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    format: str
    version: int
    checksum: str | None = None
    """The CRC-32 of all other keys as canonical JSON, so that reformatting the file does not change it."""
    agent: str
    namespace: str
    id: str
    fingerprint: _FingerprintRecord
    masks: tuple[str, ...]
    known_tools: tuple[str, ...]
    paths: list[CallPath]
    runs: Annotated[list[_RunRecord], Meta(min_length=1)]


def encode_baseline(baseline: ExportedBaseline) -> bytes:
    """Return the file's contents. The same baseline always gives the same bytes."""
    path_indexes: dict[CallPath, int] = {}
    runs = [_encode_run(run, path_indexes.setdefault(run.path, len(path_indexes))) for run in baseline.runs]
    file = BaselineFile(
        format=FORMAT,
        version=VERSION,
        agent=baseline.agent.name,
        namespace=baseline.agent.namespace,
        id=baseline.id,
        fingerprint=_FingerprintRecord(**asdict(baseline.fingerprint)),
        masks=baseline.masks,
        known_tools=baseline.known_tools,
        paths=list(path_indexes),
        runs=runs,
    )
    document = msgspec.to_builtins(file, order="deterministic")
    document["checksum"] = _compute_checksum(document)
    tables = [b",\n    ".join(map(msgspec.json.encode, document.pop(key))) for key in ("paths", "runs")]
    header = msgspec.json.format(msgspec.json.encode(document)).removesuffix(b"\n}")
    return b'%b,\n  "paths": [\n    %b\n  ],\n  "runs": [\n    %b\n  ]\n}\n' % (header, *tables)


def decode_baseline(data: bytes, source: str) -> ExportedBaseline:
    """Parse and validate `data`. `source` names it in error messages."""
    try:
        text = decode_text(data, FileHeader(FORMAT, VERSION), f"{source}: a baseline")
        file = msgspec.json.decode(text, type=BaselineFile)
        baseline = _build_baseline(file)
        if file.checksum not in (None, _compute_checksum(msgspec.json.decode(text))):
            raise InputError(f"{source}: checksum mismatch. If the file was edited on purpose, remove `checksum`.")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not a baseline from `driftprint baseline export`: {error}") from error
    return baseline


def read_baseline(path: Path) -> ExportedBaseline:
    return decode_baseline(read_limited_bytes(path), str(path))


def write_baseline(path: Path, baseline: ExportedBaseline) -> None:
    try:
        path.write_bytes(encode_baseline(baseline))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def is_baseline_file(path: Path) -> bool:
    """Distinguish a baseline from a trace file by its first 64 KiB."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        prefix = stream.read(65_536)
    return any(f'"{FORMAT}"'.encode(encoding) in prefix for encoding in ("utf-8", "utf-16-le"))


def _compute_checksum(document: dict[str, Any]) -> str:
    content = {key: value for key, value in document.items() if key != "checksum"}
    return f"crc32:{crc32(msgspec.json.encode(content, order='sorted')):08x}"


def _encode_run(run: Run, path_index: int) -> _RunRecord:
    answer = run.answer
    record = _AnswerRecord(answer.characters, answer.sentences, answer.format, answer.refusal) if answer else None
    return _RunRecord(run.start, max(run.end - run.start, 0), path_index, **_get_usage(run), answer=record)


def _decode_run(record: _RunRecord, agent: AgentId, path: CallPath) -> Run:
    answer = AnswerFeatures(**asdict(record.answer), ending=UNKNOWN_ENDING) if record.answer else None
    return Run(agent, b"", b"", record.start, record.start + record.duration, path, **_get_usage(record), answer=answer)


def _get_usage(run: Run | _RunRecord) -> dict[str, Any]:
    return {name: getattr(run, name) for name in _USAGE_FIELDS}


def _build_baseline(file: BaselineFile) -> ExportedBaseline:
    if (path_index := max(run.path_index for run in file.runs)) >= len(file.paths):
        raise ValueError(f"a run has path index {path_index}, but `paths` has {len(file.paths)} entries")
    # Runs share paths, so a small file can expand to a very large number of steps.
    step_counts = [len(path.turns or ()) + len(path.calls) for path in file.paths]
    if sum(step_counts[run.path_index] for run in file.runs) > MAX_STEPS:
        raise ValueError(f"its runs have more than {MAX_STEPS:,} steps")
    agent = AgentId(file.agent, file.namespace)
    return ExportedBaseline(
        agent=agent,
        id=file.id,
        fingerprint=FingerprintView(**asdict(file.fingerprint)),
        masks=file.masks,
        known_tools=file.known_tools,
        runs=[_decode_run(run, agent, file.paths[run.path_index]) for run in file.runs],
    )
