"""A Monte Carlo two-sample permutation test on the features that the sequential detector uses.

Three feature tables each give a sum and a maximum of squared mean differences. The six p-values are combined by their
harmonic mean (Wilson, 2019), which is calibrated on the same permutations. Evaluator failures get Fisher's exact test,
with a weighted Bonferroni correction.

Runs can be grouped into strata, such as by request. Labels are then permuted and features centered within each stratum,
which removes the variance between tasks.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import islice
from math import ceil
from statistics import fmean

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from driftprint.detection.drift.baseline import MIN_BASELINE_RUNS, subsample_evenly
from driftprint.detection.drift.differences import (
    MAX_DIFFERENCES,
    MIN_LENGTH_RATIO,
    MIN_RATE_DIFFERENCE,
    build_rate_difference,
    find_differences,
)
from driftprint.detection.drift.evaluator_monitor import PassFailCounts
from driftprint.detection.drift.fisher import compute_fisher_p_value
from driftprint.detection.features.binary_features import FeatureKind, describe_feature
from driftprint.detection.features.output_lengths import (
    LengthDistribution,
    StepLengths,
    score_lengths,
)
from driftprint.detection.features.sample import RunSample
from driftprint.detection.features.table import FeatureTable
from driftprint.model.findings import Difference
from driftprint.model.run import Run

DEFAULT_ALPHA = 0.03
EVALUATOR_ALPHA_SHARE = 0.25
BORDERLINE_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 50, 300
"""Runs per sample. A p-value of up to twice `alpha` is undecided below the first."""
MIN_PERMUTATIONS, MAX_PERMUTATIONS, PERMUTATION_BATCH_SIZE = 999, 19_999, 200
EARLY_STOP_P_VALUE = 0.3
"""If the first batch of permutations gives a larger p-value, further batches would not change the verdict."""
MIN_CONVERSATIONS = 10
BINS_PER_BAND = 8

_MISSING_VALUES = {"answer": None, "reasoning_tokens": None, "output_tokens": None, "turn_output_tokens": ()}

Matrix = NDArray[np.float32]
Strata = NDArray[np.intp]


class ComparisonVerdict(StrEnum):
    CHANGED = "changed"
    HELD = "held"
    UNDECIDED = "undecided"


class PermutationTestResult(Struct, frozen=True):
    verdict: ComparisonVerdict
    p_value: float
    effect: float
    """The estimated share of runs that differ."""
    differences: tuple[Difference, ...]
    """Strongest first. Empty unless the verdict is `CHANGED`."""
    runs_needed: int
    """The approximate number of further runs, in both samples together, that resolves `UNDECIDED`. Otherwise 0."""


def compare_samples(
    before: Sequence[Run],
    after: Sequence[Run],
    *,
    evaluations: tuple[PassFailCounts, PassFailCounts] | None = None,
    alpha: float = DEFAULT_ALPHA,
    strata_by_request: Mapping[bytes, int] | None = None,
) -> PermutationTestResult:
    """Test whether `before` and `after` differ, at significance level `alpha`. The result is deterministic.

    `strata_by_request` maps request sketches to positive stratum numbers. All other runs share one stratum.
    """
    before, after = _select_independent_runs(before), _select_independent_runs(after)
    old, new = (list(map(RunSample.from_run, runs)) for runs in (before, after))
    if not (old and new):
        runs_needed = _count_missing_runs(MIN_BASELINE_RUNS, old, new)
        return PermutationTestResult(ComparisonVerdict.UNDECIDED, 1.0, 0.0, (), runs_needed)
    _equalize_missingness(old, new)
    strata = np.array([(strata_by_request or {}).get(run.request_sketch or b"", 0) for run in (*before, *after)])
    p_value = _compute_p_value(old, new, strata, min(MAX_PERMUTATIONS, max(MIN_PERMUTATIONS, ceil(20 / alpha))))
    effects = [(item.effect, item.difference) for item in find_differences(old, new)]
    if not effects and p_value <= alpha and strata.any():
        effects = _describe_paired_difference(old, new, strata.tolist())
    if evaluations and (tests := _test_evaluators(*evaluations)):
        correction = len(tests) / EVALUATOR_ALPHA_SHARE
        p_value = min(1.0, p_value / (1 - EVALUATOR_ALPHA_SHARE), *(test_p * correction for test_p, _ in tests))
        significant = [(rates.after - rates.before, rates) for test_p, rates in tests if test_p * correction <= alpha]
        effects[:0] = [(effect, difference) for effect, difference in significant if effect >= MIN_RATE_DIFFERENCE]
    max_effect = max((effect for effect, _ in effects), default=0.0)
    # In large samples any difference is significant, so a change also requires a reportable effect size.
    if p_value <= alpha and effects:
        differences = tuple(difference for _, difference in effects[:MAX_DIFFERENCES])
        return PermutationTestResult(ComparisonVerdict.CHANGED, p_value, max_effect, differences, 0)
    runs_needed = _count_missing_runs(BORDERLINE_SAMPLE_SIZE if p_value <= 2 * alpha else MIN_BASELINE_RUNS, old, new)
    verdict = ComparisonVerdict.UNDECIDED if runs_needed else ComparisonVerdict.HELD
    return PermutationTestResult(verdict, p_value, max_effect, (), runs_needed)


def _describe_paired_difference(
    old: list[RunSample], new: list[RunSample], strata: list[int]
) -> list[tuple[float, Difference]]:
    """Describe a change that shows only within strata, by the share of new runs without a like run in theirs."""
    old_by_stratum: dict[int, list[RunSample]] = defaultdict(list)
    for sample, stratum in zip(old, strata, strict=False):
        old_by_stratum[stratum].append(sample)

    def is_alike(left: RunSample, right: RunSample) -> bool:
        shorter, longer = sorted((left.output_tokens or 0, right.output_tokens or 0))
        return left.path == right.path and longer <= MIN_LENGTH_RATIO * shorter

    share = fmean(
        not any(is_alike(sample, other) for other in old_by_stratum[stratum])
        for sample, stratum in zip(new, strata[len(old) :], strict=True)
    )
    text = f"{share:.0%} of runs differ in steps or output length from the baseline's runs for the same request"
    return [(share, Difference("runs for the same request", 0.0, share, text))] if share >= MIN_RATE_DIFFERENCE else []


def _count_missing_runs(required_size: int, *sides: list[RunSample]) -> int:
    return sum(max(0, required_size - len(side)) for side in sides)


def _select_independent_runs(runs: Sequence[Run]) -> Sequence[Run]:
    """Keep one run per conversation and path. Fewer than `MIN_CONVERSATIONS` ids do not identify conversations."""
    keys = [run.conversation_id or index for index, run in enumerate(runs)]
    if len(set(keys)) >= MIN_CONVERSATIONS:
        runs = list({(key, run.path): run for key, run in zip(keys, runs, strict=True)}.values())
    return subsample_evenly(runs, MAX_SAMPLE_SIZE)


def _equalize_missingness(*sides: list[RunSample]) -> None:
    """Mask optional fields until each is equally frequent on all `sides`, since missingness reflects telemetry."""
    for name, missing_value in _MISSING_VALUES.items():
        subsets = [[sample for sample in side if _has_value(getattr(sample, name))] for side in sides]
        min_rate = min(len(subset) / len(side) for subset, side in zip(subsets, sides, strict=True))
        for subset, side in zip(subsets, sides, strict=True):
            for sample in subsample_evenly(subset, len(subset) - round(min_rate * len(side))):
                setattr(sample, name, missing_value)


def _has_value(value: object) -> bool:
    return any(map(_has_value, value)) if isinstance(value, tuple) else value is not None


def _compute_p_value(old: list[RunSample], new: list[RunSample], strata: Strata, permutation_count: int) -> float:
    table = FeatureTable(old, new)
    steps = table.steps
    keys: list[list[Hashable]] = [[*ids, p.key] for ids, p in zip(table.rows, table.paths, strict=True)]
    bands = _extract_length_bands(steps)
    features = [_encode_indicators(keys), _encode_indicators(bands), _compute_rank_sums(steps)]
    if strata.any():
        # A change can move each task in another direction, which cancels out in the columns that strata share.
        rows = zip(strata.tolist(), keys, bands, strict=True)
        features.append(_encode_indicators([[(stratum, key) for key in (*a, *b)] for stratum, a, b in rows]))
    tables = [_standardize_columns(matrix, strata) for matrix in features]
    label_batches = _generate_labels(len(old), strata, permutation_count)
    statistics = (_compute_statistics(labels, tables) for labels in label_batches)
    initial = list(islice(statistics, 2))
    p_value = _combine_p_values(initial)
    return p_value if p_value > EARLY_STOP_P_VALUE else _combine_p_values([*initial, *statistics])


def _combine_p_values(statistics: list[Matrix]) -> float:
    reciprocal_sums = np.reciprocal([_compute_tail_probabilities(row) for row in np.hstack(statistics)]).sum(axis=0)
    return float(_compute_tail_probabilities(reciprocal_sums)[0])


def _generate_labels(old_count: int, strata: Strata, permutation_count: int) -> Iterator[Matrix]:
    """Yield rows that mark the old runs with 1: the observed labels, then batches of random permutations."""
    observed = np.asarray(np.arange(len(strata)) < old_count, np.float32)
    yield observed[None]
    labels_by_stratum = observed[np.argsort(strata, kind="stable")]
    generator = np.random.PCG64(0)
    for start in range(0, permutation_count, PERMUTATION_BATCH_SIZE):
        keys = generator.random_raw((min(PERMUTATION_BATCH_SIZE, permutation_count - start), len(strata)))
        # With the stratum in the high bits, sorting shuffles the runs within each stratum.
        order = np.argsort(keys >> 20 | strata.astype(np.uint64) << 44)
        labels = np.empty(keys.shape, np.float32)
        np.put_along_axis(labels, order, labels_by_stratum[None], axis=1)
        yield labels


def _compute_statistics(labels: Matrix, tables: Sequence[Matrix]) -> Matrix:
    """Return two rows per table, the sum and the maximum, with one column per row of `labels`."""
    squares = [np.square(labels @ table) for table in tables]
    return np.array([row for square in squares for row in (square.sum(axis=1), square.max(axis=1, initial=0))])


def _compute_tail_probabilities(values: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return for each value the share of `values` that are at least as large, treating rounding errors as ties."""
    smaller_counts: NDArray[np.intp] = np.sort(values).searchsorted(values * (1 - 1e-4) - 1e-6)
    return 1 - smaller_counts / len(values)


