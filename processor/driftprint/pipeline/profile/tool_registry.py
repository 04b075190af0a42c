"""Tool usage of one agent, and escalation: the use of a write or destructive tool that is not yet known.

Actions are tracked as tools, under their qualified names.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from driftprint.config.risk import RiskSettings
from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS, Baseline
from driftprint.detection.signature.risk import find_tool_definition, get_tool_risk
from driftprint.model.action import ACTION_SEPARATOR, Risk, qualify_action
from driftprint.model.catastrophic import get_impact
from driftprint.model.configuration import ToolDefinition
from driftprint.model.run import SECOND, CallPath, Run, ToolCall, get_action_risks, get_tool_names
from driftprint.model.views import ToolView

ESCALATION_REPEAT_INTERVAL = 24 * 3600 * SECOND
MIN_BASELINE_USES = {Risk.WRITE: 1, Risk.DESTRUCTIVE: 3}
"""The number of baseline runs that make an escalated tool known. One repeat must not legitimize a destructive call."""
MAX_PENDING_PATHS = 512
ACTION_LEARNING_RUNS = {Risk.READ: 0, Risk.WRITE: 200, Risk.DESTRUCTIVE: MIN_BASELINE_RUNS}
"""If a tool became known without its actions, those in this many of its first runs with content are known too."""
_ACTIONS_LEARNED = max(ACTION_LEARNING_RUNS.values())


class ToolUsage(Struct, array_like=True, forbid_unknown_fields=True):
    is_known: bool = False
    call_count: int = 0
    failure_count: int = 0
    escalated_at: int | None = None
    annotations: ToolDefinition | None = None
    action_risk: Risk | None = None
    """Set only for an action."""
    content_run_count: int = 0
    """The runs that showed the tool's arguments since it became known without actions, up to `_ACTIONS_LEARNED`."""
    paged_trace_id: bytes | None = None
    """The run for which it paged. A tool pages once."""
    repeat_count: int = 0
    """The calls after the first in their run."""
    calls_before_content: int = 0
    """The calls from before an upgrade or content capture, whose actions are unknown."""

    @property
    def run_count(self) -> int:
        return self.call_count - self.repeat_count

    def is_due(self, time: int) -> bool:
        """Return whether an escalation at `time` is reported, even as a warning."""
        return self.escalated_at is None or abs(time - self.escalated_at) >= ESCALATION_REPEAT_INTERVAL


