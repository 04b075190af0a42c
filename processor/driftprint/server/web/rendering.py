"""Renders pages to HTML. Pages have no scripts and no external resources, and their security policy forbids both."""

import re
import shlex
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from datetime import datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.datastructures import QueryParams

from driftprint.analysis.forensics import formatting
from driftprint.analysis.times import format_duration, format_time, to_nanoseconds
from driftprint.config.pages import PageSettings
from driftprint.detection.signature.path_format import format_list
from driftprint.model import urls
from driftprint.model.run import SECOND, AgentId
from driftprint.model.text import escape_nonprintable, format_count, shorten_digest
from driftprint.server.web.path_diagram import build_diagram

_STYLESHEET = "".join(
    (files(__package__) / "templates" / name).read_text("utf-8")
    for name in ("layout.css", "components.css", "lists.css", "agent_pages.css")
)
_STYLESHEET_HASH = b64encode(sha256(_STYLESHEET.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLESHEET_HASH}'; img-src data:; base-uri 'none'; form-action 'self'"
)
_TIME_KEYS = "since", "until"
_TIME_RANGE_PAGES = re.compile(r"/runs|/findings|/vendors(/[^/]+)?|/agents/[^/]+/[^/]+(/forensics)?")

UrlResolver = Callable[[str], str]
"""Maps a page path to an `href`, or to an empty string if the page is unavailable."""


class Page(NamedTuple):
    template_name: str
    title: str
    context: Mapping[str, Any]


class PageRenderer:
    def __init__(self, settings: PageSettings) -> None:
        self.environment = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: value if isinstance(value, Markup) else escape_nonprintable(str(value)),
        )
        self.environment.filters |= {
            "percent": formatting.format_percent,
            "thousands": "{:,.0f}".format,
            "pluralize": format_count,
            "short_digest": shorten_digest,
            "duration": format_duration,
            "utc": format_time,
            "time_input": _format_time_input,
            "format_list": format_list,
            "inline_code": _render_inline_code,
            "accept_command": _format_accept_command,
            "diagram_columns": build_diagram,
            "bar_path": _build_bar_path,
        }
        self.environment.globals |= {
            "urls": urls,
            "formatting": formatting,
            "build_trace_url": settings.build_trace_url,
        }

    def render_response(self, page: Page, path: str, query: QueryParams) -> str:
        """Render `page` as served at `path`. Links are relative, so that they work behind a proxy with a prefix."""
        root = "../" * (path.count("/") - 1) or "./"
        time_query = urlencode({key: query[key] for key in _TIME_KEYS if query.get(key)})

        def resolve_url(target: str) -> str:
            """A page that takes a time range inherits this page's, unless `target` has its own."""
            url = urlsplit(target)
            if _TIME_RANGE_PAGES.fullmatch(url.path) and QueryParams(url.query).keys().isdisjoint(_TIME_KEYS):
                url = url._replace(query="&".join(filter(None, (url.query, time_query))))
            return root + url.geturl().removeprefix("/")

        body = self.render_body(page, resolve_url, query)
        return self.render_document(page.title, body, resolve_url, page.template_name)

    def render_body(self, page: Page, resolve_url: UrlResolver, query: QueryParams | None = None) -> Markup:
        """Render the content of `page`. Without `query` it is static: no relative times and no forms."""
        is_live, now = query is not None, time.time_ns()
        parameters = query or QueryParams()

        def list_parameters(*omitted: str) -> list[tuple[str, str]]:
            """Return the query parameters that a changed search keeps. It starts at its first page again."""
            return [
                item for item in parameters.multi_items() if item[1] and item[0] not in (*omitted, "cursor", "page")
            ]

        def change_query(**changes: object) -> str:
            return "?" + urlencode([*list_parameters(*changes), *(item for item in changes.items() if item[1])])

        def format_age(timestamp: int | datetime) -> str:
            age = now - (timestamp if isinstance(timestamp, int) else to_nanoseconds(timestamp))
            return f"{format_duration(max(age // SECOND, 1))} ago" if is_live and age >= 0 else format_time(timestamp)

        html = self.environment.get_template(f"{page.template_name}.html").render(
            page.context,
            resolve_url=resolve_url,
            format_age=format_age,
            is_live=is_live,
            query=parameters,
            list_parameters=list_parameters,
            change_query=change_query,
        )
        return Markup(html)

    def render_document(self, title: str, body: Markup, resolve_url: UrlResolver, section: str = "") -> str:
        return self.environment.get_template("base.html").render(
            title=title,
            body=body,
            resolve_url=resolve_url,
            section=section,
            stylesheet=Markup(_STYLESHEET),
            policy=CONTENT_SECURITY_POLICY,
        )


def _render_inline_code(text: str) -> Markup:
    """Escape `text`, and wrap the parts between balanced backticks in `<code>`."""
    parts = [escape_nonprintable(part) for part in text.split("`")]
    if len(parts) % 2 == 0:
        return Markup.escape(escape_nonprintable(text))
    code_element = Markup("<code>{}</code>")
    return Markup().join(code_element.format(part) if index % 2 else part for index, part in enumerate(parts))


def _format_accept_command(agent: AgentId, service_url: str | None, reason: str) -> str:
    """Return a shell command. A static report has no `service_url`."""
    name, options = f"{agent.namespace}/{agent.name}", ["--url", service_url] if service_url else []
    options += "--reason", reason
    arguments = [*options, "--", name] if name.startswith("-") else [name, *options]
    return shlex.join(["driftprint", "baseline", "accept", *arguments])


def _format_time_input(text: str) -> str:
    """Show a bound that a link gives in Unix nanoseconds as a date and time."""
    is_nanoseconds = re.fullmatch(r"[0-8]\d{18}", text, re.ASCII)
    return format_time(int(text), include_seconds=True).removesuffix(" UTC") if is_nanoseconds else text


def _build_bar_path(shares: list[float]) -> str:
    """Return SVG path data for bars 1 unit wide and up to 100 high. A minimum height keeps small shares visible."""
    return "".join(
        f"M{index}.1 100v-{max(round(100 * share), 4)}h.8V100z" for index, share in enumerate(shares) if share > 0
    )
