"""Renders a report as GitHub-flavored Markdown, for a pull request comment."""

import re
from collections.abc import Iterator

from driftprint.analysis.diff.results import DiffResult
from driftprint.cli.report.model import (
    RESULT_LABELS,
    Block,
    DefinitionList,
    Paragraph,
    Report,
    ResultList,
    Section,
    Table,
    Text,
    split_lines,
)
from driftprint.model.text import escape_nonprintable, format_count

MAX_COMMENT_LENGTH = 60_000
"""GitHub rejects a comment of over 65,536 characters."""

_RESULT_EMOJI = {DiffResult.PASS: "✅", DiffResult.WARN: "⚠️", DiffResult.INCONCLUSIVE: "❔", DiffResult.FAIL: "❌"}
_WORD = re.compile(r"(\(?)([^ ]+?)([.,;:)]{0,3})(?= |$)")
_SAFE_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*|[\d.,]*\d%?|[→…×#]")


def render_markdown(report: Report) -> str:
    """Render `report`, truncated at a block boundary to `MAX_COMMENT_LENGTH` characters."""
    parts = [_render_heading("Driftprint", report.result, level=2), f"Candidate {_escape_text(report.summary)}"]
    remaining_length = MAX_COMMENT_LENGTH - sum(map(len, parts))
    for index, block in enumerate(report.blocks):
        for part in _render_block(block, level=3):
            remaining_length -= len(part) + len("\n\n")
            if remaining_length < 0:
                omitted = format_count(len(report.blocks) - index, "agent")
                return "\n\n".join([*parts, f"Truncated; the JSON output has the rest of {omitted}.\n"])
            parts.append(part)
    return "\n\n".join(parts) + "\n"


def _render_block(block: Block, level: int) -> Iterator[str]:
    match block:
        case Paragraph(text):
            yield _escape_text(text)
        case ResultList(items):
            yield "\n".join(f"- {_RESULT_EMOJI[result]} {_escape_text(text)}" for result, text in items)
        case DefinitionList(entries):
            yield "  \n".join(f"**{_escape_text(term)}:** {_escape_text(text)}" for term, text in entries)
        case Table(columns, rows):
            header = [column.header for column in columns]
            body = [[_escape_text(cell).replace("|", r"\|") for cell in row] for row in rows]
            yield "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *body])
        case Section(title, blocks, subtitle, result):
            yield _render_heading(_make_code_span(escape_nonprintable(title)), result, level)
            if subtitle:
                yield _escape_text(subtitle)
            for child in blocks:
                yield from _render_block(child, level + 1)


def _render_heading(title: str, result: DiffResult | None, level: int) -> str:
    heading = f"{_RESULT_EMOJI[result]} {title}: {RESULT_LABELS[result]}" if result else title
    return f"{'#' * level} {heading}"


def _escape_text(text: Text) -> str:
    """Wrap everything but plain words and numbers in code spans.

    Backslash escapes would not suppress GitHub's mentions, autolinks or issue references.
    """
    lines = ("".join(fragment.text for fragment in line) for line in split_lines(text))
    return "<br>".join(_WORD.sub(_escape_word, line) for line in lines)


def _escape_word(match: re.Match[str]) -> str:
    prefix, word, suffix = match.groups()
    if "(" in word and suffix.startswith(")"):
        word, suffix = f"{word})", suffix[1:]
    return match[0] if _SAFE_WORD.fullmatch(word) else f"{prefix}{_make_code_span(word)}{suffix}"


def _make_code_span(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
