"""Commands that run and maintain the service: `serve`, `worker`, `check-config`, `backup` and `recover`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from driftprint.cli.options import ConfigOption, DataDirectoryOption

app = typer.Typer()


def _make_address_option(description: str, default_port: int) -> Any:
    return typer.Option(metavar="HOST:PORT", help=f"{description}  [default: 127.0.0.1:{default_port}]")


WebAddressOption = Annotated[
    str | None, _make_address_option("Where to serve metrics, health checks, pages and the API.", 9464)
]


@app.command("serve")
def start_service(
    config: ConfigOption = None,
    data_dir: DataDirectoryOption = None,
    grpc: Annotated[str | None, _make_address_option("Where to receive OTLP/gRPC.", 4317)] = None,
    http: Annotated[str | None, _make_address_option("Where to receive OTLP/HTTP.", 4318)] = None,
    web: WebAddressOption = None,
    forward: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Forward every request to this grpc://, grpcs://, http:// or https:// URL."),
    ] = None,
    events: Annotated[
        str | None, typer.Option(metavar="URL|FILE", help="Where to export evaluation events.  [default: --forward]")
    ] = None,
) -> None:
    """Receive OTLP, and report changes in agents' behavior."""
    from driftprint.config.load import load_settings
    from driftprint.server.standalone.startup import run_service

    run_service(load_settings(config, data_dir=data_dir, grpc=grpc, http=http, web=web, forward=forward, events=events))


@app.command("worker")
def start_worker(
    config: ConfigOption = None,
    data_dir: DataDirectoryOption = None,
    brokers: Annotated[
        str | None, typer.Option(metavar="HOST:PORT,...", help="Kafka's brokers.  [default: 127.0.0.1:9092]")
    ] = None,
    history: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="Where all workers store the run history.")
    ] = None,
    web: WebAddressOption = None,
    events: Annotated[
        str | None, typer.Option(metavar="URL|FILE", help="Where to export evaluation events, besides their topic.")
    ] = None,
) -> None:
    """Analyze OTLP from Kafka, together with other workers."""
    from msgspec.structs import replace

    from driftprint.config.load import load_settings
    from driftprint.server.worker.startup import run_worker

    settings = load_settings(config, data_dir=data_dir, web=web, events=events)
    kafka = replace(
        settings.kafka,
        brokers=tuple(map(str.strip, brokers.split(","))) if brokers else settings.kafka.brokers,
        history=history or settings.kafka.history,
    )
    run_worker(replace(settings, kafka=kafka))


@app.command("check-config")
def check_config(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The same as --config.")] = None,
    config: ConfigOption = None,
) -> None:
    """Validate the settings as `serve` would. Shows what differs from the defaults."""
    from driftprint.config.load import load_settings
    from driftprint.config.redaction import format_non_default_settings
    from driftprint.server.resolved_config import ResolvedConfig
    from driftprint.translator.attribute_index import AttributeIndex

    settings = load_settings(file or config)
    # Both constructors raise `InputError` for invalid settings.
    ResolvedConfig(settings)
    AttributeIndex(settings)
    overrides = format_non_default_settings(settings)
    print(f"# The settings are valid. {'These differ from' if overrides else 'All are at'} their defaults.")
    print(overrides, end="")


@app.command("backup")
def back_up_data(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    data_dir: DataDirectoryOption = None,
    config: ConfigOption = None,
) -> None:
    """Copy the data directory, also while the service runs. To restore, serve from the copy."""
    from driftprint.config.load import load_settings
    from driftprint.storage.backup import create_backup
    from driftprint.storage.directory import DataDirectory

    source = load_settings(config, data_dir=data_dir).data_path
    create_backup(DataDirectory(source), DataDirectory(target))
    print(f"Copied {source} to {target}.")


@app.command("recover")
def recover_data(data_dir: DataDirectoryOption = None, config: ConfigOption = None) -> None:
    """Repair a data directory that `serve` reports as corrupt or incomplete. Keeps all data that is intact."""
    from driftprint.config.load import load_settings
    from driftprint.model.errors import InputError
    from driftprint.storage.directory import DataDirectory
    from driftprint.storage.recovery import recover_directory

    directory = DataDirectory(load_settings(config, data_dir=data_dir).data_path)
    if not any(path.exists() for path in (directory.journal_path, directory.history_path)):
        raise InputError(f"{directory.path} holds no data of `serve`. Name its directory with --data-dir.")
    losses = recover_directory(directory)
    print(*losses, f"Recovered {directory.path}." if losses else f"{directory.path} is intact.", sep="\n")
