"""Reads the pages of an `InMemoryFleet` without a browser."""

import html
import re
from contextlib import contextmanager

import httpx

from tests.support.fleet import serve_fleet


@contextmanager
def connect_client(fleet):
    with serve_fleet(fleet) as url, httpx.Client(base_url=url, trust_env=False, timeout=90) as client:
        yield client


def get_text(client, path, **params):
    content = client.get(path, params=params or None).raise_for_status().text.partition("<main>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", content)).split())


def get_urls(client, path, attribute="href"):
    """Return the absolute form of each `attribute` of the page."""
    response = client.get(path).raise_for_status()
    return [response.url.join(html.unescape(url)) for url in re.findall(f' {attribute}="([^"]+)"', response.text)]
