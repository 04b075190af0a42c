"""Generated telemetry, as lists of (signal, request)."""

import os
import random
from itertools import accumulate, count, cycle

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from driftprint.model.run import SECOND
from driftprint.translator.otlp.signal import Signal
from tests.support import captures, traffic
from tests.support.runs import START
from tests.support.spans import make_span, make_trace_request

RUNS = 26_000
SPANS_PER_REQUEST = 512
TOOLS = tuple(f"{verb}_{noun}" for verb in ("find", "get", "update") for noun in "abcdefgh")
CONTENT = {"content": True, "prompt": "Follow the policy. " * 80 + "You serve customer 00000000.", "tools": TOOLS[:10]}
_VENDOR_OPTIONS = {"resolved_model": "gpt-4o-mini-2024-07-18", "vendor_fingerprint": "fp_1"}
_WEB_SPAN = {"http.request.method": "GET", "http.route": "/orders/{id}", "http.response.status_code": 200}
_WEB_SPAN |= {"url.scheme": "https", "server.address": "shop.example.com", "server.port": 443}
_WEB_SPAN |= {"network.protocol.version": "1.1", "user_agent.original": "Mozilla/5.0 (X11; Linux x86_64)"}


def generate_zipf_scripts(paths=300):
    """A few common paths and a long tail, as real agents with varied tasks have."""
    rng = random.Random(1)
    scripts = [" ".join(rng.choices(TOOLS, k=rng.randint(1, 7))) for _ in range(paths)]
    weights = list(accumulate(1 / rank**1.3 for rank in range(1, paths + 1)))
    while True:
        yield from rng.choices(scripts, cum_weights=weights, k=1000)


def generate_unique_scripts():
    rng = random.Random(1)
    while True:
        yield " ".join(rng.choices(TOOLS, k=rng.randint(4, 5)))


def generate_runs(runs, agents=20, scripts=None, first=0, **options):
    """Yield each run's encoded spans."""
    rng = random.Random(first)
    for number, script in zip(range(first, first + runs), scripts or generate_zipf_scripts(), strict=False):
        start, tokens = START + number * SECOND, rng.choice((36, 40, 45))
        spans = traffic.encode_run_spans(
            script, "agent-0000", number, start, tokens=tokens, **_VENDOR_OPTIONS, **options
        )
        yield [span.replace(b"agent-0000", b"agent-%04d" % (number % agents)) for span in spans]


def add_unique_prompts(runs):
    for number, spans in zip(count(10**7), runs):
        yield [span.replace(b"customer 00000000", b"customer %d" % number) for span in spans]


def add_canary(runs):
    """After the first 4,000 runs, about a tenth request another model."""
    rng = random.Random(1)
    for number, spans in enumerate(runs):
        is_canary = number > 4000 and rng.random() < 0.1
        yield [span.replace(b"gpt-4o-mini", b"gpt-41-mini") for span in spans] if is_canary else spans


def batch_by_pod(runs, pods=300):
    """Each run comes with the resource of its pod, as a Collector's batch processor leaves it."""
    facts = {f"{area}.{fact}": "production-east-1" for area in ("k8s", "cloud", "host", "os") for fact in "abcde"}
    resources = [
        traffic.encode_resource(facts | {"service.name": "shop", "k8s.pod.name": f"shop-{n}"}) for n in range(pods)
    ]
    parts = [next(traffic.batch_requests(spans, resource=resource)) for spans, resource in zip(runs, cycle(resources))]
    return [(Signal.TRACES, b"".join(parts[start : start + 64])) for start in range(0, len(parts), 64)]


def batch_runs(runs, size=SPANS_PER_REQUEST):
    return [(Signal.TRACES, body) for body in traffic.batch_requests((span for spans in runs for span in spans), size)]


def generate_http_spans(requests):
    def make_request(batch):
        numbers = range(batch * SPANS_PER_REQUEST, (batch + 1) * SPANS_PER_REQUEST)
        return make_trace_request(
            [make_span("GET", _WEB_SPAN | {"url.path": f"/orders/{n}"}, trace=n + 1) for n in numbers]
        )

    return [(Signal.TRACES, make_request(batch)) for batch in range(10)] * (requests // 10)


def replay_capture(name, requests):
    """Yield a capture repeatedly, with new trace ids."""
    merged = {Signal.LOGS: ExportLogsServiceRequest(), Signal.TRACES: ExportTraceServiceRequest()}
    for signal, body in captures.load_capture_requests(name):
        merged[signal].MergeFromString(body)
    groups = {}
    for resource in merged[Signal.TRACES].resource_spans:
        for scope in resource.scope_spans:
            groups.setdefault((str(resource.resource), scope.scope.name), (resource, scope, []))[2].extend(scope.spans)
    spans = [span for _, _, group_spans in groups.values() for span in group_spans]
    for _ in range(requests):
        traces, logs = ExportTraceServiceRequest(), b""
        targets = [
            (traces.resource_spans.add(resource=resource.resource).scope_spans.add(scope=scope.scope), group_spans)
            for resource, scope, group_spans in groups.values()
        ]
        for _ in range(SPANS_PER_REQUEST // len(spans)):
            records = merged[Signal.LOGS].SerializeToString()
            new_ids = {span.trace_id: os.urandom(16) for span in spans}
            for target, group_spans in targets:
                target.spans.extend(group_spans)
                for span in target.spans[-len(group_spans) :]:
                    span.trace_id = new_ids[span.trace_id]
            for old, new in new_ids.items():
                records = records.replace(old, new)
            logs += records
        if logs:
            yield Signal.LOGS, logs
        yield Signal.TRACES, traces.SerializeToString()
