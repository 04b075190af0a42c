"""The ASGI application for the pages and the API. The caller is responsible for authorization."""

from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import msgspec
from anyio import CapacityLimiter, to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from driftprint.analysis.documents import ErrorDocument
from driftprint.analysis.profile_document import SCHEMA_PATH, build_profile_schema
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.urls import API_PREFIX
from driftprint.server.web.api.endpoint import ApiEndpoint, WebBackend
from driftprint.server.web.api.routes import ENDPOINTS
from driftprint.server.web.openapi import build_openapi
from driftprint.server.web.pages.decisions import submit_decision
from driftprint.server.web.pages.routes import ROUTES, PageBuilder, build_error_page
from driftprint.server.web.rendering import CONTENT_SECURITY_POLICY, Page, PageRenderer
from driftprint.server.web.request import AGENT_ROUTE, NotFoundError, WebRequest
from driftprint.storage import versioned_json

MAX_CONCURRENT_REQUESTS = 2
"""Further requests are queued, so that queries cannot starve ingestion of CPU."""
MAX_COMMAND_BYTES = 65_536
_WILDCARDS = "0.0.0.0", "::"
_HEADERS = {
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def create_app(backend: WebBackend, settings: Settings, *, receives_otlp: bool = True) -> Starlette:
    """A Kafka worker has no OTLP listeners, so it sets `receives_otlp` to false."""
    renderer = PageRenderer(settings.pages)
    run_in_thread = partial(to_thread.run_sync, limiter=CapacityLimiter(MAX_CONCURRENT_REQUESTS))

    def create_html_response(request: Request, page: Page, status: int = HTTPStatus.OK) -> Response:
        kafka = None if receives_otlp else settings.kafka
        page = page._replace(context={**page.context, **_get_addresses(request, settings), "kafka": kafka})
        html = renderer.render_response(page, request.scope["path"], request.query_params)
        return HTMLResponse(html, status, _HEADERS)

    async def handle_page(build_page: PageBuilder, request: Request) -> Any:
        parsed = WebRequest.from_encoded(settings, request.path_params, request.query_params)
        return await run_in_thread(lambda: create_html_response(request, build_page(backend, parsed)))

    async def handle_endpoint(endpoint: ApiEndpoint, request: Request) -> Any:
        if unknown := request.query_params.keys() - endpoint.query_params:
            expected = ", ".join(endpoint.query_params) or "none"
            raise InputError(f"Unknown parameter {min(unknown)!r}. Expected parameters: {expected}.")
        max_bytes = versioned_json.MAX_BYTES if endpoint.body_type is msgspec.Raw else MAX_COMMAND_BYTES
        body = await _read_body(request, max_bytes)
        parsed = WebRequest.from_encoded(settings, request.path_params, request.query_params, body)
        return await run_in_thread(lambda: _create_json_response(endpoint.handler(backend, parsed)))

    async def handle_form(request: Request) -> Response:
        body = await _read_body(request, MAX_COMMAND_BYTES)
        parsed = WebRequest.from_encoded(settings, request.path_params, request.query_params, body)
        if page := await run_in_thread(submit_decision, backend, parsed):
            return create_html_response(request, page, HTTPStatus.BAD_REQUEST)
        return RedirectResponse("../decisions", HTTPStatus.SEE_OTHER)  # Relative, as a proxy may add a path prefix.

    def handle_error(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, message = error.status_code, error.detail
        else:
            status = HTTPStatus.NOT_FOUND if isinstance(error, NotFoundError) else HTTPStatus.BAD_REQUEST
            message = str(error)
        if request.scope["path"].startswith(API_PREFIX) or request.scope["path"].endswith(".json"):
            return _create_json_response(ErrorDocument(message), status)
        return create_html_response(request, build_error_page(status, message), status)

    routes = [
        *(
            Route(endpoint.path, partial(handle_endpoint, endpoint), methods=[endpoint.method])
            for endpoint in ENDPOINTS
        ),
        Route(f"{API_PREFIX}/openapi.json", lambda _: _create_json_response(build_openapi())),
        Route(SCHEMA_PATH, lambda _: _create_json_response(build_profile_schema())),
        *(Route(path, partial(handle_page, build_page)) for path, build_page in ROUTES.items()),
        Route(AGENT_ROUTE + "/decisions/{action}", handle_form, methods=["POST"]),
    ]
    handlers: dict[Any, Any] = {InputError: handle_error, HTTPException: handle_error}
    prefix = urlsplit(settings.pages.url or "").path.rstrip("/")
    is_ambiguous = any(route.path.split("/")[1:2] == prefix.split("/")[1:2] for route in routes)
    middleware = [Middleware(_route_on_raw_path, "" if is_ambiguous else prefix)]
    app = Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)
    app.router.redirect_slashes = False
    return app


def _get_addresses(request: Request, settings: Settings) -> dict[str, str]:
    """Return the addresses at which the client of `request` reaches the service."""
    listeners = {
        name: address._replace(host=request.url.hostname or address.host) if address.host in _WILDCARDS else address
        for name, address in settings.listeners.items()
    }
    return {
        "service_url": settings.pages.url or f"{request.url.scheme}://{request.url.netloc}",
        "otlp_http_url": f"{request.url.scheme}://{listeners['http']}",
        "otlp_grpc_address": str(listeners["grpc"]),
    }


def _route_on_raw_path(app: ASGIApp, prefix: str) -> ASGIApp:
    """Match routes against the percent-encoded path, because an agent name may contain a slash.

    A proxy may pass on the path prefix of `pages.url` or remove it. Relative links need the slash after it.
    """

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = scope["raw_path"].decode("latin-1")
            if path == prefix:
                return await RedirectResponse(f"{prefix}/")(scope, receive, send)
            scope = {**scope, "path": path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path}
        return await app(scope, receive, send)

    return handle_request


async def _read_body(request: Request, max_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, f"The request body exceeds {max_bytes:,} bytes.")
    return bytes(body)


def _create_json_response(document: object, status: int = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(document), status, _HEADERS, "application/json")
