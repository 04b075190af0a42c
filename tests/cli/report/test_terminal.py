from io import StringIO

import pytest
from rich.cells import cell_len
from rich.console import Console

from driftprint.cli.report.model import Column, DefinitionList, Lines, Paragraph, Report, Section, Table
from driftprint.cli.report.terminal import print_report
from driftprint.model.text import escape_nonprintable
from tests.support.diff import MARKUP_NAMES, make_diff_report

LONG_TEXT = " ".join(["word"] * 30)


def render_lines(report, *, is_terminal=False, width=40):
    output = StringIO()
    print_report(report, Console(file=output, width=width, height=25, force_terminal=is_terminal, color_system=None))
    return output.getvalue().splitlines()


@pytest.mark.parametrize("name", MARKUP_NAMES)
def test_markup_in_names_is_escaped(name):
    lines = render_lines(make_diff_report(["look"], [name], [name]))
    assert "\n".join(lines).count(escape_nonprintable(name)) >= 4


def test_markup_is_escaped_in_wrapped_text():
    text = " ".join(render_lines(Report([Paragraph(f"[red]x[/red] \x1b[2J {LONG_TEXT}")]), is_terminal=True))
    assert text.startswith("[red]x[/red] \\x1b[2J word")


def test_columns_are_aligned_by_display_width():
    columns = Column("Name"), Column("Runs", numeric=True), Column("Note")
    rows = [["日本語", "7", Lines(["first", "second"])], ["a", "12,345", ""], ["", "", "last"]]
    assert render_lines(Report([Section("Title", [Table(columns, rows)], "subtitle")])) == [
        "Title  subtitle",
        "  Name      Runs  Note",
        "  ──────────────────────",
        "  日本語       7  first",
        "                  second",
        "  a       12,345",
        "                  last",
    ]


def test_text_is_wrapped_only_on_a_terminal():
    report = Report([DefinitionList([("term", LONG_TEXT)])])
    assert render_lines(report) == [f"term  {LONG_TEXT}"]
    wrapped = render_lines(report, is_terminal=True)
    assert max(map(cell_len, wrapped)) <= 40
    assert " ".join(wrapped).split() == ["term", *LONG_TEXT.split()]


def test_line_oriented_table_has_one_line_per_row_on_a_terminal():
    table = Table([Column("Id"), Column("Text")], [["1", LONG_TEXT]], line_oriented=True)
    assert render_lines(Report([table]), is_terminal=True) == ["Id  Text", f"1   {LONG_TEXT}"]
