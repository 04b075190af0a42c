import ssl

import grpc
import httpx
import pytest

from driftprint.translator.otlp.signal import Signal
from tests.support.certificates import issue_certificate
from tests.support.export_requests import SHORT_TIMEOUTS, get_grpc_error, make_run_request, make_runs_request
from tests.support.service import ServiceProcess

pytestmark = pytest.mark.slow

RESET_PATH = "/api/v1/agents/default/migrator/baseline/reset"


def make_auth_headers(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def test_send_read_and_change_are_separate_permissions(tmp_path):
    access = {"send_token": ["send", "old"], "read_token": "read", "change_token": "change"}
    with ServiceProcess(tmp_path, settings=SHORT_TIMEOUTS | {"access": access}) as service:
        tokens = None, "wrong", "send", "old", "read", "change"
        send_statuses = [
            service.send_http(make_run_request(), headers=make_auth_headers(token)).status_code for token in tokens
        ]
        assert send_statuses == [401, 401, 200, 200, 403, 403]
        assert get_grpc_error(service, make_run_request()) == (grpc.StatusCode.UNAUTHENTICATED, None)
        assert (
            get_grpc_error(service, make_run_request(), metadata=[*make_auth_headers("read").items()])[0]
            == grpc.StatusCode.PERMISSION_DENIED
        )
        assert service.send_grpc(make_run_request(), metadata=[*make_auth_headers("send").items()]) == b""

        for path in "/metrics", "/", "/api/v1/agents":
            read_statuses = [service.get(path, headers=make_auth_headers(token)).status_code for token in tokens]
            assert read_statuses == [401, 401, 403, 403, 200, 200]
        assert service.get("/").headers["www-authenticate"].startswith("Basic")
        assert service.get("/healthz").status_code == service.get("/readyz").status_code == 200

        service.client.auth = "anyone", "read"
        service.wait_for_runs(3)
        service.client.auth = None
        reset_responses = [
            service.client.post(service.get_url(RESET_PATH), json={"reason": "r"}, headers=make_auth_headers(t))
            for t in tokens
        ]
        assert [response.status_code for response in reset_responses] == [401, 401, 403, 403, 403, 200]


def test_cross_origin_and_rebound_requests_are_forbidden(tmp_path):
    with ServiceProcess(tmp_path, settings=SHORT_TIMEOUTS) as service:
        service.send_grpc(make_runs_request(25))
        service.wait_for_runs(25)
        for headers in (
            {"origin": "https://evil.example"},
            {"origin": "null"},
            {"origin": "http://127.0.0.1:1"},
            {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"},
            {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
            {"host": "rebound.example:9464"},
            {"host": "localhost.rebound.example", "origin": "http://localhost.rebound.example"},
        ):
            assert service.get("/metrics", headers=headers).status_code == 403
            assert service.get("/api/v1/agents", headers=headers).status_code == 403
            assert (
                service.client.post(service.get_url(RESET_PATH), json={"reason": "r"}, headers=headers).status_code
                == 403
            )
            assert service.send_http(make_run_request(), headers=headers).status_code == 403
        assert service.get_metric("baseline_runs") >= 20

        navigation = service.get("/", headers={"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"})
        assert (navigation.status_code, navigation.headers["x-frame-options"]) == (200, "DENY")
        same_origin_headers = {"origin": service.get_url(""), "sec-fetch-site": "same-origin"}
        assert (
            service.client.post(
                service.get_url(RESET_PATH), json={"reason": "r"}, headers=same_origin_headers
            ).status_code
            == 200
        )
        service.kill()
        service.start()
        assert (service.get_metric("baseline_runs"), service.get_metric("runs_total")) == (0, 25)


def test_mutual_tls_uses_one_ca_per_permission(tmp_path):
    server, sender, reader = (issue_certificate(tmp_path, name) for name in ("server", "sender", "reader"))
    tls_paths = {"certificate": server.certificate, "key": server.key, "send_ca": sender.ca, "read_ca": reader.ca}

    def check_access(client):
        context = ssl.create_default_context(cafile=server.ca)
        if client:
            context.load_cert_chain(client.certificate, client.key)
        service.client = httpx.Client(verify=context, trust_env=False, timeout=90)
        identity = [client.key.read_bytes(), client.certificate.read_bytes()] if client else []
        credentials = grpc.ssl_channel_credentials(server.ca.read_bytes(), *identity)
        with grpc.secure_channel(service.grpc, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            is_grpc_allowed = not channel.unary_unary(Signal.TRACES.grpc_method).future(b"", timeout=90).exception()
        return (
            is_grpc_allowed,
            is_successful(lambda: service.send_http(b"")),
            is_successful(lambda: service.get("/metrics")),
        )

    def is_successful(call):
        try:
            return call().is_success
        except httpx.TransportError, ssl.SSLError:
            return False

    with ServiceProcess(tmp_path, settings={"tls": {key: str(file) for key, file in tls_paths.items()}}) as service:
        assert check_access(None) == (False, False, False)
        assert check_access(sender) == (True, True, False)
        assert check_access(reader) == (False, False, True)
        assert service.client.post(service.get_url(RESET_PATH), json={"reason": "r"}).status_code == 403