class ToolRegistry:
    """Shared by all profiles of an agent, so that known tools carry over to the next fingerprint."""

    def __init__(
        self, settings: RiskSettings, max_tools: int, on_limit: Callable[[], None], usages: dict[str, ToolUsage]
    ) -> None:
        self._settings = settings
        self._max_tools = max_tools
        self._on_limit = on_limit
        self._usages = usages
        self._pending_counts: dict[CallPath, int] = {}
        """Run counts of paths with only known tools, which `_flush_counts` adds to `_usages`."""
        self.get_risk = lru_cache(maxsize=max_tools)(self._compute_risk)

    def record_runs(self, runs: Sequence[Run]) -> Sequence[Run]:
        """Count the calls of `runs` up to and including the first that can escalate, and return that prefix."""
        pending_counts = self._pending_counts
        for index, run in enumerate(runs):
            if run.path in pending_counts:
                pending_counts[run.path] += 1
            elif self._record_run(run):
                return runs[: index + 1]
        return runs

    def register_tools(self, run: Run) -> list[str]:
        """Register the tools of `run` without counting its calls, and return the unknown ones."""
        unknown_names = []
        action_risks = get_action_risks(run.path)
        for name in get_tool_names(run.path):
            usage = self._usages.get(name) or self._register_tool(name, run, action_risks.get(name))
            if usage and name in action_risks and usage.action_risk is not action_risks[name]:
                usage.action_risk = action_risks[name]
                self.get_risk.cache_clear()
            if usage and not usage.is_known:
                usage.is_known = self.get_risk(name) is Risk.READ or self._is_learning_action(name, usage)
                if not usage.is_known:
                    unknown_names.append(name)
        return unknown_names

    def detect_escalations(self, run: Run, baseline: Baseline, *, is_learning: bool) -> list[str]:
        """Return the tools of `run` that can escalate, and mark those as known that `baseline` now covers."""
        names = [name for name in get_tool_names(run.path) if name in self._usages and self._can_escalate(name, run)]
        for name in names:
            if (usage := self._usages[name]).is_due(run.start):
                usage.is_known = is_learning or (
                    usage.escalated_at is not None and self._is_in_baseline(name, baseline)
                )
        return [name for name in names if not self._usages[name].is_known]

    def has_paged(self, run: Run) -> bool:
        usages = filter(None, map(self._usages.get, get_tool_names(run.path)))
        return any(usage.paged_trace_id == run.trace_id for usage in usages)

    def get_known_tools(self) -> tuple[str, ...]:
        return tuple(sorted(name for name, usage in self._usages.items() if usage.is_known))

    def list_unknown(self) -> tuple[str, ...]:
        """Return the tools and actions whose use escalates."""
        unknown = (name for name, usage in self._usages.items() if not usage.is_known)
        return tuple(name for name in unknown if self.get_risk(name) is not Risk.READ)

    def set_known(self, name: str, is_known: bool) -> None:
        """If not `is_known`, the next use of `name` escalates as if it were the first."""
        self._flush_counts()
        if usage := self._usages.get(name):
            usage.is_known, usage.escalated_at = is_known, None
            usage.paged_trace_id = usage.paged_trace_id if is_known else None

    def set_known_tools(self, names: set[str]) -> None:
        self._flush_counts()
        for name in sorted(names)[: self._max_tools]:
            self._usages.setdefault(name, ToolUsage())
        tools_with_actions = {name.partition(ACTION_SEPARATOR)[0] for name in names if ACTION_SEPARATOR in name}
        for name, usage in self._usages.items():
            usage.is_known, usage.escalated_at, usage.paged_trace_id = name in names, None, None
            usage.content_run_count = 0 if name in names and name not in tools_with_actions else _ACTIONS_LEARNED

    def build_views(self) -> tuple[ToolView, ...]:
        """Return the tools that have been called, by descending call count."""
        usages = sorted(self.get_state().items(), key=lambda item: (-item[1].call_count, item[0]))
        return tuple(
            ToolView(name, self.get_risk(name), usage.call_count, usage.failure_count)
            for name, usage in usages
            if usage.call_count
        )

    def get_state(self) -> dict[str, ToolUsage]:
        self._flush_counts()
        return self._usages

    def _compute_risk(self, name: str) -> Risk:
        usage = self._usages.get(name) or ToolUsage()
        return usage.action_risk or get_tool_risk(name, self._settings, usage.annotations)

    def _can_escalate(self, name: str, run: Run) -> bool:
        """A warning for a catastrophic call does not suppress the next call, which may have another target."""
        usage = self._usages[name]
        may_page = usage.paged_trace_id is None and self.get_risk(name) is Risk.DESTRUCTIVE and get_impact(name)
        return not usage.is_known and bool(may_page or usage.is_due(run.start))

    def _is_learning_action(self, name: str, usage: ToolUsage) -> bool:
        tool = self._usages.get(name.partition(ACTION_SEPARATOR)[0])
        if not (usage.action_risk and tool and tool.is_known):
            return False
        return tool.content_run_count < ACTION_LEARNING_RUNS[usage.action_risk]

    def _count_content_run(self, path: CallPath) -> bool:
        """Count `path` for each tool that is still learning its actions, and return whether there is one."""
        usages = map(self._usages.get, {call.name for call in path.calls if _has_content(call)})
        learning_usages = [usage for usage in usages if usage and usage.content_run_count < _ACTIONS_LEARNED]
        for usage in learning_usages:
            if not usage.content_run_count:
                self._flush_counts()
                usage.calls_before_content = usage.call_count
            usage.content_run_count += 1
        return bool(learning_usages)

    def _is_in_baseline(self, name: str, baseline: Baseline) -> bool:
        use_count = sum(name in get_tool_names(run.path) for run in baseline.get_runs())
        return use_count >= MIN_BASELINE_USES[self.get_risk(name)]

    def _record_run(self, run: Run) -> bool:
        """Register and count the tools of `run`, and return whether one of them can escalate."""
        unknown_names = self.register_tools(run)
        if self._count_content_run(run.path) or unknown_names:
            self._count_calls(run.path, 1)
            return any(name in self._usages and self._can_escalate(name, run) for name in unknown_names)
        if len(self._pending_counts) >= MAX_PENDING_PATHS:
            self._flush_counts()
        self._pending_counts[run.path] = 1
        return False

    def _register_tool(self, name: str, run: Run, action_risk: Risk | None) -> ToolUsage | None:
        definition = find_tool_definition(name, run.configuration)
        if len(self._usages) >= self._max_tools:
            # A flood of harmless names must not hide a destructive tool.
            is_destructive = (action_risk or get_tool_risk(name, self._settings, definition)) is Risk.DESTRUCTIVE
            if not self._evict_tool(get_tool_names(run.path), actions_only=not is_destructive):
                self._on_limit()
                return None
        annotations = definition and replace(definition, description=None, schema=None, parameters=None, enums=())
        usage = self._usages[name] = ToolUsage(annotations=annotations)
        if any(call.name == name and _has_content(call) for call in run.path.calls):
            usage.content_run_count = _ACTIONS_LEARNED
        if annotations:
            self.get_risk.cache_clear()
        return usage

    def _evict_tool(self, names_in_use: tuple[str, ...], *, actions_only: bool) -> bool:
        """Remove the least called non-destructive tool, sparing `names_in_use` if possible. Return whether one was."""
        self._flush_counts()
        candidates = [
            name
            for name, usage in self._usages.items()
            if (not actions_only or (usage.action_risk and name not in names_in_use))
            and self.get_risk(name) is not Risk.DESTRUCTIVE
        ]
        if candidates:
            del self._usages[min(candidates, key=lambda name: (name in names_in_use, self._usages[name].call_count))]
            self.get_risk.cache_clear()
        return bool(candidates)

    def _flush_counts(self) -> None:
        for path, run_count in self._pending_counts.items():
            self._count_calls(path, run_count)
        self._pending_counts.clear()

    def _count_calls(self, path: CallPath, run_count: int) -> None:
        seen_names = set()
        for call in path.calls:
            actions = [qualify_action(call.name, action) for action in call.actions] if call.actions else ()
            for name in (call.name, *actions):
                if usage := self._usages.get(name):
                    usage.call_count += run_count
                    usage.failure_count += run_count if call.failed else 0
                    usage.repeat_count += run_count if name in seen_names else 0
                    seen_names.add(name)


def _has_content(call: ToolCall) -> bool:
    return call.arguments is not None or call.actions is not None
