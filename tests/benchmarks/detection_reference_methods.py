"""Standard drift detectors. Each uses the first `lead_in` runs as reference, and returns a statistic per later run."""

import numpy as np

from driftprint.detection.signature.shingles import compute_signature


def compute_jensen_shannon(runs, lead_in, window=50):
    """Return the divergence between the tool counts of the reference and of a sliding window."""
    counts = _build_count_matrix([[call.name for call in run.path.calls] or ["no tool"] for run in runs])
    reference = counts[:lead_in].sum(axis=0) / counts[:lead_in].sum()
    recent = _sum_windows(counts, lead_in, window)
    recent /= recent.sum(axis=1, keepdims=True)
    return _compute_entropy((recent + reference) / 2) - (_compute_entropy(recent) + _compute_entropy(reference)) / 2


def compute_mmd(runs, lead_in, window=25):
    """Return the squared maximum mean discrepancy of signatures under a cosine kernel, over the reference variance."""
    vectors = _build_count_matrix([sorted(compute_signature(run.path)) for run in runs])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors -= vectors[:lead_in].mean(axis=0)
    variance = np.square(vectors[:lead_in]).sum(axis=1).mean() + 1e-3
    return np.square(_sum_windows(vectors, lead_in, window) / window).sum(axis=1) / variance


def compute_page_hinkley(runs, lead_in, delta=0.25):
    """Return the two-sided statistic on the standardized logs of output tokens, tokens per call, and model calls."""
    usage = np.log([(run.output_tokens, run.output_tokens / run.model_calls, run.model_calls) for run in runs])
    scores = ((usage - usage[:lead_in].mean(axis=0)) / (usage[:lead_in].std(axis=0) + 0.01))[lead_in:]
    sums = np.cumsum(np.hstack([scores, -scores]) - delta, axis=0)
    return (sums - np.minimum(0, np.minimum.accumulate(sums))).max(axis=1)


REFERENCE_METHODS = {
    "Jensen-Shannon on tool counts, window 50": compute_jensen_shannon,
    "MMD on signatures, window 25": compute_mmd,
    "Page-Hinkley on usage": compute_page_hinkley,
}


def _build_count_matrix(rows):
    columns = {name: column for column, name in enumerate(dict.fromkeys(name for row in rows for name in row))}
    matrix = np.zeros((len(rows), len(columns)))
    cells = [(index, columns[name]) for index, row in enumerate(rows) for name in row]
    np.add.at(matrix, tuple(zip(*cells, strict=True)), 1)
    return matrix


def _sum_windows(matrix, lead_in, window):
    sums = np.cumsum(matrix, axis=0)
    return sums[lead_in:] - sums[lead_in - window : -window]


def _compute_entropy(probabilities):
    return -(probabilities * np.log(np.maximum(probabilities, 1e-12))).sum(axis=-1)
