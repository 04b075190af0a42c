"""The unit of batch scoring: consecutive runs of one agent, with their scores against each baseline that needs them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, repeat
from typing import NamedTuple

from msgspec.structs import replace

from driftprint.detection.drift.scorer import BaselineScorer, ScoredBatch, score_samples
from driftprint.detection.features.sample import RunSample
from driftprint.model.run import CallPath, Run


class RunGroup:
    """Lives for one batch. Scores are keyed by scorer, so a score against an outdated baseline is never found."""

    __slots__ = ("has_segments", "projected_runs", "runs", "scores")

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.has_segments = any([run.segment for run in runs])  # noqa: C419 (a list is faster)
        self.projected_runs = list(runs)
        """The input of scoring: `runs`, restricted to the fields that their profile compares."""
        self.scores: defaultdict[BaselineScorer, dict[int, tuple[ScoredBatch, int]]] = defaultdict(dict)
        """For each scorer and run index, the batch and the row that hold the score."""

    def set_projected_path(self, index: int, path: CallPath) -> None:
        """Set the path with which the run at `index` is scored, and discard its scores under another path."""
        if path != self.projected_runs[index].path:
            self.projected_runs[index] = replace(self.runs[index], path=path)
            for scores in self.scores.values():
                scores.pop(index, None)


class ScoringRequest(NamedTuple):
    group: RunGroup
    scorer: BaselineScorer
    indexes: Sequence[int]


def score_groups(requests: Sequence[ScoringRequest]) -> None:
    """Score all `requests` together and store the results in their groups. A scorer may occur only once."""
    if not requests:
        return
    samples = {
        scorer: [RunSample.from_run(group.projected_runs[index]) for index in indexes]
        for group, scorer, indexes in requests
    }
    for (group, scorer, indexes), batch in zip(requests, score_samples(samples), strict=True):
        group.scores[scorer].update(zip(indexes, zip(repeat(batch), count()), strict=False))
