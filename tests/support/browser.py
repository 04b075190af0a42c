"""Headless Chromium, and a reverse proxy that serves the pages under a path prefix."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from playwright.sync_api import sync_playwright

from tests.support.programs import require_program

_FLAGS = [
    f"--{flag}"
    for flag in (
        *("disable-gpu", "disable-quic", "no-first-run", "disable-sync"),
        *("disable-background-networking", "disable-component-update"),
    )
]


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"), args=_FLAGS, timeout=180_000)
        yield browser
        browser.close()


@contextmanager
def serve_proxy(upstream_url, prefix):
    """Yield the URL that maps to `upstream_url`. Like a default nginx, the proxy strips `prefix` and rewrites Host."""

    class Handler(BaseHTTPRequestHandler):
        def forward_request(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            url = upstream_url + self.path.removeprefix(prefix)
            response = client.request(self.command, url, headers=headers, content=body)
            self.send_response_only(response.status_code)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(response.content)

        do_GET = do_POST = forward_request  # noqa: N815

    with httpx.Client(trust_env=False, timeout=120) as client, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()


def submit_form(page, name, reason):
    form = page.get_by_role("form", name=name, exact=True)
    form.get_by_label("Reason").fill(reason)
    with page.expect_navigation() as navigation:
        form.get_by_role("button").click()
    assert navigation.value.status == 200
