"""Arguments and options that several command modules share."""

from pathlib import Path
from typing import Annotated

import typer

TraceFilesArgument = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="Trace files or directories, or - for stdin.")
]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", envvar="DRIFTPRINT_CONFIG", help="Settings, in YAML.")
]
DataDirectoryOption = Annotated[
    Path | None, typer.Option("--data-dir", metavar="DIR", help="Where state and history are stored.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ClientCertificateOption = Annotated[
    Path | None, typer.Option("--client-cert", metavar="FILE", help="A certificate and its key, for mutual TLS.")
]
UntilOption = Annotated[str | None, typer.Option("--until", metavar="TIME", help="A date includes that whole day.")]
HeaderOption = Annotated[list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="Send this HTTP header.")]
MarkdownOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a pull request comment, or print it with -.")
]
JunitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML, or print it with -.")]
