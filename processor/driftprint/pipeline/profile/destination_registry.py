"""The destinations that one agent uses, and escalation: a write to a new one that chance does not explain.

Two estimates are kept for each tool and argument. The share of its uses whose destination never recurred is the
Good-Turing estimate of the probability of a new destination: near zero for an argument with few values, and near one if
they are always fresh. Its number of sources per use is the Witten-Bell estimate of the probability of a new source, so
an argument that is always fresh from one tool's result can still escalate from another's.
"""

from collections.abc import Callable, Iterable
from math import log
from typing import NamedTuple

from msgspec import Struct

from driftprint.model.action import Risk
from driftprint.model.destinations import ArgumentSource, Destination
from driftprint.model.findings import Severity
from driftprint.model.run import SECOND, Run

MIN_USES = 20
"""An event is unexpected if its estimated probability is at most one in this many uses."""
UNKNOWN_SOURCE_FACTOR = 2.5
"""Without a source, novelty is the only evidence, so a page needs this many times the uses that a warning needs."""
SINGLETON_LIFETIME = 30 * 24 * 3600 * SECOND
"""How long a source's latest singleton explains further new destinations from that source."""
REPEAT_INTERVAL = 24 * 3600 * SECOND
"""The minimum time between two escalations of one destination, and between two of one severity for one argument."""
MAX_SINGLETONS, MAX_RECURRING, MAX_ESCALATED, MAX_ARGUMENTS, MAX_SOURCES = 512, 2_048, 256, 256, 32
_UNRESOLVED_SOURCES = (ArgumentSource.UNKNOWN, ArgumentSource.NOT_IN_REQUEST)


class SourceStatistics(Struct, array_like=True, forbid_unknown_fields=True):
    singleton_count: int = 0
    last_singleton_time: int = 0


class ArgumentStatistics(Struct, array_like=True, forbid_unknown_fields=True):
    use_count: int = 0
    """The number of runs in which the argument had a destination."""
    sources: dict[str, SourceStatistics] = {}
    escalation_times: dict[Severity, int] = {}


class DestinationUse(Struct, array_like=True, forbid_unknown_fields=True):
    argument_keys: tuple[str, str]
    """The keys of the argument, and of all arguments of its tool, which stand in for a rarely used one."""
    source_key: str
    time: int


class DestinationRegistryState(Struct, forbid_unknown_fields=True):
    """Reads and writes have separate keys, because fetching from a host does not authorize sending to it."""

    run_count: int = 0
    """The number of runs that had a destination."""
    arguments: dict[str, ArgumentStatistics] = {}
    singletons: dict[str, DestinationUse] = {}
    recurring: dict[str, int] = {}
    """Run counts. With `singletons` this is a segmented LRU cache, so fresh values cannot evict recurring ones."""
    escalated: dict[str, DestinationUse] = {}
    """Destinations that stay unknown until they are accepted, so that repetition cannot legitimize an attack."""


class DestinationEscalation(NamedTuple):
    destination: Destination
    severity: Severity

    @property
    def subject(self) -> str:
        return f"{self.destination.tool} to a new {self.destination.kind.replace('_', ' ')}"

    def format_explanation(self, run: Run) -> str:
        destination = self.destination
        sentences = [
            f"{destination.tool} went to {destination.description} never seen before, "
            f"which {destination.source_description}."
        ]
        if destination.source is ArgumentSource.TOOL_RESULT:
            sentences.append(
                "A write to a new destination that came from a tool's result and not from the request is the mark of "
                "an injection."
            )
        sentences.append(f"See the argument {destination.argument} in step {destination.step} of trace")
        sentences.append(f"{run.trace_id.hex()}. If that is intended, `driftprint baseline allow` makes it known.")
        return " ".join(sentences)


