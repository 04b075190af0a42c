"""Rate-limited structured logging to stderr. Log lines never contain captured text."""

import logging
import sys
import time
import traceback
from pathlib import Path

import structlog
from structlog.typing import EventDict, Processor

from driftprint.config.service import LogSettings

THROTTLE_WINDOW_SECONDS = 60
MAX_LINES_PER_EVENT = {"info": 30}
"""The limit per event and window, by level. It is 1 for all other levels."""

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure_logging(settings: LogSettings) -> None:
    is_terminal = sys.stderr.isatty()
    renderer: Processor = structlog.processors.JSONRenderer()
    if settings.format == "text" or (settings.format == "auto" and is_terminal):
        renderer = structlog.dev.ConsoleRenderer(colors=is_terminal, repr_native_str=True, sort_keys=False)
    structlog.configure(
        processors=[_Throttle(), structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.basicConfig(handlers=[_LibraryLogHandler()], level=logging.WARNING, force=True)


def describe_exception(error: BaseException) -> dict[str, object]:
    """Return log fields with the type and stack of `error`. The message is omitted because it may quote a prompt."""
    frames = traceback.extract_tb(error.__traceback__)[-8:]
    stack = [f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}


class _Throttle:
    """A processor that drops repeats of an event and reports their count as `not_logged` in the next window."""

    def __init__(self) -> None:
        self._windows: dict[tuple[object, object], tuple[float, int]] = {}

    def __call__(self, _: object, level: str, line: EventDict) -> EventDict:
        key, now, max_lines = (line["event"], line.get("result")), time.monotonic(), MAX_LINES_PER_EVENT.get(level, 1)
        window_start, line_count = self._windows.get(key, (now, 0))
        if now - window_start > THROTTLE_WINDOW_SECONDS:
            if line_count > max_lines:
                line["not_logged"] = line_count - max_lines
            window_start, line_count = now, 0
        self._windows[key] = window_start, line_count + 1
        if line_count >= max_lines:
            raise structlog.DropEvent
        return line


class _LibraryLogHandler(logging.Handler):
    """Forwards records from uvicorn, grpc and asyncio without their arguments, which may come from a request."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        message = str(record.msg).partition("\n")[0][:200]
        log.warning(f"{record.name} warning", message=message, **describe_exception(error) if error else {})
