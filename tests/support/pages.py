"""Reads and crawls the HTML pages without a browser."""

import html
import re
from collections import Counter, deque
from urllib.parse import urldefrag, urljoin, urlsplit

from starlette.routing import compile_path

from driftprint.server.web.pages.routes import ROUTES

_ROUTE_PATTERNS = {route: compile_path(route)[0] for route in ROUTES}


def extract_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def list_table_rows(markup, table_class):
    """Return the text of each cell in the bodies of the tables that have `table_class` as their first class."""
    tables = "".join(re.findall(rf'<table class="{table_class}\b.*?</table>', markup, re.DOTALL))
    rows = (re.findall(r"<td.*?</td>", row, re.DOTALL) for row in tables.split("<tr"))
    return [list(map(extract_text, cells)) for cells in rows if cells]


def list_links(markup, page_url, text=None):
    """Return the absolute URL of each link, or of those with `text`, and of each search form."""
    links = re.findall(r'<a\b[^>]*\bhref="([^"]*)"[^>]*>(.*?)</a>', markup, re.DOTALL)
    targets = [target for target, content in links if text in (None, extract_text(content))]
    targets += re.findall(r'<form role="search" action="([^"]*)"', markup) if text is None else []
    return [urldefrag(urljoin(page_url, html.unescape(target))).url for target in targets]


def find_route(url, base_url):
    """Return the route of a page, or the path of anything else."""
    path = urlsplit(url).path.removeprefix(urlsplit(base_url).path.rstrip("/"))
    return next((route for route, pattern in _ROUTE_PATTERNS.items() if pattern.match(path)), path)


def crawl_pages(client, base_url, *seed_paths, pages_per_route=2):
    """Follow links from `seed_paths`, and return each response by URL. Every link must stay below `base_url`."""
    responses, counts, queue = {}, Counter(), deque(base_url + path for path in seed_paths)
    while queue:
        url = queue.popleft()
        assert url.startswith(f"{base_url}/")
        if url not in responses and counts[route := find_route(url, base_url)] < pages_per_route:
            counts[route] += 1
            responses[url] = client.get(url).raise_for_status()
            queue += list_links(responses[url].text, url)
    return responses


def list_unvisited_routes(urls, base_url):
    """The two routes of the run page count as one."""
    visited = {ROUTES.get(find_route(url, base_url)) for url in urls}
    return [route for route, build_page in ROUTES.items() if build_page not in visited]
