"""Ranks and describes the differences between two samples of runs.

Rates are ranked by the G statistic of a likelihood-ratio test, and lengths by a Wald statistic on centered ranks.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from math import isnan, log
from statistics import fmean, median, pvariance
from typing import NamedTuple

from driftprint.detection.features.binary_features import (
    LENGTH_UNITS,
    describe_feature,
    get_feature_kind,
    is_signature_feature,
)
from driftprint.detection.features.output_lengths import LengthDistribution, extract_step_lengths, score_lengths
from driftprint.detection.features.path_features import (
    extract_path_features,
)
from driftprint.detection.features.sample import RunSample
from driftprint.detection.features.table import FeatureTable
from driftprint.detection.signature.shingles import END, SEPARATOR, START
from driftprint.model.findings import Difference

MAX_DIFFERENCES = 5
WEAK_CHI_SQUARED, STRONG_CHI_SQUARED = 5.0, 10.0
"""Among hundreds of features a few are weak by chance, so weak differences are reported only if none is strong."""
MIN_RATE_DIFFERENCE, MIN_LENGTH_RATIO = 0.05, 1.15
"""The smallest effect sizes that are reported, at any significance."""

_KIND_WEIGHTS = {"result": 0.7, "repeat": 0.9, "arguments": 0.8, "together": 0.6, "order": 0.6, "recovery": 0.4}
"""Ranks a missing tool above the argument and order features that disappear with it."""
_MULTI_TOOL_KINDS = "order", "together"


class RankedDifference(NamedTuple):
    statistic: float
    effect: float
    """The approximate share of runs affected."""
    difference: Difference

    @property
    def feature_id(self) -> str:
        return self.difference.feature_id


def find_differences(before: Sequence[RunSample], after: Sequence[RunSample]) -> list[RankedDifference]:
    """Return up to `MAX_DIFFERENCES` differences, strongest first, none of which is implied by an earlier one."""
    ranked = sorted([*_compare_rates(before, after), *_compare_lengths(before, after)], key=_get_sort_key)
    selected: list[RankedDifference] = []
    for candidate in [item for item in ranked if item.statistic >= STRONG_CHI_SQUARED] or ranked[:2]:
        if len(selected) < MAX_DIFFERENCES and not any(_is_implied_by(candidate, earlier) for earlier in selected):
            selected.append(candidate)
    return selected


def build_rate_difference(subject: str, before: float, after: float, feature_id: str = "") -> Difference:
    return Difference(subject, before, after, f"{subject}: {before:.0%} of runs before, {after:.0%} now", feature_id)


def is_increase(difference: Difference) -> bool:
    return difference.after > difference.before


def compute_log_likelihood(hit_count: int, trial_count: int, rate: float | None = None) -> float:
    """Return the Bernoulli log-likelihood at `rate`, which defaults to the maximum-likelihood estimate."""
    rate = hit_count / trial_count if rate is None else rate
    miss_count = trial_count - hit_count
    return (hit_count and hit_count * log(rate)) + (miss_count and miss_count * log(1 - rate))


def _compare_rates(before: Sequence[RunSample], after: Sequence[RunSample]) -> Iterator[RankedDifference]:
    rows = FeatureTable(before, after).rows
    before_counts, after_counts = Counter(chain(*rows[: len(before)])), Counter(chain(*rows[len(before) :]))
    for feature_id, pooled_count in (before_counts + after_counts).items():
        before_count, after_count = before_counts[feature_id], after_counts[feature_id]
        rates = before_count / len(before), after_count / len(after)
        if (effect := abs(rates[1] - rates[0])) < MIN_RATE_DIFFERENCE or pooled_count < 2:
            continue
        separate = compute_log_likelihood(before_count, len(before)) + compute_log_likelihood(after_count, len(after))
        g_statistic = 2 * (separate - compute_log_likelihood(pooled_count, len(rows)))
        if g_statistic >= WEAK_CHI_SQUARED:
            statistic = g_statistic * _KIND_WEIGHTS.get(get_feature_kind(feature_id), 1.0)
            difference = build_rate_difference(describe_feature(feature_id), *rates, feature_id)
            yield RankedDifference(statistic, effect, difference)


def _compare_lengths(before: Sequence[RunSample], after: Sequence[RunSample]) -> Iterator[RankedDifference]:
    before_steps, after_steps = (extract_step_lengths(side, extract_path_features(side)) for side in (before, after))
    distribution = LengthDistribution()
    distribution.add_steps(before_steps)
    # Ranks are stratified, so that other tools or additional steps are not mistaken for longer steps.
    rank_sums = score_lengths(after_steps, {distribution: len(after)})[0].clip(-1, 1)
    for metric, (feature_id, unit) in enumerate(LENGTH_UNITS.items()):
        subject = describe_feature(feature_id)
        shifts = [shift for shift in rank_sums[:, metric].tolist() if not isnan(shift)]
        lengths = [steps.lengths[steps.metrics == metric].tolist() for steps in (before_steps, after_steps)]
        if len(shifts) < 2 or not lengths[0]:
            continue
        mean_shift, (old, new) = fmean(shifts), _estimate_locations(*lengths)
        statistic = mean_shift**2 / (pvariance(shifts) + 0.15) / (1 / len(shifts) + 1 / len(before))
        if statistic >= WEAK_CHI_SQUARED and _exceeds_min_ratio(old, new) and (new > old) == (mean_shift > 0):
            text = f"{subject}: {old:,.0f} {unit} before, {new:,.0f} now"
            yield RankedDifference(statistic, abs(mean_shift), Difference(subject, old, new, text, feature_id))


def _estimate_locations(before: list[float], after: list[float]) -> tuple[float, float]:
    """Return the medians, or the means if too few runs changed to move the median."""
    medians = float(median(before)), float(median(after))
    return medians if _exceeds_min_ratio(*medians) else (fmean(before), fmean(after))


def _exceeds_min_ratio(first: float, second: float) -> bool:
    return max(first, second) > MIN_LENGTH_RATIO * min(first, second) + 1


def _get_sort_key(item: RankedDifference) -> tuple[float, int, str]:
    """Order by descending statistic, and break ties in favor of the longer, more specific shingle or description."""
    name = item.feature_id
    if not is_signature_feature(name):
        name = item.difference.subject
    return -round(item.statistic, 6), -len(name), name


def _is_implied_by(candidate: RankedDifference, earlier: RankedDifference) -> bool:
    if not _get_tools(candidate.feature_id) & _get_tools(earlier.feature_id):
        return False
    kind, earlier_kind = get_feature_kind(candidate.feature_id), get_feature_kind(earlier.feature_id)
    if kind == earlier_kind:
        return is_increase(candidate.difference) == is_increase(earlier.difference)
    return kind != "tool" and (earlier_kind in ("tool", "failure") or kind in _MULTI_TOOL_KINDS)


def _get_tools(feature_id: str) -> set[str]:
    if not is_signature_feature(feature_id):
        return set()
    kind, *arguments = feature_id.split(SEPARATOR)
    return set(arguments if kind in _MULTI_TOOL_KINDS else arguments[:1]) - {START, END}
