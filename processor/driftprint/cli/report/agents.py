"""Builds the reports of `driftprint agents`. Times are local."""

from datetime import datetime

from driftprint.analysis.agent_status import SILENT_LABEL
from driftprint.analysis.documents import AgentDocument, ProfileDocument
from driftprint.analysis.times import format_time
from driftprint.cli.report.model import Column, Paragraph, Report, Section, Table, Text
from driftprint.cli.report.status import format_status
from driftprint.model.run import AgentId
from driftprint.model.text import format_count, shorten_digest

_AGENT_COLUMNS = (
    Column("Agent"),
    Column("Status", wrap=False),
    Column("Runs", numeric=True),
    Column("Last run"),
    Column(),
)
_PROFILE_COLUMNS = (
    Column("Fingerprint", wrap=False),
    Column("Health", wrap=False),
    Column("Runs", numeric=True),
    Column("Modes", numeric=True),
    Column("Baseline"),
    Column("Last run"),
)


def build_agents_report(agents: list[AgentDocument]) -> Report:
    if not agents:
        return Report([Paragraph("No agent has been seen yet. Point an OTLP exporter at `driftprint serve`.")])
    return Report([Table(_AGENT_COLUMNS, [_build_agent_row(agent) for agent in agents])])


def build_profiles_report(agent: AgentDocument) -> Report:
    name = str(AgentId(agent.name, agent.namespace))
    table = Table(_PROFILE_COLUMNS, [_build_profile_row(profile) for profile in agent.profiles])
    return Report(
        [Section(name, [], [format_status(SILENT_LABEL if agent.silent else agent.status), "  ", agent.detail]), table]
    )


def _build_agent_row(agent: AgentDocument) -> list[Text]:
    name = str(AgentId(agent.name, agent.namespace))
    return [
        name,
        format_status(SILENT_LABEL if agent.silent else agent.status),
        f"{agent.runs:,}",
        _format_last_seen(agent.last_seen),
        agent.detail,
    ]


def _build_profile_row(profile: ProfileDocument) -> list[Text]:
    baseline = profile.baseline
    return [
        shorten_digest(profile.fingerprint.digest),
        profile.health if profile.live else "retired",
        f"{profile.runs:,}",
        str(profile.scores.modes),
        f"{baseline.id}, {format_count(baseline.runs, 'run')}{', frozen' if baseline.frozen else ''}",
        _format_last_seen(profile.last_seen),
    ]


def _format_last_seen(time: datetime | None) -> str:
    return format_time(time, zone=None) if time else "never"
