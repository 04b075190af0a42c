import asyncio

import msgspec

from driftprint.analysis.probe.endpoint import AgentEndpoint
from driftprint.analysis.probe.eval_set import parse_eval_set
from driftprint.analysis.probe.result_file import decode_result, encode_result
from driftprint.analysis.probe.runner import run_probe
from driftprint.analysis.probe.telemetry import ProbeTelemetry
from driftprint.config.root import Settings
from tests.support.programs import find_free_address

ONE_CALL = "{prompts: ['What is the capital of Peru?'], repeats: 1, checks: [{type: contains, text: Lima}]}"


def probe_endpoint(endpoint, eval_set=ONE_CALL, baseline=None, *, exporting_agent=None, paths=(), **options):
    """Run a probe. It receives the telemetry of `exporting_agent`, and `baseline` is an earlier report."""
    address = find_free_address()
    settings = msgspec.convert({"http": address, "telemetry": {"settle_seconds": 0, "straggler_seconds": 0}}, Settings)
    if exporting_agent:
        exporting_agent.otlp_url = f"http://{address}"

    async def run_with_telemetry():
        async with ProbeTelemetry(settings, ["http"] if exporting_agent else [], paths) as telemetry:
            return await run_probe(
                parse_eval_set(eval_set, "evals.yaml"),
                AgentEndpoint(endpoint) if isinstance(endpoint, str) else endpoint,
                settings,
                baseline and decode_result(encode_result(baseline.candidate), "baseline.json"),
                telemetry if exporting_agent or paths else None,
                **options,
            )

    return asyncio.run(run_with_telemetry())


def get_check_results(report):
    return {check.name: check.result.value for check in report.checks}
