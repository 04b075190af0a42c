"""Selects the adapter for each JSON object by its keys."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import DecodeError, json

from driftprint.model.errors import InputError
from driftprint.receiver.files.adapters import langfuse, phoenix, sdk
from driftprint.receiver.files.adapters.builder import JsonObject
from driftprint.receiver.files.adapters.claude_code import ClaudeCodeTranscript
from driftprint.receiver.files.adapters.codex import CodexTranscript
from driftprint.receiver.files.records import FileRequest
from driftprint.translator.otlp.json import repair_json

_ADAPTERS: list[tuple[str, set[str], Callable[[JsonObject], FileRequest]]] = [
    ("Phoenix span", {"context", "span_kind"}, phoenix.convert_phoenix_span),
    ("Phoenix span", {"context.span_id"}, phoenix.convert_phoenix_span),
    ("Phoenix span", {"span_id", "start_time_unix_nano"}, phoenix.convert_phoenix_otlp_span),
    ("Python SDK span", {"context", "start_time"}, sdk.convert_python_span),
    ("Python SDK log record", {"severity_number", "body"}, sdk.convert_python_log),
    ("Langfuse trace", {"trace", "observations"}, langfuse.convert_langfuse_trace),
    ("Langfuse trace", {"id", "timestamp", "observations"}, langfuse.convert_langfuse_trace),
    ("Langfuse observation", {"id", "traceId", "type", "startTime"}, langfuse.convert_langfuse_observation),
    ("JavaScript SDK span", {"_spanContext", "startTime"}, sdk.convert_js_span),
    ("JavaScript SDK span", {"traceId", "spanId", "startTime"}, sdk.convert_js_span),
    ("JavaScript SDK span", {"traceId", "id", "timestamp", "duration"}, sdk.convert_js_span),
    ("JavaScript SDK log record", {"hrTime"}, sdk.convert_js_log),
]
"""The name of a format, the keys that identify it, and its adapter. The first match applies."""
_METRIC_KEYS = {"dataPoints", "scopeMetrics"}
_CLAUDE_CODE_KEYS = {"sessionId", "leafUuid", "isSnapshotUpdate"}
_CODEX_KEYS = {"timestamp", "type", "payload"}


def parse_object(text: str) -> JsonObject | None:
    """Return `text` as a JSON object, or `None` if it is anything else."""
    try:
        try:
            value: Any = json.decode(text)
        except DecodeError, UnicodeError:
            value = json.decode(repair_json(text))
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


class RecordConverter:
    """Converts the objects of one file. Its methods raise `InputError` for a malformed record of a known format."""

    def __init__(self) -> None:
        self._transcript: ClaudeCodeTranscript | CodexTranscript | None = None

    def convert_record(self, record: JsonObject) -> list[FileRequest] | None:
        """Return the requests that `record` yields, or `None` if its format is unknown."""
        for name, keys, convert in _ADAPTERS:
            if keys <= record.keys():
                with _report_malformed_record(name):
                    return [convert(record)]
        if record.keys() & _METRIC_KEYS:
            return []
        if record.keys() >= _CODEX_KEYS:
            self._transcript = self._transcript or CodexTranscript()
        elif "type" in record and record.keys() & _CLAUDE_CODE_KEYS:
            self._transcript = self._transcript or ClaudeCodeTranscript()
        if self._transcript and "type" in record:
            with _report_malformed_record("transcript record"):
                return self._transcript.add_record(record)
        return None

    def close(self) -> list[FileRequest]:
        with _report_malformed_record("transcript"):
            return self._transcript.close() if self._transcript else []


@contextmanager
def _report_malformed_record(name: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"not a valid {name}: the key {error} is missing") from None
    except ArithmeticError, AttributeError, IndexError, RecursionError, TypeError, ValueError:
        raise InputError(f"not a valid {name}: a value has the wrong type or format") from None
