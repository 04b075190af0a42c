"""Commands that query the service's stored data: `agents` and `forensics`."""

import json
import sys
import time
from typing import Annotated

import typer

from driftprint.cli.commands.baseline import create_api_client
from driftprint.cli.console import print_error
from driftprint.cli.options import ClientCertificateOption, ConfigOption, DataDirectoryOption, JsonOption, UntilOption
from driftprint.model.errors import ExitCode, InputError

app = typer.Typer()


@app.command("agents")
def list_agents(
    agent: Annotated[str | None, typer.Argument(metavar="[AGENT]", help="List this agent's profiles.")] = None,
    as_json: JsonOption = False,
    data_dir: DataDirectoryOption = None,
    url: Annotated[str | None, typer.Option(metavar="URL", help="Query this service, not the data directory.")] = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """List the agents, the most urgent first."""
    import msgspec

    from driftprint.analysis.agent_lookup import find_agent
    from driftprint.analysis.agent_status import sort_by_urgency
    from driftprint.analysis.documents import AgentDocument
    from driftprint.cli.report.agents import build_agents_report, build_profiles_report
    from driftprint.cli.report.terminal import print_report
    from driftprint.config.load import load_settings
    from driftprint.model.run import AgentId
    from driftprint.storage.reader import StoreReader

    if url:
        documents = msgspec.convert(create_api_client(config, url, certificate).list_agents(), list[AgentDocument])
    else:
        views = StoreReader(load_settings(config, data_dir=data_dir).data_path).get_views()
        documents = [AgentDocument.from_view(view, time.time_ns()) for view in sort_by_urgency(views)]
    documents_by_id = {AgentId(document.name, document.namespace): document for document in documents}
    selected = None if agent is None else documents_by_id[find_agent(agent, documents_by_id)]
    if as_json:
        print(json.dumps(msgspec.to_builtins(selected or documents), indent=2))
    else:
        print_report(build_profiles_report(selected) if selected else build_agents_report(documents))


@app.command("forensics")
def run_forensics(
    agent: Annotated[
        str | None, typer.Argument(metavar="[AGENT]", help="NAME or NAMESPACE/NAME. Without it, the whole fleet.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2h, yesterday or 2027-01-31.")] = None,
    until: UntilOption = None,
    vendor: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="Only the agents served by this fingerprint or model.")
    ] = None,
    segment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this segment of the agent's traffic, such as a tenant.")
    ] = None,
    all_agents: Annotated[
        bool, typer.Option("--all", help="Examine every agent of the fleet, however long that takes.")
    ] = False,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    data_dir: DataDirectoryOption = None,
    config: ConfigOption = None,
) -> None:
    """Find the factors associated with a change in behavior."""
    import msgspec

    from driftprint.analysis.agent_lookup import find_stored_agent
    from driftprint.analysis.forensics.fleet import investigate_fleet
    from driftprint.analysis.forensics.investigation import investigate_agent
    from driftprint.analysis.forensics.results import AgentForensicsReport, FleetForensicsReport
    from driftprint.analysis.times import parse_time_range
    from driftprint.config.load import load_settings
    from driftprint.storage.reader import StoreReader

    if as_json and as_csv:
        raise InputError("--json and --csv are mutually exclusive.")
    if agent is not None and (vendor or all_agents):
        raise InputError(f"--vendor and --all apply to the whole fleet and cannot be combined with AGENT {agent!r}.")
    if agent is None and segment is not None:
        raise InputError(f"--segment {segment!r} needs an AGENT, because a segment is a part of one agent's traffic.")
    time_range = parse_time_range(since, until, time.time_ns(), zone=None)
    settings = load_settings(config, data_dir=data_dir)
    source = StoreReader(settings.data_path, settings.kafka.history)
    report: AgentForensicsReport | FleetForensicsReport
    if agent is None:
        report = investigate_fleet(source, time_range, vendor or (), is_exhaustive=all_agents)
    else:
        report = investigate_agent(source, find_stored_agent(agent, source), time_range, segment=segment).report

    for warning in report.warnings:
        print_error(warning)
    if as_json:
        print(json.dumps(msgspec.to_builtins(report), indent=2))
    elif as_csv:
        from driftprint.analysis.forensics.csv_export import write_csv

        write_csv(report, sys.stdout)
    else:
        from driftprint.cli.report.forensics import build_forensics_report
        from driftprint.cli.report.terminal import print_report

        print_report(build_forensics_report(report))
    raise typer.Exit(ExitCode.OK if report.has_sufficient_evidence else ExitCode.INSUFFICIENT_EVIDENCE)
