"""Commands that analyze trace files: `runs`, `analyze` and `diff`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from driftprint.cli.console import print_error, track_progress
from driftprint.cli.options import ConfigOption, JsonOption, JunitOption, MarkdownOption, TraceFilesArgument
from driftprint.cli.output import ReportOutputs
from driftprint.model.errors import ExitCode

app = typer.Typer()


@app.command("runs")
def list_runs(files: TraceFilesArgument, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the runs in trace files. Also reports what their telemetry lacks. Exits with 3 if there are none."""
    from msgspec import json

    from driftprint.analysis.offline import read_runs
    from driftprint.cli.report.runs import RunListing
    from driftprint.config.local_key import load_local_settings

    settings = load_local_settings(config)
    with track_progress(files) as on_progress:
        runs = [run for batch in read_runs(files, settings, print_error, on_progress) for run in batch]
    listing = RunListing(runs, settings)
    if not runs:
        raise typer.Exit(ExitCode.INSUFFICIENT_EVIDENCE)
    if as_json:
        sys.stdout.buffer.writelines(json.encode(record) + b"\n" for record in listing.to_records())
    else:
        from driftprint.cli.report.terminal import print_report

        print_report(listing.build_report())


@app.command("analyze")
def analyze_traces(
    files: TraceFilesArgument,
    as_json: JsonOption = False,
    events: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the events as OTLP/JSON lines.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the pages as one file.")] = None,
    gate: Annotated[bool, typer.Option("--gate", help="Also fail if an agent is not ready to ship.")] = False,
    config: ConfigOption = None,
) -> None:
    """Find modes, outliers and drift in trace files.

    Exits with 1 for drift, a critical escalation or policy violation, or a failed gate, and with 3 for too few runs.
    """
    from driftprint.cli.analyze.runner import summarize_files
    from driftprint.cli.analyze.summary import get_exit_code
    from driftprint.config.local_key import load_local_settings

    settings = load_local_settings(config)
    with track_progress(files) as on_progress:
        summaries = summarize_files(files, settings, events, html, print_error, on_progress)
    if as_json:
        from driftprint.cli.analyze.json_output import render_json

        sys.stdout.buffer.write(render_json(summaries))
    else:
        from driftprint.cli.report.analysis import build_analysis_report
        from driftprint.cli.report.terminal import print_report

        print_report(build_analysis_report(summaries, show_gate=gate))
    raise typer.Exit(get_exit_code(summaries, use_gate=gate))


@app.command("diff")
def diff_traces(
    baseline: Annotated[
        Path,
        typer.Argument(
            metavar="BASELINE", help="A trace file, an exported baseline, a directory of either, or - for stdin."
        ),
    ],
    candidate: Annotated[Path, typer.Argument(metavar="CANDIDATE", help="The same, after the change.")],
    strict: Annotated[
        bool, typer.Option("--strict/--lenient", help="Strict also fails on soft drift and other warnings.")
    ] = False,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Compare only this agent.")] = None,
    as_json: JsonOption = False,
    markdown: MarkdownOption = None,
    junit: JunitOption = None,
    config: ConfigOption = None,
) -> None:
    """Compare a candidate's runs with a baseline's.

    Two runs are aligned step by step, and two sets of runs are tested statistically. Exits 0 on pass or warn, 1 on
    fail, 2 on bad input and 3 on too little evidence.
    """
    from driftprint.analysis.diff.files import diff_files
    from driftprint.cli.report.diff import build_diff_report
    from driftprint.config.local_key import load_local_settings

    outputs = ReportOutputs(as_json, markdown, junit, [baseline, candidate])
    settings = load_local_settings(config)
    with track_progress([baseline, candidate]) as on_progress:
        diff = diff_files(
            baseline,
            candidate,
            settings,
            strict=strict,
            agent_name=agent,
            on_warning=print_error,
            on_progress=on_progress,
        )
    outputs.write_report(build_diff_report(diff), diff.to_json())
    raise typer.Exit(diff.result.exit_code)
