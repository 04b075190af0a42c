"""OTLP exporters for gRPC, HTTP and files. Each makes one attempt; the caller holds the data and retries."""

import asyncio
import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Protocol

import grpc
import httpx
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from isal import igzip

from driftprint.config.logs import log
from driftprint.config.service import EventSettings
from driftprint.exporter.endpoint import Endpoint
from driftprint.exporter.events.file import RotatingEventFile
from driftprint.translator.otlp.export_error import DiskFullError, NextHopError
from driftprint.translator.otlp.request import (
    JSON_MEDIA_TYPE,
    PROTOBUF_MEDIA_TYPE,
    ExportRequest,
    ExportResponse,
    parse_response,
)
from driftprint.translator.otlp.signal import Signal

MAX_RESPONSE_BYTES = 4 * 2**20


class Exporter(Protocol):
    async def export(self, request: ExportRequest) -> ExportResponse:
        """Send `request`. Raise `ExportError` unless the destination accepts it, at least partially."""

    async def close(self) -> None: ...


def create_exporter(endpoint: Endpoint) -> Exporter:
    return GrpcExporter(endpoint) if endpoint.is_grpc else HttpExporter(endpoint)


class GrpcExporter:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._metadata = tuple(endpoint.headers.items())
        options = [
            ("grpc.initial_reconnect_backoff_ms", 200),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.enable_retries", 0),
            ("grpc.http2.bdp_probe", 0),  # Responses are too small to benefit from bandwidth probing.
            ("grpc.enable_http_proxy", int(not endpoint.address.is_loopback)),
            ("grpc.lb_policy_name", "round_robin"),
        ]
        target = f"dns:///{endpoint.address}"
        compression = grpc.Compression.Gzip if endpoint.gzip else None
        if endpoint.is_secure:
            ca_path = endpoint.certificate or ssl.get_default_verify_paths().cafile
            paths = ca_path, endpoint.client_key, endpoint.client_certificate
            credentials = grpc.ssl_channel_credentials(*(Path(path).read_bytes() if path else None for path in paths))
            self._channel = grpc.aio.secure_channel(target, credentials, options, compression)
        else:
            self._channel = grpc.aio.insecure_channel(target, options, compression)
        self._call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            endpoint.signal.grpc_method
        )

    async def export(self, request: ExportRequest) -> ExportResponse:
        try:
            body = await self._call(request.protobuf, timeout=self._endpoint.timeout_seconds, metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details() or error.code().name
            if self._channel.get_state() is not grpc.ChannelConnectivity.READY:
                log.warning("destination unreachable", url=self._endpoint.url, cause=details)
            raise NextHopError.from_grpc(code, details, _parse_retry_info(error)) from None
        return parse_response(request.signal, body)

    async def close(self) -> None:
        await self._channel.close()


def _parse_retry_info(error: grpc.aio.AioRpcError) -> float | None:
    encoded_status = (error.trailing_metadata() or grpc.aio.Metadata()).get("grpc-status-details-bin")
    with suppress(DecodeError):
        for detail in Status.FromString(encoded_status if isinstance(encoded_status, bytes) else b"").details:
            if detail.Unpack(retry_info := RetryInfo()):
                return max(0.0, float(retry_info.retry_delay.seconds + retry_info.retry_delay.nanos / 1e9))
    return None


class HttpExporter:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        base_url = endpoint.url.rstrip("/")
        for signal in Signal:
            base_url = base_url.removesuffix(signal.http_path)
        self._url = base_url + endpoint.signal.http_path
        self._client = httpx.AsyncClient(
            headers=endpoint.headers | ({"content-encoding": "gzip"} if endpoint.gzip else {}),
            verify=endpoint.create_ssl_context() if endpoint.is_secure else False,
            timeout=None,
            trust_env=not endpoint.address.is_loopback,
        )

    async def export(self, request: ExportRequest) -> ExportResponse:
        body, content_type = (
            (request.protobuf, PROTOBUF_MEDIA_TYPE) if request.json is None else (request.json, JSON_MEDIA_TYPE)
        )
        if self._endpoint.gzip:
            body = await asyncio.to_thread(igzip.compress, body)
        try:
            async with asyncio.timeout(self._endpoint.timeout_seconds):
                response, content = await self._send_post(body, content_type)
        except (httpx.HTTPError, OSError) as error:
            cause = str(error) or type(error).__name__
            log.warning("destination unreachable", url=self._endpoint.url, cause=cause)
            raise NextHopError.from_http(503, cause) from None
        is_json = response.headers.get("content-type", "").startswith(JSON_MEDIA_TYPE)
        if response.is_success:
            return parse_response(request.signal, content, is_json)
        message = _parse_status_message(content, is_json) or f"HTTP {response.status_code}"
        raise NextHopError.from_http(
            response.status_code, message, _parse_retry_after(response.headers.get("retry-after", ""))
        )

    async def _send_post(self, body: bytes, content_type: str) -> tuple[httpx.Response, bytes]:
        headers = {"content-type": content_type, "accept-encoding": "identity"}
        async with self._client.stream("POST", self._url, content=body, headers=headers) as response:
            content = b""
            async for chunk in response.aiter_raw():
                if len(content := content + chunk) > MAX_RESPONSE_BYTES:
                    return response, b""
            return response, content

    async def close(self) -> None:
        await self._client.aclose()


def _parse_status_message(body: bytes, is_json: bool) -> str:
    try:
        status = json_format.Parse(body, Status(), ignore_unknown_fields=True) if is_json else Status.FromString(body)
    except DecodeError, json_format.ParseError, UnicodeDecodeError:
        return ""
    return str(status.message)


def _parse_retry_after(retry_after: str) -> float | None:
    try:
        seconds = (
            int(retry_after) if retry_after.isdigit() else parsedate_to_datetime(retry_after).timestamp() - time.time()
        )
    except ValueError, OverflowError:
        return None
    return max(0, seconds)


class FileExporter:
    """Appends events to a file, as OTLP/JSON lines."""

    def __init__(self, path: Path, settings: EventSettings) -> None:
        self._file = RotatingEventFile(path, settings)

    async def export(self, request: ExportRequest) -> ExportResponse:
        try:
            await asyncio.to_thread(self._file.write, request.protobuf)
        except OSError as error:
            log.warning("events file write failed", cause=error.strerror)
            raise DiskFullError() from None
        return parse_response(request.signal, b"")

    async def close(self) -> None:
        self._file.close()
