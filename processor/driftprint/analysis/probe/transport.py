"""The HTTP client that every protocol uses. It reaches one origin, through no proxy and no redirect."""

import ssl
from collections.abc import Mapping
from enum import StrEnum
from uuid import UUID

import httpx

from driftprint.config.telemetry import PROBE_MARKER_BYTES

MAX_RESPONSE_BYTES = 8 * 2**20
_RETRYABLE_STATUSES = 408, 429, 502, 503, 504


class CallErrorKind(StrEnum):
    FAILED = "failed"
    """The agent reported a failure."""
    INVALID = "invalid"
    """The request was rejected, or the response has no reply. If no call succeeds, the endpoint is wrong."""
    UNREACHABLE = "unreachable"
    """The request did not reach the agent. If no call succeeds, the endpoint is wrong."""
    UNAVAILABLE = "unavailable"
    """The agent timed out or is overloaded."""

    @property
    def is_evidence(self) -> bool:
        """Whether the error says anything about the agent's behavior."""
        return self in (CallErrorKind.FAILED, CallErrorKind.INVALID)


class CallError(Exception):
    """The message is stored and reported, so it quotes neither the prompt nor the response."""

    def __init__(self, kind: CallErrorKind, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status


def build_trace_headers(call_id: UUID) -> dict[str, str]:
    """Return the W3C context of a sampled trace. The parent's span id is the end of the trace id."""
    return {"traceparent": f"00-{call_id.hex}-{call_id.bytes[PROBE_MARKER_BYTES:].hex()}-01"}


def get_encoded_path(url: httpx.URL) -> str:
    """`URL.path` is decoded, and would name another resource if a segment contains `%2F`."""
    return url.raw_path.decode().partition("?")[0]


def create_http_client(url: httpx.URL, headers: Mapping[str, str]) -> httpx.AsyncClient:
    """Return a client without timeouts, which the caller sets for a whole call. It raises `CallError`."""
    client = httpx.AsyncClient(transport=_SingleOriginTransport(url), headers=headers, timeout=None, trust_env=False)
    client.headers["accept-encoding"] = "identity"
    return client


class _SingleOriginTransport(httpx.AsyncHTTPTransport):
    def __init__(self, url: httpx.URL) -> None:
        verify = ssl.create_default_context() if url.scheme == "https" else False
        # A server may close an idle connection just as it is reused, and a prompt must not be sent twice.
        super().__init__(verify=verify, limits=httpx.Limits(max_keepalive_connections=0))
        self._origin = url.scheme, url.netloc

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if (request.url.scheme, request.url.netloc) != self._origin:
            raise CallError(CallErrorKind.UNREACHABLE, "a request to another origin was blocked")
        try:
            response = await super().handle_async_request(request)
            try:
                _check_response(response)
                # Without the response's cookies, each call is a new session.
                return httpx.Response(response.status_code, content=await _read_body(response))
            finally:
                await response.aclose()
        except httpx.ConnectError as error:
            raise CallError(CallErrorKind.UNREACHABLE, f"cannot connect: {error}") from None
        except httpx.TransportError as error:
            raise CallError(CallErrorKind.UNAVAILABLE, f"the connection failed ({type(error).__name__})") from None


def _check_response(response: httpx.Response) -> None:
    status = response.status_code
    message = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
    if response.is_redirect:
        raise CallError(CallErrorKind.UNREACHABLE, f"{message}; redirects are not followed, so pass the final URL")
    if status in _RETRYABLE_STATUSES:
        raise CallError(CallErrorKind.UNAVAILABLE, message, status)
    if status in (401, 403, 404, 405):
        raise CallError(CallErrorKind.UNREACHABLE, message, status)
    if not response.is_success:
        raise CallError(CallErrorKind.FAILED if response.is_server_error else CallErrorKind.INVALID, message, status)
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise CallError(CallErrorKind.INVALID, "the response is compressed despite `Accept-Encoding: identity`")


async def _read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > MAX_RESPONSE_BYTES:
            raise CallError(CallErrorKind.FAILED, f"the response exceeds {MAX_RESPONSE_BYTES >> 20} MiB")
    return bytes(body)