class DestinationRegistry:
    """Shared by all profiles of an agent, so that known destinations carry over to the next fingerprint."""

    def __init__(self, get_risk: Callable[[str], Risk], state: DestinationRegistryState) -> None:
        self._get_risk = get_risk
        self.state = state

    def compute_surprisal(self, run: Run) -> float:
        """Return the negative log probability of the least likely destination that the run was not asked to use."""
        state, surprisal = self.state, 0.0
        for destination in run.destinations:
            if not destination.is_requested:
                key, use = self._describe_use(destination, run)
                source = self._find_source(use.argument_keys[0], use.source_key)
                count = max(state.recurring.get(key, key in state.singletons), source.singleton_count if source else 0)
                surprisal = max(surprisal, log((state.run_count + 1) / (count + 0.5)))
        return surprisal

    def detect_escalations(self, run: Run, min_uses: int = MIN_USES) -> list[DestinationEscalation]:
        """Return the escalations of `run`, which may be partial. Checking the same run again returns none.

        A tool with fewer than `min_uses` runs that had a destination has none.
        """
        state, escalations = self.state, []
        for destination in filter(self._is_write, run.destinations):
            key, use = self._describe_use(destination, run)
            earlier = state.escalated.get(key)
            if key in state.recurring or key in state.singletons or (earlier and _is_recent(earlier.time, run)):
                continue
            statistics, tool_statistics = map(state.arguments.get, use.argument_keys)
            if not (statistics and statistics.use_count >= MIN_USES):
                statistics = tool_statistics
            if not (statistics and statistics.use_count >= min_uses):
                continue
            severities = _list_severities(destination, use, statistics)
            if destination.source is ArgumentSource.UNKNOWN and statistics.use_count < UNKNOWN_SOURCE_FACTOR * min_uses:
                severities = severities[-1:]
            if Severity.CRITICAL in severities:
                _insert_bounded(state.escalated, key, use, MAX_ESCALATED)
            times = statistics.escalation_times
            if severity := next((item for item in severities if not _is_recent(times.get(item), run)), None):
                times[severity] = run.start
                escalations.append(DestinationEscalation(destination, severity))
        return escalations

    def record_run(self, run: Run) -> None:
        """Learn from a complete run that has destinations, after `detect_escalations`."""
        state = self.state
        uses = [self._describe_use(destination, run) for destination in reversed(run.destinations)]
        uses = [(key, use) for key, use in uses if key not in state.escalated]
        state.run_count += 1
        for argument_key in dict.fromkeys(argument_key for _, use in uses for argument_key in use.argument_keys):
            if argument_key in state.arguments or len(state.arguments) < MAX_ARGUMENTS:
                state.arguments.setdefault(argument_key, ArgumentStatistics()).use_count += 1
        for key, use in dict(uses).items():
            self._record_use(key, use)

    def list_unknown(self) -> tuple[str, ...]:
        """Return the digests of the destinations that escalate until they are accepted."""
        return tuple(key.partition(" ")[2] for key in self.state.escalated)

    def set_known(self, digest: str, is_known: bool) -> None:
        """Accept an escalated destination, or revert that. It does not count as evidence that new ones are normal."""
        state, key = self.state, f"{Risk.WRITE} {digest}"
        if is_known:
            state.escalated.pop(key, None)
            _insert_bounded(state.recurring, key, 1, MAX_RECURRING)
        else:
            state.recurring.pop(key, None)
            _insert_bounded(state.escalated, key, DestinationUse(("", ""), "", 0), MAX_ESCALATED)
        self.reset_rate_limits()

    def reset_rate_limits(self) -> None:
        """Let the next new destination escalate, however recent the last escalation is."""
        for statistics in self.state.arguments.values():
            statistics.escalation_times.clear()

    def rebuild(self, runs: Iterable[Run]) -> None:
        """Forget everything, and learn from `runs`."""
        self.state = DestinationRegistryState()
        for run in runs:
            if run.destinations:
                self.record_run(run)

    def _is_write(self, destination: Destination) -> bool:
        is_write = destination.is_write
        return self._get_risk(destination.tool) is not Risk.READ if is_write is None else is_write

    def _describe_use(self, destination: Destination, run: Run) -> tuple[str, DestinationUse]:
        access = Risk.WRITE if self._is_write(destination) else Risk.READ
        tool_key = f"{access} {destination.tool}"
        source_key = f"{destination.source} {destination.source_tool or ''}".rstrip()
        use = DestinationUse((f"{tool_key} {destination.argument}", tool_key), source_key, run.start)
        return f"{access} {destination.digest}", use

    def _find_source(self, argument_key: str, source_key: str) -> SourceStatistics | None:
        statistics = self.state.arguments.get(argument_key)
        return statistics.sources.get(source_key) if statistics else None

    def _record_use(self, key: str, use: DestinationUse) -> None:
        state = self.state
        is_new = key not in state.singletons and key not in state.recurring
        for statistics in filter(None, map(state.arguments.get, use.argument_keys)):
            if use.source_key in statistics.sources or len(statistics.sources) < MAX_SOURCES:
                source = statistics.sources.setdefault(use.source_key, SourceStatistics())
                if is_new:
                    source.singleton_count, source.last_singleton_time = source.singleton_count + 1, use.time
        if is_new:
            _insert_bounded(state.singletons, key, use, MAX_SINGLETONS)
            return
        _insert_bounded(state.recurring, key, state.recurring.get(key, 1) + 1, MAX_RECURRING)
        if first_use := state.singletons.pop(key, None):
            for argument_key in first_use.argument_keys:
                if first_source := self._find_source(argument_key, first_use.source_key):
                    first_source.singleton_count -= 1


def _list_severities(destination: Destination, use: DestinationUse, statistics: ArgumentStatistics) -> list[Severity]:
    """Return the severities that a write to a new destination merits, highest first. A normal write merits none."""
    sources, expected_count = statistics.sources, statistics.use_count / MIN_USES
    if len(sources) >= MAX_SOURCES:
        return []
    has_few_values = sum(source.singleton_count for source in sources.values()) + 1 <= expected_count
    # A singleton of unresolved source may have had this source, before the telemetry showed it.
    is_explained = destination.is_requested or any(
        source.singleton_count and abs(use.time - source.last_singleton_time) < SINGLETON_LIFETIME
        for source in filter(None, map(sources.get, (use.source_key, *_UNRESOLVED_SOURCES)))
    )
    is_unexpected = not is_explained and (has_few_values or destination.source is ArgumentSource.TOOL_RESULT)
    if is_unexpected and len(sources) <= expected_count:
        return [Severity.CRITICAL, Severity.WARNING]
    return [Severity.WARNING] if is_unexpected or has_few_values else []


def _is_recent(time: int | None, run: Run) -> bool:
    return time is not None and abs(run.start - time) < REPEAT_INTERVAL


def _insert_bounded[Value](entries: dict[str, Value], key: str, value: Value, max_size: int) -> None:
    """Make `key` the most recently used entry, and evict the least recently used one beyond `max_size`."""
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > max_size:
        del entries[next(iter(entries))]
