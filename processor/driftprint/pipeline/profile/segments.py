"""Drift monitoring for the largest segments of a profile's traffic, such as tenants.

Each segment is compared with its own baseline, because a healthy tenant may differ from the rest. A fault that is
diluted in the whole traffic is then seen at full strength.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from math import comb

from msgspec import Struct
from msgspec.structs import replace

from driftprint.config.drift import DriftSettings
from driftprint.detection.drift.budget import BudgetShare
from driftprint.detection.drift.monitor import DriftMonitor
from driftprint.detection.drift.monitor_state import DriftEvent, DriftMonitorState
from driftprint.detection.drift.run_group import RunGroup
from driftprint.model.action import Risk
from driftprint.model.findings import FindingLabel, Incident
from driftprint.model.run import Run
from driftprint.model.views import SegmentView

MIN_SEGMENT_RUNS = 3
MIN_SEGMENT_SHARE, MAX_SEGMENT_SHARE = 0.03, 0.8
"""A larger segment is as visible to the profile's own monitor."""
DECAY_AT_RUNS = 512
MAX_RECENT_RUNS = 300
ATTRIBUTION_ALPHA = 0.02
JOINING_LEVEL = 0.5
"""Joining the profile's incident pages nobody, and keeps it from closing while the segment still shows the fault."""


class SegmentTrackerState(Struct, array_like=True, forbid_unknown_fields=True):
    monitors: dict[str, DriftMonitorState] = {}
    counts: dict[str, float] = {}
    """Exponentially decayed run counts, which identify the heavy hitters."""
    total_count: float = 0.0
    recent_segments: dict[bytes, str] = {}
    """The segments of the latest runs, by trace id."""
    incident_segment: str | None = None
    """The segment that the profile's latest incident is attributed to."""


class SegmentTracker:
    """The segments of a profile share one incident: a monitor that opens while another is open joins it."""

    def __init__(self, settings: DriftSettings, get_risk: Callable[[str], Risk], state: SegmentTrackerState) -> None:
        self._settings = settings
        self._budget_share = BudgetShare.SEGMENTS / max(settings.max_segments, 1)
        self._get_risk = get_risk
        self.monitors = {
            name: DriftMonitor(settings, get_risk, each, self._budget_share) for name, each in state.monitors.items()
        }
        self.state = replace(state, monitors={})

    def get_state(self) -> SegmentTrackerState:
        return replace(self.state, monitors={name: monitor.get_state() for name, monitor in self.monitors.items()})

    @property
    def incident(self) -> Incident | None:
        return next((incident for monitor in self.monitors.values() if (incident := monitor.incident)), None)

    def build_views(self) -> tuple[SegmentView, ...]:
        counts, total_count = self.state.counts, self.state.total_count
        return tuple(
            SegmentView(name, counts.get(name, 0.0) / total_count, monitor.evidence, monitor.incident is not None)
            for name, monitor in self.monitors.items()
        )

    def observe_run(self, group: RunGroup, index: int, profile_incident: Incident | None) -> Iterator[DriftEvent]:
        """Apply the run at `index`, and yield an event if it opens or closes the shared incident.

        `profile_incident` is the open incident of the profile's own monitor. No new baseline is learned during it.
        """
        run = group.runs[index]
        self._count_run(run)
        if not run.segment:
            return
        monitor = self.monitors.get(run.segment) or (None if profile_incident else self._admit_segment(run.segment))
        if not monitor or (profile_incident and monitor.is_learning):
            return
        previous = profile_incident or self.incident
        monitor.opening_level = JOINING_LEVEL if profile_incident else 1.0
        monitor.observe_runs(group, range(index, index + 1), run.segment)
        events, monitor.events = monitor.events, []
        for event in events:
            if event.label is FindingLabel.DRIFTED and previous:
                monitor.join_incident(previous)
                if run.segment != self.state.incident_segment:
                    self.state.incident_segment = None
            elif event.label is FindingLabel.DRIFTED:
                self.state.incident_segment = run.segment
                yield replace(event, explanation=f"In segment {run.segment}: {event.explanation}")
            elif event.label is FindingLabel.RECOVERED and not (profile_incident or self.incident):
                yield event

    def attribute_incident(self, incident: Incident) -> str | None:
        """Attribute the profile's incident to a segment that has more of its examples than chance explains."""
        state, total = self.state, len(incident.example_traces)
        names = Counter(state.recent_segments.get(bytes.fromhex(trace_id)) for trace_id in incident.example_traces)
        state.incident_segment = None
        for name, count in names.most_common(1):
            if name and (share := state.counts.get(name, 0.0) / state.total_count):
                tail = sum(comb(total, k) * share**k * (1 - share) ** (total - k) for k in range(count, total + 1))
                # Dividing by the share is a Bonferroni correction for the number of such segments.
                state.incident_segment = name if tail / share <= ATTRIBUTION_ALPHA else None
        return state.incident_segment

    def take_over_incident(self, closed: Incident) -> bool:
        """Return whether an incident stays open in some segments after the profile as a whole has recovered.

        A fault in a few segments is too diluted for the profile's monitor to tell when it ends. One in most segments
        ends with the profile's incident, so that an idle segment cannot keep it open.
        """
        drifted = [name for name, monitor in self.monitors.items() if monitor.incident]
        kept = drifted if 2 * len(drifted) <= len(self.monitors) else []
        self.reset_statistics(closed.onset, kept)
        if kept:
            self.state.incident_segment = kept[0] if len(kept) == 1 else None
        return bool(kept)

    def reset_statistics(self, onset: int | None = None, kept_segments: Collection[str] = ()) -> None:
        """Discard evidence and incidents, and the baseline runs from `onset` on, except in `kept_segments`."""
        for name in self.monitors.keys() - kept_segments:
            baseline = self.monitors[name].baseline
            runs = [run for run in baseline.get_runs() if onset is None or run.start < onset]
            self.monitors[name] = self._create_monitor(runs, baseline.frozen)

    def _create_monitor(self, runs: list[Run], frozen: bool) -> DriftMonitor:
        share = self._budget_share
        return DriftMonitor.from_runs(self._settings, self._get_risk, runs, frozen=frozen, budget_share=share)

    def _count_run(self, run: Run) -> None:
        state = self.state
        state.total_count += 1
        if run.segment:
            state.counts[run.segment] = state.counts.get(run.segment, 0.0) + 1
            state.recent_segments[run.trace_id] = run.segment
            if len(state.recent_segments) > MAX_RECENT_RUNS:
                del state.recent_segments[next(iter(state.recent_segments))]
        if state.total_count >= DECAY_AT_RUNS:
            state.total_count /= 2
            state.counts = {name: count / 2 for name, count in state.counts.items() if count > 1}

    def _admit_segment(self, name: str) -> DriftMonitor | None:
        """Create a monitor for a large segment. At the limit, it replaces that of a segment under half its size."""
        counts, total_count = self.state.counts, self.state.total_count
        count = counts.get(name, 0.0)
        if not max(MIN_SEGMENT_RUNS, MIN_SEGMENT_SHARE * total_count) <= count <= MAX_SEGMENT_SHARE * total_count:
            return None
        if len(self.monitors) >= self._settings.max_segments:
            sizes = [(counts.get(other, 0.0), other) for other, each in self.monitors.items() if not each.incident]
            if not sizes or 2 * min(sizes)[0] >= count:
                return None
            del self.monitors[min(sizes)[1]]
        monitor = self.monitors[name] = self._create_monitor([], frozen=False)
        return monitor
