"""A minimal gRPC client on a raw HTTP/2 socket, for calls that grpcio cannot make: incomplete ones and any encoding."""

import socket

from driftprint.translator.otlp.signal import Signal

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _SETTINGS = 0, 1, 4
_END_STREAM, _END_HEADERS = 1, 4


def connect_socket(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=90)


def start_call(address, message, encoding="identity", is_complete=True):
    """Send an export call with a `message` of up to 16 KiB, or only its first half, and return the open socket."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": Signal.TRACES.grpc_method,
        ":authority": address,
        "content-type": "application/grpc",
        "te": "trailers",
        "grpc-encoding": encoding,
    }
    header_block = b"".join(b"\0" + _encode_string(name) + _encode_string(value) for name, value in headers.items())
    data = (encoding != "identity").to_bytes() + len(message).to_bytes(4) + message
    connection = connect_socket(address)
    connection.sendall(
        _PREFACE
        + _encode_frame(_SETTINGS, 0, 0, b"")
        + _encode_frame(_HEADERS, _END_HEADERS, 1, header_block)
        + _encode_frame(_DATA, _END_STREAM if is_complete else 0, 1, data if is_complete else data[: len(data) // 2])
    )
    return connection


def _encode_string(text):
    return len(text).to_bytes() + text.encode()


def _encode_frame(frame_type, flags, stream_id, payload):
    return len(payload).to_bytes(3) + bytes([frame_type, flags]) + stream_id.to_bytes(4) + payload
