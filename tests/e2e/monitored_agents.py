"""Generated traffic for the monitoring tests: 200 long-tailed agents, and one agent for each kind of alert."""

import time
from itertools import count
from random import Random

from driftprint.model.run import SECOND
from tests.support.spans import make_agent_spans, make_trace_request
from tests.support.traffic import batch_requests, encode_resource, encode_run_spans

NAMESPACE = "2024"
"""Grafana formats it as a number unless told otherwise."""
FLEET = [f"agent-{number:03}" for number in range(200)]
FLEET_BASELINE_RUNS = 60
MARKUP_AGENT = "billing<!channel>"

_RESOURCE = {"service.name": "shop", "deployment.environment.name": NAMESPACE}
_TOOLS = [f"{verb}_{noun}" for verb in ("get", "list") for noun in ("user", "order", "item", "invoice", "ticket")]
_TASKS = [" ".join(Random(seed).choices(_TOOLS, k=1 + seed % 3)) for seed in range(60)]


class MonitoredAgents:
    """Runs are ten seconds apart and start an hour ago. Only `FLEET` shares a provider, so only it can correlate."""

    def __init__(self):
        self._start = time.time_ns() - 3600 * SECOND
        self._trace_numbers = count(1)

    def send_initial_runs(self, service):
        self._send_fleet_runs(service, FLEET, range(FLEET_BASELINE_RUNS))
        self._send_scripts(service, "migrator", ["inspect migrate"] * 100 + ["inspect drop_table delete_user"])
        self._send_scripts(service, MARKUP_AGENT, ["look check save"] * 100 + ["look save"] * 30)
        self._send_scripts(service, "pricing", ["look check save"] * 100 + ["look save"] * 30)
        self._send_scripts(service, "summarizer", ["look"] * 100, input_tokens=[500] * 70 + [2000] * 30)
        tenants = [{"tenant.id": f"tenant-{index % 3}"} for index in range(330)]
        scripts = ["look save"] * 240 + ["save", "look save", "look save"] * 30
        self._send_scripts(service, "helpdesk", scripts, attributes=tenants)
        service.wait_for_runs(next(self._trace_numbers) - 1)

    def send_vendor_change(self, service, agents):
        """From the new vendor fingerprint on, each run retries a failed call and has shorter replies."""
        self._send_fleet_runs(service, agents, range(FLEET_BASELINE_RUNS, FLEET_BASELINE_RUNS + 80), has_changed=True)

    def _send_fleet_runs(self, service, agents, indexes, has_changed=False):
        spans = []
        for agent in agents:
            tasks = Random(agent).sample(_TASKS, 30)
            scripts = Random(f"{agent}{indexes}").choices(tasks, [1 / rank for rank in range(1, 31)], k=len(indexes))
            for index, script in zip(indexes, scripts, strict=True):
                encoded = encode_run_spans(
                    f"{script.split()[0]}! {script}" if has_changed else script,
                    "agent-NNN",
                    next(self._trace_numbers),
                    self._start + index * 10 * SECOND,
                    model="shared-model",
                    tokens=10 if has_changed else 40,
                    vendor_fingerprint="fp_new" if has_changed else "fp_old",
                )
                spans += [_set_provider(span.replace(b"agent-NNN", agent.encode()), "shared") for span in encoded]
        for request in batch_requests(spans, 4096, encode_resource(_RESOURCE)):
            service.send_grpc(request)

    def _send_scripts(self, service, agent, scripts, **options):
        """Each of `options` is an argument of `make_agent_spans`, with one value for each run."""
        spans = [
            span
            for index, script in enumerate(scripts)
            for span in make_agent_spans(
                script,
                agent=agent,
                model=f"{agent}-model",
                trace=next(self._trace_numbers),
                start=self._start + index * 10 * SECOND,
                **{name: values[index] for name, values in options.items()},
            )
        ]
        service.send_grpc(_set_provider(make_trace_request(spans, resource=_RESOURCE), agent))


def _set_provider(encoded, name):
    return encoded.replace(b"\x06openai", b"\x06" + name[:6].encode())
