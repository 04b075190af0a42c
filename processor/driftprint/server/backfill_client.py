"""Sends recorded requests to the backfill endpoint of a running service."""

import time

import httpx
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from driftprint.model.errors import InputError
from driftprint.server.api_client import ApiClient
from driftprint.translator.otlp.request import BACKFILL_PATH_PREFIX, PROTOBUF_MEDIA_TYPE
from driftprint.translator.otlp.signal import Signal

RETRY_TIMEOUT_SECONDS = 300


class BackfillClient(ApiClient):
    def connect(self) -> httpx.Client:
        """Check the address and the token, and return a connection for `send_request`."""
        self.list_agents()
        return httpx.Client(base_url=self._url + BACKFILL_PATH_PREFIX, **self._options)


def send_request(connection: httpx.Client, signal: Signal, body: bytes) -> str | None:
    """Send one request, retrying while the service is unavailable. Return the reason if it rejects the data."""
    deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
    while True:
        try:
            response = connection.post(signal.http_path, content=body, headers={"content-type": PROTOBUF_MEDIA_TYPE})
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
        else:
            if response.is_success:
                return None
            cause = _get_error_message(response)
            if response.status_code in (400, 413):
                return cause
            if response.status_code in (404, 405):
                raise InputError("The service does not accept a backfill. It must be `driftprint serve`, not a worker.")
            if response.status_code != 503:
                raise InputError(f"The service rejected the backfill with HTTP {response.status_code}: {cause}")
        if time.monotonic() > deadline:
            raise InputError(f"The service was unavailable for {RETRY_TIMEOUT_SECONDS} s: {cause}. Run this again.")
        time.sleep(1)


def _get_error_message(response: httpx.Response) -> str:
    try:
        return str(Status.FromString(response.content).message) or response.text.strip()[:200]
    except DecodeError:
        return response.text.strip()[:200]
