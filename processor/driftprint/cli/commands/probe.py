"""The command that calls an agent with an eval set: `probe`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from driftprint.cli.console import show_progress
from driftprint.cli.options import ConfigOption, HeaderOption, JsonOption, JunitOption, MarkdownOption
from driftprint.cli.output import ReportOutputs, check_output_path, write_output

app = typer.Typer()


@app.command("probe")
def probe_agent(
    eval_set_file: Annotated[Path, typer.Argument(metavar="EVAL_SET", help="Prompts and checks, in YAML.")],
    url: Annotated[str, typer.Argument(metavar="URL", help="The agent's endpoint. Prompts go nowhere else.")],
    protocol: Annotated[Literal["a2a", "openai", "json"], typer.Option(help="The endpoint's API.")] = "a2a",
    header: HeaderOption = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="For openai: the request's model.")] = None,
    body: Annotated[
        str | None, typer.Option(metavar="JSON", help="For json: the request, with {prompt} and optionally {id}.")
    ] = None,
    reply: Annotated[
        str | None, typer.Option(metavar="PATH", help="For json: the reply's dotted path in the response.")
    ] = None,
    grpc: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Receive the agent's OTLP/gRPC.")] = None,
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Receive the agent's OTLP/HTTP.")] = None,
    traces: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Read the agent's telemetry from this file or directory.")
    ] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="Compare with this saved result.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the result.")] = None,
    repeats: Annotated[int | None, typer.Option(metavar="N", min=1, help="Override the eval set's repeats.")] = None,
    stop_early: Annotated[
        bool, typer.Option("--stop-early/--all-calls", help="Whether to stop once the result is clear.")
    ] = True,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail on warnings.")] = False,
    as_json: JsonOption = False,
    markdown: MarkdownOption = None,
    junit: JunitOption = None,
    config: ConfigOption = None,
) -> None:
    """Send an eval set's prompts to an agent, check its runs, and compare them with an earlier result.

    Exits 0 on pass or warn, 1 on fail, 2 on bad input or an unusable endpoint, and 3 on too little evidence.
    """
    import asyncio

    from driftprint.analysis.http_headers import parse_headers
    from driftprint.analysis.probe.endpoint import AgentEndpoint
    from driftprint.analysis.probe.eval_set import read_eval_set
    from driftprint.analysis.probe.result_file import encode_result, read_result
    from driftprint.analysis.probe.runner import run_probe
    from driftprint.analysis.probe.telemetry import ProbeTelemetry
    from driftprint.analysis.probe.verdict import ProbeReport
    from driftprint.cli.report.probe import build_probe_report
    from driftprint.config.local_key import load_local_settings

    input_paths = [eval_set_file, *filter(None, [baseline, config]), *(traces or ())]
    outputs = ReportOutputs(as_json, markdown, junit, [*input_paths, *filter(None, [save])])
    if save:
        check_output_path(save, input_paths)
    settings = load_local_settings(config, grpc=grpc, http=http)
    endpoint = AgentEndpoint(url, protocol, parse_headers(header or ()), model, body, reply)
    eval_set = read_eval_set(eval_set_file, repeats=repeats)
    earlier_result = read_result(baseline) if baseline else None
    listeners = [name for name, address in (("grpc", grpc), ("http", http)) if address]

    async def run_with_telemetry() -> ProbeReport:
        async with ProbeTelemetry(settings, listeners, traces or ()) as telemetry:
            with show_progress("Probing", eval_set.call_count) as on_progress:
                return await run_probe(
                    eval_set,
                    endpoint,
                    settings,
                    earlier_result,
                    telemetry if listeners or traces else None,
                    strict=strict,
                    stop_early=stop_early,
                    on_progress=on_progress,
                )

    probe = asyncio.run(run_with_telemetry())
    try:
        outputs.write_report(build_probe_report(probe, str(endpoint), baseline), probe.to_json())
    finally:
        if save:
            write_output(save, encode_result(probe.candidate))
    raise typer.Exit(probe.result.exit_code)
