"""Renders the pages into one self-contained file for `analyze --html`."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from urllib.parse import urldefrag

from markupsafe import Markup
from starlette.routing import compile_path

from driftprint.analysis.agent_status import AgentStatus, get_agent_status
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.findings import Finding, Outcome
from driftprint.model.run import AgentId
from driftprint.model.urls import (
    FINDINGS_PATH,
    FLEET_PATH,
    VENDORS_PATH,
    build_agent_url,
    build_forensics_url,
    build_incident_url,
    build_vendor_url,
)
from driftprint.model.views import AgentView
from driftprint.server.web.pages.routes import ROUTES
from driftprint.server.web.rendering import Page, PageRenderer
from driftprint.server.web.request import NotFoundError, WebRequest
from driftprint.storage.history.segments import MAX_SEGMENT_ROWS
from driftprint.storage.history.writer import HistoryWriter

MAX_OPTIONAL_PAGES = 150
"""The pages of drifted agents do not count toward this limit."""


class HtmlReport:
    """A `FleetSource` that accumulates outcomes. Runs are kept in a temporary directory until the context exits."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._renderer = PageRenderer(settings.pages)
        self._directory = TemporaryDirectory(prefix="driftprint-")
        self._writer = HistoryWriter(Path(self._directory.name), settings.history)
        self.history = self._writer.history
        self._findings: list[Finding] = []
        self._views: dict[AgentId, AgentView] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def add_outcome(self, outcome: Outcome) -> None:
        self._findings += outcome.findings
        self._writer.add(outcome.verdicts)
        if self._writer.pending_row_count >= MAX_SEGMENT_ROWS:
            self._writer.flush()

    def write_file(self, output_path: Path, views: Iterable[AgentView]) -> None:
        self._writer.flush()
        self._views = {view.agent: view for view in views}
        self._findings.sort(key=lambda finding: finding.time)
        pages = self._crawl_pages()

        def resolve_url(target: str) -> str:
            path = urldefrag(target).url
            return f"#{path}" if path in pages else ""

        container = Markup('<div class="report-page" id="{}">{}</div>')
        body = Markup().join(
            container.format(path, self._renderer.render_body(page, resolve_url)) for path, page in pages.items()
        )
        try:
            output_path.write_text(self._renderer.render_document("Report", body, resolve_url), "utf-8")
        except OSError as error:
            raise InputError(f"{output_path}: {error.strerror}") from error

    def get_views(self) -> Sequence[AgentView]:
        return list(self._views.values())

    def get_view(self, agent: AgentId) -> AgentView | None:
        return self._views.get(agent)

    def get_findings(self, agent: AgentId | None = None, limit: int = 1000) -> Sequence[Finding]:
        return list(islice((finding for finding in reversed(self._findings) if agent in (None, finding.agent)), limit))

    def _crawl_pages(self) -> dict[str, Page]:
        """Build the required pages, then follow links, depth first within an agent and the most urgent first."""
        pages = {path: page for path in self._list_required_paths() if (page := self._build_page(path))}
        moved = (exposure for exposure in pages[VENDORS_PATH].context["report"].vendors if exposure.affected_count)
        queue = deque([*(build_vendor_url(exposure.value) for exposure in moved), FLEET_PATH, VENDORS_PATH])
        max_pages, visited = len(pages) + MAX_OPTIONAL_PAGES, set()
        while queue and len(pages) < max_pages:
            if (path := queue.popleft()) not in visited and (page := pages.get(path) or self._build_page(path)):
                pages[path], targets = page, self._collect_links(page)
                queue.extend(targets)
                if view := page.context.get("view"):
                    prefix = f"{build_agent_url(view.agent)}/"
                    queue.extendleft(target for target in reversed(targets) if target.startswith(prefix))
            visited.add(path)
        return pages

    def _list_required_paths(self) -> Iterator[str]:
        yield from (FLEET_PATH, FINDINGS_PATH, VENDORS_PATH)
        for agent, view in self._views.items():
            if view.incidents or get_agent_status(view).status is AgentStatus.CHANGED:
                yield from (build_agent_url(agent), build_forensics_url(agent))
                yield from (build_incident_url(agent, incident.id) for incident in view.incidents)

    def _collect_links(self, page: Page) -> list[str]:
        targets = []

        def record_link(target: str) -> str:
            targets.append(urldefrag(target).url)
            return target

        self._renderer.render_body(page, record_link)
        return targets

    def _build_page(self, path: str) -> Page | None:
        for route, build_page in ROUTES.items():
            if "?" not in path and (match := compile_path(route)[0].match(path)):
                with suppress(NotFoundError):
                    return build_page(
                        self, WebRequest.from_encoded(self._settings, match.groupdict(), {}, is_live=False)
                    )
        return None
