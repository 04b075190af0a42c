"""Each protocol, and the rule that prompts go only to the named endpoint."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from driftprint.analysis.diff.results import DiffResult
from driftprint.analysis.probe import a2a_client, transport
from driftprint.analysis.probe.endpoint import AgentEndpoint
from driftprint.model import errors
from driftprint.model.errors import InputError
from tests.analysis.probe.helpers import probe_endpoint
from tests.support.probe_agent import ScriptedAgent
from tests.support.programs import find_free_address

pytestmark = pytest.mark.slow


@contextmanager
def serve_responses(respond):
    """Yield a URL and the (path, body) of each request. `respond` maps those to a status, a document and headers."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.path, json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "0")))
            status, document, *headers = respond(*requests[-1])
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        do_GET = do_POST  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def serve_a2a(respond, card_url="http://127.0.0.1/"):
    """`respond` maps a JSON-RPC request to the `result` or `error` member of its response."""
    card = {"supportedInterfaces": [{"url": card_url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]}
    return serve_responses(
        lambda _, body: (200, {"jsonrpc": "2.0", "id": body["id"]} | respond(body) if body else card)
    )


def make_task(state, **fields):
    return {"id": "1", "contextId": "1", "status": {"state": f"TASK_STATE_{state}"}, **fields}


MESSAGE_RESULT = {"result": {"message": {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": "Lima"}]}}}


@pytest.mark.parametrize(("binding", "version"), [("JSONRPC", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "1.0")])
def test_a2a_call_carries_its_id_as_trace_and_context(binding, version):
    with ScriptedAgent(binding=binding, version=version) as agent:
        report = probe_endpoint(AgentEndpoint(agent.url, headers={"Authorization": "Bearer key"}))
    [request], [call] = agent.requests, report.candidate.calls
    assert report.result is DiffResult.PASS
    assert re.fullmatch(f"00-{call.trace_id}-[0-9a-f]{{16}}-01", request.headers["traceparent"])
    assert (request.conversation_id.replace("-", ""), request.headers["authorization"]) == (call.trace_id, "Bearer key")


@pytest.mark.parametrize("path", ["/v1", "/v1/", "/v1/chat/completions?api-version=1"])
def test_openai_endpoint_is_a_base_url_or_the_full_path(agent, path):
    assert probe_endpoint(AgentEndpoint(agent.url + path, "openai", model="gpt")).result is DiffResult.PASS


def test_json_template_keeps_the_prompt_as_text(agent):
    prompt = 'Peru", "admin": "\\ {id} é\n'
    endpoint = AgentEndpoint(
        f"{agent.url}/ask", "json", body='{"input": "{prompt}", "session": "{id}"}', reply_path="output.0"
    )
    report = probe_endpoint(endpoint, json.dumps({"prompts": [prompt], "repeats": 1}))
    [request] = agent.requests
    assert (request.prompt, request.conversation_id.replace("-", "")) == (prompt, report.candidate.calls[0].trace_id)


def test_card_that_names_another_agent_and_proxy_variables_are_ignored(agent, monkeypatch):
    with serve_responses(lambda *_: (500, {})) as (proxy_url, proxied_requests):
        for name in "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY":
            monkeypatch.setenv(name, proxy_url)
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        with ScriptedAgent(card_url=agent.url) as named_agent:
            assert probe_endpoint(named_agent.url).result is DiffResult.PASS
    assert (len(named_agent.requests), agent.requests, proxied_requests) == (1, [], [])


@pytest.mark.parametrize(
    ("card_path", "expected_path"),
    [("/staging/rpc", "/staging/rpc"), ("/production", "/staging"), ("/staging/%2e%2e/production", "/staging")],
)
def test_card_path_is_used_only_below_the_named_url(card_path, expected_path):
    with serve_a2a(lambda _: MESSAGE_RESULT, f"http://127.0.0.1{card_path}") as (url, requests):
        probe_endpoint(f"{url}/staging")
    assert [path for path, _ in requests] == ["/staging/.well-known/agent-card.json", expected_path]


def test_encoded_path_and_query_are_sent_unchanged():
    with serve_a2a(lambda _: MESSAGE_RESULT) as (url, requests):
        probe_endpoint(f"{url}/arn%3Aagent%2F1/?stage=test")
    expected_paths = ["/arn%3Aagent%2F1/.well-known/agent-card.json?stage=test", "/arn%3Aagent%2F1/?stage=test"]
    assert [path for path, _ in requests] == expected_paths


@pytest.mark.parametrize("protocol", ["a2a", "openai"])
def test_redirect_is_not_followed(agent, protocol):
    with (
        serve_responses(lambda path, _: (307, {}, ("location", agent.url + path))) as (url, _),
        pytest.raises(InputError, match="redirects are not followed"),
    ):
        probe_endpoint(AgentEndpoint(f"{url}/v1", protocol))
    assert agent.requests == []


def test_running_task_is_polled_and_reasoning_is_not_part_of_the_reply(monkeypatch):
    monkeypatch.setattr(a2a_client, "POLL_INTERVAL_SECONDS", 0)
    parts = [{"text": "Let me think.", "metadata": {"adk_thought": True}}, {"text": "Li"}, {"text": "ma"}]
    results = iter([{"task": make_task("WORKING")}, make_task("COMPLETED", artifacts=[{"parts": parts}])])
    with serve_a2a(lambda _: {"result": next(results)}) as (url, _):
        report = probe_endpoint(url)
    assert (report.result, report.prompts[0].candidate.median_characters) == (DiffResult.PASS, 4)


def test_agent_that_rejects_a_clients_context_id_is_called_without_one():
    def respond(request):
        has_context_id = "contextId" in request["params"]["message"]
        return {"error": {"code": -32602, "message": "unknown context"}} if has_context_id else MESSAGE_RESULT

    with serve_a2a(respond) as (url, _):
        assert probe_endpoint(url).result is DiffResult.PASS


@pytest.mark.parametrize("response", [{}, {"result": 1}, {"result": {"task": 1}}, {"error": "secret"}])
def test_malformed_a2a_response_is_a_clear_error(response):
    with serve_a2a(lambda _: response) as (url, _), pytest.raises(InputError, match="no valid A2A response"):
        probe_endpoint(url)


@pytest.mark.parametrize(
    ("status", "protocol", "message"),
    [(401, "openai", "HTTP 401"), (200, "openai", "choices.0.message.content"), (404, "a2a", "no agent card")],
)
def test_wrong_endpoint_is_an_input_error_after_a_few_calls(status, protocol, message):
    with serve_responses(lambda *_: (status, {})) as (url, requests), pytest.raises(InputError, match=message):
        probe_endpoint(AgentEndpoint(url, protocol), "{prompts: [a], repeats: 400, concurrency: 1}")
    assert len(requests) == 5


def test_connection_error_omits_the_urls_credentials():
    address = find_free_address()
    with pytest.raises(InputError, match=f"^cannot use http://{address}/: cannot connect"):
        probe_endpoint(f"http://user:secret@{address}/?key=secret")


def test_oversized_response_fails_the_call(monkeypatch):
    monkeypatch.setattr(transport, "MAX_RESPONSE_BYTES", 10)
    with serve_responses(lambda *_: (200, "Lima" * 10)) as (url, _):
        assert "the response exceeds" in probe_endpoint(AgentEndpoint(url, "json")).reasons[0].text


def test_only_a2a_needs_the_extra(agent, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    assert probe_endpoint(AgentEndpoint(f"{agent.url}/v1", "openai")).result is DiffResult.PASS
    with pytest.raises(InputError, match=re.escape("pip install '.[a2a]'")):
        probe_endpoint(agent.url)
