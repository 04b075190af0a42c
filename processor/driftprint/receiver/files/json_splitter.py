"""Incrementally splits a JSON document of any size and layout into the elements of its resource or data array."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import DecodeError, json

from driftprint.receiver.files.records import NOT_TELEMETRY, TRUNCATED_RECORD, ReadError, format_size_error
from driftprint.translator.otlp.signal import Signal

DATA_LIST = "data"
"""The array of a Jaeger, Langfuse or Phoenix response."""
WHOLE_OBJECT = ""
"""The list name of a top-level object that contains no known array."""
OTLP_LISTS = {
    "batches": Signal.TRACES,
    "resourceSpans": Signal.TRACES,
    "resource_spans": Signal.TRACES,
    "resourceLogs": Signal.LOGS,
    "resource_logs": Signal.LOGS,
    "resourceMetrics": Signal.METRICS,
    "resource_metrics": Signal.METRICS,
}

_TOKEN = re.compile(r'[{}\[\]]|"(?:[^"\\]++|\\.)*+"|"')
_LINE_RECORD_START = re.compile(r'\{ ?"(?:parentUuid|isSidechain|type|timestamp|name)"')
"""The first key of a record in a transcript or in an SDK's JSON Lines file."""
_JAEGER_TRACE_KEYS = ('"traceID"', '"processes"')


class JsonEntry(NamedTuple):
    line: int
    list_name: str
    text: str


class JsonSplitter:
    """Tracks only brackets and strings, so it ignores any envelope, and a corrupt entry does not affect the others."""

    def __init__(self, line: int, max_bytes: int, in_array: bool) -> None:
        self.in_array = in_array
        self.line = line
        self.depth = 0
        self._max_bytes = max_bytes
        self._unclosed_string = ""
        self._previous_token = ""
        self._found_list = False
        self._list_name = ""
        self._list_depth = -1
        self._entry: list[str] | None = None
        self._entry_line = self._entry_size = 0

    @property
    def is_open(self) -> bool:
        return self.depth > 0

    @property
    def is_in_line_record(self) -> bool:
        return bool(self._list_name == WHOLE_OBJECT and self._entry and _LINE_RECORD_START.match(self._entry[0]))

    @property
    def is_in_list_entry(self) -> bool:
        return self._entry is not None and self._list_name != WHOLE_OBJECT

    def feed_members(self, text: str) -> bool:
        """Consume `text` without tokenizing it if it is the valid content of an object, and return whether it is."""
        try:
            compact = json.format(f"{{{text}}}", indent=-1)[1:-1]
        except DecodeError, UnicodeError, RecursionError:
            return False
        self._extend_entry(compact, len(text))
        return True

    def feed_chunk(self, line: int, chunk: str) -> Iterator[JsonEntry | ReadError]:
        """Consume `chunk`, which is one line or the next part of a line that exceeds the size limit."""
        chunk, self._unclosed_string = self._unclosed_string + chunk, ""
        start = 0
        for match in _TOKEN.finditer(chunk):
            token = match[0]
            if token == '"':
                if not chunk.endswith("\n") and len(chunk) - match.start() <= self._max_bytes:
                    chunk, self._unclosed_string = chunk[: match.start()], chunk[match.start() :]
                break
            if (self._entry is None or self._list_name == WHOLE_OBJECT) and self._detect_entry_start(line, token):
                start = match.start()
            if token in ("{", "["):
                self.depth += 1
            elif token in ("}", "]"):
                self.depth = max(self.depth - 1, 0)
                if self._entry is not None and self.depth == self._list_depth:
                    yield self._finish_entry(self._entry, chunk[start : match.end()])
        self._extend_entry(chunk[start:], len(chunk) - start)

    def close(self) -> Iterator[ReadError]:
        is_telemetry = self._found_list or self.is_in_line_record or self._entry_size > self._max_bytes
        if self._entry is not None and is_telemetry:
            message = format_size_error(self._max_bytes) if self._entry_size > self._max_bytes else TRUNCATED_RECORD
            yield ReadError(f"line {self._entry_line}", message)
        elif self.is_open or not self._found_list:
            yield ReadError(f"line {self.line}", TRUNCATED_RECORD if self._found_list else NOT_TELEMETRY)

    def _extend_entry(self, text: str, original_length: int) -> None:
        if self._entry is not None:
            self._entry_size += original_length
            if self._entry_size <= self._max_bytes:
                self._entry.append(text)

    def _detect_entry_start(self, line: int, token: str) -> bool:
        """Return whether `token` starts an entry. A top-level object is one, unless a known array is found in it."""
        previous, self._previous_token = self._previous_token, token
        if self.depth < self._list_depth:
            self._list_depth = -1
        is_data_list = previous[1:-1] == DATA_LIST and self.depth == self.in_array + 1
        if token == "[" and (is_data_list or previous[1:-1] in OTLP_LISTS):
            self._found_list, self._list_name, self._list_depth = True, previous[1:-1], self.depth + 1
            self._entry = None
            return False
        if previous == "{" and token in _JAEGER_TRACE_KEYS:
            self._found_list, self._list_name, self._list_depth = True, DATA_LIST, self.depth - 1
        elif token == "{" and self.depth == self.in_array and (self.depth != self._list_depth or not self._list_name):
            self._list_name, self._list_depth = WHOLE_OBJECT, self.depth
        elif token != "{" or self.depth != self._list_depth:
            return False
        self._entry, self._entry_line, self._entry_size = [] if token == "{" else ["{"], line, 0
        return True

    def _finish_entry(self, chunks: list[str], last_chunk: str) -> JsonEntry | ReadError:
        self._entry, self._previous_token, self._found_list = None, "}", True
        if self._entry_size + len(last_chunk) > self._max_bytes:
            return ReadError(f"line {self._entry_line}", format_size_error(self._max_bytes))
        return JsonEntry(self._entry_line, self._list_name, "".join([*chunks, last_chunk]))
