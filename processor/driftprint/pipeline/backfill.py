"""Keeps backfilled runs from paging anyone. They are scored and stored like live runs."""

from collections.abc import Iterator
from types import NoneType

from msgspec import Struct
from msgspec.structs import replace

from driftprint.config.root import Settings
from driftprint.model.commands import AcceptBaseline
from driftprint.model.findings import Outcome
from driftprint.model.run import SECOND, AgentId
from driftprint.model.views import AgentView
from driftprint.pipeline.profile.profiler import Profiler
from driftprint.pipeline.state import StateEntry, StateMap, StateReader, StateTable


class BackfillWindow(Struct, array_like=True, forbid_unknown_fields=True):
    horizon: int
    """Runs that end at or before this event time are backfilled."""
    expiry_time: int
    """The processing time by which every backfilled run has timed out."""


class BackfilledAgent(Struct, array_like=True, forbid_unknown_fields=True):
    horizon: int = 0
    """The end of the agent's latest backfilled run."""
    has_live_runs: bool = False


WINDOW_TABLE = StateTable("backfill.window", NoneType, BackfillWindow)
BACKFILLED_AGENT_TABLE = StateTable("backfill.agents", AgentId, BackfilledAgent)


class BackfillTracker:
    def __init__(self, settings: Settings, profiler: Profiler) -> None:
        telemetry = settings.telemetry
        self._window_duration = round((3 * telemetry.timeout_seconds + telemetry.conversation_timeout_seconds) * SECOND)
        self._max_agents = settings.limits.agents
        self._profiler = profiler
        self._window = StateMap[None, BackfillWindow](WINDOW_TABLE)
        self._agents = StateMap[AgentId, BackfilledAgent](BACKFILLED_AGENT_TABLE)
        self._masked_views: dict[AgentId, tuple[AgentView, AgentView]] = {}

    @property
    def horizon(self) -> int:
        """The event time up to which no event may be exported, or 0 if no backfill is in progress."""
        return self._window[None].horizon if self._window else 0

    def extend_window(self, horizon: int, now: int) -> None:
        self._window[None] = BackfillWindow(max(horizon, self.horizon), now + self._window_duration)

    def observe_outcome(self, outcome: Outcome, now: int) -> Outcome:
        """Record the backfilled agents. Accept an incident that the history left open at an agent's first live run."""
        if self._window and now > self._window[None].expiry_time:
            del self._window[None]
        horizon = self.horizon
        for finding in outcome.findings if horizon else ():
            if finding.time <= horizon:  # An open run can escalate before it has a verdict.
                self._extend_agent_horizon(finding.agent, finding.time)
        for verdict in outcome.verdicts if horizon or self._agents else ():
            run, agent = verdict.run, self._agents.get(verdict.run.agent)
            if run.end <= horizon:
                self._extend_agent_horizon(run.agent, run.end)
            elif agent and not agent.has_live_runs:
                self._agents[run.agent] = BackfilledAgent(agent.horizon, has_live_runs=True)
                view = self._profiler.get_view(run.agent)
                if view and any(incident.opened <= agent.horizon for incident in view.incidents):
                    command = AcceptBaseline(agent=run.agent, time=run.end, reason="The change was in backfilled runs")
                    outcome.findings += self._profiler.apply_command(command).findings
        if len(self._agents) > 2 * self._max_agents:
            for agent_id in self._agents.keys() - set(self._profiler.agents):
                del self._agents[agent_id]
                self._masked_views.pop(agent_id, None)
        return outcome

    def mask_view(self, view: AgentView) -> AgentView:
        """Return `view` without the backfilled incidents, findings and last run, on which alerts would fire."""
        if not (agent := self._agents.get(view.agent)):
            return view
        source, masked = self._masked_views.get(view.agent, (None, view))
        if source is not view:
            last_findings = {key: last for key, last in view.totals.last_findings.items() if last.time > agent.horizon}
            profiles = tuple(
                replace(profile, incident=None)
                if profile.incident and profile.incident.opened <= agent.horizon
                else profile
                for profile in view.profiles
            )
            last_seen = view.last_seen if view.last_seen > agent.horizon else 0
            open_findings = tuple(item for item in view.totals.open_findings if item.time > agent.horizon)
            totals = replace(view.totals, last_findings=last_findings, open_findings=open_findings)
            masked = replace(view, last_seen=last_seen, totals=totals, profiles=profiles)
            masked = masked if masked.incidents else replace(masked, fleet_lead=None)
            self._masked_views[view.agent] = view, masked
        return masked

    def snapshot(self) -> Iterator[StateEntry]:
        yield from self._window.snapshot()
        yield from self._agents.snapshot()

    def restore(self, read_table: StateReader) -> None:
        self._window.restore(read_table)
        self._agents.restore(read_table)

    def _extend_agent_horizon(self, agent_id: AgentId, time: int) -> None:
        self._agents[agent_id] = BackfilledAgent(max(time, self._agents.get(agent_id, BackfilledAgent()).horizon))