def _encode_indicators(rows: Sequence[Sequence[Hashable]]) -> Matrix:
    """Return an indicator column for each key that occurs in at least two `rows`."""
    counts = Counter(key for row in rows for key in dict.fromkeys(row))
    columns = {key: column for column, key in enumerate(key for key, count in counts.items() if count > 1)}
    table = np.zeros((len(rows), len(columns)), dtype=np.float32)
    for index, row in enumerate(rows):
        table[index, [columns[key] for key in row if key in columns]] = 1
    return table


def _standardize_columns(table: Matrix, strata: Strata) -> Matrix:
    """Center each column within each stratum, scale it to unit variance, and drop it if it is constant."""
    membership = np.asarray(np.unique(strata)[:, None] == strata, np.float32)
    table = table - membership.T @ (membership @ table / membership.sum(axis=1, keepdims=True))
    table = table[:, table.std(axis=0) > 1e-4]
    return np.asarray(table / table.std(axis=0))


def _extract_length_bands(steps: StepLengths) -> list[list[Hashable]]:
    """Return each run's cells in two histograms per stratum, which are offset by half a band."""
    bands: list[list[Hashable]] = [[] for _ in range(steps.run_count)]
    offsets = 0, BINS_PER_BAND // 2
    rows = zip(steps.run_indexes.tolist(), steps.strata.tolist(), steps.bins.tolist(), strict=True)
    for run_index, strata, length_bin in rows:
        bands[run_index] += [
            (stratum, offset, (length_bin + offset) // BINS_PER_BAND) for stratum in strata for offset in offsets
        ]
    return bands


def _compute_rank_sums(steps: StepLengths) -> Matrix:
    """Rank each run's lengths among those of all other runs in the pooled sample."""
    distribution = LengthDistribution()
    distribution.add_steps(steps)
    rank_sums, _ = score_lengths(steps, {distribution: steps.run_count}, leave_one_out=True)
    return np.nan_to_num(rank_sums.astype(np.float32))


def _test_evaluators(before: PassFailCounts, after: PassFailCounts) -> list[tuple[float, Difference]]:
    """Return the p-value and the difference of each evaluator's failure rate."""
    tests = []
    for name in sorted(before.keys() & after.keys()):
        old_count, old_failures = sum(before[name]), before[name][1]
        new_count, new_failures = sum(after[name]), after[name][1]
        if old_count and new_count:
            subject = describe_feature(FeatureKind.EVALUATOR_FAILURE.make_id(name))
            difference = build_rate_difference(subject, old_failures / old_count, new_failures / new_count)
            tests.append((compute_fisher_p_value(old_failures, old_count, new_failures, new_count), difference))
    return tests
