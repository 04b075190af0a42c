"""A probe's result and its file: the outcome of each call, and their runs as an exported baseline. It has no text."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from driftprint.analysis.probe.transport import CallErrorKind
from driftprint.model.commands import ExportedBaseline
from driftprint.model.errors import InputError
from driftprint.storage.baseline_file import decode_baseline, encode_baseline
from driftprint.storage.versioned_json import FileHeader, decode_text, read_limited_bytes

FORMAT = "driftprint-probe"
VERSION = 1


class CheckOutcome(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    passed: bool | None
    explanation: str = ""
    error_type: str | None = None


class CallRecord(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    prompt: str
    """The prompt's digest."""
    trace_id: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
    has_telemetry: bool
    error_kind: CallErrorKind | None = None
    last_word_hash: Annotated[int, Meta(ge=0, lt=2**16)] = 0
    """`AnswerFeatures.ending`, which an exported baseline omits."""
    checks: dict[str, CheckOutcome]

    @property
    def is_lost(self) -> bool:
        """Whether the call got no reply, for a reason that says nothing about the agent's behavior."""
        return self.error_kind is not None and not self.error_kind.is_evidence


class PromptRecord(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    check_versions: dict[str, str]


class ProbeResult(Struct, frozen=True):
    prompts: dict[str, PromptRecord]
    """By digest."""
    calls: list[CallRecord]
    behavior: ExportedBaseline
    """Has one run for each of `calls`, in the same order."""


class _ResultFile(FileHeader, forbid_unknown_fields=True):
    prompts: dict[str, PromptRecord]
    calls: list[CallRecord]
    behavior: Raw


def encode_result(result: ProbeResult) -> bytes:
    """Return JSON with one call on each line."""
    header = msgspec.json.encode({"format": FORMAT, "version": VERSION, "prompts": result.prompts})
    return b'%b,\n  "calls": [\n    %b\n  ],\n  "behavior": %b}\n' % (
        msgspec.json.format(header).removesuffix(b"\n}"),
        b",\n    ".join(map(msgspec.json.encode, result.calls)),
        encode_baseline(result.behavior),
    )


def decode_result(data: bytes, source: str) -> ProbeResult:
    """Parse and validate `data`. `source` names it in error messages."""
    try:
        text = decode_text(data, FileHeader(FORMAT, VERSION), f"{source}: a probe result")
        file = msgspec.json.decode(text, type=_ResultFile)
        behavior = decode_baseline(bytes(file.behavior), f"{source}, `behavior`")
        if len(file.calls) != len(behavior.runs):
            raise ValueError(f"it has {len(file.calls)} calls and {len(behavior.runs)} runs")
        if unknown_digests := {call.prompt for call in file.calls} - file.prompts.keys():
            raise ValueError(f"`prompts` lacks {min(unknown_digests)[:20]}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not a result from `driftprint probe --save`: {error}") from error
    for call, run in zip(file.calls, behavior.runs, strict=True):
        run.trace_id = bytes.fromhex(call.trace_id)
        run.answer = run.answer and replace(run.answer, ending=call.last_word_hash)
    return ProbeResult(file.prompts, file.calls, behavior)


def read_result(path: Path) -> ProbeResult:
    return decode_result(read_limited_bytes(path), str(path))
