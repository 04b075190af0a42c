"""An open incident, with the state that keeps its description current."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from driftprint.detection.drift.baseline import Baseline
from driftprint.detection.drift.differences import build_rate_difference, find_differences
from driftprint.detection.drift.incident_signal import IncidentSignal
from driftprint.detection.drift.precedence import Safeguard
from driftprint.detection.drift.run_score import RunScore
from driftprint.detection.drift.safeguards import MAX_LOST_SAFEGUARDS, count_violations
from driftprint.detection.features.sample import RunSample, decode_path
from driftprint.model.findings import FindingLabel, Incident
from driftprint.model.text import format_count, format_timestamp

MAX_EXAMPLE_TRACES = 5
FEATURE_SIGNAL_PREFERENCE = 1.5
"""Weights a feature's log-likelihood ratio against a rank's, because a feature names the fault and its scope."""
MAX_COMPARED_RUNS = 400
PROVISIONAL_BASELINE_RUNS = 100
"""A smaller baseline may lack some of the agent's ordinary tasks."""


class ScoredObservation(NamedTuple):
    """A run or an evaluation."""

    time: int
    trace_id: bytes
    score: RunScore


class OpenIncident(Struct, array_like=True, forbid_unknown_fields=True):
    incident: Incident
    signal: IncidentSignal
    run_count: int
    """The number of runs since the onset."""
    described_run_count: int = 0
    """The value of `run_count` when the differences were last computed."""
    affected_until: tuple[int, int] | None = None
    """The time and `run_count` at which there last was no evidence of recovery."""

    @classmethod
    def from_observations(
        cls, candidates: list[IncidentSignal], observations: Sequence[ScoredObservation], baseline_id: str
    ) -> Self:
        """Select the signal among `candidates`, and the onset, that maximize the likelihood of `observations`."""
        scores = [observation.score for observation in observations]
        fits = [(*signal.estimate_onset(scores), signal) for signal in candidates]
        _, onset, signal = max(fits, key=lambda fit: fit[0] * (FEATURE_SIGNAL_PREFERENCE if fit[2].feature_id else 1))
        affected = observations[onset:]
        for observation in affected:
            signal.update(observation.score)
        hits = [(score.anomaly_score, trace_id) for _, trace_id, score in affected if signal.is_present(score)]
        examples = tuple(dict.fromkeys(trace_id.hex() for _, trace_id in sorted(hits, reverse=True)))
        time, trace_id, _ = affected[-1]
        incident_id = blake2b(f"{baseline_id}/{time}/".encode() + trace_id, digest_size=6).hexdigest()
        onset_time = min(affected[0].time, time)
        incident = Incident(incident_id, onset_time, time, 0.0, (), examples[:MAX_EXAMPLE_TRACES], len(affected))
        return cls(incident, signal, len(affected), affected_until=(time, len(affected)))

    @property
    def is_description_stale(self) -> bool:
        """The first estimates rest on few runs, so they are recomputed each time `run_count` triples."""
        has_tripled = self.run_count >= 3 * self.described_run_count
        return has_tripled and self.described_run_count < MAX_COMPARED_RUNS and not self.signal.recovery_statistic

    def select_samples(self, recent_samples: Sequence[RunSample]) -> list[RunSample]:
        return [sample for sample in recent_samples if sample.start >= self.incident.onset]

    def update_description(
        self, baseline: Baseline, recent_samples: Sequence[RunSample], safeguards: list[Safeguard]
    ) -> None:
        signal, after = self.signal, self.select_samples(recent_samples)
        ranked = find_differences(baseline.get_samples(MAX_COMPARED_RUNS), after) if after and baseline else []
        differences = [item.difference for item in ranked]
        max_effect = max((item.effect for item in ranked), default=0.0)
        signal_effect = signal.excess_rate * min(1.0, signal.trial_count / self.run_count)
        # The signal summarizes many small differences better than any one of them does.
        if signal.is_evaluator or not ranked or (signal.signal_id and signal_effect > 2 * max_effect):
            differences.insert(0, build_rate_difference(signal.description, signal.baseline_rate, signal.rate))
        results = count_violations(safeguards, [decode_path(sample.path) for sample in after])
        differences[:0] = [result.difference for result in results if result.is_lost()][:MAX_LOST_SAFEGUARDS]
        self.incident = replace(self.incident, effect=max(signal_effect, max_effect), differences=tuple(differences))
        self.described_run_count = self.run_count

    def format_opening(self, baseline_size: int) -> str:
        incident = self.incident
        text = (
            f"Behavior changed in about {incident.effect:.0%} of runs from {format_timestamp(incident.onset)} on. "
            f"{'; '.join(difference.text for difference in incident.differences[:3])}."
        )
        if baseline_size < PROVISIONAL_BASELINE_RUNS:
            text += f" This is provisional: the baseline has only {format_count(baseline_size, 'run')}."
        return text

    def format_recovery(self) -> str:
        return f"Behavior is back to the baseline's, {format_count(self.run_count, 'run')} after the onset."

    def close(self, time: int, outcome: FindingLabel) -> Incident:
        is_recovered = outcome is FindingLabel.RECOVERED
        ended, run_count = (is_recovered and self.affected_until) or (None, self.run_count)
        return replace(self.incident, run_count=run_count, ended=ended, closed=time, outcome=outcome)
