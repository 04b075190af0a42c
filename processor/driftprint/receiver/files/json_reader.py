"""Reads JSON telemetry: one request or record per line, or multi-line documents."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import TextIO

from msgspec import DecodeError, Raw, json

from driftprint.model.errors import InputError
from driftprint.receiver.files.adapters.converter import RecordConverter, parse_object
from driftprint.receiver.files.adapters.jaeger import convert_jaeger_trace
from driftprint.receiver.files.json_splitter import OTLP_LISTS, WHOLE_OBJECT, JsonEntry, JsonSplitter
from driftprint.receiver.files.records import NOT_TELEMETRY, FileRequest, ReadError, ReadResults, get_request_time
from driftprint.translator.otlp.json import convert_to_protobuf
from driftprint.translator.otlp.signal import Signal

_REQUEST_START = re.compile(r'\{ ?"(resource(?:Spans|Logs|Metrics))"')
_RECORD_KEYS = {"type", "name", "attributes"}
_decode_keys = json.Decoder(dict[str, Raw]).decode
_MERGED_REQUEST_BYTES = 2**20
_DOCUMENT_START = re.compile(r"[\s\ufeff\x00\x1e]*+(?:\{|(\[)\s*(?:[{\]]|$))")
_BLANK = re.compile(r"[\s\ufeff\x00\x1a]*+")

_MAX_UNPRODUCTIVE_LENGTH = 2**28
"""The characters beyond the size limit that may pass without a record. This bounds the work on a compression bomb."""
_LINE_COST = 64
"""The characters charged per line, so that a bomb of empty lines also reaches the limit quickly."""


def read_json(stream: TextIO, max_bytes: int) -> ReadResults:
    """Yield requests and errors. Entries are sorted by time, since exports use other orders."""
    converter = RecordConverter()
    entries: list[FileRequest] = []
    size = 0
    for item in _split_stream(stream, max_bytes):
        if isinstance(item, JsonEntry):
            try:
                entries += (requests := _convert_entry(item, converter))
            except InputError as error:
                yield ReadError(f"line {item.line}", str(error))
                continue
            if (size := size + sum(len(request.body) for request in requests)) < max_bytes // 2:
                continue
        if not isinstance(item, ReadError):
            yield from _merge_entries(entries)
            entries, size = [], 0
        if not isinstance(item, JsonEntry):
            yield item
    try:
        entries += converter.close()
    except InputError as error:
        yield ReadError("", str(error))
    yield from _merge_entries(entries)


def _split_stream(stream: TextIO, max_bytes: int) -> Iterator[FileRequest | JsonEntry | ReadError]:
    splitter: JsonSplitter | None = None
    line, unproductive_length, limit = 1, 0, max_bytes + _MAX_UNPRODUCTIVE_LENGTH
    read_ahead: deque[str] = deque()
    while chunk := read_ahead.popleft() if read_ahead else stream.readline(max_bytes):
        unproductive_length += len(chunk) + _LINE_COST
        if unproductive_length > limit:
            yield ReadError(f"line {line}", f"no record in {limit:,} characters, so the rest of the file was not read")
            return
        if splitter and not splitter.in_array and line > splitter.line and _starts_new_record(splitter, chunk):
            yield from splitter.close()
            splitter = None
        if not splitter:
            if record := _convert_request_line(chunk) or _detect_record_line(line, chunk):
                unproductive_length = 0
                yield record
            elif start := _DOCUMENT_START.match(chunk):
                splitter = JsonSplitter(line, max_bytes, in_array=bool(start[1]))
            elif not _BLANK.fullmatch(chunk):
                yield ReadError(f"line {line}", NOT_TELEMETRY)
        if splitter:
            for item in splitter.feed_chunk(line, chunk):
                unproductive_length = 0
                yield item
            if not splitter.is_open:
                yield from splitter.close()
                splitter = None
            elif splitter.is_in_list_entry and not read_ahead and chunk.lstrip() == "{\n":
                *members, next_line = _read_indented_lines(stream, chunk[:-2], max_bytes)
                if splitter.feed_members(text := "".join(members)):
                    line += len(members)
                    unproductive_length += len(text) + _LINE_COST * len(members)
                else:
                    read_ahead += members
                read_ahead.append(next_line)
        line += chunk.endswith("\n")
    if splitter:
        yield from splitter.close()


def _read_indented_lines(stream: TextIO, indent: str, max_length: int) -> list[str]:
    """Return the lines that are indented more than `indent`, up to `max_length` characters, and one further line."""
    lines, prefixes, remaining = [], (f"{indent} ", f"{indent}\t"), max_length
    while (line := stream.readline(max_length)).startswith(prefixes):
        if (remaining := remaining - len(line) - _LINE_COST) < 0:
            break
        lines.append(line)
    return [*lines, line]


def _starts_new_record(splitter: JsonSplitter, line: str) -> bool:
    """Return whether `line` is unrelated to the open document, which then was truncated."""
    return bool(_REQUEST_START.match(line) or (splitter.is_in_line_record and line.startswith("{")))


def _detect_record_line(line: int, text: str) -> JsonEntry | None:
    """Return a line of a transcript or an SDK's file as it is. Its payload may contain keys that look like OTLP."""
    with suppress(DecodeError, UnicodeError, RecursionError):
        if text.startswith("{") and _decode_keys(text).keys() & _RECORD_KEYS:
            return JsonEntry(line, WHOLE_OBJECT, text)
    return None


def _convert_request_line(line: str) -> FileRequest | None:
    """Convert a line as the Collector writes it. This is the fast path: `None` defers to `JsonSplitter`."""
    if start := _REQUEST_START.match(line):
        signal = OTLP_LISTS[start[1]]
        if ('"resourceLogs"' if signal is Signal.TRACES else '"resourceSpans"') not in line:
            with suppress(InputError):
                return FileRequest(signal, convert_to_protobuf(signal, line))
    return None


def _convert_entry(entry: JsonEntry, converter: RecordConverter) -> list[FileRequest]:
    if signal := OTLP_LISTS.get(entry.list_name):
        if signal is Signal.METRICS:
            return []
        name = "resourceSpans" if entry.list_name == "batches" else entry.list_name
        return [FileRequest(signal, convert_to_protobuf(signal, f'{{"{name}":[{entry.text}]}}'))]
    record = parse_object(entry.text)
    if record is not None and (requests := converter.convert_record(record)) is not None:
        return requests
    if entry.list_name == WHOLE_OBJECT:
        raise InputError(NOT_TELEMETRY)
    if record and "resourceSpans" in record:  # Jaeger 2 lists whole OTLP requests.
        return [FileRequest(Signal.TRACES, convert_to_protobuf(Signal.TRACES, entry.text))]
    return [FileRequest(Signal.TRACES, convert_jaeger_trace(entry.text))]


def _merge_entries(entries: list[FileRequest]) -> Iterator[FileRequest]:
    """Concatenate `entries` in time order, into requests of about `_MERGED_REQUEST_BYTES`."""
    groups: dict[Signal, list[bytes]] = {Signal.LOGS: [], Signal.TRACES: []}
    size = 0
    for index, entry in enumerate(sorted(entries, key=get_request_time), 1):
        groups[entry.signal].append(entry.body)
        if (size := size + len(entry.body)) >= _MERGED_REQUEST_BYTES or index == len(entries):
            yield from (FileRequest(signal, b"".join(bodies)) for signal, bodies in groups.items() if bodies)
            groups, size = {signal: [] for signal in groups}, 0
