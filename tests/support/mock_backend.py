"""An OTLP receiver on loopback that records requests and returns configured responses."""

import gzip
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import grpc
from google.protobuf.any_pb2 import Any
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from driftprint.translator.otlp.signal import Signal


@dataclass
class MockResponse:
    code: grpc.StatusCode = grpc.StatusCode.OK
    status: int = 200
    body: bytes = b""
    retry_after: int | None = None


UNAVAILABLE = MockResponse(grpc.StatusCode.UNAVAILABLE, 503)


@dataclass
class ReceivedRequest:
    signal: Signal
    body: bytes
    headers: dict
    accepted: bool = False


class MockBackend:
    """`response` is a `MockResponse`, or a function that returns one. `tls` is the certificate, key and client CA."""

    def __init__(self, protocol="grpc", response=None, tls=None):
        self.response = response or MockResponse()
        self.received = []
        port = self._serve_grpc(tls) if protocol == "grpc" else self._serve_http(tls)
        self.url = f"{protocol}{'s' if tls else ''}://127.0.0.1:{port}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def get_bodies(self, signal=Signal.TRACES):
        return [request.body for request in self.received if request.signal is signal and request.accepted]

    def get_events(self):
        """Return the attributes and the `trace_id` of each accepted log record."""
        return [
            {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in record.attributes}
            | {"trace_id": record.trace_id}
            for body in self.get_bodies(Signal.LOGS)
            for resource in ExportLogsServiceRequest.FromString(body).resource_logs
            for scope in resource.scope_logs
            for record in scope.log_records
        ]

    def _handle_request(self, request):
        response = self.response(request) if callable(self.response) else self.response
        request.accepted = response.status == 200 and response.code is grpc.StatusCode.OK
        self.received.append(request)
        return response

    def _serve_grpc(self, tls):
        def create_handler(signal):
            def export(body, context):
                response = self._handle_request(ReceivedRequest(signal, body, dict(context.invocation_metadata())))
                if response.retry_after is not None:
                    retry_info = Any()
                    retry_info.Pack(RetryInfo(retry_delay={"seconds": response.retry_after}))
                    status = Status(code=response.code.value[0], message="mock error", details=[retry_info])
                    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
                if response.code is not grpc.StatusCode.OK:
                    context.abort(response.code, "mock error")
                return response.body

            handlers = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            return grpc.method_handlers_generic_handler(signal.grpc_service, handlers)

        server = grpc.server(
            ThreadPoolExecutor(32), [create_handler(s) for s in Signal], options=[("grpc.so_reuseport", 0)]
        )
        if tls:
            certificate, key, client_ca = (file.read_bytes() for file in tls)
            credentials = grpc.ssl_server_credentials([(key, certificate)], client_ca, require_client_auth=True)
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._stop = lambda: server.stop(0)
        return port

    def _serve_http(self, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.handle_request = self._handle_request
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls[2])
            context.load_cert_chain(*tls[:2])
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._stop = lambda: (server.shutdown(), server.server_close())
        return server.server_port


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()} | {"path": self.path}
        body = self.rfile.read(int(headers["content-length"]))
        body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
        response = self.server.handle_request(ReceivedRequest(Signal(self.path.rpartition("/")[2]), body, headers))
        response_body = response.body if response.status == 200 else Status(message="mock error").SerializeToString()
        self.send_response(response.status)
        self.send_header("content-type", headers["content-type"])
        self.send_header("content-length", len(response_body))
        if response.retry_after is not None:
            self.send_header("retry-after", response.retry_after)
        self.end_headers()
        self.wfile.write(response_body)

    def log_message(self, *_):
        pass
