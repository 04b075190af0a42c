"""Renders a report for a terminal, a pipe or a log.

Text is wrapped only on a terminal, so piped output keeps each sentence on one line.
"""

from collections.abc import Iterator, Sequence
from itertools import batched, zip_longest

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table as RichTable
from rich.text import Text as RichText

from driftprint.analysis.diff.results import DiffResult
from driftprint.cli.report.model import (
    RESULT_LABELS,
    RESULT_STYLES,
    Block,
    Column,
    DefinitionList,
    Fragment,
    Line,
    Paragraph,
    Report,
    ResultList,
    Section,
    Table,
    TextStyle,
    make_bold,
    make_dim,
    split_lines,
)

_INDENT = 2
_COLUMN_GAP = 2
_LINES_PER_WRITE = 1000
_RESULT_SYMBOLS = {DiffResult.PASS: "✓", DiffResult.WARN: "!", DiffResult.INCONCLUSIVE: "?", DiffResult.FAIL: "✗"}
_STYLES = {
    TextStyle.PLAIN: Style(),
    TextStyle.BOLD: Style(bold=True),
    TextStyle.DIM: Style(dim=True),
    TextStyle.SUCCESS: Style(color="green"),
    TextStyle.WARNING: Style(color="yellow"),
    TextStyle.FAILURE: Style(color="red", bold=True),
    TextStyle.INFO: Style(color="cyan"),
}

type _Cell = list[list[Fragment]]


def print_report(report: Report, console: Console | None = None, indent: int = 0) -> None:
    """Print `report` to `console`, by default on stdout. A report with a result ends with that result."""
    blocks = [*report.blocks, Section(report.summary, [], result=report.result)] if report.result else report.blocks
    _print_blocks(console or Console(), blocks, indent)


def _print_blocks(console: Console, blocks: Sequence[Block], indent: int) -> None:
    for index, block in enumerate(blocks):
        if index:
            console.line()
        match block:
            case Paragraph(text):
                _print_table(console, Table([Column()], [[text]]), indent)
            case ResultList(items):
                rows = [(Fragment(_RESULT_SYMBOLS[result], RESULT_STYLES[result]), text) for result, text in items]
                _print_table(console, Table([Column(wrap=False), Column()], rows), indent, gap=1)
            case DefinitionList(entries):
                _print_table(console, Table([Column(wrap=False), Column()], entries), indent)
            case Table():
                _print_table(console, block, indent)
            case Section():
                _print_blocks(console, [Paragraph(_format_heading(block))], indent)
                _print_blocks(console, block.blocks, indent + _INDENT)


def _format_heading(section: Section) -> Line:
    heading: list[str | Fragment] = [make_bold(section.title)]
    if section.result:
        heading[:0] = Fragment(RESULT_LABELS[section.result].upper(), RESULT_STYLES[section.result]), "  "
    if section.subtitle:
        heading += "  ", *split_lines(section.subtitle)[0]
    return heading


def _print_table(console: Console, table: Table, indent: int, gap: int = _COLUMN_GAP) -> None:
    """Print `table` with aligned columns. Rich's much slower layout is used only if cells must wrap."""
    has_header = any(column.header for column in table.columns)
    header = [make_dim(column.header) for column in table.columns]
    rows = [list(map(split_lines, row)) for row in ([header, *table.rows] if has_header else table.rows)]
    widths = [
        max((_measure_line(line) for cell in cells for line in cell), default=0) for cells in zip(*rows, strict=True)
    ]
    table_width = sum(widths) + gap * (len(widths) - 1)
    if console.is_terminal and not table.line_oriented and indent + table_width > console.width:
        wrapped = _build_wrapping_table(table.columns, rows[has_header:], has_header, gap)
        console.print(Padding(wrapped, (0, 0, 0, indent), expand=False))
        return

    lines = [line for row in rows for line in _align_row(row, table.columns, widths, gap)]
    if has_header and not table.line_oriented:
        lines.insert(1, [make_dim("─" * min(table_width, console.width - indent))])
    for chunk in batched(lines, _LINES_PER_WRITE, strict=False):
        segments = [
            Segment(text, _STYLES[style])
            for line in chunk
            for text, style in (Fragment(" " * indent), *line, Fragment("\n"))
        ]
        console.print(Segments(segments), crop=False)


def _measure_line(line: list[Fragment]) -> int:
    return sum(cell_len(fragment.text) for fragment in line)


def _align_row(row: list[_Cell], columns: Sequence[Column], widths: list[int], gap: int) -> Iterator[list[Fragment]]:
    """Yield the lines of one table row, padded to the column `widths` and without trailing spaces."""
    for cell_lines in zip_longest(*row, fillvalue=list[Fragment]()):
        line: list[Fragment] = []
        pending_spaces = 0
        for fragments, column, width in zip(cell_lines, columns, widths, strict=True):
            if text_width := _measure_line(fragments):
                left_padding = width - text_width if column.numeric else 0
                line += Fragment(" " * (pending_spaces + left_padding)), *fragments
                pending_spaces = -left_padding - text_width
            pending_spaces += width + gap
        yield line


def _build_wrapping_table(columns: Sequence[Column], rows: list[list[_Cell]], has_header: bool, gap: int) -> RichTable:
    table = RichTable(
        box=box.SIMPLE_HEAD if has_header else None,
        show_header=has_header,
        header_style=_STYLES[TextStyle.DIM],
        # A box takes one character between columns.
        padding=(0, gap - has_header, 0, 0),
        show_edge=False,
        pad_edge=False,
    )
    for column in columns:
        table.add_column(
            RichText(column.header),
            justify="right" if column.numeric else "left",
            no_wrap=column.numeric or not column.wrap,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(_to_rich_text, row))
    return table


def _to_rich_text(cell: _Cell) -> RichText:
    return RichText("\n").join(RichText.assemble(*((text, _STYLES[style]) for text, style in line)) for line in cell)
