"""The entry point of the `driftprint` command."""

import io
import os
import sys

import typer

from driftprint.cli.commands import admission, baseline, demo, investigation, probe, recording, service, traces
from driftprint.cli.console import print_error
from driftprint.model.errors import ExitCode, InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
# `--help` lists the commands in this order.
for command_module in demo, service, investigation, baseline, traces, probe, recording, admission:
    app.add_typer(command_module.app)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"driftprint {version('driftprint')}")
        raise typer.Exit


@app.callback()
def _define_global_options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    """Tells you when your LLM agents start to behave differently, from their OpenTelemetry traces."""


def main() -> None:
    # The arrays are small, so a BLAS thread pool would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="driftprint")
    except (InputError, OSError) as error:
        print_error(str(error))
        sys.exit(ExitCode.BAD_INPUT)
