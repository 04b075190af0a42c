"""The x-axis of a chart. Its unit is the run, so that idle periods and bursts do not distort it."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from driftprint.analysis.forensics.results import TimelineEntry
from driftprint.model.findings import FindingLabel

MIN_BARS, MAX_BARS, TARGET_RUNS_PER_BAR = 24, 60, 8
MAX_ANNOTATIONS = 8
ONSET_TITLE = "Onset"
_MIN_ANNOTATION_SPACING = 3.5
_ANNOTATION_TITLES: dict[str, str] = {
    FindingLabel.INVALIDATED: "Configuration changed",
    FindingLabel.PROBING: "Runtime changed",
    FindingLabel.NEW_MODEL: "Resolved model changed",
    FindingLabel.COST_REGRESSION: "Input tokens rose",
    FindingLabel.LATENCY_REGRESSION: "Model calls slowed",
    FindingLabel.DRIFTED: "Incident opened",
    FindingLabel.RECOVERED: "Recovered",
    FindingLabel.ACCEPTED: "Accepted",
    FindingLabel.UNDONE: "Decision undone",
    FindingLabel.RESET: "Baseline reset",
    FindingLabel.PINNED: "Baseline pinned",
    FindingLabel.IMPORTED: "Baseline imported",
}


class ChartMarker(NamedTuple):
    time: datetime
    title: str


class ChartAnnotation(NamedTuple):
    """Markers that are too close together to be drawn apart."""

    x_percent: float
    markers: list[ChartMarker]

    @property
    def is_onset(self) -> bool:
        return any(marker.title == ONSET_TITLE for marker in self.markers)


class ChartAxis(NamedTuple):
    annotations: list[ChartAnnotation]
    ticks: list[str]
    runs_per_bar: int


def list_markers(timeline: Iterable[TimelineEntry]) -> list[ChartMarker]:
    return [ChartMarker(entry.time, title) for entry in timeline if (title := _ANNOTATION_TITLES.get(entry.label))]


def compute_bar_count(run_count: int) -> int:
    return min(max(run_count // TARGET_RUNS_PER_BAR, MIN_BARS), MAX_BARS, run_count or 1)


def build_axis(times: Sequence[datetime], markers: Iterable[ChartMarker], runs_per_bar: int) -> ChartAxis:
    """`times` are the sorted start times. Keep the annotations nearest to the onset, or else the latest."""
    if not times:
        return ChartAxis([], [], 0)
    annotations: list[ChartAnnotation] = []
    for marker in sorted(marker for marker in markers if marker.time >= times[0]):
        x_percent = round(100 * bisect_left(times, marker.time) / len(times), 2)
        if not annotations or x_percent - annotations[-1].x_percent > _MIN_ANNOTATION_SPACING:
            annotations.append(ChartAnnotation(x_percent, []))
        elif marker.title == ONSET_TITLE:
            annotations[-1] = annotations[-1]._replace(x_percent=x_percent)
        annotations[-1].markers.append(marker)
    focus = next((annotation.x_percent for annotation in annotations if annotation.is_onset), 100)
    nearest = sorted(annotations, key=lambda annotation: abs(annotation.x_percent - focus))[:MAX_ANNOTATIONS]
    if (times[-1] - times[0]).total_seconds() < 1800:
        tick_format = "%H:%M:%S"
    else:
        tick_format = "%H:%M" if times[0].date() == times[-1].date() else "%b %d, %H:%M"
    ticks = [times[(len(times) - 1) * index // 3].strftime(tick_format) for index in range(4)]
    return ChartAxis(sorted(nearest), ticks, runs_per_bar)
