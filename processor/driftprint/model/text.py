"""Formatting of untrusted text, timestamps and counts for display."""

from datetime import UTC, datetime


def escape_nonprintable(text: str) -> str:
    """Escape control characters, line breaks and direction marks, so that a terminal does not interpret them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_timestamp(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shorten_digest(fingerprint: str) -> str:
    return fingerprint.removeprefix("sha256:")[:12]
