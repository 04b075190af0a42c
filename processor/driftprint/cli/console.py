"""Error messages and progress bars, both on stderr."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from driftprint.model.text import escape_nonprintable

MIN_PROGRESS_BYTES = 5 * 2**20
"""Smaller inputs are processed before a progress bar could be read."""


def print_error(message: str) -> None:
    """Print `message` with control characters escaped, since it may quote telemetry."""
    print("driftprint:", "\n".join(map(escape_nonprintable, message.split("\n"))), file=sys.stderr)


@contextmanager
def track_progress(paths: Sequence[Path]) -> Iterator[Callable[[int], None] | None]:
    """Yield a callback that advances a progress bar by a byte count, or `None` if no bar is shown."""
    from driftprint.receiver.files.reader import STDIN, list_files

    files = list_files(paths)
    total_bytes = None if STDIN in files else sum(file.stat().st_size for file in files)
    if total_bytes is not None and total_bytes < MIN_PROGRESS_BYTES:
        yield None
        return
    with show_progress("Reading", total_bytes, is_bytes=True) as advance:
        yield advance


@contextmanager
def show_progress(description: str, total: int | None, is_bytes: bool = False) -> Iterator[Callable[[int], None]]:
    """Yield a callback that advances a progress bar, which is shown only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    count_column = DownloadColumn() if is_bytes else MofNCompleteColumn()
    columns = "{task.description}", BarColumn(), count_column, TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda count: progress.advance(task, count)
