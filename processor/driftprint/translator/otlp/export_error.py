"""Errors returned to an OTLP sender, and their gRPC and HTTP status codes.

The code determines whether the sender retries or drops the request:
https://opentelemetry.io/docs/specs/otlp/#failures and https://opentelemetry.io/docs/specs/otlp/#failures-1
"""

from enum import StrEnum, auto
from typing import Self

from google.protobuf.any_pb2 import Any as AnyMessage
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode

DEFAULT_RETRY_SECONDS = 1.0
DISK_FULL_RETRY_SECONDS = 5.0
MAX_RETRY_SECONDS = 3600.0
MAX_NEXT_HOP_MESSAGE_LENGTH = 400
"""gRPC sends the message twice in its trailers, which are limited to 8 KiB."""

_RETRYABLE_GRPC_CODES = {
    StatusCode.CANCELLED,
    StatusCode.DEADLINE_EXCEEDED,
    StatusCode.ABORTED,
    StatusCode.OUT_OF_RANGE,
    StatusCode.UNAVAILABLE,
    StatusCode.DATA_LOSS,
}
_RETRYABLE_HTTP_STATUSES = {429, 502, 503, 504}
_PERMANENT_HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.UNIMPLEMENTED: 404,
    StatusCode.RESOURCE_EXHAUSTED: 413,
}
_PERMANENT_GRPC_CODES = {status: code for code, status in _PERMANENT_HTTP_STATUSES.items()} | {
    # Like 404, these mean that the backend does not accept the signal. Phoenix returns 405 for logs.
    405: StatusCode.UNIMPLEMENTED,
    501: StatusCode.UNIMPLEMENTED,
}


class RequestResult(StrEnum):
    """The `result` label of `driftprint_requests_total`."""

    ACCEPTED = auto()
    OVERLOADED = auto()
    DISK_FULL = auto()
    NEXT_HOP_UNAVAILABLE = auto()
    INVALID = auto()
    TOO_LARGE = auto()
    UNAUTHORIZED = auto()
    NEXT_HOP_REJECTED = auto()


class ExportError(Exception):
    """A failed export request. It is retryable if `retry_after` (in seconds) is set, and permanent otherwise."""

    def __init__(
        self, result: RequestResult, message: str, code: StatusCode, http_status: int, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.result = result
        self.code = code
        self.http_status = http_status
        self.retry_after = retry_after

    def to_status(self) -> Status:
        status = Status(code=self.code.value[0], message=str(self))
        if self.retry_after is not None:
            retry_info, detail = RetryInfo(), AnyMessage()
            retry_info.retry_delay.FromMilliseconds(round(self.retry_after * 1000))
            detail.Pack(retry_info)
            status.details.append(detail)
        return status


class OverloadedError(ExportError):
    def __init__(self, message: str) -> None:
        super().__init__(RequestResult.OVERLOADED, message, StatusCode.UNAVAILABLE, 503, DEFAULT_RETRY_SECONDS)


class DiskFullError(ExportError):
    def __init__(self) -> None:
        message = "the data directory is full or not writable"
        super().__init__(RequestResult.DISK_FULL, message, StatusCode.UNAVAILABLE, 503, DISK_FULL_RETRY_SECONDS)


class InvalidRequestError(ExportError):
    def __init__(self, message: str, http_status: int = 400) -> None:
        super().__init__(RequestResult.INVALID, message, StatusCode.INVALID_ARGUMENT, http_status)


class RequestTooLargeError(ExportError):
    def __init__(self, max_bytes: int) -> None:
        message = f"the decompressed request exceeds limits.request_bytes={max_bytes}"
        super().__init__(RequestResult.TOO_LARGE, message, StatusCode.RESOURCE_EXHAUSTED, 413)


class UnauthenticatedError(ExportError):
    def __init__(self, message: str) -> None:
        super().__init__(RequestResult.UNAUTHORIZED, message, StatusCode.UNAUTHENTICATED, 401)


class ForbiddenError(ExportError):
    def __init__(self, message: str) -> None:
        super().__init__(RequestResult.UNAUTHORIZED, message, StatusCode.PERMISSION_DENIED, 403)


class NextHopError(ExportError):
    """An error response from a destination, mapped so that it means the same in both protocols."""

    def __init__(self, message: str, code: StatusCode, http_status: int, retry_after: float | None = None) -> None:
        result = RequestResult.NEXT_HOP_REJECTED if retry_after is None else RequestResult.NEXT_HOP_UNAVAILABLE
        super().__init__(result, f"next hop: {message[:MAX_NEXT_HOP_MESSAGE_LENGTH]}", code, http_status, retry_after)

    @classmethod
    def from_grpc(cls, code: StatusCode, message: str, retry_after: float | None = None) -> Self:
        if code is StatusCode.RESOURCE_EXHAUSTED and retry_after is not None:
            return cls.from_http(429, message, retry_after)
        if code in _RETRYABLE_GRPC_CODES:
            return cls.from_http(503, message, retry_after)
        return cls(message, code, _PERMANENT_HTTP_STATUSES.get(code, 500))

    @classmethod
    def from_http(cls, status: int, message: str, retry_after: float | None = None) -> Self:
        if status == 408:  # Retryable since OTLP 1.12. Older senders would drop the request, so they get 503.
            return cls.from_http(503, message, retry_after)
        if status in _RETRYABLE_HTTP_STATUSES:
            code = StatusCode.RESOURCE_EXHAUSTED if status == 429 else StatusCode.UNAVAILABLE
            return cls(message, code, status, min(retry_after or DEFAULT_RETRY_SECONDS, MAX_RETRY_SECONDS))
        if status < 400:
            return cls.from_http(502, f"HTTP {status}; redirects are not followed")
        return cls(message, _PERMANENT_GRPC_CODES.get(status, StatusCode.UNKNOWN), status)
