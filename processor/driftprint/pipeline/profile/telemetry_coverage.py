"""What the telemetry of a profile shows, and the notices and relearning that follow when that changes."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from driftprint.detection.drift.baseline import DENSE_SAMPLING_RUNS
from driftprint.detection.features.sample import RunSample
from driftprint.detection.signature.optional_fields import FIELD_DESCRIPTIONS, find_tools_without_actions
from driftprint.detection.signature.path_format import format_list
from driftprint.model.findings import FindingLabel
from driftprint.model.run import Run
from driftprint.pipeline.profile.field_projection import CoverageChange, FieldProjection
from driftprint.pipeline.profile.profile_state import ProfileState

MAX_MISMATCH_STREAK = 20
"""After this many consecutive runs for the other monitor, that monitor becomes the reported one."""

_TOOL_CALL_EXPLANATIONS = {
    FindingLabel.SHOWS_LESS: (
        "The telemetry no longer shows tool calls, so runs are judged on usage alone. Is content capture off?"
    ),
    FindingLabel.SHOWS_MORE: (
        "The telemetry now shows tool calls, so runs are judged against a baseline of runs that show them."
    ),
}
_FIELD_EXPLANATIONS = {
    FindingLabel.SHOWS_LESS: (
        "The telemetry no longer always shows {}, so comparisons leave that out. Was content capture switched off?"
    ),
    FindingLabel.SHOWS_MORE: (
        "The telemetry now shows {}, which the baseline lacks. `driftprint baseline reset` learns one that has them."
    ),
}
_RELEARNING_EXPLANATION = "The telemetry now shows {}, which the baseline learns from the next runs."


class CoverageNotice(NamedTuple):
    label: FindingLabel
    subject: str
    explanation: str


class TelemetryCoverage:
    def __init__(self, state: ProfileState | None = None) -> None:
        self.projection = FieldProjection(state.projection if state else None)
        self.lacks_tool_calls = state.lacks_tool_calls if state else False
        self.mismatch_streak = state.mismatch_streak if state else 0
        self.action_samples = state.action_samples if state else None
        """The unprojected runs that will replace a baseline that lacks actions, while they are being collected."""

    def can_compare(self, run: Run) -> bool:
        return (run.path.turns is None) is self.lacks_tool_calls

    def project_run(self, run: Run) -> Run:
        return replace(run, path=self.projection.project_path(run.path))

    def adopt_baseline(self, runs: Sequence[Run]) -> list[Run]:
        """Expect from now on what `runs` show, and return those that are comparable, restricted to common fields."""
        self.projection, self.action_samples = FieldProjection(), None
        if runs:
            self.lacks_tool_calls = sum(run.path.turns is None for run in runs) * 2 > len(runs)
        comparable_runs = list(filter(self.can_compare, runs))
        for index, run in enumerate(comparable_runs):
            if not self.lacks_tool_calls and run.path not in self.projection.path_cache:
                self.projection.observe_path(run.path, index)
        self.projection.state.recent_misses = []
        self.projection.remove_actions(find_tools_without_actions(comparable_runs))
        return list(map(self.project_run, comparable_runs))

    def track_tool_calls(self, run: Run, has_baseline: bool) -> CoverageNotice | None:
        """Return a notice if `run` completes a switch between runs with and without visible tool calls."""
        self.mismatch_streak = 0 if self.can_compare(run) else self.mismatch_streak + 1
        if has_baseline and self.mismatch_streak < MAX_MISMATCH_STREAK:
            return None
        self.lacks_tool_calls, self.mismatch_streak = run.path.turns is None, 0
        label = FindingLabel.SHOWS_LESS if self.lacks_tool_calls else FindingLabel.SHOWS_MORE
        return CoverageNotice(label, "tool calls", _TOOL_CALL_EXPLANATIONS[label]) if has_baseline else None

    def record_change(self, change: CoverageChange) -> list[CoverageNotice]:
        if "actions" in change.gained:
            self.action_samples = []
        notices = []
        for label, names in (FindingLabel.SHOWS_LESS, change.lost), (FindingLabel.SHOWS_MORE, change.gained):
            if names:
                subject = format_list(FIELD_DESCRIPTIONS[name] for name in names)
                is_relearning = label is FindingLabel.SHOWS_MORE and self.action_samples is not None
                explanation = _RELEARNING_EXPLANATION if is_relearning else _FIELD_EXPLANATIONS[label]
                notices.append(CoverageNotice(label, subject, explanation.format(subject)))
        return notices

    def collect_action_sample(self, run: Run, has_incident: bool) -> list[RunSample]:
        """Return the latest runs with actions, once enough of them have matched the baseline to replace it."""
        if (samples := self.action_samples) is None or self.lacks_tool_calls or run.path.turns is None:
            return []
        if has_incident:
            samples.clear()
            return []
        samples.append(RunSample.from_run(run))
        del samples[:-DENSE_SAMPLING_RUNS]
        return samples if len(samples) == DENSE_SAMPLING_RUNS else []
