"""The OTLP/gRPC receiver and the standard gRPC health service."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from driftprint.model.errors import InputError
from driftprint.receiver.auth import AccessPolicy, Permission
from driftprint.receiver.consumer import Consumer
from driftprint.receiver.http_server import SHUTDOWN_GRACE_SECONDS
from driftprint.receiver.memory_limiter import UPLOAD_TIMEOUT_SECONDS, MemoryReservation
from driftprint.receiver.upload_slots import UploadSlots
from driftprint.translator.otlp.export_error import ExportError, InvalidRequestError, OverloadedError
from driftprint.translator.otlp.request import ExportRequest
from driftprint.translator.otlp.signal import Signal

MIN_UPLOAD_SLOTS = 4
IMMEDIATE_CANCELLATION_SECONDS = 1
"""grpcio itself fails a call with an unsupported `grpc-encoding`. The handler sees only an immediate cancellation."""

_ServicerContext = grpc.aio.ServicerContext[bytes, bytes]
_ENCODINGS_BY_FIRST_BYTE = {b"\x1f": "gzip", b"\x78": "zlib"}
"""grpcio does not expose the encoding of a message. No uncompressed OTLP request starts with either byte."""


class GrpcReceiver:
    def __init__(self, policy: AccessPolicy, consumer: Consumer) -> None:
        self._policy = policy
        self._consumer = consumer
        limits = consumer.memory_limiter.limits
        # Each slot may buffer `request_bytes` that the memory limiter cannot see.
        self._upload_slots = UploadSlots(max(MIN_UPLOAD_SLOTS, limits.pending_bytes // limits.request_bytes))
        self._health_service = health.aio.HealthServicer()
        options = [
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", limits.request_bytes),
            # `MemoryReservation` decompresses faster, and within the memory limits.
            ("grpc.per_message_decompression", 0),
            # A fixed flow-control window bounds the buffers of unread calls, and saves one ping per call.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.http2.lookahead_bytes", 2**18),
            # By default, grpcio disconnects a client that sends keepalive pings.
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.min_ping_interval_without_data_ms", 5000),
            # Close connections that stall in the handshake or within a frame.
            ("grpc.server_handshake_timeout_ms", UPLOAD_TIMEOUT_SECONDS * 1000),
            ("grpc.keepalive_time_ms", 60_000),
        ]
        self._server = grpc.aio.server(handlers=[self._create_handler(signal) for signal in Signal], options=options)
        health_pb2_grpc.add_HealthServicer_to_server(self._health_service, self._server)

    async def start(self) -> None:
        policy, tls = self._policy, self._policy.tls
        try:
            if tls.certificate and tls.key:
                key_pair = Path(tls.key).read_bytes(), Path(tls.certificate).read_bytes()
                client_ca = Path(policy.client_ca).read_bytes() if policy.client_ca else None
                credentials = grpc.ssl_server_credentials([key_pair], client_ca, require_client_auth=bool(client_ca))
                self._server.add_secure_port(str(policy.address), credentials)
            else:
                self._server.add_insecure_port(str(policy.address))
        except RuntimeError as error:
            raise InputError(f"grpc cannot listen on {policy.address}") from error
        await self._server.start()

    async def set_readiness(self, is_ready: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if is_ready else health_pb2.HealthCheckResponse.NOT_SERVING
        for service in ("", *(signal.grpc_service for signal in Signal)):
            await self._health_service.set(service, status)

    async def stop(self) -> None:
        await self._health_service.enter_graceful_shutdown()
        await self._server.stop(SHUTDOWN_GRACE_SECONDS)

    def _create_handler(self, signal: Signal) -> grpc.GenericRpcHandler:
        async def handle_export(_: AsyncIterator[bytes], context: _ServicerContext) -> bytes:
            try:
                return await self._handle_request(signal, context)
            except ExportError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                context.set_trailing_metadata([("grpc-status-details-bin", error.to_status().SerializeToString())])
                context.set_details(str(error))
                context.set_code(error.code)
                return b""

        # A client-streaming handler is identical on the wire, and can reject a call before reading its message.
        handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_unary_rpc_method_handler(handle_export)
        return grpc.method_handlers_generic_handler(signal.grpc_service, {"Export": handler})

    async def _handle_request(self, signal: Signal, context: _ServicerContext) -> bytes:
        with self._consumer.track_request(signal) as reservation:
            if self._policy.requires_token(Permission.SEND):
                metadata = dict(context.invocation_metadata() or ())
                self._policy.check_token(Permission.SEND, str(metadata.get("authorization", "")))
            request = ExportRequest(signal, await self._read_message(context, reservation))
            return (await self._consumer.consume_request(request)).SerializeToString()

    async def _read_message(self, context: _ServicerContext, reservation: MemoryReservation) -> bytes:
        try:
            async with reservation.track_upload(), self._upload_slots.acquire(reservation):
                message = await context.read()
        except asyncio.CancelledError:
            if time.monotonic() - reservation.start_time < IMMEDIATE_CANCELLATION_SECONDS:
                raise InvalidRequestError(
                    "a gRPC call was canceled before its message was read, as happens with zstd or snappy; "
                    "set the sender's compression to gzip or none, or use OTLP/HTTP for zstd"
                ) from None
            raise OverloadedError("the request body is incomplete") from None
        if not isinstance(message, bytes):
            # Either the client disconnected, or grpcio has already rejected an oversized message.
            if context.cancelled():
                raise OverloadedError("the request body is incomplete")
            raise self._consumer.memory_limiter.create_limit_error("request_bytes")
        reservation.reserve_bytes(len(message))
        return await reservation.decompress_body(message, _ENCODINGS_BY_FIRST_BYTE.get(message[:1], ""))
