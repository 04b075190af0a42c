"""Status labels for reports."""

from driftprint.analysis.forensics.formatting import format_label, get_tone
from driftprint.cli.report.model import Fragment, TextStyle

_SYMBOL_AND_STYLE_BY_TONE = {
    "bad": ("✗", TextStyle.FAILURE),
    "warn": ("!", TextStyle.WARNING),
    "good": ("✓", TextStyle.SUCCESS),
    "plain": ("·", TextStyle.INFO),
}


def format_status(status: str) -> Fragment:
    """Format a health status, finding label or severity with a symbol, so that it is legible without color."""
    symbol, style = _SYMBOL_AND_STYLE_BY_TONE[get_tone(status)]
    return Fragment(f"{symbol} {format_label(status)}", style)
