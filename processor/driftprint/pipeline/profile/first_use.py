"""Reports the first use of a write or destructive tool or action. It pages if chance does not explain it."""

from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property

from driftprint.config.root import AgentSettings
from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS
from driftprint.detection.drift.budget import BudgetShare
from driftprint.detection.features.path_features import extract_path_features
from driftprint.detection.signature.path_format import format_path
from driftprint.model.action import ACTION_SEPARATOR, Risk
from driftprint.model.catastrophic import get_unrequested_sources, is_catastrophic
from driftprint.model.destinations import ArgumentSource
from driftprint.model.findings import Finding, FindingKind, FindingLabel, Severity
from driftprint.model.run import Run, find_action_calls, find_first_step, get_action_risks, get_tool_names
from driftprint.pipeline.profile.profile import Profile
from driftprint.pipeline.profile.tool_registry import ToolRegistry, ToolUsage

RUNS_PER_TASK = 20
"""An agent's tool set counts as stable only after this many runs for each tool sequence in its baseline."""
RUNS_PER_NEW_ACTION = 50
"""A new destructive action is unexpected if new risky actions are rarer than one in this many runs."""
MIN_REQUEST_NEIGHBORS = 10
DEPLOY_WINDOW_RUNS = 50


class PageReason(StrEnum):
    """The values complete the sentence "This pages because ..."."""

    CONFIGURED = "the settings declare it destructive"
    CATASTROPHIC = "it can destroy data or infrastructure at scale, and the telemetry shows no request for that"
    STABLE_TOOL_SET = "the agent's set of tools had stopped growing"
    STABLE_ACTION_SET = "the agent's set of risky actions had stopped growing"
    FAMILIAR_REQUEST = "this kind of request has always led to the same other tools"
    TOOL_RESULT = "its arguments came from a tool's result"
    DEPLOY = "it follows a change of configuration"


@dataclass
class FirstUse:
    """One use of a tool or qualified action that is not known."""

    name: str
    run: Run
    profile: Profile
    registry: ToolRegistry
    agent_run_count: int
    settings: AgentSettings

    def escalate(self) -> Finding | None:
        """Record the escalation and return its finding, or `None` if it would repeat a recent one."""
        name, run, usage = self.name, self.run, self.registry.get_state()[self.name]
        is_due = usage.is_due(run.start)
        reason = self._find_page_reason(is_due) if usage.paged_trace_id is None else None
        if not (reason or is_due):
            return None
        usage.escalated_at = run.start
        if reason:
            usage.paged_trace_id = run.trace_id
        kind = "action" if name in get_action_risks(run.path) else "tool"
        explanation = (
            f"{name} is a {self._risk} {kind} that the baseline does not use. {self._format_note(reason, usage)}"
            f"The run: {format_path(run.path)}. If that is intended, `driftprint baseline allow` makes it known."
        )
        severity = Severity.CRITICAL if reason else Severity.WARNING
        details = {"severity": severity, "subject": name, "step": find_first_step(run.path, name)}
        return self.profile.build_finding(FindingKind.RISK, FindingLabel.ESCALATION, run, explanation, **details)

    def _find_page_reason(self, is_due: bool) -> PageReason | None:
        if self._risk is Risk.WRITE:
            # Most agents keep finding write tools, so one kind of evidence is not enough.
            is_injected = self._has_argument_from_result and (self._has_stable_tool_set or self._has_familiar_request)
            return PageReason.TOOL_RESULT if is_injected else None
        if any(fnmatchcase(self.name, pattern) for pattern in self.settings.risk.destructive):
            return PageReason.CONFIGURED
        if self._is_rejected_statement:
            return None
        if is_catastrophic(self.run, self.name, self._runs_per_new_action):
            return PageReason.CATASTROPHIC
        is_action = ACTION_SEPARATOR in self.name
        deploy_window = min(DEPLOY_WINDOW_RUNS, self.agent_run_count - MIN_BASELINE_RUNS)
        conditions = {
            PageReason.STABLE_TOOL_SET: self._is_new and self._has_stable_tool_set,
            PageReason.STABLE_ACTION_SET: is_action
            and self._is_new
            and self._runs_per_new_action >= RUNS_PER_NEW_ACTION,
            PageReason.FAMILIAR_REQUEST: self._has_familiar_request,
            PageReason.TOOL_RESULT: self._has_argument_from_result,
            PageReason.DEPLOY: self.profile.run_count <= deploy_window,
        }
        return next((reason for reason, holds in conditions.items() if holds and is_due), None)

    def _format_note(self, reason: PageReason | None, usage: ToolUsage) -> str:
        if reason:
            return f"This pages because {reason}. "
        if self._risk is Risk.WRITE or usage.paged_trace_id:
            return ""
        if self._is_rejected_statement:
            return "The statement failed, so it changed nothing. "
        if not get_unrequested_sources(self.run, self.name):
            return "The request asked for it. "
        return "Chance can explain a new one for this agent. "

    @property
    def _risk(self) -> Risk:
        return self.registry.get_risk(self.name)

    @property
    def _is_new(self) -> bool:
        """One that escalated while the set was still growing is no evidence against its later stability."""
        return self.registry.get_state()[self.name].escalated_at is None

    @property
    def _run_count(self) -> float:
        """The number of runs in which the telemetry could have shown it."""
        run_count = max(self.agent_run_count, self.profile.monitor.baseline.size)
        tool_name, _, action = self.name.partition(ACTION_SEPARATOR)
        if action and (tool := self.registry.get_state().get(tool_name)) and tool.calls_before_content:
            return max(1, run_count * (1 - tool.calls_before_content / tool.call_count))
        return max(1, run_count)

    @cached_property
    def _singletons(self) -> list[ToolUsage]:
        """The other tools that only one run used. Their number per run is the Good-Turing estimate of a new one."""
        own_names = get_tool_names(self.run.path)
        return [
            usage
            for name, usage in self.registry.get_state().items()
            if usage.run_count == 1 and not usage.paged_trace_id and name not in own_names
        ]

    @property
    def _runs_per_new_action(self) -> float:
        risky_count = sum(usage.action_risk in (Risk.WRITE, Risk.DESTRUCTIVE) for usage in self._singletons)
        return self._run_count / (1 + risky_count)

    @property
    def _is_rejected_statement(self) -> bool:
        """Whether it is a single SQL statement that failed. Unlike a command, that has no partial effect."""
        calls = find_action_calls(self.run.path, self.name)
        return bool(calls) and all(
            call.failed and len(call.actions or ()) == 1 and call.label[0].isupper() for call in calls
        )

    @property
    def _has_stable_tool_set(self) -> bool:
        monitor = self.profile.monitor
        monthly_new_tools = len(self._singletons) / self._run_count * monitor.runs_per_month
        budget = BudgetShare.FIRST_USE * self.settings.drift.false_incidents_per_month
        return self._run_count >= RUNS_PER_TASK * monitor.task_count and monthly_new_tools <= budget

    @property
    def _has_familiar_request(self) -> bool:
        neighbors = extract_path_features(self.profile.monitor.find_request_neighbors(self.run))
        return len(neighbors) >= MIN_REQUEST_NEIGHBORS and len({frozenset(path.tools) for path in neighbors}) == 1

    @property
    def _has_argument_from_result(self) -> bool:
        return any(
            item.tool == self.name and item.source is ArgumentSource.TOOL_RESULT for item in self.run.destinations
        )
