"""The format-independent report model.

Any string in a report may come from telemetry. Renderers read text through `split_lines`, which escapes control
characters, and never interpret it as markup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from driftprint.analysis.diff.results import DiffResult
from driftprint.model.text import escape_nonprintable


class TextStyle(StrEnum):
    PLAIN = "plain"
    BOLD = "bold"
    DIM = "dim"
    SUCCESS = "success"
    WARNING = "warning"
    FAILURE = "failure"
    INFO = "info"


class Fragment(NamedTuple):
    text: str
    style: TextStyle = TextStyle.PLAIN


@dataclass(frozen=True)
class Lines:
    """Text that spans several lines. A newline character inside a string is escaped instead."""

    lines: Sequence[Line]


type Line = str | Fragment | list[str | Fragment]
type Text = Line | Lines


@dataclass(frozen=True)
class Paragraph:
    text: Text


@dataclass(frozen=True)
class ResultList:
    items: Sequence[tuple[DiffResult, str]]


@dataclass(frozen=True)
class DefinitionList:
    """Pairs of a short term and its description."""

    entries: Sequence[tuple[Text, Text]]


class Column(NamedTuple):
    header: str = ""
    numeric: bool = False
    """Align right and never wrap."""
    wrap: bool = True


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Text]]
    line_oriented: bool = False
    """Print a header line and exactly one line per row at any terminal width, for tools such as `grep`."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    subtitle: Line = ""
    result: DiffResult | None = None


type Block = Paragraph | ResultList | DefinitionList | Table | Section


@dataclass(frozen=True)
class Report:
    """A command's output. A report that gates a change also has a `result`, as has each of its top-level sections."""

    blocks: Sequence[Block]
    result: DiffResult | None = None
    summary: str = ""
    """One line that qualifies `result`."""
    errors: Sequence[str] = ()
    """Input errors. They were already written to stderr, so only JUnit, which has an element for that, repeats them."""
    command: str = "diff"
    """Names the JUnit test suite."""


RESULT_LABELS = {
    DiffResult.PASS: "pass",
    DiffResult.WARN: "warn",
    DiffResult.INCONCLUSIVE: "too little evidence",
    DiffResult.FAIL: "fail",
}
RESULT_STYLES = {
    DiffResult.PASS: TextStyle.SUCCESS,
    DiffResult.WARN: TextStyle.WARNING,
    DiffResult.INCONCLUSIVE: TextStyle.INFO,
    DiffResult.FAIL: TextStyle.FAILURE,
}


def make_bold(text: str) -> Fragment:
    return Fragment(text, TextStyle.BOLD)


def make_dim(text: str) -> Fragment:
    return Fragment(text, TextStyle.DIM)


def split_lines(text: Text) -> list[list[Fragment]]:
    """Return the fragments of each line of `text`, with non-printable characters escaped."""
    return [
        [_escape_fragment(part) for part in (line if isinstance(line, list) else [line])]
        for line in (text.lines if isinstance(text, Lines) else [text])
    ]


def _escape_fragment(part: str | Fragment) -> Fragment:
    text, style = (part, TextStyle.PLAIN) if isinstance(part, str) else part
    return Fragment(escape_nonprintable(text), style)
