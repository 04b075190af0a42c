"""Writes a gate's report to the terminal, and as JSON, Markdown or JUnit XML."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from driftprint.model.errors import InputError

if TYPE_CHECKING:
    from driftprint.cli.report.model import Report

STDOUT = Path("-")


@dataclass(frozen=True)
class ReportOutputs:
    """Create this before the work starts, since it validates the options."""

    as_json: bool
    markdown: Path | None
    junit: Path | None
    input_paths: Sequence[Path]

    def __post_init__(self) -> None:
        if sum([self.as_json, self.markdown == STDOUT, self.junit == STDOUT]) > 1:
            raise InputError("Only one format can be written to stdout. Pass a file name to --markdown or --junit.")
        for path in self.markdown, self.junit:
            if path and path != STDOUT:
                check_output_path(path, self.input_paths)

    def write_report(self, report: Report, json_text: str) -> None:
        from driftprint.cli.report.junit import render_junit
        from driftprint.cli.report.markdown import render_markdown
        from driftprint.cli.report.terminal import print_report

        if self.as_json:
            write_output(STDOUT, json_text.encode())
        elif STDOUT not in (self.markdown, self.junit):
            print_report(report)
        if self.markdown:
            write_output(self.markdown, render_markdown(report).encode())
        if self.junit:
            write_output(self.junit, render_junit(report).encode())


def check_output_path(path: Path, input_paths: Sequence[Path]) -> None:
    if path.resolve() in map(Path.resolve, input_paths):
        raise InputError(f"{path} is an input file and would be overwritten. Choose another output path.")
    if path.is_dir():
        raise InputError(f"{path}: Is a directory")


def write_output(path: Path, data: bytes) -> None:
    if path == STDOUT:
        sys.stdout.buffer.write(data)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
