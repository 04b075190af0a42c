"""The `demo` command."""

import signal
import sys
from contextlib import closing, suppress
from typing import Annotated

import typer

from driftprint.model.errors import InputError

app = typer.Typer()

_SDK_SCHEMES = {"grpc": "http", "grpcs": "https"}


@app.command("demo")
def run_demo(
    keep: Annotated[
        bool | None, typer.Option(help="Run until Ctrl-C, so that you can open the pages.  [default: in a terminal]")
    ] = None,
    web: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where to serve the pages.")] = None,
    receiver_url: Annotated[
        str | None,
        typer.Option("--to", metavar="URL", help="Only send the traffic, to a running grpc:// or grpcs:// receiver."),
    ] = None,
) -> None:
    """Watch scripted agents drift. Needs no key or network."""
    from rich.console import Console

    from driftprint.cli.demo import scenario
    from driftprint.cli.demo.local_service import run_local_service
    from driftprint.cli.demo.traffic import TrafficGenerator

    console = Console(highlight=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if receiver_url is not None:
            with closing(TrafficGenerator(_to_sdk_endpoint(receiver_url))) as generator:
                scenario.send_scenario(generator)
                if keep:
                    scenario.send_forever(generator)
            return
        console.print("Starting Driftprint, and four agents that send it OpenTelemetry traces over gRPC.")
        with run_local_service(web) as service, closing(TrafficGenerator(service.grpc_endpoint)) as generator:
            scenario.run_scenario(generator, service, console)
            if sys.stdout.isatty() if keep is None else keep:
                console.print("\nThe agents keep running. Press Ctrl-C to stop.")
                scenario.send_forever(generator)
            console.print("\nThe service stops now. With --keep, it and its pages stay up.")


def _to_sdk_endpoint(url: str) -> str:
    scheme, _, address = url.partition("://")
    if scheme not in _SDK_SCHEMES or not address:
        raise InputError(f"--to must be grpc://HOST:PORT or grpcs://HOST:PORT, got {url!r}.")
    return f"{_SDK_SCHEMES[scheme]}://{address}"
