"""The `baseline` command group and `backfill`, which are clients of the running service's API."""

import json
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from driftprint.cli.console import print_error, track_progress
from driftprint.cli.options import ClientCertificateOption, ConfigOption, JsonOption, TraceFilesArgument, UntilOption
from driftprint.model.errors import ExitCode
from driftprint.model.text import escape_nonprintable, format_count

if TYPE_CHECKING:
    from driftprint.server.api_client import ApiClient, JsonRecords

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Change or export a running service's baselines.")
app.add_typer(group, name="baseline")

AgentArgument = Annotated[str, typer.Argument(metavar="AGENT", help="NAME or NAMESPACE/NAME.")]
ReasonOption = Annotated[str, typer.Option("--reason", "-m", metavar="TEXT", help="Recorded with the change.")]
FleetOption = Annotated[bool, typer.Option("--fleet", help="Also for the other agents in its fleet incident.")]
UrlOption = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="The service's web address.  [default: the `web` setting]")
]


@app.command("backfill")
def backfill_traces(
    files: TraceFilesArgument,
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Send recorded traces to a running service, which learns from them without paging anyone."""
    from driftprint.config.load import load_settings
    from driftprint.receiver.files.reader import read_requests
    from driftprint.server.backfill_client import BackfillClient, send_request

    settings, sent_count, rejected_count = load_settings(config), 0, 0
    with BackfillClient(settings, url, certificate).connect() as connection, track_progress(files) as on_progress:
        for signal, body in read_requests(files, print_error, on_progress, settings.limits.request_bytes):
            sent_count += 1
            if reason := send_request(connection, signal, body):
                rejected_count += 1
                print_error(f"request {sent_count} was rejected: {reason}")
    print(
        f"The service accepted {sent_count - rejected_count:,} of {sent_count:,} requests. "
        "`driftprint agents` lists the agents, and `driftprint forensics` their past changes."
    )
    if rejected_count:
        raise typer.Exit(ExitCode.BAD_INPUT)


@group.command("accept")
def accept_behavior(
    agent: AgentArgument,
    preview: Annotated[bool, typer.Option("--preview", help="Only show what would become normal.")] = False,
    preview_id: Annotated[str | None, typer.Option(metavar="ID", help="Fail if this preview is outdated.")] = None,
    fleet: FleetOption = False,
    reason: ReasonOption = "",
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Take current behavior as the baseline, and resolve all that is open."""
    client = create_api_client(config, url, certificate)
    target = client.find_agent(agent)
    if preview:
        print(*map(escape_nonprintable, _format_preview(client.preview_acceptance(target))), sep="\n")
    else:
        _print_findings(client.change_baseline(target, "accept", preview_id=preview_id, fleet=fleet, reason=reason))


@group.command("allow")
def allow_escalation(
    agent: AgentArgument,
    subject: Annotated[
        str, typer.Argument(metavar="SUBJECT", help="A tool, an action such as 'bash: git push', or a destination.")
    ],
    reason: ReasonOption = "",
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Make one tool, action or destination known, and leave the rest open."""
    client = create_api_client(config, url, certificate)
    _print_findings(client.change_baseline(client.find_agent(agent), "allow", subject=subject, reason=reason))


@group.command("snooze")
def snooze_alerts(
    agent: AgentArgument,
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="Such as 30m, 4h or 2d.")],
    fleet: FleetOption = False,
    reason: ReasonOption = "",
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Suppress the alerts of all that is open now. Anything new still alerts."""
    client = create_api_client(config, url, certificate)
    target = client.find_agent(agent)
    _print_findings(client.change_baseline(target, "snooze", duration=duration, fleet=fleet, reason=reason))


@group.command("undo")
def undo_decision(
    agent: AgentArgument,
    decision: Annotated[str, typer.Argument(metavar="[ID]", help="From `baseline log`. Without it, the latest.")] = "",
    reason: ReasonOption = "",
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Revert an accept, an allow or a snooze."""
    client = create_api_client(config, url, certificate)
    _print_findings(client.change_baseline(client.find_agent(agent), "undo", decision=decision, reason=reason))


def _add_change_command(action: str, description: str) -> None:
    """Define a subcommand that takes no parameter but the agent and a reason."""

    @group.command(action, help=description)
    def change_baseline(
        agent: AgentArgument,
        reason: ReasonOption = "",
        url: UrlOption = None,
        certificate: ClientCertificateOption = None,
        config: ConfigOption = None,
    ) -> None:
        client = create_api_client(config, url, certificate)
        _print_findings(client.change_baseline(client.find_agent(agent), action, reason=reason))


_add_change_command("reset", "Drop the baseline and learn again.")
_add_change_command("forget", "Drop a retired agent, with its baselines and metrics.")


@group.command("pin")
def pin_baseline(
    agent: AgentArgument,
    since: Annotated[str, typer.Option(metavar="TIME", help="Such as 7d, Monday or 2027-01-31.")],
    until: UntilOption = None,
    reason: ReasonOption = "",
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Freeze the runs of a time range as the baseline."""
    from driftprint.analysis.times import parse_time_range, to_datetime

    start, end = (to_datetime(bound).isoformat() for bound in parse_time_range(since, until, time.time_ns(), zone=None))
    client = create_api_client(config, url, certificate)
    _print_findings(client.change_baseline(client.find_agent(agent), "pin", since=start, until=end, reason=reason))


@group.command("export")
def export_baseline(
    agent: AgentArgument,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Without it, standard output.")] = None,
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Write the baseline as a file for version control."""
    from driftprint.storage.baseline_file import decode_baseline, write_baseline

    client = create_api_client(config, url, certificate)
    data = client.export_baseline(client.find_agent(agent))
    if file is None or str(file) == "-":
        sys.stdout.buffer.write(data)
    else:
        baseline = decode_baseline(data, "The service's response")
        write_baseline(file, baseline)
        print(escape_nonprintable(f"Wrote baseline {baseline.id}, of {len(baseline.runs):,} runs, to {file}."))


@group.command("import")
def import_baseline(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From `driftprint baseline export`.")],
    agent: Annotated[str | None, typer.Option(metavar="[NAMESPACE/]NAME", help="Import it for another agent.")] = None,
    reason: ReasonOption = "",
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Freeze an exported baseline as an agent's."""
    from driftprint.storage.baseline_file import encode_baseline, read_baseline

    baseline = read_baseline(file)
    client = create_api_client(config, url, certificate)
    target = client.find_agent(agent, allow_new=True) if agent else baseline.agent
    _print_findings(client.import_baseline(target, encode_baseline(baseline), reason))


@group.command("log")
def list_changes(
    agent: AgentArgument,
    as_json: JsonOption = False,
    url: UrlOption = None,
    certificate: ClientCertificateOption = None,
    config: ConfigOption = None,
) -> None:
    """Show when and why the baseline was changed."""
    from driftprint.analysis.times import format_time

    client = create_api_client(config, url, certificate)
    changes = client.list_baseline_changes(target := client.find_agent(agent))
    if as_json:
        print(json.dumps(changes, indent=2))
        return
    undo_hints = {item["id"]: f"  [undo: {item['id'][:8]}]" for item in client.list_decisions(target)}
    for change in changes:
        local_time = format_time(datetime.fromisoformat(change["time"]), zone=None)
        print(escape_nonprintable(f"{local_time}  {change['explanation']}{undo_hints.get(change['id'], '')}"))
    if not changes:
        print("Nobody has changed this baseline.")


def create_api_client(config: Path | None, url: str | None, certificate: Path | None) -> ApiClient:
    from driftprint.config.load import load_settings
    from driftprint.server.api_client import ApiClient

    return ApiClient(load_settings(config), url, certificate)


def _format_preview(preview: dict[str, Any]) -> Iterator[str]:
    for baseline in preview["baselines"]:
        yield f"Incident {baseline['incident']['id']} closes, and this becomes normal:"
        yield from (f"  {difference['text']}" for difference in baseline["incident"]["differences"])
        yield f"The baseline is replaced by {format_count(baseline['runs'], 'run')}:"
        yield from (f"{run_count:>6}  {flow}" for flow, run_count in baseline["flows"].items())
    if not preview["baselines"]:
        yield "No incident is open, so the baseline keeps its runs."
    yield from (f"Becomes known: {name} ({risk})" for name, risk in preview["tools"].items())
    yield from (f"Becomes known: {digest} (destination)" for digest in preview["destinations"])
    yield from (f"Is resolved: {item['label']} {item['subject']}" for item in preview["findings"])
    yield f"Nothing was changed. To accept this, replace --preview with --preview-id {preview['id']}"


def _print_findings(findings: JsonRecords) -> None:
    from driftprint.model.findings import FindingKind, FindingLabel

    for finding in reversed(findings):
        if finding["kind"] == FindingKind.DRIFT:
            print(f"Its incident is {'open again' if finding['label'] == FindingLabel.DRIFTED else 'closed'}.")
        else:
            print(escape_nonprintable(f"{finding['agent']}: {finding['explanation']}"))
