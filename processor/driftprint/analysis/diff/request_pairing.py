"""Groups the runs of both samples by request, so that a run is compared with runs of the same task."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from driftprint.model.run import Run
from driftprint.translator.request_sketch import SKETCH_BYTES

MIN_SIMILARITY = 0.6
"""The share of equal sketch bytes from which two requests are one task, such as a template with other values."""
MAX_UNMATCHED_REQUESTS = 1000
"""Per sample. The similarity search is quadratic."""


def pair_requests(before: Sequence[Run], after: Sequence[Run]) -> tuple[dict[bytes, int], int]:
    """Return the strata for the permutation test by request sketch, and the number of paired candidate runs.

    Unless at least half of the candidate's runs have a counterpart, the samples are compared unpaired.
    """
    strata = _match_requests(before, after)
    paired_count = sum(run.request_sketch in strata for run in after)
    if 2 * paired_count < len(after):
        return {}, 0
    # The runs of a repeated request in only one sample are not independent, so they cannot join the unpaired rest.
    for sketch, count in Counter(run.request_sketch for run in (*before, *after)).items():
        if sketch and count > 1:
            strata.setdefault(sketch, len(strata) + 1)
    return strata, paired_count


def _match_requests(before: Sequence[Run], after: Sequence[Run]) -> dict[bytes, int]:
    """Return a positive group number for each request sketch that has a counterpart in the other sample.

    Equal sketches form a group. Of the others, two that are each other's most similar do.
    """
    old, new = (dict.fromkeys(run.request_sketch for run in runs if run.request_sketch) for runs in (before, after))
    groups = {sketch: number for number, sketch in enumerate((sketch for sketch in old if sketch in new), 1)}
    old_rest, new_rest = ([s for s in sketches if s not in groups][:MAX_UNMATCHED_REQUESTS] for sketches in (old, new))
    if old_rest and new_rest:
        old_matrix, new_matrix = (
            np.frombuffer(b"".join(sketches), np.uint8).reshape(-1, SKETCH_BYTES) for sketches in (old_rest, new_rest)
        )
        similarities = np.array([(new_matrix == row).mean(axis=1) for row in old_matrix])
        best_old_indexes = similarities.argmax(axis=0)
        for old_index, new_index in enumerate(similarities.argmax(axis=1).tolist()):
            if best_old_indexes[new_index] == old_index and similarities[old_index, new_index] >= MIN_SIMILARITY:
                groups[old_rest[old_index]] = groups[new_rest[new_index]] = len(groups) + 1
    return groups
