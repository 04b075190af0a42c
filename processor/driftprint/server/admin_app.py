"""The application on the web port: unauthenticated health checks, and access-controlled metrics, pages and API."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from isal import igzip
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from driftprint.exporter.metrics.exposition import MetricsExposition
from driftprint.receiver.auth import AccessPolicy, Permission
from driftprint.receiver.http_server import get_headers
from driftprint.translator.otlp.export_error import ExportError
from driftprint.translator.otlp.request import BACKFILL_PATH_PREFIX

_SECURITY_HEADERS = {
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}


class AdminApp:
    def __init__(
        self,
        policy: AccessPolicy,
        pages: ASGIApp,
        exposition: MetricsExposition,
        get_unready_reason: Callable[[], str | None],
    ) -> None:
        self._policy = policy
        self._pages = pages
        self.backfill_app: ASGIApp | None = None
        self._exposition = exposition
        self._get_unready_reason = get_unready_reason
        self._scrape_executor = ThreadPoolExecutor(1, "metrics")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        app = await self._route_request(scope)
        await app(scope, receive, send_with_security_headers)

    async def _route_request(self, scope: Scope) -> ASGIApp:
        if scope["path"] == "/healthz":
            return PlainTextResponse("ok\n")
        if scope["path"] == "/readyz":
            reason = self._get_unready_reason()
            return PlainTextResponse(f"{reason or 'ready'}\n", 503 if reason else 200)
        headers = get_headers(scope)
        permission = Permission.READ if scope["method"] in ("GET", "HEAD") else Permission.CHANGE
        try:
            self._policy.check_request(permission, headers)
        except ExportError as error:
            challenge = {"www-authenticate": 'Basic realm="Driftprint: any user name, and the token as password"'}
            return PlainTextResponse(f"{error}\n", error.http_status, challenge if error.http_status == 401 else {})
        if scope["path"] == "/metrics":
            return await asyncio.get_running_loop().run_in_executor(
                self._scrape_executor, self._render_metrics, headers
            )
        if self.backfill_app and scope["path"].startswith(f"{BACKFILL_PATH_PREFIX}/"):
            scope["path"] = scope["path"].removeprefix(BACKFILL_PATH_PREFIX)
            return self.backfill_app
        return self._pages

    def _render_metrics(self, headers: dict[str, str]) -> Response:
        try:
            body, content_type = self._exposition.render(headers.get("accept", ""))
        except HTTPException as error:
            return PlainTextResponse(f"{error.detail}\n", error.status_code)
        if "gzip" in headers.get("accept-encoding", ""):
            return Response(igzip.compress(body, 1), headers={"content-type": content_type, "content-encoding": "gzip"})
        return Response(body, headers={"content-type": content_type})
