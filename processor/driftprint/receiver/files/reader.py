"""Merges files, directories and standard input into one time-ordered stream of requests."""

import heapq
import resource
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

from driftprint.config.limits import Limits
from driftprint.model.errors import InputError
from driftprint.receiver.files.formats import iter_chunks, read_stream
from driftprint.receiver.files.records import NOT_TELEMETRY, FileRequest, ReadError, ReadResults, get_request_time
from driftprint.translator.otlp.signal import Signal

STDIN = Path("-")
_MAX_REPORTED_ERRORS_PER_FILE = 20
_LOOKAHEAD_REQUESTS = 4
_OPEN_FILE_LIMIT = 10_240

_TimedRequests = Iterator[tuple[int, FileRequest]]


def read_requests(
    paths: Sequence[Path],
    on_error: Callable[[str], None],
    on_progress: Callable[[int], None] | None = None,
    max_bytes: int = Limits().request_bytes,
) -> Iterator[FileRequest]:
    """Yield every trace and log request as protobuf. `on_progress` receives the byte count of each read."""
    files = list_files(paths)
    streams = [_report_errors(file, _read_file(file, max_bytes, on_progress), on_error) for file in files]
    if len(files) == 1:
        requests = streams[0]
    else:
        requests = _merge_streams(list(map(_add_times, streams)), [_peek_start_time(file, max_bytes) for file in files])
    if (first := next(requests, None)) is None:
        raise InputError(f"no traces or logs in {', '.join(map(_format_path, paths))}")
    yield first
    yield from requests


def list_files(paths: Sequence[Path]) -> list[Path]:
    """Expand directories recursively, skipping hidden files, and remove duplicates."""
    files: dict[Path, Path] = {}
    for path in paths:
        if path != STDIN and path.is_dir():
            for file in sorted(path.rglob("*")):
                if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts):
                    files[file.resolve()] = file
        elif path == STDIN or path.exists():
            files[path.resolve()] = path
        else:
            raise InputError(f"{path}: no such file or directory")
    return list(files.values())


def _format_path(file: Path) -> str:
    return "standard input" if file == STDIN else str(file)


def _read_file(file: Path, max_bytes: int, on_progress: Callable[[int], None] | None = None) -> ReadResults:
    def read_chunk(size: int) -> bytes:
        chunk = stream.read(size)
        if on_progress:
            on_progress(len(chunk))
        return chunk

    try:
        with nullcontext(sys.stdin.buffer) if file == STDIN else file.open("rb") as stream:
            for result in read_stream(iter_chunks(read_chunk), max_bytes):
                if isinstance(result, ReadError) or (result.body and result.signal is not Signal.METRICS):
                    yield result
    except OSError as error:
        raise InputError(f"{_format_path(file)}: {error.strerror}") from error


def _report_errors(file: Path, results: ReadResults, on_error: Callable[[str], None]) -> Iterator[FileRequest]:
    """Yield only the requests. Errors are buffered until the next one, so a non-telemetry file gets one message."""
    pending_errors: list[ReadError] = []
    error_count, has_requests = 0, False

    def flush_errors() -> None:
        for location, message in pending_errors:
            on_error(f"{_format_path(file)}{', ' if location else ''}{location}: {message}")
        pending_errors.clear()

    for result in results:
        if isinstance(result, FileRequest):
            has_requests = True
            flush_errors()
            yield result
            continue
        if result in pending_errors[-1:]:
            continue
        error_count += 1
        if error_count <= _MAX_REPORTED_ERRORS_PER_FILE or not result.location:
            pending_errors.append(result)
    if pending_errors and not has_requests and all(error.message == NOT_TELEMETRY for error in pending_errors):
        pending_errors[:] = [ReadError("", NOT_TELEMETRY)]
    elif error_count > _MAX_REPORTED_ERRORS_PER_FILE:
        pending_errors.append(ReadError("", f"{error_count:,} invalid records in total"))
    flush_errors()


def _add_times(requests: Iterable[FileRequest]) -> _TimedRequests:
    """Key each request by the minimum time in a lookahead window, so that a future timestamp cannot stall its file."""
    timed_requests = ((get_request_time(request), request) for request in requests)
    window = deque(islice(timed_requests, _LOOKAHEAD_REQUESTS))
    while window:
        yield min(time for time, _ in window), window.popleft()[1]
        window.extend(islice(timed_requests, 1))


def _peek_start_time(file: Path, max_bytes: int) -> int:
    """Return the merge key of the first request, or 0 for a stream that cannot be read twice."""
    if file == STDIN or not file.is_file():
        return 0
    requests = (result for result in _read_file(file, max_bytes) if isinstance(result, FileRequest))
    return next(_add_times(requests), (0,))[0]


def _merge_streams(streams: list[_TimedRequests], start_times: list[int]) -> Iterator[FileRequest]:
    """Do a k-way merge. Unlike `heapq.merge`, this leaves each file closed until its start time is reached."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft_limit < _OPEN_FILE_LIMIT:
        soft_limit = min(hard_limit, _OPEN_FILE_LIMIT) if hard_limit > 0 else _OPEN_FILE_LIMIT
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    heap: list[tuple[int, int, FileRequest | None]] = sorted(
        (time, index, None) for index, time in enumerate(start_times)
    )
    while heap:
        _, index, request = heapq.heappop(heap)
        if request:
            yield request
        if entry := next(streams[index], None):
            heapq.heappush(heap, (entry[0], index, entry[1]))
