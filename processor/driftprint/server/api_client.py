"""An HTTP client for the JSON API of a running service."""

import ssl
from pathlib import Path
from typing import Any

import httpx

from driftprint.analysis.agent_lookup import find_agent
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId
from driftprint.model.urls import API_PREFIX, build_agent_url, build_profile_document_url

JsonRecords = list[dict[str, Any]]

TIMEOUT = httpx.Timeout(120, connect=5)
_TOKEN_HINT = "Set DRIFTPRINT_ACCESS_CHANGE_TOKEN, or pass the service's settings with --config."


class ApiClient:
    def __init__(self, settings: Settings, url: str | None, certificate: Path | None = None) -> None:
        """Connect to `url`, or else to the local web listener in `settings`. `certificate` is for mutual TLS."""
        self._url = (url or _get_local_url(settings)).rstrip("/")
        if "://" not in self._url:
            self._url = f"{'https' if settings.tls.certificate else 'http'}://{self._url}"
        token = settings.access.change_token or settings.access.read_token
        self._options: dict[str, Any] = {
            "headers": {"authorization": f"Bearer {token}"} if token else {},
            "verify": _create_ssl_context(settings, certificate),
            "timeout": TIMEOUT,
            "trust_env": False,
        }

    def list_agents(self) -> JsonRecords:
        return self._request_records("GET", "/agents")

    def find_agent(self, name: str, *, allow_new: bool = False) -> AgentId:
        known_agents = [AgentId(agent["name"], agent["namespace"]) for agent in self.list_agents()]
        if allow_new and all(agent.name != name for agent in known_agents):
            return AgentId(*reversed(name.split("/", 1)))
        return find_agent(name, known_agents)

    def get_profile_document(self, agent: AgentId) -> dict[str, Any]:
        return dict(self._send_request("GET", build_profile_document_url(agent), prefix="").json())

    def change_baseline(self, agent: AgentId, action: str, **body: str | bool | None) -> JsonRecords:
        return self._request_records("POST", f"{build_agent_url(agent)}/baseline/{action}", json=body)

    def preview_acceptance(self, agent: AgentId) -> dict[str, Any]:
        return dict(self._send_request("GET", f"{build_agent_url(agent)}/baseline/preview").json())

    def list_decisions(self, agent: AgentId) -> JsonRecords:
        """Return the decisions that can be undone."""
        return list(self._send_request("GET", f"{build_agent_url(agent)}/decisions").json()["decisions"])

    def list_baseline_changes(self, agent: AgentId) -> JsonRecords:
        return self._request_records("GET", f"{build_agent_url(agent)}/findings", params={"kind": "baseline"})

    def export_baseline(self, agent: AgentId) -> bytes:
        return self._send_request("GET", f"{build_agent_url(agent)}/baseline").content

    def import_baseline(self, agent: AgentId, content: bytes, reason: str) -> JsonRecords:
        return self._request_records(
            "PUT", f"{build_agent_url(agent)}/baseline", content=content, params={"reason": reason}
        )

    def _request_records(self, method: str, path: str, **options: Any) -> JsonRecords:
        return list(self._send_request(method, path, **options).json())

    def _send_request(self, method: str, path: str, prefix: str = API_PREFIX, **options: Any) -> httpx.Response:
        try:
            response = httpx.request(method, self._url + prefix + path, **options, **self._options)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise InputError(
                f"Cannot reach Driftprint at {self._url}: {error}\n"
                "The running service holds the baselines. Start it with `driftprint serve` on the same data directory, "
                "or pass its web address with --url."
            ) from error
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise InputError(f"The request to {self._url} failed: {error}. Is that Driftprint's web port?") from error
        is_json = response.headers.get("content-type") == "application/json"
        if response.is_success and is_json:
            return response
        if response.status_code in (401, 403):
            raise InputError(f"{self._url} rejected the request: {response.text.strip()[:200]}\n{_TOKEN_HINT}")
        if is_json and isinstance(document := response.json(), dict) and "error" in document:
            raise InputError(str(document["error"]))
        raise InputError(f"{self._url} returned HTTP {response.status_code}. Is that Driftprint's web port?")


def _get_local_url(settings: Settings) -> str:
    address = settings.listeners["web"]
    return str(address._replace(host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)))


def _create_ssl_context(settings: Settings, certificate: Path | None) -> ssl.SSLContext:
    """Trust the system's certificate authorities, and the service's own certificate if `settings` has one."""
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if settings.tls.certificate:
            context.load_verify_locations(settings.tls.certificate)
        if certificate:
            context.load_cert_chain(certificate)
    except OSError as error:
        raise InputError(f"Cannot use the certificate {certificate or settings.tls.certificate}: {error}") from error
    return context
