"""Converts docs/runbook.md to the template of the page that alerts link to."""

import re

from markdown_it import MarkdownIt

_NOTICE = "{# Written by `python -m grafana.source`. Edit docs/runbook.md instead. #}\n"


def render_runbook(markdown: str) -> str:
    """Each section has its lowercase heading as its id. Links to other docs become plain text."""
    parser = MarkdownIt().enable("table")
    sections = re.split(r"^(?=## )", re.sub(r"\[([^]]+)]\((?!#)[^)]+\)", r"\1", markdown), flags=re.MULTILINE)
    return _NOTICE + "".join(
        f'<section class="card" id="{section.split()[1].lower()}">\n{parser.render(section)}</section>\n'
        for section in sections
    )
